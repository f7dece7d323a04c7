//! Gangs: what an application's declaration and its present pods mean for how it is scheduled.

mod groups;
mod muster;
mod trial;
mod unstamped;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub(super) use self::groups::Groups;
use super::{
    Action, Engine, PodState, Timer, later,
    lines::Need,
    party::Domain,
    quota::Ask,
    records::{AppKey, LineKey, PodKey},
};
use crate::model::{
    Gang, GangSource, GangStyle, GangWait, Name, ObjectRef, PodId, Reason, Resources, TaskGroup, Timestamp,
};

#[derive(Default)]
pub(super) struct GangState {
    pub spec: Arc<Gang>,
    pub mode: GangMode,
    /// Reserved records that keep room for members that do not exist yet.
    pub stand_ins: Vec<PodKey>,
    /// Room for the absent members has been sought. It is sought once: a member that ends is not kept for.
    pub room_reserved: bool,
    /// When some of the gang could first have been placed, which is when its timeout starts.
    pub clock: Option<Timestamp>,
    pub timed_out: bool,
    pub last_try: Attempt,
    pod_group: Option<ObjectRef>,
    /// The placeholder pods last asked for, with their owner.
    placeholders: Option<(Arc<PodId>, Vec<TaskGroup>)>,
}

/// The minimum as it was last mustered.
#[derive(Default)]
pub(super) struct Attempt {
    pub request: Resources,
    pub members: BTreeSet<PodKey>,
    absent: Vec<TaskGroup>,
}

/// How the waiting pods of a gang are treated.
#[derive(Clone, PartialEq)]
pub(super) enum GangMode {
    /// They are not tried.
    Stalled(Arc<Reason>),
    /// They share one line, and the minimum is placed in one trial.
    Together { priority: i32, partly_placed: bool },
    /// The minimum is met, or given up, so each is placed by itself.
    Singly { within: Domain },
    /// A Hard gang timed out.
    Failed,
}

impl Default for GangMode {
    fn default() -> Self {
        Self::Singly { within: None }
    }
}

/// The pods of a gang, counted by how far they have come.
#[derive(Default)]
struct Census {
    waiting: u32,
    /// Seated, and not on their way out.
    placed: u32,
    /// Of those, the ones that wait for victims to leave.
    reserved: u32,
    succeeded: u32,
    top_priority: Option<i32>,
}

impl Gang {
    fn reservation_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Self::DEFAULT_TIMEOUT)
    }

    fn size(&self) -> u64 {
        self.task_groups
            .iter()
            .map(|group| u64::from(group.min_members))
            .sum::<u64>()
            .max(self.min_members.into())
    }
}

impl Engine {
    pub(super) fn stand_ins(&self, app: AppKey) -> impl Iterator<Item = PodKey> {
        self.apps[app].gang.iter().flat_map(|gang| gang.stand_ins.iter().copied())
    }

    pub(super) fn gang_of_line(&self, line: LineKey) -> Option<&GangState> {
        match self.demands[self.lines[line].id.demand].id.need {
            Need::Gang(app) => self.apps[app].gang.as_deref(),
            Need::Pod { .. } => None,
        }
    }

    /// The oldest declaration among an application's pods.
    fn gang_source(&self, key: AppKey) -> Option<GangSource> {
        let app = Some(&self.apps[key]).filter(|app| app.gang_pods > 0)?;
        app.pods.values().find_map(|&pod| self.pods[pod].pod.workload.as_ref()?.gang.clone())
    }

    fn declaration(&self, source: GangSource, group: Option<&ObjectRef>) -> Result<Arc<Gang>, GangWait> {
        let spec = match source {
            GangSource::Inline(spec) => spec,
            GangSource::Malformed(fault) => return Err(GangWait::Malformed(fault)),
            GangSource::PodGroup(name) => {
                let group = group.and_then(|id| self.groups.get(id)).ok_or(GangWait::PodGroup(name))?;
                group.gang.clone().map_err(GangWait::Malformed)?
            }
        };
        if spec.size() > Gang::MOST_MEMBERS.into() {
            let fault = format!("it needs {} members, and the limit is {}", spec.size(), Gang::MOST_MEMBERS);
            return Err(GangWait::Malformed(fault.into()));
        }
        Ok(spec)
    }

    pub(super) fn assess_gang(&mut self, key: AppKey) {
        if self.apps[key].gang.as_ref().is_some_and(|gang| gang.mode == GangMode::Failed) {
            return;
        }
        let Some(source) = self.gang_source(key) else { return self.dissolve_gang(key) };
        let namespace = self.apps[key].id().namespace.clone();
        let group = match &source {
            GangSource::PodGroup(name) => Some(ObjectRef { namespace, name: name.clone() }),
            _ => None,
        };
        let declared = self.declaration(source, group.as_ref());
        let census = self.census(key);
        let gang = self.apps[key].gang.get_or_insert_default();
        self.groups.move_member(key, std::mem::replace(&mut gang.pod_group, group.clone()), group);
        if let Ok(spec) = &declared {
            gang.spec = spec.clone();
        }
        if census.placed > 0 {
            gang.clock = None;
        }
        let deadline = gang.clock.zip(gang.spec.timeout).map(|(start, timeout)| later(start, timeout));
        gang.timed_out |= gang.spec.style != GangStyle::Strict && deadline.is_some_and(|due| due <= self.now);

        let mode = match declared {
            Ok(_) => self.gang_mode(key, &census),
            Err(wait) => GangMode::Stalled(Arc::new(Reason::WaitingForGang(wait))),
        };
        self.tend_stand_ins(key, &census, &mode);
        self.set_gang_mode(key, mode);
    }

    fn census(&self, key: AppKey) -> Census {
        let app = &self.apps[key];
        let succeeded = self.finished.succeeded(app.id(), app.submitted_at).count() as u32;
        let mut census = Census { succeeded, ..Census::default() };
        for record in app.pods.values().map(|&pod| &self.pods[pod]).filter(|record| !record.is_leaving()) {
            if record.state == PodState::Waiting {
                census.waiting += u32::from(record.over_limit().is_none());
                census.top_priority = census.top_priority.max(Some(record.pod.priority));
            } else {
                census.placed += 1;
                census.reserved += u32::from(record.state == PodState::Reserved);
            }
        }
        census
    }

    fn gang_mode(&self, key: AppKey, census: &Census) -> GangMode {
        let Some(gang) = &self.apps[key].gang else { return GangMode::default() };
        let needed = gang.spec.min_members.max(1);
        let missing = needed.saturating_sub(census.placed + census.succeeded);
        let stalled = |wait| GangMode::Stalled(Arc::new(Reason::WaitingForGang(wait)));
        if gang.timed_out {
            if gang.spec.style == GangStyle::Hard { GangMode::Failed } else { GangMode::default() }
        } else if missing > census.waiting {
            self.never_fits(key, &gang.spec)
                .map_or(stalled(GangWait::Members { needed }), |it| GangMode::Stalled(Arc::new(it)))
        } else if missing > 0 {
            GangMode::Together {
                priority: census.top_priority.unwrap_or(0),
                partly_placed: census.placed > 0,
            }
        } else if census.placed + census.succeeded - census.reserved < needed {
            stalled(GangWait::Minimum)
        } else {
            let required = gang.spec.topology.as_ref().filter(|topology| topology.required);
            GangMode::Singly { within: required.and_then(|topology| self.gang_domain(key, &topology.key)) }
        }
    }

    /// Judges a gang whose pods have not all come by its declared total, and by members like the least so far.
    fn never_fits(&self, key: AppKey, spec: &Gang) -> Option<Reason> {
        let (app, home) = (&self.apps[key], self.apps[key].home.as_ref()?);
        let requests = app.pods.values().map(|&pod| &self.pods[pod].pod.request);
        let mut request = requests.min()?.times(spec.min_members);
        request.raise_to(&spec.min_resources);
        let ask = Ask {
            queue: home.queue,
            allowances: &home.allowances,
            request: &request,
            starts_app: false,
            gang: true,
        };
        self.queues.permanent_obstacle(ask).map(|obstacle| Reason::QuotaExceeded(obstacle.shortfall))
    }

    /// The value of a label on the nodes that the gang is on already.
    fn gang_domain(&self, key: AppKey, label: &Name) -> Domain {
        let staying =
            self.apps[key].pods.values().map(|&pod| &self.pods[pod]).filter(|record| !record.is_leaving());
        let mut nodes = staying.filter_map(|record| self.fleet.node(self.fleet.node_of(record.seat?)));
        nodes.find_map(|node| Some((label.clone(), node.labels.get(label)?.clone())))
    }

    fn set_gang_mode(&mut self, key: AppKey, mode: GangMode) {
        let together = matches!(mode, GangMode::Together { .. });
        let Some(gang) = &mut self.apps[key].gang else { return };
        if matches!(mode, GangMode::Singly { .. }) && !gang.timed_out {
            self.groups.note_running(gang.pod_group.as_ref());
        }
        if std::mem::replace(&mut gang.mode, mode.clone()) != mode {
            self.rejoin_lines(key);
        } else if together {
            // Its members may have changed, and with them what it needs.
            for line in self.apps[key].lines.clone() {
                let demand = self.lines[line].id.demand;
                self.demands[demand].feasible = None;
                self.drop_holds_of(line);
                self.unblock(demand);
                self.make_ready(line);
            }
        }
        if !together {
            self.show_placeholders(key, false);
        }
    }

    /// Ends a reservation that is over, or has it made or handed to the members that have come.
    fn tend_stand_ins(&mut self, key: AppKey, census: &Census, mode: &GangMode) {
        let app = &mut self.apps[key];
        let Some(gang) = &mut app.gang else { return };
        let first_bind = app
            .pods
            .values()
            .filter_map(|&pod| self.pods[pod].assignment.as_ref())
            .map(|it| it.allocated_at)
            .min();
        let expiry = first_bind.map(|start| later(start, gang.spec.reservation_timeout()));
        let declares_room = !gang.spec.task_groups.is_empty() || !gang.spec.min_resources.is_zero();
        if census.placed == 0 || gang.timed_out || !declares_room || expiry.is_some_and(|due| due <= self.now)
        {
            gang.room_reserved = census.placed > 0;
            return self.release_stand_ins(key);
        }
        let claimed = census.waiting > 0 && !gang.stand_ins.is_empty();
        if matches!(mode, GangMode::Singly { .. }) && (claimed || !gang.room_reserved) {
            self.groups.to_serve.insert(key);
        }
        if let Some(due) = expiry {
            self.set_timer(due, Timer::Gang(key));
        }
    }

    pub(super) fn release_stand_ins(&mut self, app: AppKey) {
        let stand_ins = self.apps[app].gang.as_mut().map(|gang| std::mem::take(&mut gang.stand_ins));
        stand_ins.into_iter().flatten().for_each(|key| self.release_stand_in(key));
    }

    fn release_stand_in(&mut self, key: PodKey) {
        self.discharge(key);
        self.unseat(key);
        self.drop_shape(key);
        self.pods.remove(key);
    }

    pub(super) fn dissolve_gang(&mut self, key: AppKey) {
        if self.apps[key].gang.is_none() {
            return;
        }
        self.release_stand_ins(key);
        self.show_placeholders(key, false);
        self.groups.move_member(key, self.apps[key].gang.take().and_then(|gang| gang.pod_group), None);
        self.groups.to_serve.remove(&key);
        self.rejoin_lines(key);
    }

    /// Asks for placeholder pods for the absent members, where the partition wants them, or for none.
    pub(super) fn show_placeholders(&mut self, key: AppKey, show: bool) {
        let app = &mut self.apps[key];
        let partition = app.path.as_ref().and_then(|path| self.tree.partition(path.partition()));
        let (application, owner) = (app.id().clone(), app.pods.keys().next().map(|oldest| oldest.0.clone()));
        let Some(gang) = &mut app.gang else { return };
        let show = show && partition.is_some_and(|it| it.placeholders) && !gang.last_try.absent.is_empty();
        let wanted = owner.filter(|_| show).map(|owner| (owner, gang.last_try.absent.clone()));
        if wanted == gang.placeholders {
            return;
        }
        let before = std::mem::replace(&mut gang.placeholders, wanted.clone());
        if let Some((owner, members)) = wanted.or(before.map(|(owner, _)| (owner, Vec::new()))) {
            self.actions.push(Action::Placeholders { application, owner, members });
        }
    }

    /// Has placeholders and PodGroup phases asked for again, since another leader may have changed them.
    pub(super) fn forget_gang_writes(&mut self) {
        self.apps.values_mut().flat_map(|app| &mut app.gang).for_each(|gang| gang.placeholders = None);
        self.groups.forget_phases();
    }

    pub(super) fn fail_members(&mut self, pods: Vec<PodKey>) {
        const MESSAGE: &str = "the gang was not placed within its timeout, and its style is Hard";
        let reason = Arc::new(Reason::SchedulerError(MESSAGE.to_owned()));
        for key in pods {
            let record = &mut self.pods[key];
            if record.told.replace(reason.clone()).as_ref() != Some(&reason) {
                self.actions.push(Action::Fail { pod: record.pod.id.clone(), message: MESSAGE.to_owned() });
            }
        }
    }
}
