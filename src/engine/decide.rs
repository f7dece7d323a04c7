//! The scheduling cycle: take the first line in order, and bind its first pod or park it.

use std::sync::Arc;

use super::{
    Action, AppState, Bind, Decisions, Engine, PodState,
    fleet::{NodeId, ShapeId},
    ledger::Entry,
    lines::{Need, Spot},
    party::{Domain, as_filter},
    prefetch::Prefetched,
    quota::{Ask, Obstacle},
    records::{LineKey, PodKey, QueueKey},
};
use crate::model::{Assignment, Name, Resources, Timestamp};

impl Engine {
    /// Decides what can be decided now. It stops after `budget` binds, though a gang is never split.
    pub fn decide(&mut self, now: Timestamp, budget: usize) -> Decisions {
        self.settle(now);
        if !self.configured {
            return Decisions::default();
        }
        self.deciding_since.get_or_insert(now);
        let mut left = budget;
        let mut busy = true;
        while busy && left > 0 {
            let finished = self.finish_plans() + self.serve_gangs();
            self.follow_up();
            left = left.saturating_sub(finished);
            let bound = self.bind_in_order(left);
            left = left.saturating_sub(bound);
            let preempted = left > 0 && finished + bound == 0 && self.preempt_if_due();
            self.follow_up();
            busy = finished + bound > 0 || preempted || self.has_open_work();
        }
        self.tell_reasons_if_due(busy);
        self.tell_group_phases();

        let timer = self.timers.first().map(|(due, _)| *due);
        let again = busy.then_some(now);
        let next = [again, timer, self.reasons.due(busy), self.preemption.due()].into_iter().flatten().min();
        Decisions { actions: std::mem::take(&mut self.actions), next: next.map(|next| next.max(now)) }
    }

    fn has_open_work(&self) -> bool {
        self.queues.roots.iter().any(|&root| self.next_line(root).is_some())
    }

    /// Lines whose demand is blocked are worth reaching only while freed room is looking for a holder.
    fn next_line(&self, root: QueueKey) -> Option<LineKey> {
        self.first_line(root).filter(|_| self.queues[root].open_lines > 0 || self.wants_holder(root))
    }

    /// Partitions take turns, so that a backlog in one does not use up the budget of the others.
    fn bind_in_order(&mut self, budget: usize) -> usize {
        let mut bound = 0;
        let mut roots: Vec<_> = self.queues.roots.iter().map(|&root| (root, Prefetched::new())).collect();
        while !roots.is_empty() && bound < budget {
            roots.retain_mut(|(root, prefetched)| {
                let Some(line) = self.next_line(*root) else {
                    self.stop_seeking_holder(*root);
                    return false;
                };
                if bound < budget {
                    self.prefetch(*root, line, prefetched);
                    bound += self.try_line(line);
                    self.rank_queues();
                }
                true
            });
        }
        bound
    }

    /// Binds the first pod of a line, or its gang, or else parks the line. Returns the number bound.
    fn try_line(&mut self, key: LineKey) -> usize {
        let line = &self.lines[key];
        let (demand, first) = (line.id.demand, line.first());
        let (Need::Pod { shape, within, .. }, Some(pod)) = (self.demands[demand].id.need.clone(), first)
        else {
            return self.try_gang(key);
        };
        if let Some(obstacle) = self.quota_obstacle(key, line.ask()) {
            let request = line.request.clone();
            self.park_under_quota(key, &obstacle, request);
            return 0;
        }
        let node = if self.demands[demand].blocked { None } else { self.find_node(key, shape, &within) };
        let Some(node) = node else {
            self.park_under_demand(key);
            return 0;
        };
        self.lines[key].patience = Default::default();
        self.seat(pod, node);
        self.bind(pod);
        1
    }

    /// The limit in a line's way, counting room that is held for a line ahead of it.
    pub(super) fn quota_obstacle(&self, line: LineKey, ask: Ask<'_>) -> Option<Obstacle> {
        self.queues.obstacle(ask).or_else(|| self.held_quota_obstacle(line, ask))
    }

    fn find_node(&mut self, line: LineKey, shape: ShapeId, within: &Domain) -> Option<NodeId> {
        let within = as_filter(within);
        self.fleet.find(shape, within).or_else(|| self.backfill(line, |fleet| fleet.find(shape, within)))
    }

    pub(super) fn park_under_quota(&mut self, key: LineKey, obstacle: &Obstacle, request: Resources) {
        if obstacle.is_permanent() {
            self.move_line(key, Spot::Aside);
        } else {
            self.offer_quota_hold(key, obstacle, request);
            self.move_line(key, Spot::UnderQueue(obstacle.queue));
        }
        self.reasons.outdate();
    }

    pub(super) fn park_under_demand(&mut self, key: LineKey) {
        self.block(self.lines[key].id.demand);
        self.offer_node_hold(key);
        self.move_line(key, Spot::UnderDemand);
        self.reasons.outdate();
    }

    /// Takes a pod that has been given room out of the waiting.
    pub(super) fn stop_waiting(&mut self, key: PodKey, state: PodState) {
        self.leave_line(key);
        self.book_pending(key, Entry::Remove);
        let record = &mut self.pods[key];
        if let Some(seat) = record.seat.filter(|_| record.state == PodState::Waiting) {
            self.fleet.confirm(seat);
        }
        record.state = state;
        let (app, queue) = (record.app, record.charge.as_ref().map(|charge| charge.queue));
        self.note_pod(key);
        let (Some(app), Some(queue)) = (app, queue) else { return };
        self.note_unranked(queue);
        self.rank_app(app);
        self.recount_app(app);
        self.note_app(app);
        if self.apps[app].gang.is_some()
            || self.apps[app].state() != AppState::Running
            || self.apps[app].pins.is_empty()
        {
            self.note_unassessed(app);
        }
    }

    /// Asks for a seated pod to be bound. From here on its application's queue is fixed.
    pub(super) fn bind(&mut self, key: PodKey) {
        self.stop_waiting(key, PodState::Binding);
        let record = &mut self.pods[key];
        let (Some(app), Some(seat), Some(charge)) = (record.app, record.seat, &record.charge) else { return };
        let (app, queue, node) = (&mut self.apps[app], &self.queues[charge.queue], self.fleet.node_of(seat));
        let requested_at = record.requested_at.max(app.submitted_at);
        let assignment = Arc::new(Assignment {
            queue: Some(queue.policy.path.clone()),
            dynamic_queue: queue.is_dynamic(),
            application: app.id().name.clone(),
            identity: app.identity.clone(),
            submitted_at: app.submitted_at,
            requested_at,
            allocated_at: self.now.max(requested_at),
            instance_type: self.fleet.instance_type(node).cloned(),
            expected: None,
            preemptible: false,
            borrowed: false,
            estimated: false,
        });
        app.add_pin(&assignment);
        (record.assignment, record.told) = (Some(assignment.clone()), None);
        self.actions.push(Action::Bind(Bind {
            pod: record.pod.id.clone(),
            node: self.fleet.name(node).clone(),
            assignment,
            prerequisites: self.fleet.prerequisites(seat),
        }));
    }

    /// Names the node label that later binds record as the instance type.
    pub fn set_instance_type_label(&mut self, label: Name) {
        self.fleet.set_instance_type_label(label);
    }
}
