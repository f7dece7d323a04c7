//! How far the limits on a pod's path would have to be raised.

use crate::{
    engine::{
        pending::{Bucket, Status},
        queues::{Ask, Demand, Limit},
        report::line::Line,
        state::State,
    },
    model::{Bound, Reason, Resources, Shortfall},
    policy::QueuePolicy,
};

/// Advice on each limit that is in the way, or will be once the pods ahead have started.
pub fn raise_limits(state: &State, line: &Line<'_>, reason: &Reason) -> Vec<String> {
    let (queues, mut request) = (&state.queues, line.bucket.request.clone());
    let mut sentences = Vec::new();
    match reason {
        // It may be the name of a flavor or a class, which only the node that the pod would get adds.
        Reason::QuotaExceeded(Shortfall { bound: Bound::Resource { name, requested, .. }, .. }) => {
            request.set(name, request.get(name).max(*requested));
        }
        Reason::QuotaExceeded(shortfall @ Shortfall { bound: Bound::Budget { .. }, .. }) => {
            sentences.push(raise(state, shortfall, &Demand::default()));
        }
        _ => {}
    }
    let ask = Ask { request: &request, ..line.bucket.ask() };
    for limit in ask.account.set_limits(queues) {
        let ahead = ahead_under(state, line, ask, &limit);
        let short = |ask: Ask<'_>| ask.obstacle_beside(queues, &limit, &ahead).map(|it| it.shortfall);
        let one_by_one =
            request.iter().map(|(name, amount)| [(name.clone(), amount)].into_iter().collect::<Resources>());
        let of_resources =
            one_by_one.filter_map(|one| short(Ask { request: &one, starts_app: false, ..ask }));
        let shortfalls = of_resources.chain(short(Ask { request: &Resources::default(), ..ask }));
        sentences.extend(shortfalls.map(|shortfall| raise(state, &shortfall, &ahead)));
    }
    sentences
}

/// What the pods that may go first would take of a limit, once that had been raised.
fn ahead_under(state: &State, line: &Line<'_>, ask: Ask<'_>, limit: &Limit<'_>) -> Demand {
    let (queues, nothing) = (&state.queues, Resources::default());
    let reserving = line.reserving();
    let shares_limit = |bucket: &Bucket| {
        let is_stopped_elsewhere = matches!(&bucket.status, Status::LacksQuota(it)
            if !ask.account.is_under(queues, it.queue, it.shortfall.subject.as_ref()));
        (!is_stopped_elsewhere || reserving.contains(&&bucket.id))
            && bucket.id.account.is_under(queues, limit.queue, limit.subject)
    };
    let fits_the_max = |bucket: &Bucket| limit.max.exceeded_by(&nothing, &bucket.request).is_none();
    let ahead = line.ahead(|bucket| shares_limit(bucket) && fits_the_max(bucket)).demand;
    if ask.obstacle_beside(queues, limit, &ahead).is_none() {
        return ahead;
    }
    let raised: Resources =
        [limit.used.map_or(&nothing, |it| it.0), &ahead.resources, ask.request].into_iter().sum();
    let fits_when_raised = |bucket: &Bucket| {
        limit.max.iter().all(|(name, max)| bucket.request.get(name) <= max.max(raised.get(name)))
    };
    line.ahead(|bucket| shares_limit(bucket) && fits_when_raised(bucket)).demand
}

/// Advice on one limit, of which other pods take `ahead` first.
pub fn raise(state: &State, shortfall: &Shortfall, ahead: &Demand) -> String {
    let queue = state.queues.find(&shortfall.queue).map(|key| &state.queues[key]);
    let used = queue.and_then(|queue| match &shortfall.subject {
        Some(subject) => {
            queue.subjects.get(subject).map(|it| (&it.usage.allocated, it.usage.running_applications))
        }
        None => Some((&queue.totals.allocated, queue.totals.running_apps)),
    });
    let (owner, is_dynamic) = (shortfall.owner(), queue.is_some_and(|queue| queue.is_dynamic()));
    let source = if is_dynamic {
        " That queue is dynamic, and has its limits from a childTemplate or from its namespace."
    } else {
        ""
    };
    let advice = match &shortfall.bound {
        Bound::Resource { name, max, requested, .. } => {
            let (used, ahead) = (used.map_or(0, |it| it.0.get(name)), ahead.resources.get(name));
            let (show, needed) = (|amount: i128| name.format(amount), used + ahead + requested);
            let first = (ahead > 0).then(|| format!(", and {} more may go to pods ahead of it", show(ahead)));
            let remedy = if requested > max {
                format!("It fits there once the max is raised to {}, or if it requests less.", show(needed))
            } else {
                let (excess, of_what) =
                    (needed - max, if needed - max > used { " by pods that end" } else { "" });
                format!(
                    "It fits there once {} is freed{of_what}, or the max is raised to {}.",
                    show(excess),
                    show(needed)
                )
            };
            format!(
                "{name} {} of {} is in use by {owner}{}. {remedy}",
                show(used),
                show(*max),
                first.unwrap_or_default()
            )
        }
        Bound::Applications(max) => {
            let (running, first) = (used.map_or(0, |it| it.1), ahead.apps);
            let needed = running + first + 1;
            let first = (first > 0).then(|| format!(", and {first} more may start ahead of it"));
            let ending =
                (*max > 0).then(|| format!("{} of those have finished, or ", needed.saturating_sub(*max)));
            format!(
                "Applications: {running} of {max} are running for {owner}{}. It fits there once {}maxApplications is raised to {needed}.",
                first.unwrap_or_default(),
                ending.unwrap_or_default()
            )
        }
        Bound::Budget { name, millihours: 0, .. } => format!("Raise the budget's hours of {name} above 0."),
        Bound::Budget { name, ends_at, .. } => {
            format!("Wait until {ends_at}, or raise the budget's hours of {name} above what is spent.")
        }
    };
    let mut sentences = vec![
        advice + source + &queue.map(|queue| about_windows(&queue.policy, shortfall)).unwrap_or_default(),
    ];
    if let Bound::Resource { name, .. } | Bound::Budget { name, .. } = &shortfall.bound {
        sentences.extend(state.fleet.devices().failing_classes(name));
    }
    sentences.join(" ")
}

/// What a queue's windows mean for its own max, as sentences that each follow a space.
fn about_windows(policy: &QueuePolicy, shortfall: &Shortfall) -> String {
    let (Some(schedule), None, Bound::Resource { name, .. }) =
        (&policy.schedule, &shortfall.subject, &shortfall.bound)
    else {
        return String::new();
    };
    let open = schedule.open_window().filter(|window| window.max.get(name).is_some());
    let source =
        open.map(|it| format!(" That max is set by the queue's window from {} until {}.", it.from, it.until));
    let rise = shortfall.rises_at.map(|time| match schedule.max_at(name, time) {
        Some(max) => format!(" The max rises by itself at {time}, to {}.", name.format(max)),
        None => format!(" The max is lifted by itself at {time}."),
    });
    source.into_iter().chain(rise).collect()
}
