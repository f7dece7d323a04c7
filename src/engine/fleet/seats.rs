//! Seats: the room that pods hold on nodes.
//!
//! Binds, gang trials and preemption trials all go through one operation, which updates every index.
//! `seat`, `lift`, `restore` and `discard` wake nobody, so a trial that is undone leaves no trace.

use std::sync::Arc;

use super::{Fleet, NodeId, storage::VolumePlan, tallies::TallyIds};
use crate::model::{Pod, fleet::Prerequisites};

slotmap::new_key_type! {
    /// One pod's room on one node.
    pub struct SeatId;
}

pub struct Seat {
    pub node: NodeId,
    pub pod: Arc<Pod>,
    pub lifted: bool,
    /// May name tallies that have since been dropped.
    pub tallies: TallyIds,
    /// How its unbound claims are to be served. Kept while it is lifted, so that restoring cannot clash.
    pub plan: VolumePlan,
    /// Its place in the node's list of seats.
    position: usize,
}

impl Fleet {
    /// Never refuses: a node over its capacity is a legal state.
    pub fn seat(&mut self, node: NodeId, pod: Arc<Pod>) -> SeatId {
        let plan = self.plan_volumes(node, &pod);
        self.storage.hold(&plan, true);
        let position = self.nodes[node].seats.len();
        let id =
            self.seats.insert(Seat { node, pod, lifted: true, tallies: TallyIds::new(), plan, position });
        self.nodes[node].seats.push(id);
        self.enrol(id);
        self.restore(id);
        id
    }

    /// Goes on as if the pod were gone.
    pub fn lift(&mut self, id: SeatId) {
        self.set_lifted(id, true);
    }

    pub fn restore(&mut self, id: SeatId) {
        self.set_lifted(id, false);
    }

    pub fn discard(&mut self, id: SeatId) {
        self.lift(id);
        self.withdraw(id);
        let Some(seat) = self.seats.remove(id) else { return };
        self.storage.hold(&seat.plan, false);
        let seats = &mut self.nodes[seat.node].seats;
        seats.swap_remove(seat.position);
        if let Some(moved) = seats.get(seat.position) {
            self.seats[*moved].position = seat.position;
        }
        self.nodes.doubt(seat.node);
    }

    /// The seat is real. Wakes the shapes that its arrival helps.
    pub fn confirm(&mut self, id: SeatId) {
        self.changed.push(self.seats[id].node);
        self.note_arrival(id);
    }

    /// Discards a real seat, and wakes the shapes that its leaving helps.
    pub fn release(&mut self, id: SeatId) {
        self.changed.push(self.seats[id].node);
        self.note_departure(id);
        self.discard(id);
    }

    /// The seat's pod was relabelled, resized or bound, or has begun to terminate.
    pub fn update(&mut self, id: SeatId, pod: Arc<Pod>) {
        let seat = &self.seats[id];
        let (old, was_lifted) = (&seat.pod, seat.lifted);
        let plan_is_done = pod.node.is_some() && !seat.plan.is_empty();
        let looks_alike =
            old.labels == pod.labels && old.phase == pod.phase && old.constraints == pod.constraints;
        if looks_alike && old.request == pod.request && !plan_is_done {
            self.seats[id].pod = pod;
            return;
        }
        if old.request.within(&pod.request) && old.constraints == pod.constraints && !plan_is_done {
            self.note_neighbours(id, true);
        } else {
            self.note_departure(id);
        }
        self.lift(id);
        self.withdraw(id);
        if plan_is_done {
            self.storage.hold(&std::mem::take(&mut self.seats[id].plan), false);
        }
        self.seats[id].pod = pod;
        self.enrol(id);
        self.set_lifted(id, was_lifted);
        self.confirm(id);
    }

    /// The seats on a node that are not lifted, in no meaningful order.
    pub fn seats_on(&self, node: NodeId) -> impl Iterator<Item = SeatId> {
        self.nodes[node].seats.iter().copied().filter(|id| !self.seats[*id].lifted)
    }

    pub fn node_of(&self, id: SeatId) -> NodeId {
        self.seats[id].node
    }

    pub fn pod(&self, id: SeatId) -> &Arc<Pod> {
        &self.seats[id].pod
    }

    /// What must be written before the seat's pod is bound.
    pub fn prerequisites(&self, id: SeatId) -> Prerequisites {
        self.storage.prerequisites(&self.seats[id].pod, &self.seats[id].plan)
    }

    /// Works out again which tallies the pods of a relabelled namespace belong to.
    pub(super) fn recount_namespace(&mut self, name: &str) {
        let within = self.seats.iter().filter(|(_, seat)| seat.pod.id.namespace == name);
        for (id, was_lifted) in within.map(|(id, seat)| (id, seat.lifted)).collect::<Vec<_>>() {
            self.lift(id);
            self.withdraw(id);
            self.enrol(id);
            self.set_lifted(id, was_lifted);
        }
    }

    /// Enters a lifted seat in the indexes that depend on what its pod is.
    fn enrol(&mut self, id: SeatId) {
        let seat = &mut self.seats[id];
        seat.tallies = self.tallies.enrol(id, &seat.pod);
        if is_equipped(&seat.pod) {
            self.nodes[seat.node].equipped.push(id);
            self.storage.set_user(id, &seat.pod, true);
        }
        if !seat.tallies.is_empty() {
            let constraints = seat.pod.constraints.clone();
            self.reveal_labels(&constraints);
        }
    }

    fn withdraw(&mut self, id: SeatId) {
        let seat = &self.seats[id];
        self.tallies.withdraw(id, &seat.pod, &seat.tallies);
        if is_equipped(&seat.pod) {
            self.nodes[seat.node].equipped.retain(|other| *other != id);
            self.storage.set_user(id, &seat.pod, false);
        }
    }

    fn set_lifted(&mut self, id: SeatId, lifted: bool) {
        let seat = &mut self.seats[id];
        if std::mem::replace(&mut seat.lifted, lifted) == lifted {
            return;
        }
        let used = &mut self.nodes[seat.node].used;
        if lifted {
            *used -= &seat.pod.request;
        } else {
            *used += &seat.pod.request;
        }
        self.order.note_moved(seat.node);
        self.tallies.count(&seat.tallies, seat.node, !lifted);
    }
}

fn is_equipped(pod: &Pod) -> bool {
    let has = &*pod.constraints;
    !(has.host_ports.is_empty()
        && has.claims.is_empty()
        && has.disks.is_empty()
        && has.inline_volumes.is_empty())
}
