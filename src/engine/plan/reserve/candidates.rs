//! Which waiting jobs may reserve at all, and in what order.

use rustc_hash::FxHashMap;

use crate::{
    engine::{
        keys::{AppKey, BucketKey, PodKey},
        pending::{Branch, Bucket, Need, Position},
        plan::{gang::feasible_members, pod_set::PodSet},
        trial::Trial,
    },
    model::Resources,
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

    pub fn members(&self, trial: &mut Trial<'_>) -> Option<PodSet> {
        match trial.pending[self.bucket].id.need {
            Need::Gang(app) => feasible_members(trial, app),
            Need::Pod(_) => PodSet::single(trial, self.head.1),
        }
    }
}

/// Gives the candidate that has waited longest the position that it would have if no later job had passed
/// it. Its queue's later jobs would otherwise keep up the queue's share, and other queues would stay ahead
/// of it for ever. Returns its first pod.
pub fn favour_oldest<'c>(
    trial: &mut Trial<'_>,
    candidates: impl Iterator<Item = &'c mut Candidate>,
) -> Option<PodKey> {
    let (apps, pending) = (trial.workloads.apps(), trial.pending);
    let submitted = |app: AppKey| apps[app].admission.as_ref().map(|admission| admission.second);
    let oldest = candidates.min_by_key(|it| (submitted(it.head.0), &apps[it.head.0].rank.id))?;
    if pending.order().branches().nth(1).is_some() {
        let (queues, bucket, mut work) = (trial.queues(), &pending[oldest.bucket], 0);
        let later_use = |branch: &Branch| -> Option<Resources> {
            branch.parent(queues)?;
            let in_branch =
                |app: &AppKey| branch.user.as_ref().is_none_or(|user| apps[*app].id().user == *user);
            let later =
                queues.apps_under(branch.queue).inspect(|_| work += 1).filter(|app| apps[*app].charges > 0);
            let later = later.filter(|app| in_branch(app) && submitted(*app) > submitted(oldest.head.0));
            Some(later.map(|app| &apps[app].allocated).sum())
        };
        let rank = oldest.position.rank().clone();
        oldest.position =
            Position::new(queues, Branch::of(&bucket.id.account), rank, &bucket.request, later_use);
        trial.spend(work);
    }
    Some(oldest.head.1)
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
