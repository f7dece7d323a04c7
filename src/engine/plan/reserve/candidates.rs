//! Which waiting jobs may reserve at all, and in what order.

use rustc_hash::FxHashMap;

use crate::{
    engine::{
        keys::{AppKey, BucketKey, PodKey},
        pending::{Branch, Bucket, Need, Position, Status},
        plan::{gang::feasible_members, pod_set::PodSet},
        queues::Queues,
        trial::Trial,
        workloads::Workloads,
    },
    model::{Bound, ResourceName, Resources, Subject},
};

/// A pod whose bind has failed this often is likely to waste whatever is kept for it.
const MOST_FAILED_BINDS: u8 = 2;

pub struct Candidate {
    pub bucket: BucketKey,
    pub head: (AppKey, PodKey),
    pub position: Position,
}

impl Candidate {
    pub fn of(trial: &Trial<'_>, key: BucketKey) -> Option<Self> {
        let bucket = &trial.pending[key];
        let is_sound = |pod: PodKey| trial.workloads.pods()[pod].failed_binds < MOST_FAILED_BINDS;
        let head = bucket
            .heads()
            .find(|(_, pod)| if bucket.is_gang() { bucket.pods().all(is_sound) } else { is_sound(*pod) })?;
        let position = bucket.position(trial.queues(), Some(&trial.workloads.apps()[head.0].rank));
        Some(Self { bucket: key, head, position })
    }

    /// Gives it the position that it would have if no later job had passed it. Its queue's later jobs would
    /// otherwise keep up the queue's share, and other queues would stay ahead of it for ever.
    pub fn disregard_later_jobs(&mut self, trial: &mut Trial<'_>) {
        let (apps, queues, mut work) = (trial.workloads.apps(), trial.queues(), 0);
        let submitted = |app: AppKey| apps[app].admission.as_ref().map(|admission| admission.second);
        let later_use = |branch: &Branch| -> Option<Resources> {
            branch.parent(queues)?;
            let in_branch =
                |app: &AppKey| branch.user.as_ref().is_none_or(|user| apps[*app].id().user == *user);
            let later =
                queues.apps_under(branch.queue).inspect(|_| work += 1).filter(|app| apps[*app].charges > 0);
            let later = later.filter(|app| in_branch(app) && submitted(*app) > submitted(self.head.0));
            Some(later.map(|app| &apps[app].allocated).sum())
        };
        let (bucket, rank) = (&trial.pending[self.bucket], self.position.rank().clone());
        self.position =
            Position::new(queues, Branch::of(&bucket.id.account), rank, &bucket.request, later_use);
        trial.spend(work);
    }

    pub fn members(&self, trial: &mut Trial<'_>) -> Option<PodSet> {
        match trial.pending[self.bucket].id.need {
            Need::Gang(app) => feasible_members(trial, app),
            Need::Pod(_) => PodSet::single(trial, self.head.1),
        }
    }
}

/// The resource of a `max` that a bucket is known to be stopped by.
pub fn lacked(bucket: &Bucket) -> Option<(Option<&Subject>, &ResourceName)> {
    let Status::LacksQuota(obstacle) = &bucket.status else { return None };
    let Bound::Resource { name, .. } = &obstacle.shortfall.bound else { return None };
    Some((obstacle.shortfall.subject.as_ref(), name))
}

/// Whether a `max` stops a bucket, and would not once all but the long-running pods had ended.
pub fn could_have_quota(queues: &Queues, bucket: &Bucket) -> bool {
    let (Status::LacksQuota(obstacle), Some((subject, _))) = (&bucket.status, lacked(bucket)) else {
        return false;
    };
    bucket.ask().permanent_obstacle(queues).is_none()
        && bucket.id.account.limit(queues, obstacle.queue, subject).is_some_and(|limit| {
            let staying = limit.long_running(queues).cloned().unwrap_or_default();
            limit.max.exceeded_by(&staying, &bucket.request).is_none()
        })
}

/// Lowest for the job that has waited longest.
pub fn seniority(workloads: &Workloads, app: AppKey) -> impl Ord {
    let app = &workloads.apps()[app];
    (app.admission.as_ref().map(|admission| admission.second), &app.rank.id)
}

/// The candidate that has waited longest.
pub fn oldest<'c>(
    workloads: &Workloads,
    candidates: impl Iterator<Item = &'c mut Candidate>,
) -> Option<&'c mut Candidate> {
    candidates.min_by_key(|it| seniority(workloads, it.head.0))
}

/// Whether the nodes could hold each bucket once all but the long-running pods had ended.
#[derive(Clone, Default)]
pub struct Feasibility {
    /// A gang's answer holds until it is tried again, as its members may have changed.
    known: FxHashMap<BucketKey, (u32, bool)>,
}

impl Feasibility {
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn holds(&mut self, trial: &mut Trial<'_>, key: BucketKey, bucket: &Bucket) -> bool {
        let version = if bucket.is_gang() { bucket.failures } else { 0 };
        if let Some((_, answer)) = self.known.get(&key).filter(|(known, _)| *known == version) {
            return *answer;
        }
        // Sweeping only when the table would grow keeps it in proportion to the live buckets.
        if self.known.len() == self.known.capacity() {
            self.known.retain(|key, _| trial.pending.get(*key).is_some());
            self.known.reserve(self.known.len());
        }
        let set = match bucket.id.need {
            Need::Gang(app) => feasible_members(trial, app),
            Need::Pod(_) => PodSet::single(trial, bucket.first().1),
        };
        let answer = set.is_some_and(|set| {
            let within = set.required_labels();
            set.groups().all(|group| {
                trial.room_for(group[0].class, &within, group.len() as u32) as usize == group.len()
            })
        });
        self.known.insert(key, (version, answer));
        answer
    }
}
