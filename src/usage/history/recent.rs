//! The latest ended jobs, and the changes to them that the database has yet to take.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use prometheus_client::metrics::counter::Counter;
use rustc_hash::FxHashMap;

use super::{EndedJob, JobFilter, JobKey, key_of};
use crate::model::{AppId, Timestamp};

const JOBS_KEPT: usize = 10_000;
/// Twice as many, so that a new leader can offer all that it remembers and still have room.
const WRITES_KEPT: usize = 2 * JOBS_KEPT;

#[derive(Clone, Debug)]
pub enum Write {
    Put(Arc<EndedJob>),
    /// The job has pods again.
    Retract(Arc<EndedJob>),
}

#[derive(Default)]
pub struct Recent {
    by_end: BTreeMap<(Timestamp, JobKey), Arc<EndedJob>>,
    ends: FxHashMap<JobKey, Timestamp>,
    /// `None` without a database. Each write has a serial number, and the oldest is first.
    writes: Option<VecDeque<(u64, Write)>>,
    serial: u64,
    is_writing: bool,
    dropped: Counter,
}

impl Recent {
    /// From now on, a leader keeps its writes until they are confirmed.
    pub fn expect_database(&mut self, dropped: Counter) {
        (self.writes, self.dropped) = (Some(VecDeque::new()), dropped);
    }

    /// A replica that begins to write offers every row that it has, since the last leader may have missed any.
    pub fn set_writing(&mut self, is_writing: bool) {
        self.is_writing = is_writing;
        for row in self.by_end.values().filter(|_| is_writing).cloned().collect::<Vec<_>>() {
            self.queue(Write::Put(row));
        }
    }

    pub fn find(&self, id: &AppId, submitted_at: Timestamp) -> Option<&EndedJob> {
        let key = key_of(&id.namespace, &id.name, &id.user, submitted_at);
        self.by_end.get(&(*self.ends.get(&key)?, key)).map(Arc::as_ref)
    }

    /// Replaces the job's row, unless that knows of more pods.
    pub fn put(&mut self, row: EndedJob) {
        let key = row.key();
        let known = self.ends.get(&key).and_then(|end| self.by_end.get(&(*end, key.clone())));
        if known.is_some_and(|known| **known == row || known.pods_ended > row.pods_ended) {
            return;
        }
        self.remove(&key);
        let row = Arc::new(row);
        self.ends.insert(key.clone(), row.ended_at);
        self.by_end.insert((row.ended_at, key), row.clone());
        self.queue(Write::Put(row));
        if self.by_end.len() > JOBS_KEPT
            && let Some(((_, oldest), _)) = self.by_end.pop_first()
        {
            self.ends.remove(&oldest);
        }
    }

    pub fn retract(&mut self, row: &EndedJob) {
        if let Some(row) = self.remove(&row.key()) {
            self.queue(Write::Retract(row));
        }
    }

    fn remove(&mut self, key: &JobKey) -> Option<Arc<EndedJob>> {
        self.by_end.remove(&(self.ends.remove(key)?, key.clone()))
    }

    fn queue(&mut self, write: Write) {
        let Some(writes) = self.writes.as_mut().filter(|_| self.is_writing) else { return };
        self.serial += 1;
        writes.push_back((self.serial, write));
        if writes.len() > WRITES_KEPT {
            writes.pop_front();
            self.dropped.inc();
        }
    }

    /// The latest to end comes first.
    pub fn matching(&self, filter: &JobFilter) -> Vec<EndedJob> {
        self.by_end
            .values()
            .rev()
            .filter(|job| filter.matches(job))
            .take(filter.limit)
            .map(|job| (**job).clone())
            .collect()
    }

    pub fn waiting(&self) -> usize {
        self.writes.as_ref().map_or(0, VecDeque::len)
    }

    /// The oldest writes, with the number by which to confirm them.
    pub fn next_writes(&self, limit: usize) -> Option<(u64, Vec<Write>)> {
        let writes = self.writes.iter().flatten().take(limit);
        Some((writes.clone().last()?.0, writes.map(|(_, write)| write.clone()).collect()))
    }

    pub fn confirm(&mut self, up_to: u64) {
        self.writes.iter_mut().for_each(|writes| writes.retain(|(serial, _)| *serial > up_to));
    }
}
