//! Answers to questions about single pods. Finding a pod by name or owner scans them all, on the engine's thread.

use std::{collections::BTreeSet, sync::Arc};

use super::reasons::Reasons;
use crate::{
    engine::{
        keys::PodKey,
        pending::{Bucket, Status},
        plan::{
            preempt::Preemption,
            reserve::{Reservation, Reservations},
        },
        state::State,
        view::{Explanation, PodState},
        workloads::{GangMode, PodRecord, as_applicant, fixed_queue, gang_domain},
    },
    model::{Bound, GangWait, Labels, ObjectRef, Pod, PodId, QueuePath, Reason, Shortfall, Timestamp},
    policy::Applicant,
};

pub struct Explainer<'a> {
    pub state: &'a State,
    pub reasons: &'a Reasons,
    pub reservations: &'a Reservations,
    pub preemption: &'a Preemption,
}

/// The pods that one object, written `Kind/name`, controls. Those that wait come first.
pub fn pods_of(state: &State, namespace: &str, owner: &str) -> Vec<Arc<PodId>> {
    let is_owned = |record: &&PodRecord| {
        let controller = record.workload().and_then(|workload| workload.owner.as_ref());
        record.pod.id.namespace == namespace && controller.is_some_and(|it| it.eq_ignore_ascii_case(owner))
    };
    let mut pods: Vec<&PodRecord> =
        state.workloads.pods().iter().map(|(_, it)| it).filter(is_owned).collect();
    pods.sort_by_key(|record| (record.state != PodState::Waiting, &record.pod.id));
    pods.into_iter().map(|record| record.pod.id.clone()).collect()
}

/// Up to `limit` of the pods, waiting or running, that keep a queue's subtree in use.
pub fn pods_in(state: &State, queue: &QueuePath, limit: usize) -> Vec<Arc<PodId>> {
    let apps = state.queues.find(queue).into_iter().flat_map(|top| state.queues.apps_under(top));
    apps.flat_map(|app| state.workloads.pods_of(app))
        .take(limit)
        .map(|record| record.pod.id.clone())
        .collect()
}

/// Why a new application that starts with this pod would get no queue, if it would get none.
pub fn why_no_queue(state: &State, pod: &Pod) -> Option<String> {
    let workload = pod.workload.as_ref()?;
    let applicant = Applicant {
        identity: &workload.submitter,
        namespace: state.queues.namespaces().get(&pod.id.namespace)?,
        pod_labels: &pod.labels,
        requested: workload.requested_queue.as_deref(),
    };
    state.queues.tree().place(&applicant).err()
}

impl Explainer<'_> {
    pub fn explain(&self, name: &ObjectRef) -> Option<Explanation> {
        let State { workloads, queues, fleet, now, .. } = self.state;
        let is_named = |(_, record): &(PodKey, &PodRecord)| {
            record.expected.is_none()
                && record.pod.id.name == name.name
                && record.pod.id.namespace == name.namespace
        };
        let (key, record) =
            workloads.pods().iter().filter(is_named).max_by_key(|(_, record)| &record.pod.id)?;
        let (view, reason) =
            (workloads.pod_view(record, fleet, queues), self.reasons.of(key).map(|it| Reason::clone(it)));
        let trace = |app| as_applicant(workloads, queues, app, |applicant| queues.tree().trace(applicant));
        let admission = record.app.and_then(|app| workloads.apps()[app].admission.as_ref());
        Some(Explanation {
            pod: view.pod.id.clone(),
            application: view.application,
            state: view.state,
            node: view.node,
            request: view.pod.request.clone(),
            queue: view.queue,
            rules: record.app.and_then(trace).unwrap_or_default(),
            pinned: record.app.is_some_and(|app| fixed_queue(workloads, queues.tree(), app, *now).is_some()),
            place_in_line: self.place_in_line(key),
            budgets: admission.map(|it| it.account.budget_views(queues)).unwrap_or_default(),
            remedy: reason.as_ref().map(|reason| self.remedy(key, reason)),
            reason,
        })
    }

    fn bucket(&self, pod: PodKey) -> Option<&Bucket> {
        self.state.pending.bucket_of(pod).map(|bucket| &self.state.pending[bucket])
    }

    fn place_in_line(&self, key: PodKey) -> Option<(usize, usize)> {
        let State { pending, queues, workloads, .. } = self.state;
        let (own, app) = (self.bucket(key)?, &workloads.apps()[workloads.pods()[key].app?].rank);
        let (id, _) = own.apps.get(app)?.pods.iter().find(|(_, pod)| *pod == key)?;
        let (rank, position) = (own.rank_of(queues, app, id), own.position(queues, Some(app)));
        let (mut place, mut all) = (1, 0);
        for (_, bucket) in
            pending.iter().filter(|(_, bucket)| bucket.id.account.queue == own.id.account.queue)
        {
            for (app, of_app) in &bucket.apps {
                all += of_app.pods.len();
                place += if bucket.id.account.user() == own.id.account.user() {
                    of_app.pods.partition_point(|(id, _)| bucket.rank_of(queues, app, id) < rank)
                } else {
                    of_app.pods.len() * usize::from(bucket.position(queues, Some(app)).precedes(&position))
                };
            }
        }
        Some((place, all))
    }

    fn remedy(&self, key: PodKey, reason: &Reason) -> String {
        let remedy = match reason {
            Reason::QuotaExceeded(shortfall) => self.quota_remedy(key, shortfall),
            Reason::Unschedulable(_) | Reason::GangUnschedulable { .. } => {
                let pod = &self.state.workloads.pods()[key].pod;
                [vec![self.node_remedy(key)], self.state.fleet.devices().census(pod)].concat().join(" ")
            }
            Reason::Preempting { .. } => "It is bound as soon as the preempted pods have ended.".to_owned(),
            Reason::NoQueue(_) => {
                "Create the queue, change a placement rule, or ask for another queue.".to_owned()
            }
            Reason::WaitingForGang(GangWait::Members { .. }) => {
                "Create the missing pods, or lower the minimum. Pods of another user do not count, so create \
                 again any that has no identity because Larch was down."
                    .to_owned()
            }
            Reason::WaitingForGang(GangWait::PodGroup(name)) => {
                format!("Create PodGroup {name} in the pod's namespace.")
            }
            Reason::WaitingForGang(GangWait::Malformed(_)) => "Correct the gang's declaration.".to_owned(),
            Reason::WaitingForGang(GangWait::Minimum) => {
                "It is tried once the gang's minimum is bound.".to_owned()
            }
            Reason::LimitExceeded(_) => "Create the pod again, within that limit.".to_owned(),
            Reason::SchedulerError(_) => "It is tried again within a minute.".to_owned(),
        };
        match self.bucket(key).and_then(|bucket| self.preemption.protection(bucket.first().1)) {
            Some(protection) => format!("{remedy} Preemption does not help, because {protection}."),
            None => remedy,
        }
    }

    fn node_remedy(&self, key: PodKey) -> String {
        let State { workloads, fleet, .. } = self.state;
        let (record, bucket) = (&workloads.pods()[key], self.bucket(key));
        let is_gang = bucket.is_some_and(Bucket::is_gang);
        let is_own = |it: &&Reservation| it.pod == key || (is_gang && Some(it.app) == record.app);
        if let Some(own) = self.reservations.on_nodes().find(is_own) {
            let when = own.not_before.and_then(|second| Timestamp::from_second(second).ok());
            let when = when.map(|time| format!(", which is not expected before {time}")).unwrap_or_default();
            return format!(
                "Room is reserved for it on {}. It runs once the pods in its way have ended{when}.",
                self.places(own)
            );
        }
        let gang = record.app.and_then(|app| Some((app, workloads.apps()[app].gang.as_ref()?)));
        let domain = gang.and_then(|(app, gang)| match (&gang.mode, &gang.spec.topology) {
            (GangMode::Singly { within }, _) => Some(within.clone()),
            (_, topology) => {
                gang_domain(workloads, fleet, app, &topology.as_ref().filter(|it| it.required)?.key)
            }
        });
        let domain =
            domain.filter(|it| !it.is_empty()).map(|it| format!(" in {}, where its gang runs,", named(&it)));
        let remedy = match bucket.filter(|_| is_gang) {
            Some(gang) => format!(
                "Nodes{} that pass the filters and have room for {} in all would let its gang run.",
                domain.unwrap_or_default(),
                gang.request
            ),
            None => format!(
                "A node{} that passes the filters and has {} free would let it run.",
                domain.unwrap_or_default(),
                record.pod.request
            ),
        };
        let suits = |(node, _): &(_, _)| {
            let rules = &record.pod.constraints.nodes;
            fleet.node(*node).is_some_and(|it| {
                let has_room = record.pod.request.within(&it.allocatable.saturating_sub(fleet.used(*node)));
                has_room && rules.selects(it) && rules.blocking_taint(it).is_none()
            })
        };
        let partition = |queue| self.state.queues.get(queue).map(|queue| queue.root());
        let is_beside = |it: &&Reservation| {
            bucket.is_some_and(|own| partition(own.id.account.queue) == partition(it.branch.queue))
        };
        match self
            .reservations
            .on_nodes()
            .filter(is_beside)
            .find(|reservation| reservation.rooms.iter().any(suits))
        {
            Some(other) => format!("{remedy} The free room on {} {}", self.places(other), self.terms(other)),
            None => remedy,
        }
    }

    fn places(&self, reservation: &Reservation) -> String {
        const MOST_NAMED: usize = 8;
        let nodes: BTreeSet<&str> =
            reservation.rooms.iter().map(|(node, _)| self.state.fleet.name(*node).as_str()).collect();
        let names = nodes.iter().take(MOST_NAMED).copied().collect::<Vec<_>>().join(", ");
        let more = (nodes.len() > MOST_NAMED).then(|| format!(" and {} more", nodes.len() - MOST_NAMED));
        let domain = (!reservation.domain.is_empty()).then(|| format!(" in {}", named(&reservation.domain)));
        let noun = if nodes.len() == 1 { "node" } else { "nodes" };
        format!("{noun} {names}{}{}", more.unwrap_or_default(), domain.unwrap_or_default())
    }

    /// Whose some reserved room is, and what would let another pod use it.
    fn terms(&self, reservation: &Reservation) -> String {
        let owner = self.state.workloads.apps().get(reservation.app).map(|app| app.id().to_string());
        let left =
            reservation.not_before.map(|second| second - self.state.now.as_second()).filter(|left| *left > 0);
        let ways = [
            left.map(|left| {
                format!("larch.dev/expected-duration of at most {:#}", jiff::SignedDuration::from_secs(left))
            }),
            reservation.preemptor.map(|_| "larch.dev/preemptible: \"true\"".to_owned()),
        ];
        let ways = ways.into_iter().flatten().collect::<Vec<_>>().join(", or ");
        let ways = (!ways.is_empty()).then(|| format!(" It could use that room with the annotation {ways}."));
        format!(
            "is reserved for job {}, which is ahead of it.{}",
            owner.unwrap_or_default(),
            ways.unwrap_or_default()
        )
    }

    fn quota_remedy(&self, key: PodKey, shortfall: &Shortfall) -> String {
        let (name, max, requested) = match &shortfall.bound {
            Bound::Resource { name, max, requested, .. } => (name, max, requested),
            Bound::Applications(_) => {
                return "A running application has to finish, or maxApplications has to be raised."
                    .to_owned();
            }
            Bound::Budget { name, millihours: 0, .. } => {
                return format!("Raise the budget's hours of {name} above 0.");
            }
            Bound::Budget { name, ends_at, .. } => {
                return format!(
                    "Wait until {ends_at}, or raise the budget's hours of {name} above what is spent."
                );
            }
        };
        let queues = &self.state.queues;
        let queue = queues.find(&shortfall.queue);
        let used = queue.map_or(0, |queue| match &shortfall.subject {
            Some(subject) => queues[queue].subjects.get(subject).map_or(0, |it| it.usage.allocated.get(name)),
            None => queues[queue].totals.allocated.get(name),
        });
        let (show, lacking) = (|amount| name.format(amount), used + requested - max);
        let in_use = format!("{name} {} of {} is in use", show(used), show(*max));
        let is_below = |it: &&Reservation| {
            queues.get(it.branch.queue).is_some_and(|it| it.policy.path.is_within(&shortfall.queue))
        };
        let reservation = queue.and_then(|queue| {
            self.reservations.under_max(queue).or(self.reservations.on_nodes().find(is_below))
        });
        let is_kept_out =
            self.bucket(key).is_some_and(|bucket| matches!(bucket.status, Status::QuotaReserved(_)));
        if requested > max {
            format!("Raise the max of {name} to at least {}, or request less.", show(*requested))
        } else if lacking > 0 {
            format!(
                "{in_use}. It runs once {} is freed, or the max is raised to {}.",
                show(lacking),
                show(used + requested)
            )
        } else if let Some(reservation) = reservation.filter(|_| is_kept_out) {
            format!("{in_use}, and the rest {}", self.terms(reservation))
        } else {
            format!("{in_use}, and the rest goes to pods ahead of it.")
        }
    }
}

fn named(domain: &Labels) -> String {
    domain.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
}
