//! Lists of the jobs that have pods, and of those that have ended.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    choice, is_in_state, jobs_in,
    paging::{Key, List, Paging},
    resource,
    search::Search,
};
use crate::{
    engine::AppView,
    http::{
        Context, Store,
        jobs::{Forecaster, Job, JobState, Jobs, MOST_JOBS},
        reply::{JSON, Refusal, encode_json, typed},
        routes::Call,
        usage::{scope, time},
    },
    model::{AppId, QueuePath, Timestamp},
    usage::{EndedJob, EndedJobs, JobFilter, Outcome},
};

#[derive(Clone, Copy)]
enum Sort {
    Submitted,
    Name,
    Queue,
    User,
    State,
    Place,
    Size,
}

const SORTS: &[(&str, Sort)] = &[
    ("submitted", Sort::Submitted),
    ("name", Sort::Name),
    ("queue", Sort::Queue),
    ("user", Sort::User),
    ("state", Sort::State),
    ("place", Sort::Place),
    ("size", Sort::Size),
];

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CurrentJobList")]
pub struct CurrentList {
    #[serde(flatten)]
    list: List<Job>,
    /// Why no job has an estimate.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

pub fn current(store: &Store, call: &Call, context: &Context) -> Result<CurrentList, Refusal> {
    let (paging, search, scope) = (Paging::of(call, SORTS)?, Search::of(call)?, scope(call)?);
    let state = choice(call, "state", &[("Waiting", JobState::Waiting), ("Running", JobState::Running)])?;
    let (name, reason, resource) = (call.optional("name"), call.optional("reason"), resource(call));
    let (jobs, has_slash) = (Jobs::new(store, call.settings.paused, Timestamp::now()), search.has_slash());
    let owner = |app: &AppView| store.pods_of(&app.id).next()?.view.pod.workload.as_ref()?.owner.as_deref();
    let matches = |app: &&AppView| {
        let (id, owner) = (&app.id, has_slash.then(|| owner(app)).flatten().unwrap_or_default());
        name.is_none_or(|name| id.name == name)
            && search.matches(&[&id.namespace, "/", &id.name, " ", &id.user, " ", owner])
            && state.is_none_or(|state| is_in_state(store, app, state))
            && reason.is_none_or(|wanted| jobs.reason(app).is_some_and(|it| it.code() == wanted))
    };
    let rows = jobs_in(store, &scope).filter(matches).map(|app| {
        let (AppId { namespace, name, user }, queue) =
            (&*app.id, app.queue.as_ref().map_or("", QueuePath::as_str));
        let key = Key::of([name, namespace, user]);
        let key = match paging.sort {
            Sort::Submitted => key.most_first(app.submitted_at.as_millisecond()),
            Sort::Name => key,
            Sort::Queue => key.by_text(queue),
            Sort::User => key.by_text(user.as_str()),
            Sort::State => key.least_first(jobs.state(app) == Some(JobState::Running)),
            Sort::Place => key.by_text(queue).by_position(jobs.position(app)),
            Sort::Size => key.most_first(app.allocated.get(&resource) + app.pending.get(&resource)),
        };
        (key, app)
    });
    let list = paging.page(rows).filter_map(|app| jobs.job(app));
    if list.items.iter().any(|job| job.waiting.is_some()) {
        context.forecaster.ask();
    }
    Ok(CurrentList { list, warning: Forecaster::obstacle(store) })
}

#[derive(Clone, Copy)]
enum EndedSort {
    Ended,
    Name,
    Queue,
    User,
    Duration,
}

const ENDED_SORTS: &[(&str, EndedSort)] = &[
    ("ended", EndedSort::Ended),
    ("name", EndedSort::Name),
    ("queue", EndedSort::Queue),
    ("user", EndedSort::User),
    ("duration", EndedSort::Duration),
];

const OUTCOMES: &[(&str, Outcome)] = &[
    ("Succeeded", Outcome::Succeeded),
    ("Failed", Outcome::Failed),
    ("Deleted", Outcome::Deleted),
    ("TimeLimit", Outcome::TimeLimit),
    ("GangTimeout", Outcome::GangTimeout),
    ("Preempted", Outcome::Preempted),
];

/// It is made from the latest 10,000 jobs of its namespace, queue and user.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndedList {
    #[serde(flatten)]
    list: List<EndedJob>,
    /// The value of `until` for the jobs before those, if there may be any.
    older_until: Option<String>,
    /// Why some may be missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

pub async fn ended(State(context): State<Arc<Context>>, call: Call) -> Result<Response, Refusal> {
    let (paging, search) = (Paging::of(&call, ENDED_SORTS)?, Search::of(&call)?);
    let (outcome, name) = (choice(&call, "outcome", OUTCOMES)?, call.optional("name").map(Into::into));
    let filter =
        JobFilter { scope: scope(&call)?, name, since: None, until: time(&call, "until")?, limit: MOST_JOBS };
    let submitted = time(&call, "submitted")?;
    let EndedJobs { mut items, warning } = context.usage.ended_jobs(&filter).await;
    let work = move || {
        let older_until = cut_between_times(&mut items).map(|time| time.to_string());
        items.retain(|job| {
            let owner = job.owner.as_deref().unwrap_or_default();
            filter.name.as_ref().is_none_or(|name| job.name == *name)
                && submitted.is_none_or(|time| job.submitted_at == time)
                && outcome.is_none_or(|outcome| job.outcome == outcome)
                && search.matches(&[&job.namespace, "/", &job.name, " ", &job.user, " ", owner])
        });
        let rows = items.iter().map(|job| (ended_key(job, paging.sort), job));
        encode_json(EndedList { list: paging.page(rows).map(EndedJob::clone), older_until, warning })
    };
    Ok(typed(JSON, context.recent.get_or_make(call.uri.to_string(), async { Ok(work) }).await?))
}

/// The history may have been cut among the jobs that ended at its earliest time. This leaves all of those to the
/// older ones, and gives the `until` that asks for them.
fn cut_between_times(jobs: &mut Vec<EndedJob>) -> Option<Timestamp> {
    let earliest = jobs.last().filter(|_| jobs.len() == MOST_JOBS)?.ended_at;
    if jobs[0].ended_at == earliest {
        return Some(earliest);
    }
    jobs.retain(|job| job.ended_at > earliest);
    earliest.checked_add(SignedDuration::from_millis(1)).ok()
}

fn ended_key(job: &EndedJob, sort: EndedSort) -> Key<'_> {
    // A name is used again, so the text always ends with the time of submission.
    let key = |text: &str| {
        Key::of([&job.name, &job.namespace, &job.user])
            .by_text(format!("{text} {}", job.submitted_at.as_second()))
    };
    match sort {
        EndedSort::Ended => key("").most_first(job.ended_at.as_millisecond()),
        EndedSort::Name => key(&job.name),
        EndedSort::Queue => key(job.queue.as_deref().unwrap_or_default()),
        EndedSort::User => key(&job.user),
        EndedSort::Duration => key("").most_first(job.duration_seconds.unwrap_or(-1.0) as i64),
    }
}
