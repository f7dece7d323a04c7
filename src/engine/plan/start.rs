//! Trying to start the first pod of a bucket, or its gang, with the room that there is now.

use super::{
    gang::{Choices, depends_on_others, place},
    pod_set::{PodSet, Start},
    reserve::{Access, Borrower, Contender, Reservations},
};
use crate::{
    engine::{
        fleet::Placement,
        keys::{AppKey, BucketKey, PodKey},
        pacing::STEP,
        pending::{Block, Need, Status},
        queues::Ask,
        trial::Trial,
    },
    model::{Labels, Resources},
};

pub enum Outcome {
    Start(Start),
    Blocked(Block),
    /// As `Blocked`, for a gang whose timeout starts now: one of its members could have started alone.
    BlockedAsGang(Block),
    /// Its class is already known to fit no node.
    Skipped,
}

/// Tries a bucket that the order has reached.
pub fn try_next(trial: &mut Trial<'_>, reservations: &mut Reservations, key: BucketKey) -> Outcome {
    let bucket = &trial.pending[key];
    match bucket.id.need {
        Need::Gang(_) if trial.pending.lacks_nodes(bucket) => Outcome::Skipped,
        Need::Gang(app) => {
            reservations.suspend(trial, |_, _, _| bucket.id.is_urgent);
            try_gang(trial, &mut Some(reservations), key, app)
        }
        Need::Pod(_) => {
            try_pod(trial, &mut Some(reservations), key, bucket.heads(), trial.pending.lacks_nodes(bucket))
        }
    }
}

/// Tries a job in the reserved room that it may use.
pub fn try_borrower(
    trial: &mut Trial<'_>,
    reservations: &mut Reservations,
    key: BucketKey,
    borrower: &Borrower,
) -> Outcome {
    let Some(app) = trial.workloads.pods()[borrower.pod].app else { return Outcome::Skipped };
    let (bucket, head) = (&trial.pending[key], (app, borrower.pod));
    let contender = Contender::new(bucket, head);
    let (is_awaited, mut is_lent) = (reservations.is_awaited(app), false);
    reservations.suspend(trial, |trial, place, reservation| match borrower.fits_after {
        Some(earlier) => place >= earlier,
        None => {
            is_awaited
                || reservation
                    .access(trial, &contender)
                    .inspect(|it| is_lent |= *it == Access::OnLoan)
                    .is_some()
        }
    });
    if let Some(earlier) = borrower.fits_after.filter(|_| trial.fleet().has_placement_charges()) {
        reservations.set_aside(trial, key, head, earlier);
    }
    // The quota of a job that was found to fit has been checked against the reservations before its own.
    let gate = &mut borrower.fits_after.is_none().then_some(reservations);
    let mut outcome = match bucket.id.need {
        Need::Gang(app) => try_gang(trial, gate, key, app),
        Need::Pod(_) => try_pod(trial, gate, key, std::iter::once(head), false),
    };
    if let Outcome::Start(start) = &mut outcome {
        start.borrowed |= is_lent || borrower.quota == Access::OnLoan;
    }
    outcome
}

/// The reservations whose quota a job must leave alone, if any.
type Gate<'a> = Option<&'a mut Reservations>;

fn admit(
    trial: &mut Trial<'_>,
    gate: &mut Gate<'_>,
    (key, ask): (BucketKey, Ask<'_>),
    heads: impl Iterator<Item = (AppKey, PodKey)>,
) -> Result<Admitted, Status> {
    ask.obstacle(trial.queues()).map_or(Ok(()), |obstacle| Err(Status::LacksQuota(obstacle.into())))?;
    match gate {
        Some(reservations) => {
            reservations.admit(trial, (key, ask), heads, |_| true).map_err(Status::QuotaReserved)
        }
        None => heads.map(|head| (head, Access::ByRight)).next().ok_or(Status::LacksNodes),
    }
}

/// An application of a bucket with its first pod, and on what terms it has its quota.
type Admitted = ((AppKey, PodKey), Access);

/// Admits a job again, for the models on its `nodes`. If their quota is reserved for another, it is placed beside
/// that or, failing that, one of `heads` that may use it goes in its place.
fn admit_models(
    trial: &mut Trial<'_>,
    gate: &mut Gate<'_>,
    (key, set, nodes): (BucketKey, &PodSet, Vec<Placement>),
    (head, terms): Admitted,
    heads: impl Iterator<Item = (AppKey, PodKey)>,
) -> Result<(Admitted, Vec<Placement>), Status> {
    let Some(reservations) = gate.as_mut().filter(|_| set.limits_on_models(trial.queues()).next().is_some())
    else {
        return Ok(((head, terms), nodes));
    };
    let charge = set.charge_at(trial, &nodes);
    let asker = (key, Ask { request: &charge, ..set.ask() });
    if let Ok(admitted) = reservations.admit(trial, asker, std::iter::once(head), |_| true) {
        return Ok((admitted, nodes));
    }
    let beside = trial.probe(|trial| {
        reservations.set_aside(trial, key, head, usize::MAX);
        place(trial, set)
    });
    match beside {
        Some(nodes) => Ok(((head, terms), nodes)),
        None => {
            Ok((reservations.admit(trial, asker, heads, |_| true).map_err(Status::QuotaReserved)?, nodes))
        }
    }
}

fn try_pod(
    trial: &mut Trial<'_>,
    gate: &mut Gate<'_>,
    key: BucketKey,
    heads: impl Iterator<Item = (AppKey, PodKey)> + Clone,
    lacks_nodes: bool,
) -> Outcome {
    let bucket = &trial.pending[key];
    let mut admitted @ ((_, first), _) = match admit(trial, gate, (key, bucket.ask()), heads.clone()) {
        Ok(_) if lacks_nodes => return Outcome::Skipped,
        Ok(admitted) => admitted,
        Err(status) => return Outcome::Blocked(status.into()),
    };
    let Need::Pod(class) = bucket.id.need else { return Outcome::Skipped };
    trial.charge_to(&bucket.id.account, bucket.id.is_urgent);
    let Some(node) = trial.find(class, &Labels::default()) else {
        let is_limited = trial.fleet().has_placement_charges() && trial.fits_at_any_charge(class);
        return Outcome::Blocked(Block { is_limited, ..Status::LacksNodes.into() });
    };
    let mut placement = trial.placement(&trial.workloads.pods()[first].pod, node);
    if let Some(set) = (!bucket.possible.is_zero()).then(|| PodSet::single(trial, first)).flatten() {
        match admit_models(trial, gate, (key, &set, vec![placement]), admitted, heads) {
            Ok((again, mut nodes)) => (admitted, placement) = (again, nodes.remove(0)),
            Err(status) => return Outcome::Blocked(status.into()),
        }
    }
    let ((app, pod), terms) = admitted;
    let members = vec![(trial.workloads.pods()[pod].pod.clone(), Some(pod), placement)];
    Outcome::Start(Start {
        app,
        members,
        replaces: Vec::new(),
        is_gang: false,
        borrowed: terms == Access::OnLoan,
    })
}

fn try_gang(trial: &mut Trial<'_>, gate: &mut Gate<'_>, key: BucketKey, app: AppKey) -> Outcome {
    let mut choices = Choices::new(trial, app);
    let Some((preferred, choices)) = choices.as_mut().and_then(|it| Some((it.next(trial)?, it))) else {
        return Outcome::Blocked(Status::LacksNodes.into());
    };
    let mut status = match try_set(trial, gate, key, &preferred) {
        Ok(start) => return Outcome::Start(start),
        Err(status) => status,
    };
    if !preferred.is_only_choice {
        let work_limit = trial.work() + STEP;
        choices.limit(|member, count| {
            let fits = depends_on_others(member)
                || !preferred.replaces.is_empty()
                || trial.find(member.class, &Labels::default()).is_some();
            status = if fits { status.clone() } else { Status::LacksNodes };
            if fits { count } else { 0 }
        });
        while let Some(set) = choices.next(trial).filter(|_| trial.work() < work_limit) {
            match try_set(trial, gate, key, &set) {
                Ok(start) => return Outcome::Start(start),
                // Whatever frees quota frees a node too, so waiting for nodes covers both.
                Err(Status::LacksNodes) => status = Status::LacksNodes,
                Err(_) => {}
            }
        }
    }
    blocked(trial, &preferred, status)
}

fn try_set(
    trial: &mut Trial<'_>,
    gate: &mut Gate<'_>,
    key: BucketKey,
    set: &PodSet,
) -> Result<Start, Status> {
    trial.probe(|trial| {
        set.free_own_room(trial);
        let heads = trial.pending[key].heads();
        let admitted = admit(trial, gate, (key, set.ask()), heads.clone())?;
        let nodes = trial.probe(|trial| place(trial, set)).ok_or(Status::LacksNodes)?;
        let ((_, terms), nodes) = admit_models(trial, gate, (key, set, nodes), admitted, heads)?;
        Ok(Start { borrowed: terms == Access::OnLoan, ..set.clone().on(nodes) })
    })
}

/// Says what a gang that failed can sleep until, as far as that is certain.
fn blocked(trial: &mut Trial<'_>, set: &PodSet, status: Status) -> Outcome {
    let anywhere = Labels::default();
    let mut block =
        Block { request: Some(set.net_request(trial)), possible: set.possible.clone(), ..status.into() };
    let gang = trial.workloads.apps()[set.app].gang.as_ref();
    let can_never_fit = matches!(&block.status, Status::LacksQuota(obstacle) if obstacle.is_permanent());
    if gang.is_some_and(|gang| {
        gang.spec.timeout.is_some() && gang.progress.clock.is_none() && !gang.is_incomplete()
    }) {
        let could_start = set.members.last().filter(|_| !can_never_fit).is_some_and(|smallest| {
            Ask { request: &smallest.pod.request, ..set.ask() }.obstacle(trial.queues()).is_none()
                && trial.find(smallest.class, &anywhere).is_some()
        });
        return if could_start { Outcome::BlockedAsGang(block) } else { Outcome::Blocked(block) };
    }
    if set.is_only_choice
        && set.replaces.is_empty()
        && !set.groups().any(|group| depends_on_others(&group[0]))
    {
        // Where the charge depends on the placement, more quota may help as well as more room.
        block.least_room = if set.possible.is_zero() { set.room() } else { Resources::default() };
        let mut kinds = set.groups().map(|group| &group[0]).filter(|_| block.status == Status::LacksNodes);
        block.stuck_member = kinds
            .find(|it| trial.find(it.class, &anywhere).is_none())
            .map(|it| (it.pod.clone(), trial.fleet().first_drain(it.class)));
    }
    Outcome::Blocked(block)
}
