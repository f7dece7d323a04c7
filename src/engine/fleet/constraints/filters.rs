//! Tests single nodes against the hard constraints of one class. The caller tests the class's node set.

use super::{
    classes::{Class, ClassKey},
    counters::{CounterId, Counters},
    inter_pod::InterPodFilter,
};
use crate::{
    engine::fleet::{
        nodes::{NodeId, Nodes},
        storage::{Storage, VolumeFilter},
    },
    model::{Name, ResourceName, fleet::Cause},
};

/// One class's filters, with all that does not depend on the node worked out once.
pub struct Filters<'a> {
    nodes: &'a Nodes,
    class: &'a ClassKey,
    inter_pod: InterPodFilter<'a>,
    volumes: Result<Option<Box<VolumeFilter<'a>>>, Name>,
}

impl<'a> Filters<'a> {
    /// `selecting` are the counters of placed pods' terms that select the class.
    #[inline]
    pub fn new(
        class: Class<'a>,
        selecting: &[CounterId],
        counters: &'a Counters,
        nodes: &'a Nodes,
        storage: &'a Storage,
    ) -> Self {
        let inter_pod = if class.all_counters().is_empty() && selecting.is_empty() {
            InterPodFilter::default()
        } else {
            InterPodFilter::new(counters, class, selecting)
        };
        let key = class.key;
        let volumes = storage.filter(nodes, key.namespace(), &key.constraints, key.uid.as_ref());
        Self { nodes, class: key, inter_pod, volumes }
    }

    /// What is wrong with the class's claims, if that rules out every node.
    pub fn claims_problem(&self) -> Option<&Name> {
        self.volumes.as_ref().err()
    }

    #[inline]
    pub fn pass(&self, id: NodeId) -> bool {
        self.inter_pod.refusal(id).is_none() && self.has_room(id) && self.storage_refusal(id).is_none()
    }

    /// The filters that only a change on this very node can satisfy.
    #[inline]
    pub fn has_room(&self, id: NodeId) -> bool {
        self.nodes[id].node.is_some()
            && self.lacking(id).next().is_none()
            && !self.ports_clash(id)
            && !self.disks_clash(id)
    }

    /// The filters that no pod's leaving can satisfy.
    pub fn could_pass(&self, id: NodeId) -> bool {
        let info = &self.nodes[id];
        let Some(node) = &info.node else { return false };
        self.class.request.within(&info.allocatable)
            && self.inter_pod.could_allow(id)
            && self
                .volumes
                .as_ref()
                .is_ok_and(|it| it.as_ref().is_none_or(|it| it.static_refusal(node).is_none()))
    }

    /// Reports the causes of the first filter that refuses a node, in kube-scheduler's order. Returns whether
    /// one does.
    pub fn explain(&self, id: NodeId, mut report: impl FnMut(Cause)) -> bool {
        if self.ports_clash(id) {
            report(Cause::HostPorts);
        } else if self.lacking(id).next().is_some() {
            self.lacking(id).for_each(|resource| report(Cause::Insufficient(resource.clone())));
        } else if self.disks_clash(id) {
            report(Cause::DiskConflict);
        } else if let Some(cause) = self.storage_refusal(id).or_else(|| self.inter_pod.refusal(id)) {
            report(cause);
        } else {
            return false;
        }
        true
    }

    #[inline]
    fn lacking(&self, id: NodeId) -> impl Iterator<Item = &ResourceName> {
        let info = &self.nodes[id];
        self.class
            .request
            .iter()
            .filter(|(name, amount)| *amount > info.available(name))
            .map(|(name, _)| name)
    }

    fn ports_clash(&self, id: NodeId) -> bool {
        self.class.constraints.host_ports.iter().any(|wanted| {
            let pods = self.nodes.pods_with_ports_or_volumes(id);
            pods.flat_map(|pod| &pod.constraints.host_ports).any(|it| it.clashes_with(wanted))
        })
    }

    fn disks_clash(&self, id: NodeId) -> bool {
        self.class.constraints.disks.iter().any(|wanted| {
            let pods = self.nodes.pods_with_ports_or_volumes(id);
            pods.flat_map(|pod| &pod.constraints.disks).any(|it| it.clashes_with(wanted))
        })
    }

    fn storage_refusal(&self, id: NodeId) -> Option<Cause> {
        match &self.volumes {
            Ok(volumes) => volumes.as_ref()?.refusal(id, self.nodes[id].node.as_ref()?),
            Err(problem) => Some(Cause::Claims(problem.clone())),
        }
    }
}
