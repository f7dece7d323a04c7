//! The jobs that have pods, from the store.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{Job, JobList, JobState, Query, Waiting, read_token, token};
use crate::{
    cluster::reason_while_paused,
    engine::{AppView, PodState, PodView},
    http::{Store, reply::Refusal, store::PodRecord},
    model::{
        AppId, Bump, GangWait, Name, ObjectRef, QueuePath, Reason, ResourceName, Resources, Timestamp,
        naming::job_named,
    },
    sim::estimate::{Basis, Estimate},
    usage::present_scope,
};

/// Reads jobs from the store as of one moment.
pub struct Jobs<'a> {
    store: &'a Store,
    /// What every pod waits for while scheduling is paused.
    paused: Option<Reason>,
    now: Timestamp,
}

impl<'a> Jobs<'a> {
    pub fn new(store: &'a Store, is_paused: bool, now: Timestamp) -> Self {
        Self { store, paused: is_paused.then(reason_while_paused), now }
    }

    /// `None` for an application whose last pod has ended.
    pub fn state(&self, app: &AppView) -> Option<JobState> {
        let mut pods = self.store.pods_of(&app.id).peekable();
        pods.peek()?;
        Some(if pods.all(PodRecord::is_waiting) { JobState::Waiting } else { JobState::Running })
    }

    /// Why its waiting pods wait, if it has any and they have been told.
    pub fn reason(&self, app: &AppView) -> Option<&Reason> {
        let waiting = self.store.pods_of(&app.id).filter(|pod| pod.is_waiting());
        let reasons = waiting.filter_map(|pod| self.paused.as_ref().or(pod.view.reason.as_deref()));
        // A member beyond its gang's minimum only waits for the others.
        reasons.min_by_key(|it| matches!(it, Reason::WaitingForGang(GangWait::Minimum)))
    }

    pub fn position(&self, app: &AppView) -> Option<usize> {
        self.store.lines.position(app)
    }

    /// A waiting pod's place among those of its queue, from 1, and their number. The pods of a job stand together,
    /// at the job's position.
    pub fn place_of_pod(&self, uid: &Name) -> Option<(usize, usize)> {
        let own = &self.store.pods.get(uid).filter(|it| it.view.state == PodState::Waiting)?.view;
        let app = &self.store.applications.get(own.application.as_ref()?)?.view;
        let (ahead, all) = self.store.lines.pods_ahead(app)?;
        let rank = (Reverse(own.pod.priority), &own.pod.id);
        let precedes = |it: &&PodRecord| {
            it.view.state == PodState::Waiting && (Reverse(it.view.pod.priority), &it.view.pod.id) < rank
        };
        Some((ahead + self.store.pods_of(&app.id).filter(precedes).count() + 1, all))
    }

    /// When the job's next pod is expected to start.
    pub fn estimate(&self, app: &AppView) -> Option<(Timestamp, Basis)> {
        self.shown(app, self.store.forecast.estimates().of_job(&app.id)?)
    }

    pub fn estimate_of_pod(&self, name: &ObjectRef) -> Option<(Timestamp, Basis)> {
        let estimate = self.store.forecast.estimates().of_pod(name)?;
        let job = self.store.pods.get(&estimate.pod.uid)?.view.application.as_ref()?;
        self.shown(&self.store.applications.get(job)?.view, estimate)
    }

    /// The store may have moved on since the forecast.
    fn shown(&self, app: &AppView, estimate: &Estimate) -> Option<(Timestamp, Basis)> {
        let still_waits = self.store.pods.get(&estimate.pod.uid).is_some_and(|pod| pod.is_waiting());
        let holds = still_waits && self.is_tried(app) && !self.store.forecast.is_outdated_for(app);
        holds.then(|| (Timestamp::constant(estimate.start.max(self.now).as_second(), 0), estimate.basis))
    }

    fn is_tried(&self, app: &AppView) -> bool {
        self.paused.is_none() && !app.is_on_hold && app.place.is_some()
    }

    /// Whether the next forecast may give an estimate to a job that has waited since this time, and has none.
    fn is_estimating(&self, app: &AppView, since: Timestamp) -> bool {
        let forecast = &self.store.forecast;
        self.is_tried(app) && (forecast.is_outdated_for(app) || forecast.is_older_than(since))
    }

    /// `None` for an application whose last pod has ended.
    pub fn job(&self, app: &AppView) -> Option<Job> {
        let pods: Vec<&PodRecord> = self.store.pods_of(&app.id).collect();
        let (oldest, newest) = (&pods.first()?.view, &pods.last()?.view);
        let waiting: Vec<&PodView> = pods.iter().filter(|it| it.is_waiting()).map(|it| &it.view).collect();
        let (mut request, mut size) = (Resources::default(), Resources::default());
        for pod in &pods {
            request.raise_to(pod.view.held());
            size += pod.view.held();
        }
        Some(Job {
            namespace: app.id.namespace.to_string(),
            name: app.id.name.to_string(),
            queue: app.queue.as_ref().map(ToString::to_string),
            user: app.id.user.to_string(),
            state: if waiting.len() == pods.len() { JobState::Waiting } else { JobState::Running },
            waiting: self.waiting(app, &waiting),
            owner: oldest.pod.workload.as_ref().and_then(|it| it.owner.as_ref()).map(Name::to_string),
            priority: newest.pod.priority,
            pods: pods.len() as u32,
            running_pods: (pods.len() - waiting.len()) as u32,
            request: quantities(request),
            size: quantities(size),
            expected_seconds: declared(newest).map(|duration| duration.as_secs_f64()),
            preemptible: newest.pod.workload.as_ref().is_some_and(|it| it.preemptible),
            submitted_at: app.submitted_at,
            started_at: app.started_at,
            ended: None,
        })
    }

    fn waiting(&self, app: &AppView, pods: &[&PodView]) -> Option<Waiting> {
        let uid = Bump::uid_of(&pods.last()?.pod).to_string();
        let (reason, estimate) = (self.reason(app), self.estimate(app));
        Some(Waiting {
            waiting_pods: pods.len() as u32,
            reason: reason.map(|reason| reason.code().to_owned()),
            message: reason.map(ToString::to_string),
            position: self.position(app),
            estimated_start: estimate.map(|(start, _)| start),
            estimate_basis: estimate.map(|(_, basis)| basis),
            estimating: estimate.is_none() && self.is_estimating(app, pods.first()?.requested_at),
            bumped: app.is_bumped,
            uid,
        })
    }

    fn matches(&self, app: &AppView, query: &Query) -> bool {
        let (AppId { namespace, name, user }, queue) =
            (&*app.id, app.queue.as_ref().map_or("", QueuePath::as_str));
        let is_called = |wanted: &Name| {
            name == wanted
                || job_named(wanted) == Some(name.as_str())
                || self.store.pods_of(&app.id).any(|pod| pod.view.pod.is_called(wanted))
        };
        query.scope.includes(queue, namespace, user)
            && [namespace.as_str(), name, user, queue].iter().any(|text| text.contains(&query.search))
            && query.name.as_ref().is_none_or(is_called)
            && match query.state {
                Some(wanted) => self.state(app) == Some(wanted),
                None => app.finished_at.is_none(),
            }
    }

    /// A page continues after the name that ended the last, so a job that lasts is on exactly one.
    pub fn page(&self, query: &Query) -> Result<JobList, Refusal> {
        let query = &Query { scope: present_scope(&self.store.tree, &query.scope), ..query.clone() };
        let namespace = query.scope.namespace.clone();
        let first = AppId {
            namespace: namespace.clone().unwrap_or_default(),
            name: Name::default(),
            user: Name::default(),
        };
        let mut found: Vec<&AppView> = (self.store.applications.range(first..).map(|(_, it)| &*it.view))
            .take_while(|app| namespace.as_ref().is_none_or(|wanted| *wanted == app.id.namespace))
            .filter(|app| self.matches(app, query))
            .collect();
        let start = if query.by_position {
            found.sort_by_cached_key(|app| (app.queue.clone(), self.position(app).unwrap_or(usize::MAX)));
            read_token::<usize>(query)?.unwrap_or(0).min(found.len())
        } else {
            read_token::<AppId>(query)?.map_or(0, |last| found.partition_point(|app| *app.id <= last))
        };
        let end = start.saturating_add(query.limit.unwrap_or(usize::MAX)).min(found.len());
        let next = found[start..end].last().filter(|_| end < found.len());
        Ok(JobList {
            items: found[start..end].iter().filter_map(|app| self.job(app)).collect(),
            total: Some(found.len()),
            next: next.map(|last| if query.by_position { token(&end) } else { token(&last.id) }),
            warning: None,
        })
    }
}

fn quantities(mut amounts: Resources) -> BTreeMap<String, String> {
    amounts.set(&ResourceName::Pods, 0);
    amounts.to_quantities()
}

fn declared(view: &PodView) -> Option<Duration> {
    match &view.assignment {
        Some(assignment) => assignment.expected,
        None => view.pod.workload.as_ref().and_then(|it| it.expected_duration.or(it.longest_run)),
    }
}
