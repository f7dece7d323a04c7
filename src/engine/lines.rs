//! Waiting pods, grouped so that what stops one is learnt once for all that are like it.
//!
//! A *demand* is what some pods ask of the nodes. A *line* is the pods of one queue that share a demand, a
//! priority and their limits: if its first pod cannot run, none of them can. Lines are what is ordered,
//! parked and woken, so a backlog costs by its variety and not by its length.

use std::{
    collections::{VecDeque, vec_deque},
    sync::Arc,
    time::Duration,
};

use super::{
    Engine, PodState,
    fleet::ShapeId,
    gang::GangMode,
    hold::Patience,
    order::{AppRank, LineRank},
    quota::{Allowances, Ask},
    ranked::Ranked,
    records::{AppKey, ByPointer, DemandKey, LineKey, PodKey, QueueKey},
};
use crate::model::{Name, PodId, QueuePath, Reason, Resources, Timestamp};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LineId {
    pub queue: QueueKey,
    pub demand: DemandKey,
    pub priority: i32,
    pub allowances: Allowances,
    /// Its applications have yet to start, and some `maxApplications` counts them.
    pub starts_app: bool,
    pub urgent: bool,
    pub never_preempts: bool,
}

pub(super) struct Line {
    pub id: LineId,
    /// Of each pod or, in a gang's line, of the first.
    pub request: Resources,
    /// No lane is empty.
    pub lanes: Ranked<AppRank, Lane>,
    pub spot: Spot,
    /// The reason that every pod of the line was last given, if they share one.
    pub told: Option<Arc<Reason>>,
    pub patience: Patience,
    /// A search for victims failed, and is not repeated before this time.
    pub next_preemption: Timestamp,
}

/// The pods of one application in one line, oldest first. Most join at the back and leave at the front.
#[derive(Default)]
pub(super) struct Lane(VecDeque<(ByPointer<PodId>, PodKey)>);

#[derive(Clone, PartialEq)]
pub(super) enum Spot {
    Ready(LineRank),
    /// Until this queue has more room.
    UnderQueue(QueueKey),
    /// Until the nodes have something new for its demand.
    UnderDemand,
    /// Until the configuration changes.
    Aside,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct DemandId {
    pub root: QueueKey,
    pub need: Need,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Need {
    Pod {
        shape: ShapeId,
        longest_run: Option<Duration>,
        /// The label and value of the nodes that the rest of its gang is on.
        within: Option<(Name, Name)>,
    },
    Gang(AppKey),
}

pub(super) struct Demand {
    pub id: DemandId,
    pub lines: u32,
    pub ready_lines: u32,
    /// No node could meet it, and nothing has changed for it since.
    pub blocked: bool,
    /// An entry may be stale: the line knows where it is.
    pub parked: Vec<LineKey>,
    /// Whether the nodes could meet it once Larch's pods had left, where that has been worked out.
    pub feasible: Option<bool>,
    /// Why no node could meet it, until something changes.
    pub diagnosis: Option<Arc<Reason>>,
}

impl Lane {
    pub fn first(&self) -> Option<&(ByPointer<PodId>, PodKey)> {
        self.0.front()
    }

    pub fn iter(&self) -> vec_deque::Iter<'_, (ByPointer<PodId>, PodKey)> {
        self.0.iter()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn insert(&mut self, id: &Arc<PodId>, key: PodKey) {
        let is_youngest = self.0.back().is_none_or(|(last, _)| last.0 < *id);
        let at = if is_youngest { self.0.len() } else { self.0.partition_point(|(other, _)| other.0 < *id) };
        self.0.insert(at, (ByPointer(id.clone()), key));
    }

    fn remove(&mut self, id: &PodId, key: PodKey) {
        if self.first().is_some_and(|(_, first)| *first == key) {
            self.0.pop_front();
        } else if let Ok(at) = self.0.binary_search_by(|(other, _)| PodId::cmp(other, id)) {
            self.0.remove(at);
        }
    }
}

impl Line {
    pub fn first(&self) -> Option<PodKey> {
        self.lanes.first()?.1.first().map(|(_, pod)| *pod)
    }

    pub fn pods(&self) -> impl Iterator<Item = PodKey> {
        self.lanes.values().flat_map(|lane| lane.iter().map(|(_, pod)| *pod))
    }

    pub fn ask(&self) -> Ask<'_> {
        let LineId { queue, allowances, starts_app, .. } = &self.id;
        Ask { queue: *queue, allowances, request: &self.request, starts_app: *starts_app, gang: false }
    }
}

impl Engine {
    pub(super) fn shape_of(&mut self, key: PodKey, queue: QueueKey) -> ShapeId {
        let record = &mut self.pods[key];
        *record.shape.get_or_insert_with(|| {
            let anywhere =
                record.pod.workload.as_ref().is_some_and(|workload| workload.daemon_node.is_some());
            let partition = Name::new(QueuePath::partition(&self.queues[queue].policy.path));
            self.fleet.acquire_shape((!anywhere).then_some(&partition), &record.pod)
        })
    }

    pub(super) fn drop_shape(&mut self, key: PodKey) {
        if let Some(shape) = self.pods[key].shape.take() {
            self.fleet.release_shape(shape);
        }
    }

    fn line_id(&mut self, key: PodKey, app_key: AppKey) -> Option<LineId> {
        let home = self.apps[app_key]
            .home
            .clone()
            .filter(|home| !home.shelter && self.pods[key].over_limit().is_none())?;
        let shape = self.shape_of(key, home.queue);
        let (app, pod) = (&self.apps[app_key], &self.pods[key].pod);
        let workload = pod.workload.as_ref()?;
        let (need, priority, urgent) = match app.gang.as_ref().map(|gang| &gang.mode) {
            Some(GangMode::Stalled(_) | GangMode::Failed) => return None,
            Some(GangMode::Together { priority, partly_placed }) => {
                (Need::Gang(app_key), *priority, *partly_placed)
            }
            mode => {
                let within = if let Some(GangMode::Singly { within }) = mode { within.clone() } else { None };
                let need = Need::Pod { shape, longest_run: workload.longest_run, within };
                (need, pod.priority, workload.daemon_node.is_some())
            }
        };
        let never_preempts = workload.never_preempts && !matches!(need, Need::Gang(_));
        let starts_app = home.counted && app.charges == 0;
        let demand = self.demand(DemandId { root: self.queues[home.queue].root(), need });
        let (queue, allowances) = (home.queue, home.allowances);
        Some(LineId { queue, demand, priority, allowances, starts_app, urgent, never_preempts })
    }

    fn demand(&mut self, id: DemandId) -> DemandKey {
        *self.demand_keys.entry(id).or_insert_with_key(|id| {
            let key = self.demands.insert(Demand {
                id: id.clone(),
                lines: 0,
                ready_lines: 0,
                blocked: false,
                parked: Vec::new(),
                feasible: None,
                diagnosis: None,
            });
            if let Need::Pod { shape, .. } = id.need {
                self.shape_demands.entry(shape).or_default().push(key);
            }
            key
        })
    }

    /// A list brings pods by name, and a lane is cheap to join only at its back and to leave at its front.
    pub(super) fn sort_oldest_first(&self, pods: &mut [PodKey]) {
        pods.sort_unstable_by_key(|&key| &self.pods[key].pod.id);
    }

    /// Puts a waiting pod in its line, if its application lets it be tried.
    pub(super) fn join_line(&mut self, key: PodKey) {
        let record = &self.pods[key];
        let idle = record.state == PodState::Waiting && record.line.is_none() && !record.backing_off;
        let Some(app_key) = record.app.filter(|_| idle) else { return };
        self.reasons.outdate();
        let Some(id) = self.line_id(key, app_key) else {
            self.reasons.stalled_apps.insert(app_key);
            return;
        };
        let record = &mut self.pods[key];
        let line_key = *self.line_keys.entry(id).or_insert_with_key(|id| {
            self.demands[id.demand].lines += 1;
            self.lines.insert(Line {
                id: id.clone(),
                request: record.pod.request.clone(),
                lanes: Ranked::default(),
                spot: Spot::Aside,
                told: None,
                patience: Patience::default(),
                next_preemption: Timestamp::MIN,
            })
        });
        record.line = Some(line_key);
        self.reasons.note_joined(record);
        let (line, app) = (&mut self.lines[line_key], &mut self.apps[app_key]);
        let is_new = line.lanes.is_empty();
        let lane = line.lanes.get_or_insert_with(app.rank(), Lane::default);
        if lane.is_empty() {
            app.lines.push(line_key);
        }
        lane.insert(&record.pod.id, key);
        line.told = None;
        let queue = line.id.queue;
        if is_new {
            self.make_ready(line_key);
        } else {
            self.rank_line(line_key);
        }
        self.contest_holds(queue);
    }

    pub(super) fn leave_line(&mut self, key: PodKey) {
        let record = &mut self.pods[key];
        let (Some(line_key), Some(app_key)) = (record.line.take(), record.app) else { return };
        let (line, app) = (&mut self.lines[line_key], &mut self.apps[app_key]);
        let rank = app.rank();
        if let Some(lane) = line.lanes.get_mut(&rank) {
            lane.remove(&record.pod.id, key);
            if lane.is_empty() {
                line.lanes.remove(&rank);
                app.lines.retain(|known| *known != line_key);
            }
        }
        self.reasons.note_left(record);
        if line.lanes.is_empty() {
            self.remove_line(line_key);
        } else {
            self.rank_line(line_key);
        }
    }

    /// Sorts an application's waiting pods into lines again, after something in their [`LineId`] changed.
    pub(super) fn rejoin_lines(&mut self, app: AppKey) {
        let pods: Vec<PodKey> = self.apps[app].pods.values().copied().collect();
        pods.iter().for_each(|&pod| self.leave_line(pod));
        pods.into_iter().for_each(|pod| self.join_line(pod));
    }

    fn remove_line(&mut self, key: LineKey) {
        self.drop_holds_of(key);
        self.move_line(key, Spot::Aside);
        let Some(line) = self.lines.remove(key) else { return };
        self.line_keys.remove(&line.id);
        self.demands[line.id.demand].lines -= 1;
        if self.demands[line.id.demand].lines > 0 {
            return;
        }
        let Some(demand) = self.demands.remove(line.id.demand) else { return };
        self.demand_keys.remove(&demand.id);
        self.blocked.remove(&line.id.demand);
        if let Need::Pod { shape, .. } = demand.id.need
            && let Some(demands) = self.shape_demands.get_mut(&shape)
        {
            demands.retain(|known| *known != line.id.demand);
            if demands.is_empty() {
                self.shape_demands.remove(&shape);
            }
        }
    }
}
