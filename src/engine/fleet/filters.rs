//! Puts single nodes to every hard constraint of one shape.

use super::{
    Fleet, NodeId, ShapeId,
    neighbours::Neighbours,
    nodes::Slot,
    shapes::{Shape, ShapeKey},
    tallies::TallyIds,
    volumes::Needs,
};
use crate::model::{
    Name, Pod, ResourceName,
    fleet::{Cause, Node},
};

/// One shape's filters, with all that does not depend on the node worked out once.
pub struct Filters<'a> {
    fleet: &'a Fleet,
    pub key: &'a ShapeKey,
    pub shape: &'a Shape,
    neighbours: Neighbours<'a>,
    /// `Ok(None)` for a shape without volumes or devices. `Err` says why no node will do.
    pub needs: Result<Option<Box<Needs<'a>>>, Name>,
}

impl Fleet {
    /// Readies what a shape's filters read, and returns the tallies of placed pods' terms that select it.
    pub(super) fn prepare(&mut self, id: ShapeId) -> TallyIds {
        self.drop_stale_index();
        let shape = &self.shapes[id];
        let concerning = self.tallies.concerning(shape.key.persona());
        for tally in shape.value.tallies.iter().chain(&concerning) {
            self.tallies.prepare(*tally, &self.nodes, &mut self.index, &mut self.classes);
        }
        concerning
    }

    pub(super) fn filters(&self, id: ShapeId, concerning: &TallyIds) -> Filters<'_> {
        let (key, shape) = (&*self.shapes[id].key, &self.shapes[id].value);
        let neighbours = if shape.tallies.is_empty() && concerning.is_empty() {
            Neighbours::default()
        } else {
            Neighbours::new(&self.tallies, key, shape, concerning)
        };
        let needs = Needs::of(self, &key.namespace, &key.constraints, key.uid.as_ref());
        Filters { fleet: self, key, shape, neighbours, needs }
    }

    /// The pods on a node that have host ports or volumes.
    pub(super) fn equipped_pods(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        let seats = self.nodes[node].equipped.iter().map(|id| &self.seats[*id]);
        seats.filter(|seat| !seat.lifted).map(|seat| &*seat.pod)
    }
}

impl Filters<'_> {
    pub fn in_class(&self, id: NodeId) -> bool {
        self.fleet.classes.admits(self.shape.class, &self.fleet.nodes, id)
    }

    /// Every filter but the class, which the caller has tested.
    #[inline]
    pub fn pass(&self, id: NodeId) -> bool {
        self.neighbours.objection(id).is_none() && self.has_room(id) && self.storage_objection(id).is_none()
    }

    /// The filters that only a change on this very node can satisfy, besides the class.
    #[inline]
    pub fn has_room(&self, id: NodeId) -> bool {
        self.fleet.nodes[id].node.is_some()
            && self.lacking(id).next().is_none()
            && !self.ports_clash(id)
            && !self.disks_clash(id)
    }

    /// The filters that no pod's leaving can satisfy, besides the class.
    pub fn could_pass(&self, id: NodeId) -> bool {
        let Some(node) = &self.fleet.nodes[id].node else { return false };
        self.key.request.within(&node.allocatable)
            && self.neighbours.could_allow(id)
            && self
                .needs
                .as_ref()
                .is_ok_and(|needs| needs.as_ref().is_none_or(|it| it.misplaced(node).is_none()))
    }

    /// Reports what the first filter to refuse a node has against it, in kube-scheduler's order.
    pub fn explain(&self, id: NodeId, node: &Node, mut report: impl FnMut(Cause)) {
        let class = self.fleet.classes.key(self.shape.class);
        let early = if self.in_class(id) { None } else { class.objection(node) };
        if let Some(cause) = early.or_else(|| self.ports_clash(id).then_some(Cause::HostPorts)) {
            report(cause);
        } else if self.lacking(id).next().is_some() {
            self.lacking(id).for_each(|resource| report(Cause::Insufficient(resource.clone())));
        } else if self.disks_clash(id) {
            report(Cause::DiskConflict);
        } else if let Some(cause) = self.storage_objection(id).or_else(|| self.neighbours.objection(id)) {
            report(cause);
        }
    }

    #[inline]
    fn lacking(&self, id: NodeId) -> impl Iterator<Item = &ResourceName> {
        let Slot { allocatable, used, .. } = &self.fleet.nodes[id];
        let short = |(name, amount): &(&ResourceName, i128)| used.get(name) + amount > allocatable.get(name);
        self.key.request.iter().filter(short).map(|(name, _)| name)
    }

    fn ports_clash(&self, id: NodeId) -> bool {
        self.key.constraints.host_ports.iter().any(|wanted| {
            self.fleet
                .equipped_pods(id)
                .flat_map(|pod| &pod.constraints.host_ports)
                .any(|it| it.clashes_with(wanted))
        })
    }

    fn disks_clash(&self, id: NodeId) -> bool {
        self.key.constraints.disks.iter().any(|wanted| {
            self.fleet
                .equipped_pods(id)
                .flat_map(|pod| &pod.constraints.disks)
                .any(|it| it.clashes_with(wanted))
        })
    }

    fn storage_objection(&self, id: NodeId) -> Option<Cause> {
        match &self.needs {
            Ok(needs) => needs.as_ref()?.objection(id, self.fleet.nodes[id].node.as_ref()?),
            Err(problem) => Some(Cause::Claims(problem.clone())),
        }
    }
}
