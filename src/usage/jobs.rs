//! The jobs that have not ended, and how a new leader learns what the old one knew of them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    history::{EndedJob, Outcome},
    job::{Job, continue_row},
    pods::{EndedRun, Run},
};
use crate::{
    engine::{AppState, AppView, PodOutcome, PodView},
    model::{AppId, Name, PodPhase, Resources, Timestamp},
    yunikorn::summary::{Meter, Summary},
};

pub struct Jobs {
    /// A job is here from its first bind, or the first end of one of its pods.
    live: FxHashMap<AppId, Box<Live>>,
    running: FxHashMap<Name, Run>,
    /// This process has seen every pod that has existed since then.
    watching_since: Timestamp,
    /// Since when no other replica can have evicted a pod or kept room for one.
    leading_since: Option<Timestamp>,
    /// What the last takeover found out about the jobs that had not started, and so were not saved.
    gap: Option<Gap>,
}

#[derive(Default)]
struct Live {
    job: Job,
    /// What a save had of it has been taken over.
    is_recalled: bool,
    /// The history has its row, since it has no pods at present.
    has_row: bool,
    /// Its row from before, if it had ended and was then given new pods.
    earlier: Option<Box<EndedJob>>,
}

/// What the history has to follow.
pub enum News {
    Ended(Box<EndedJob>),
    /// A job that was thought to have ended has pods again.
    Resumed(Box<EndedJob>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedJobs<List = Vec<SavedJob>> {
    pub at: Timestamp,
    /// The leader was stopping, and bound and evicted nothing afterwards.
    is_last: bool,
    /// There was no room for the jobs that were submitted from this time on.
    cut_at: Option<Timestamp>,
    /// Oldest first.
    jobs: List,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedJob {
    id: AppId,
    job: Job,
    /// The fingerprints of its running pods.
    running: BTreeSet<u32>,
}

impl SavedJobs {
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    /// Keeps the oldest, which have the most to lose.
    pub fn at_most(&self, limit: usize) -> SavedJobs<&[SavedJob]> {
        let cut_at = self.jobs.get(limit).and_then(|saved| saved.job.submitted_at);
        SavedJobs { at: self.at, is_last: self.is_last, cut_at, jobs: &self.jobs[..limit.min(self.len())] }
    }
}

impl Jobs {
    pub fn new(now: Timestamp) -> Self {
        let (live, running) = Default::default();
        Self { live, running, watching_since: now, leading_since: None, gap: None }
    }

    pub fn set_leading_since(&mut self, since: Option<Timestamp>) {
        self.leading_since = since;
    }

    pub fn meter(&self, id: &AppId) -> Option<&Meter> {
        self.live.get(id).map(|live| live.job.meter())
    }

    pub fn is_running(&self, uid: &Name) -> bool {
        self.running.contains_key(uid)
    }

    pub fn phase_of(&self, uid: &Name) -> Option<PodPhase> {
        self.running.get(uid).map(|run| run.pod.phase)
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    /// At a start, a running pod may be read before its claims or its node. What those add to its charge is no resize.
    pub fn complete_charge(&mut self, run: &Run) -> bool {
        let is_incomplete = |old: &&mut Run| {
            old.pod.request == run.pod.request
                && old.charged() != run.charged()
                && old.charged().within(run.charged())
        };
        self.running
            .get_mut(run.uid())
            .filter(is_incomplete)
            .map(|old| old.charged.clone_from(&run.charged))
            .is_some()
    }

    pub fn run(&mut self, run: Run, now: Timestamp) {
        let job = &mut self.live.entry(run.job()).or_default().job;
        match self.running.get(run.uid()) {
            None => job.start(&run),
            Some(old) if old.charged() != run.charged() => job.resize(old, &run, now),
            Some(_) => {}
        }
        let was_terminating = self.running.get(run.uid()).is_some_and(Run::is_terminating);
        // Another replica may have evicted it, or kept room for its gang.
        let is_foreign = |time| self.leading_since.is_none_or(|since| time < since);
        job.is_incomplete |= run.is_terminating() && !was_terminating && is_foreign(now)
            || job.is_gang
                && !self.running.contains_key(run.uid())
                && is_foreign(run.assignment.allocated_at);
        self.running.insert(run.uid().clone(), run);
    }

    pub fn end_run(&mut self, ended: &EndedRun, now: Timestamp) {
        // The stream holds only a pod's latest state, so its bind may not have been seen yet.
        self.run(ended.run.clone(), now);
        self.running.remove(ended.run.uid());
        self.live.entry(ended.run.job()).or_default().job.end(ended);
    }

    pub fn end_unbound(&mut self, last: &PodView, at: Timestamp, outcome: PodOutcome) {
        let Some(id) = &last.application else { return };
        let outcome = if outcome == PodOutcome::Failed { Outcome::Failed } else { Outcome::Deleted };
        self.live.entry(AppId::clone(id)).or_default().job.note_end(&last.pod, at, outcome);
    }

    pub fn forget(&mut self, id: &AppId) {
        self.live.remove(id);
    }

    /// Follows an application, with the room that is kept for its members on each instance type. `find_row` gives
    /// the row that the history has of it. Returns the usage report of one that is over.
    pub fn follow<'a>(
        &mut self,
        view: &'a AppView,
        (reserved, rm_id): (impl Iterator<Item = (Option<&'a Name>, &'a Resources)>, &str),
        find_row: impl FnOnce(&AppId, Timestamp) -> Option<EndedJob>,
        (now, news): (Timestamp, &mut Vec<News>),
    ) -> Option<Summary> {
        if !view.reserved_on.is_empty() {
            self.live.entry(AppId::clone(&view.id)).or_default();
        }
        let live = self.live.get_mut(&view.id)?;
        let job = &mut live.job;
        job.note_submission(view.submitted_at);
        job.queue = view.queue.clone().or(job.queue.take());
        if !view.reserved_on.is_empty() || job.meter().is_reserving() {
            job.meter_mut().reserve(reserved, now);
        }
        job.overlap.fold_old_steps(now);
        // Kubernetes cuts creation times to the second, and less than a second is never billed.
        let is_older = view.submitted_at.as_second() < self.watching_since.as_second();
        let may_lack_pods = self.gap.as_ref().map_or(is_older, |gap| gap.may_hide_pods(view.submitted_at));
        job.is_incomplete |= may_lack_pods && !live.is_recalled && !job.is_alone;

        let is_over = matches!(view.state, AppState::Completed | AppState::Failed);
        let has_ended = is_over || view.state == AppState::Completing;
        if live.earlier.is_none() && !live.has_row {
            live.earlier = find_row(&view.id, job.submitted_at?).map(Box::new);
            news.extend(live.earlier.clone().map(News::Resumed));
        }
        match (std::mem::replace(&mut live.has_row, has_ended), has_ended) {
            (true, false) => news.extend(live.row(&view.id).map(News::Resumed)),
            (_, true) => {
                let failed =
                    |row: Box<EndedJob>| Box::new(EndedJob { outcome: Outcome::GangTimeout, ..*row });
                let row = live
                    .row(&view.id)
                    .map(|row| if view.state == AppState::Failed { failed(row) } else { row });
                news.extend(row.map(News::Ended));
            }
            (false, false) => {}
        }
        let job = is_over.then(|| self.live.remove(&view.id)).flatten()?.job;
        job.meter().summary(view, rm_id, job.is_incomplete)
    }

    pub fn save(&self, at: Timestamp, is_last: bool) -> SavedJobs {
        let of_job = |id: &AppId, mut job: Job| {
            if job.meter().is_reserving() || job.meter().was_reserving() {
                *job.meter_mut() = job.meter().as_of(at);
            }
            job.overlap.fold_old_steps(at);
            SavedJob { id: id.clone(), job, running: BTreeSet::new() }
        };
        let mut jobs: Vec<SavedJob> =
            self.live.iter().map(|(id, live)| of_job(id, live.job.clone())).collect();
        let positions: FxHashMap<&AppId, usize> = self.live.keys().zip(0..).collect();
        for run in self.running.values() {
            let Some(&position) = positions.get(&run.job()) else { continue };
            let saved = &mut jobs[position];
            saved.running.insert(run.fingerprint());
            // The next leader would not know that it was evicted.
            saved.job.is_incomplete |= run.eviction.is_some();
        }
        jobs.sort_unstable_by(|a, b| (a.job.submitted_at, &a.id).cmp(&(b.job.submitted_at, &b.id)));
        SavedJobs { at, is_last, cut_at: None, jobs }
    }

    /// Replaces what is known of each job by what was saved and what its pods have done since. `ended` has every
    /// pod that has ended since `known_since`, and some others. Returns the rows of the jobs without pods.
    pub fn recall(&mut self, saved: SavedJobs, ended: &[EndedRun], known_since: Timestamp) -> Vec<EndedJob> {
        let SavedJobs { at, is_last, cut_at, jobs } = saved;
        let mut cases: BTreeMap<AppId, Case<'_>> =
            self.live.keys().map(|id| (id.clone(), Case::default())).collect();
        jobs.into_iter()
            .for_each(|saved| cases.entry(saved.id).or_default().saved = Some((saved.job, saved.running)));
        ended
            .iter()
            .for_each(|ended| cases.entry(ended.run.job()).or_default().runs.push((&ended.run, Some(ended))));
        self.running.values().for_each(|run| cases.entry(run.job()).or_default().runs.push((run, None)));
        let gap = Gap { saved_at: at, is_last, known_since };
        let mut rows = Vec::new();
        for (id, mut case) in cases {
            let live = self.live.get_mut(&id).and_then(|live| Some((live.job.submitted_at?, live)));
            let is_saved = |submitted: Timestamp| submitted.as_second() <= at.as_second();
            if live.as_ref().is_none_or(|(submitted, _)| !is_saved(*submitted)) {
                // It ended while nobody led, and its name may have been used again.
                let is_former = |(run, _): &mut (&Run, _)| {
                    live.as_ref().is_none_or(|(submitted, _)| run.assignment.allocated_at < *submitted)
                };
                let former =
                    Case { saved: case.saved.take(), runs: case.runs.extract_if(.., is_former).collect() };
                rows.extend(former.replay(&gap, None).and_then(|job| job.row(&id)));
            }
            let Some((submitted, live)) =
                live.filter(|(submitted, _)| cut_at.is_none_or(|cut| *submitted < cut))
            else {
                continue;
            };
            if let Some(mut job) = case.replay(&gap, Some(submitted)) {
                if live.job.meter().is_reserving() {
                    job.meter_mut().take_reservations(live.job.meter_mut());
                }
                live.job = job;
            } else {
                live.job.is_incomplete = gap.may_hide_pods(submitted);
            }
            live.is_recalled = true;
            rows.extend(live.has_row.then(|| live.row(&id)).flatten().map(|row| *row));
        }
        self.gap = cut_at.is_none().then_some(gap);
        rows
    }
}

impl Live {
    fn row(&self, id: &AppId) -> Option<Box<EndedJob>> {
        let mut row = self.job.row(id)?;
        self.earlier.iter().for_each(|earlier| continue_row(&mut row, earlier));
        Some(Box::new(row))
    }
}

/// The time between the last save and a takeover.
struct Gap {
    saved_at: Timestamp,
    is_last: bool,
    known_since: Timestamp,
}

impl Gap {
    /// Whether a job may have had a pod that was bound after the save, and deleted before this process could see it.
    fn may_hide_pods(&self, submitted_at: Timestamp) -> bool {
        !self.is_last && self.saved_at.max(submitted_at).as_second() < self.known_since.as_second()
    }
}

/// All that is known of one job at a takeover.
#[derive(Default)]
struct Case<'a> {
    saved: Option<(Job, BTreeSet<u32>)>,
    runs: Vec<(&'a Run, Option<&'a EndedRun>)>,
}

impl Case<'_> {
    /// `None` if nothing was saved, and no pod has run since.
    fn replay(mut self, gap: &Gap, submitted_at: Option<Timestamp>) -> Option<Job> {
        let is_saved = self.saved.is_some();
        let (mut job, mut unseen) = self.saved.unwrap_or_default();
        let was_running = unseen.clone();
        self.runs.retain(|(run, end)| match end {
            Some(end) if !is_saved => end.at > gap.saved_at,
            Some(end) => unseen.remove(&run.fingerprint()) || job.lacks(end, gap.saved_at),
            None => {
                unseen.remove(&run.fingerprint());
                true
            }
        });
        if !is_saved && self.runs.is_empty() {
            return None;
        }
        let has_changed =
            self.runs.iter().any(|(run, end)| end.is_some() || !was_running.contains(&run.fingerprint()));
        let may_be_evicted = self.runs.iter().any(|(run, _)| run.is_terminating() && run.eviction.is_none());
        let starts = self.runs.iter().map(|(run, _)| (run.assignment.allocated_at, *run, None));
        let ends = self.runs.iter().filter_map(|(run, end)| Some(((*end)?.at, *run, *end)));
        let mut steps: Vec<_> = starts.chain(ends).collect();
        steps.sort_by_key(|(at, run, end)| (*at, end.is_some(), &run.pod.id));
        job.overlap.set_running(was_running.len() - unseen.len(), gap.saved_at);
        for (_, run, end) in steps {
            match end {
                Some(end) => job.end(end),
                None if was_running.contains(&run.fingerprint()) => job.resume(run),
                None => job.start(run),
            }
        }
        job.lose(unseen.len() as u32, gap.saved_at);
        submitted_at.into_iter().for_each(|at| job.note_submission(at));
        let may_have_reserved = job.is_gang && (has_changed || job.meter().was_reserving());
        job.is_incomplete |= !gap.is_last && (may_be_evicted || may_have_reserved)
            || !job.is_alone && gap.may_hide_pods(job.submitted_at?);
        Some(job)
    }
}
