//! What is gathered about one job while it lasts, for its usage report and its row in the history.

use std::{mem::take, sync::LazyLock, time::Duration};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::{
    history::{EndedJob, Outcome, Preemption},
    overlap::Overlap,
    pods::{EndedRun, Run, reached_deadline},
};
use crate::{
    engine::PodOutcome,
    model::{AppId, Name, Pod, QueuePath, ResourceName, ResourceSeconds, Resources, Timestamp},
    yunikorn::summary::Meter,
};

/// How many of its latest pods, and of its latest preemptions, a job remembers.
const PODS_NAMED: usize = 50;
const PREEMPTIONS_KEPT: usize = 20;
/// Pods that are deleted this soon after another has ended are being cleared away, as a driver's executors are.
const CLEARING_AWAY: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Job {
    /// Most running jobs have nothing on it yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    meter: Option<Box<Meter>>,
    /// Something may have happened that this process does not know of.
    pub is_incomplete: bool,
    pub queue: Option<QueuePath>,
    pub submitted_at: Option<Timestamp>,
    latest_bind: Option<Timestamp>,
    pub is_gang: bool,
    /// It has had one pod, which is a job by itself.
    pub is_alone: bool,
    started_at: Option<Timestamp>,
    /// Its first bind since preemption last took all its pods.
    attempt_started_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    /// The latest end that was not a plain deletion.
    outcome: Option<(Timestamp, Outcome)>,
    /// A pod that its controller made after this time replaces the one that was last preempted.
    replacements_after: Option<Timestamp>,
    #[serde(skip)]
    running: u32,
    #[serde(flatten)]
    pub overlap: Overlap,
    pods_ended: u32,
    /// By pods that have ended, and by the earlier sizes of those that were resized.
    used: ResourceSeconds,
    /// The most of each resource that any of its pods asked for.
    request: Resources,
    owner: Option<Name>,
    priority: i32,
    expected: Option<Duration>,
    preemptible: bool,
    pod_names: Vec<Name>,
    preemptions: Vec<Preemption>,
}

impl Job {
    pub fn meter(&self) -> &Meter {
        static UNUSED: LazyLock<Meter> = LazyLock::new(Meter::default);
        self.meter.as_deref().unwrap_or(&UNUSED)
    }

    pub fn meter_mut(&mut self) -> &mut Meter {
        self.meter.get_or_insert_default()
    }

    pub fn note_submission(&mut self, at: Timestamp) {
        self.submitted_at = Some(self.submitted_at.map_or(at, |known| known.min(at)));
    }

    fn note_pod(&mut self, pod: &Pod) {
        self.request.raise_to(&pod.request);
        let Some(workload) = &pod.workload else { return };
        self.priority = pod.priority;
        self.owner = self.owner.take().or_else(|| workload.owner.clone());
        self.expected = self.expected.max(workload.expected_duration);
        self.preemptible |= workload.preemptible;
        self.is_gang |= workload.gang.is_some();
    }

    pub fn start(&mut self, run: &Run) {
        self.overlap.start(run.assignment.allocated_at);
        self.resume(run);
    }

    /// Follows a pod whose start has been counted, as that of one which was running at a save has.
    pub fn resume(&mut self, run: &Run) {
        let at = run.assignment.allocated_at;
        self.is_alone =
            run.is_alone() && (self.started_at.is_none() || self.is_alone && self.started_at == Some(at));
        if self.running == 0 && self.outcome.is_some_and(|(end, it)| it == Outcome::Preempted && end <= at) {
            self.attempt_started_at = None;
        }
        self.note_pod(&run.pod);
        self.note_submission(run.assignment.submitted_at);
        self.queue = run.queue.clone().or(self.queue.take());
        for first in [&mut self.started_at, &mut self.attempt_started_at] {
            *first = Some(first.map_or(at, |known| known.min(at)));
        }
        self.latest_bind = self.latest_bind.max(Some(at));
        self.running += 1;
    }

    /// A running pod is charged another amount from `at` on.
    pub fn resize(&mut self, before: &Run, after: &Run, at: Timestamp) {
        self.meter_mut().resize(before.uid(), before.charged(), &before.assignment, at);
        // Its end counts the whole run at the last size, so this is the difference up to now.
        let seconds = seconds_between(before.assignment.allocated_at, at);
        self.used.accrue(before.charged(), seconds);
        self.used.accrue(after.charged(), -seconds);
        self.note_pod(&after.pod);
    }

    pub fn end(&mut self, EndedRun { run, at, outcome }: &EndedRun) {
        self.meter_mut().end(run.uid(), run.charged(), &run.assignment, *at, run.eviction.is_some());
        let seconds = seconds_between(run.assignment.allocated_at, *at);
        self.used.accrue(run.charged(), seconds);
        self.running = self.running.saturating_sub(1);
        self.overlap.end(run.assignment.allocated_at, *at);
        let is_overdue = reached_deadline(&run.pod, run.assignment.allocated_at, *at);
        let outcome = match outcome {
            _ if run.eviction.is_some() => Outcome::Preempted,
            PodOutcome::Succeeded => Outcome::Succeeded,
            PodOutcome::Failed if is_overdue => Outcome::TimeLimit,
            PodOutcome::Failed => Outcome::Failed,
            PodOutcome::Deleted => Outcome::Deleted,
        };
        if let Some(cause) = &run.eviction {
            let (pod, preemptor) = (run.pod.id.name.to_string(), cause.preemptor().map(ToString::to_string));
            let (message, grounds) = (cause.to_string(), Some(cause.grounds().to_owned()));
            self.preemptions.push(Preemption { pod, at: *at, preemptor, message, grounds });
            self.preemptions = latest(take(&mut self.preemptions), PREEMPTIONS_KEPT);
            // A Job replaces a pod as soon as that begins to terminate, and creation times are cut to the second.
            let grace = run.pod.workload.as_ref().map_or(Duration::ZERO, |it| it.grace_period);
            let evicted_at = at.checked_sub(grace + Duration::from_secs(2)).unwrap_or(*at);
            self.replacements_after = Some(evicted_at.max(run.assignment.allocated_at));
        }
        self.note_end(&run.pod, *at, outcome);
    }

    /// The end of any pod, be it one that never ran.
    pub fn note_end(&mut self, pod: &Pod, at: Timestamp, outcome: Outcome) {
        self.note_pod(pod);
        self.pods_ended = self.pods_ended.saturating_add(1);
        self.ended_at = self.ended_at.max(Some(at));
        if outcome != Outcome::Deleted {
            // Of ends in the same second, any other says more than a success does.
            self.outcome = self.outcome.max(Some((at, outcome)));
        } else if self.is_replacement(pod) {
            // The job outlived the preemption.
            self.outcome.take_if(|(_, outcome)| *outcome == Outcome::Preempted);
        }
        self.pod_names.push(pod.id.name.clone());
        self.pod_names = latest(take(&mut self.pod_names), PODS_NAMED);
    }

    fn is_replacement(&self, pod: &Pod) -> bool {
        let owner = pod.workload.as_ref().and_then(|workload| workload.owner.as_ref());
        owner.is_some()
            && owner == self.owner.as_ref()
            && self.replacements_after.is_some_and(|at| pod.id.created > at)
    }

    /// Whether a pod that was not running when this was saved, at `saved_at`, is surely missing from it.
    pub fn lacks(&self, ended: &EndedRun, saved_at: Timestamp) -> bool {
        Some(ended.run.assignment.allocated_at) > self.latest_bind
            || Some(ended.at) > self.ended_at.max(Some(saved_at))
    }

    /// Counts pods that were running at `saved_at` and have left no trace.
    pub fn lose(&mut self, pods: u32, saved_at: Timestamp) {
        self.is_incomplete |= pods > 0;
        self.pods_ended = self.pods_ended.saturating_add(pods);
        self.ended_at = self.ended_at.max((pods > 0).then_some(saved_at));
    }

    /// `None` until some pod has ended.
    pub fn row(&self, id: &AppId) -> Option<EndedJob> {
        let (submitted_at, ended_at) = (self.submitted_at?, self.ended_at?);
        let ended_at = ended_at.max(self.started_at.unwrap_or(submitted_at));
        let outcome = self.outcome.filter(|(at, _)| ended_at.duration_since(*at) < CLEARING_AWAY);
        let mut request = self.request.clone();
        request.set(&ResourceName::Pods, 0);
        // PostgreSQL keeps no nanoseconds, and a row should be the same wherever it is read from.
        let cut = |time: Timestamp| Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time);
        Some(EndedJob {
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
            user: id.user.to_string(),
            queue: self.queue.as_ref().map(ToString::to_string),
            owner: self.owner.as_ref().map(ToString::to_string),
            submitted_at: cut(submitted_at),
            started_at: self.started_at.map(cut),
            ended_at: cut(ended_at),
            outcome: outcome.map_or(Outcome::Deleted, |(_, outcome)| outcome),
            priority: self.priority,
            pods: if self.started_at.is_some() { self.overlap.most().max(1) } else { self.pods_ended },
            request: request.to_quantities(),
            duration_seconds: self.attempt_started_at.map(|at| seconds_between(cut(at), cut(ended_at))),
            expected_seconds: self.expected.map(|expected| expected.as_secs_f64()),
            preemptible: self.preemptible,
            hours: self.used.to_hours(),
            pods_ended: self.pods_ended,
            pod_names: self.pod_names.iter().map(ToString::to_string).collect(),
            preemptions: self.preemptions.clone(),
            incomplete: self.is_incomplete,
        })
    }
}

/// Adds to a row that of an earlier part of the same job, which had ended and was then given new pods.
pub fn continue_row(row: &mut EndedJob, earlier: &EndedJob) {
    row.pods = match (earlier.started_at, row.started_at) {
        (Some(_), Some(_)) => row.pods.max(earlier.pods),
        (Some(_), None) => earlier.pods,
        (None, Some(_)) => row.pods,
        (None, None) => row.pods.saturating_add(earlier.pods),
    };
    row.started_at = earlier.started_at.or(row.started_at);
    row.pods_ended = row.pods_ended.saturating_add(earlier.pods_ended);
    row.incomplete |= earlier.incomplete;
    earlier.hours.iter().for_each(|(name, hours)| *row.hours.entry(name.clone()).or_default() += hours);
    row.pod_names = latest([&earlier.pod_names[..], &row.pod_names].concat(), PODS_NAMED);
    row.preemptions = latest([&earlier.preemptions[..], &row.preemptions].concat(), PREEMPTIONS_KEPT);
}

fn seconds_between(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64().max(0.0)
}

fn latest<T>(mut items: Vec<T>, limit: usize) -> Vec<T> {
    items.drain(..items.len().saturating_sub(limit));
    items
}
