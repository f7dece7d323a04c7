//! Ending the pods that reach their queue's `runtime.max`.

use std::{collections::BTreeSet, time::Duration};

use rustc_hash::FxHashMap;

use crate::{
    engine::{
        keys::PodKey, pacing::later, protocol::Action, queues::Queues, view::PodState, workloads::Workloads,
    },
    model::Timestamp,
};

/// The warning comes this long before the end, or a tenth of the limit if that is less.
const LONGEST_NOTICE: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Default)]
pub struct RuntimeLimits {
    /// The end of each pod that has a limit, and when its next action is due, if one is left.
    ends: FxHashMap<PodKey, (Timestamp, Option<Timestamp>)>,
    due: BTreeSet<(Timestamp, PodKey)>,
}

/// A DaemonSet's pod has no limit: it would only be made again on the same node.
fn limit(workloads: &Workloads, queues: &Queues, key: PodKey) -> Option<(Duration, Timestamp)> {
    let record = workloads.pods().get(key).filter(|record| record.state == PodState::Bound)?;
    let max = queues[record.charge.as_ref()?.account.queue].policy.runtime.max?;
    (!record.is_leaving() && !record.is_daemon()).then(|| (max, later(record.started_at(), max)))
}

impl RuntimeLimits {
    pub fn follow_pod(&mut self, key: PodKey, workloads: &Workloads, queues: &Queues) {
        let limit = limit(workloads, queues, key);
        if self.ends.get(&key).map(|(end, _)| *end) == limit.map(|(_, end)| end) {
            return;
        }
        if let Some((_, Some(due))) = self.ends.remove(&key) {
            self.due.remove(&(due, key));
        }
        if let Some((max, end)) = limit {
            self.schedule(key, end, Some(end.checked_sub((max / 10).min(LONGEST_NOTICE)).unwrap_or(end)));
        }
    }

    fn schedule(&mut self, key: PodKey, end: Timestamp, due: Option<Timestamp>) {
        self.ends.insert(key, (end, due));
        self.due.extend(due.map(|due| (due, key)));
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.due.first().map(|(due, _)| *due)
    }

    pub fn act(&mut self, now: Timestamp, workloads: &Workloads, queues: &Queues, actions: &mut Vec<Action>) {
        while self.next().is_some_and(|due| due <= now)
            && let Some((due, key)) = self.due.pop_first()
        {
            let record = &workloads.pods()[key];
            let Some(((max, ends_at), charge)) = limit(workloads, queues, key).zip(record.charge.as_ref())
            else {
                continue;
            };
            let (pod, queue) = (record.pod.id.clone(), queues[charge.account.queue].policy.path.clone());
            self.schedule(key, ends_at, (due < ends_at).then_some(ends_at));
            actions.push(if due < ends_at {
                Action::WarnOfRuntimeMax { pod, queue, max, ends_at: ends_at.max(now) }
            } else {
                Action::EndAtRuntimeMax { pod, queue, max }
            });
        }
    }
}
