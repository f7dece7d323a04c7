//! Whether the queues on a path, and their limits, admit some more work.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{queues::Queues, records::QueueKey};
use crate::{
    model::{Bound, Identity, Quota, Resources, Shortfall, Subject},
    policy::Allowance,
};

/// The limits that bind one applicant on one path, each with the queue that sets it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Allowances(Option<Arc<[(QueueKey, Allowance)]>>);

impl Allowances {
    pub fn iter(&self) -> impl Iterator<Item = &(QueueKey, Allowance)> {
        self.0.as_deref().unwrap_or_default().iter()
    }
}

/// Work that asks to be admitted.
#[derive(Clone, Copy)]
pub(super) struct Ask<'a> {
    pub queue: QueueKey,
    pub allowances: &'a Allowances,
    pub request: &'a Resources,
    /// It would start an application.
    pub starts_app: bool,
    pub gang: bool,
}

/// The limit that stops an [`Ask`].
pub(super) struct Obstacle {
    pub queue: QueueKey,
    pub shortfall: Shortfall,
}

impl Obstacle {
    /// No release can help: only a change of configuration.
    pub fn is_permanent(&self) -> bool {
        match self.shortfall.bound {
            Bound::Resource { max, requested, .. } => requested > max,
            Bound::Applications(max) => max == 0,
        }
    }
}

/// Room that is not charged but is spoken for, by pods ahead that lack only a node.
#[derive(Default)]
pub(super) struct Promised(FxHashMap<(QueueKey, Option<Subject>), (Resources, u32)>);

impl Promised {
    pub fn add(&mut self, queues: &Queues, ask: Ask<'_>) {
        let own = queues[ask.queue].path.iter().map(|&queue| (queue, None));
        let limits =
            ask.allowances.iter().map(|(queue, allowance)| (*queue, Some(allowance.subject.clone())));
        for account in own.chain(limits) {
            let (resources, apps) = self.0.entry(account).or_default();
            *resources += ask.request;
            *apps += u32::from(ask.starts_app);
        }
    }
}

/// One bound, and what is charged against it.
struct Meter<'a> {
    queue: QueueKey,
    subject: Option<&'a Subject>,
    max: &'a Quota,
    max_apps: Option<u32>,
    used: Option<(&'a Resources, u32)>,
}

impl Queues {
    pub fn allowances(&self, leaf: QueueKey, identity: &Identity, namespace: &str) -> Allowances {
        let of_queue = |&key: &QueueKey| {
            self[key]
                .policy
                .allowances(identity, namespace)
                .into_iter()
                .map(move |allowance| (key, allowance))
        };
        let all: Vec<(QueueKey, Allowance)> = self[leaf].path.iter().flat_map(of_queue).collect();
        Allowances((!all.is_empty()).then(|| all.into()))
    }

    fn meters<'a>(&'a self, leaf: QueueKey, allowances: &'a Allowances) -> impl Iterator<Item = Meter<'a>> {
        let own = self[leaf].path.iter().map(|&key| {
            let queue = &self[key];
            let used = Some((&queue.allocated, queue.running_apps));
            Meter {
                queue: key,
                subject: None,
                max: &queue.policy.max,
                max_apps: queue.policy.max_applications,
                used,
            }
        });
        own.chain(allowances.iter().map(|(key, allowance)| {
            let account = self[*key].accounts.get(&allowance.subject);
            Meter {
                queue: *key,
                subject: Some(&allowance.subject),
                max: &allowance.max,
                max_apps: allowance.max_applications,
                used: account.map(|account| (&account.usage.allocated, account.usage.running_applications)),
            }
        }))
    }

    /// Whether anything at all bounds this applicant.
    pub fn is_bounded(&self, leaf: QueueKey, allowances: &Allowances) -> bool {
        self.meters(leaf, allowances).any(|meter| !meter.max.is_empty() || meter.max_apps.is_some())
    }

    pub fn counts_apps(&self, leaf: QueueKey, allowances: &Allowances) -> bool {
        self.meters(leaf, allowances).any(|meter| meter.max_apps.is_some())
    }

    /// The limit in the way, by what is charged now. One that can never be met is named first.
    #[inline]
    pub fn obstacle(&self, ask: Ask<'_>) -> Option<Obstacle> {
        self.first_obstacle(ask, |_| None).map(|now| self.permanent_obstacle(ask).unwrap_or(now))
    }

    pub fn obstacle_after(&self, promised: &Promised, ask: Ask<'_>) -> Option<Obstacle> {
        self.first_obstacle(ask, |meter| promised.0.get(&(meter.queue, meter.subject.cloned())))
    }

    /// Whether one queue's own `max` is in the way once `held` is set aside.
    pub fn obstacle_beside(&self, key: QueueKey, held: &Resources, ask: Ask<'_>) -> Option<Obstacle> {
        let queue = &self[key];
        let mut used = queue.allocated.clone();
        used += held;
        self.test(
            &Meter { queue: key, subject: None, max: &queue.policy.max, max_apps: None, used: None },
            &used,
            0,
            ask,
        )
    }

    /// Whether nothing but the `max` of queues is in the way. Preemption lifts no other limit.
    pub fn lacks_only_room(&self, ask: Ask<'_>) -> bool {
        let nothing = Resources::default();
        self.meters(ask.queue, ask.allowances).all(|meter| {
            let (used, apps) = meter.used.unwrap_or((&nothing, 0));
            self.test(&meter, if meter.subject.is_some() { used } else { &nothing }, apps, ask).is_none()
        })
    }

    /// The limit that would be in the way even if nothing else were running.
    pub fn permanent_obstacle(&self, ask: Ask<'_>) -> Option<Obstacle> {
        self.meters(ask.queue, ask.allowances)
            .find_map(|meter| self.test(&meter, &Resources::default(), 0, ask))
    }

    #[inline]
    fn first_obstacle<'a>(
        &self,
        ask: Ask<'_>,
        more: impl Fn(&Meter<'_>) -> Option<&'a (Resources, u32)>,
    ) -> Option<Obstacle> {
        let nothing = Resources::default();
        self.meters(ask.queue, ask.allowances).find_map(|meter| {
            let (used, apps) = meter.used.unwrap_or((&nothing, 0));
            let Some((more, more_apps)) = more(&meter) else { return self.test(&meter, used, apps, ask) };
            let mut used = used.clone();
            used += more;
            self.test(&meter, &used, apps + more_apps, ask)
        })
    }

    #[inline]
    fn test(&self, meter: &Meter<'_>, used: &Resources, apps: u32, ask: Ask<'_>) -> Option<Obstacle> {
        let bound = match meter.max.exceeded_by(used, ask.request) {
            Some((name, max)) => {
                Bound::Resource { name: name.clone(), max, requested: ask.request.get(name), gang: ask.gang }
            }
            None => Bound::Applications(meter.max_apps.filter(|max| ask.starts_app && apps >= *max)?),
        };
        let path = self[meter.queue].policy.path.clone();
        let shortfall = Shortfall { queue: path, subject: meter.subject.cloned(), bound };
        Some(Obstacle { queue: meter.queue, shortfall })
    }
}
