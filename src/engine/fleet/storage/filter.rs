//! Where a pod's volumes let it run, and which volumes its unbound claims would get there.

use std::collections::BTreeSet;

use super::{
    assumed::{Assumed, Source, VolumePlan},
    objects::{StorageObjects, reaches},
};
use crate::{
    engine::fleet::nodes::{NodeId, Nodes},
    model::{
        Name, ObjectRef,
        fleet::{Cause, Claim, ClaimRef, ClaimUse, Constraints, CsiVolume, Node, StorageClass, Volume},
    },
};

/// Each label by which a volume may list its zones, with the node label that is read when it is absent.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// A pod's claims, resolved.
pub struct VolumeFilter<'a> {
    objects: &'a StorageObjects,
    assumed: &'a Assumed,
    nodes: &'a Nodes,
    bound: Vec<&'a Volume>,
    /// Those that wait for their first consumer, smallest first.
    unbound: Vec<(ObjectRef, &'a Claim, &'a StorageClass)>,
    attachable: BTreeSet<CsiVolume>,
    /// A ReadWriteOncePod claim is in use.
    taken: bool,
}

impl<'a> VolumeFilter<'a> {
    /// `Ok(None)` for a pod without volumes. `Err` says what keeps the pod off every node.
    #[inline]
    pub fn new(
        objects: &'a StorageObjects,
        assumed: &'a Assumed,
        nodes: &'a Nodes,
        namespace: &Name,
        pod: &Constraints,
    ) -> Result<Option<Box<Self>>, Name> {
        if !uses_storage(pod) {
            return Ok(None);
        }
        let attachable = objects.attachable(namespace, pod).collect();
        let mut filter = Self {
            objects,
            assumed,
            nodes,
            bound: Vec::new(),
            unbound: Vec::new(),
            attachable,
            taken: false,
        };
        for claim in &pod.claims {
            filter.add_claim(namespace, claim)?;
        }
        filter.unbound.sort_by_key(|(_, claim, _)| claim.wants.bytes);
        Ok(Some(Box::new(filter)))
    }

    fn add_claim(&mut self, namespace: &Name, ClaimUse { name, owner }: &ClaimUse) -> Result<(), String> {
        let id = ObjectRef { namespace: namespace.clone(), name: name.clone() };
        let claim = self.objects.claim(&id).ok_or_else(|| match owner {
            Some(_) => format!(
                "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
            ),
            None => format!("persistentvolumeclaim {name:?} not found"),
        })?;
        if claim.lost {
            let volume = claim.volume.as_deref().unwrap_or_default();
            return Err(format!(
                "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"
            ));
        } else if claim.deleting {
            return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
        } else if owner.is_some() && *owner != claim.owner {
            return Err(format!("PVC {id} was not created for this pod (pod is not owner)"));
        }
        self.taken |=
            claim.is_single_pod() && self.assumed.users_of(&id).any(|user| !self.nodes[user].suspended);
        if let Some(volume) = claim.bound_volume() {
            self.bound.push(
                self.objects
                    .volume(volume)
                    .ok_or_else(|| format!("persistentvolume {volume:?} not found"))?,
            );
        } else if !self.unbound.iter().any(|(known, ..)| *known == id) {
            let class = self.objects.class(&claim.wants.class);
            let class = class.filter(|class| class.wait_for_consumer && claim.volume.is_none());
            self.unbound.push((id, claim, class.ok_or("pod has unbound immediate PersistentVolumeClaims")?));
        }
        Ok(())
    }

    pub fn refusal(&self, id: NodeId, node: &Node) -> Option<Cause> {
        let taken = self.taken.then_some(Cause::SinglePodClaim);
        taken.or_else(|| self.static_refusal(node)).or_else(|| self.over_attach_limit(id, node))
    }

    /// A cause that does not depend on which pods are running.
    pub fn static_refusal(&self, node: &Node) -> Option<Cause> {
        if !self.bound.iter().all(|volume| reaches(volume, node)) {
            Some(Cause::VolumeAffinity)
        } else if let Err(cause) = self.plan(node) {
            Some(cause)
        } else if !self.bound.iter().all(|volume| in_zone(volume, node)) {
            Some(Cause::VolumeZone)
        } else {
            let missing = self.attachable.iter().find(|it| self.objects.lacks_driver(node, &it.driver));
            missing.map(|volume| Cause::DriverMissing(volume.driver.clone()))
        }
    }

    pub fn plan(&self, node: &Node) -> Result<VolumePlan, Cause> {
        let mut plan = VolumePlan::new();
        for (id, claim, class) in &self.unbound {
            let here = Source::Provisioned(node.name.clone());
            let selected = || claim.selected_node.clone().map(Source::Provisioned);
            let is_usable = |name: &Name| {
                self.objects.volume(name).is_some_and(|volume| {
                    reaches(volume, node) && volume.claim.as_ref().is_none_or(|it| it.names(id, &claim.uid))
                })
            };
            let is_taken = |name: &Name| {
                self.assumed.takes(name)
                    || plan
                        .iter()
                        .any(|(_, source)| matches!(source, Source::Existing(taken) if taken == name))
            };
            let source = match self.assumed.source(id, claim).cloned().or_else(selected) {
                Some(Source::Existing(name)) if is_usable(&name) => Source::Existing(name),
                Some(source) if source == here => here,
                Some(_) => return Err(Cause::NoVolume),
                None => {
                    self.objects.existing_volume(id, claim, node, is_taken).map_or(here, Source::Existing)
                }
            };
            if matches!(source, Source::Provisioned(_)) {
                self.objects.can_provision(claim, class, node)?;
            }
            plan.push((ClaimRef { id: id.clone(), uid: claim.uid.clone() }, source));
        }
        Ok(plan)
    }

    fn over_attach_limit(&self, id: NodeId, node: &Node) -> Option<Cause> {
        let limits = self.objects.csi_node(&node.name).filter(|_| !self.attachable.is_empty())?;
        let pods = self.nodes.pods_with_ports_or_volumes(id);
        let mut attached: BTreeSet<_> =
            pods.flat_map(|pod| self.objects.attachable(&pod.id.namespace, &pod.constraints)).collect();
        let new: Vec<_> = self.attachable.difference(&attached).cloned().collect();
        attached.extend(self.objects.attached_to(&node.name));
        let exceeded = limits.0.iter().any(|(driver, limit)| {
            let added = new.iter().filter(|volume| volume.driver == *driver).count();
            let present = attached.iter().filter(|volume| volume.driver == *driver).count();
            added > 0 && limit.is_some_and(|limit| present + added > limit as usize)
        });
        exceeded.then_some(Cause::AttachLimit)
    }
}

pub fn uses_storage(pod: &Constraints) -> bool {
    !(pod.claims.is_empty() && pod.inline_volumes.is_empty())
}

fn in_zone(volume: &Volume, node: &Node) -> bool {
    let listed = |(key, current): &(&str, &str)| {
        let Some(zones) = volume.labels.get(key) else { return true };
        // Kubernetes ignores a list with an empty entry.
        let own = node.labels.get(key).or_else(|| node.labels.get(current));
        zones.split("__").any(|zone| zone.is_empty() || own.is_some_and(|own| own == zone))
    };
    ZONE_LABELS.iter().all(listed) || ZONE_LABELS.iter().all(|(key, _)| node.labels.get(key).is_none())
}
