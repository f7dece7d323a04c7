//! Where a pod's volumes and devices let it run, and which volumes its unbound claims would get there.

use std::collections::BTreeSet;

use super::{
    Fleet, NodeId,
    storage::{Source, Storage, VolumePlan},
};
use crate::model::{
    Name, ObjectRef, Pod,
    fleet::{
        Cause, Claim, ClaimRef, ClaimUse, Constraints, CsiVolume, DeviceClaim, DeviceClaimUse, Node,
        NodeSelector, StorageClass, Volume,
    },
};

/// Each label by which a volume may list its zones, with the node label that stands in when it is absent.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// A pod's claims, resolved.
pub struct Needs<'a> {
    fleet: &'a Fleet,
    bound: Vec<&'a Volume>,
    /// Those that wait for their first consumer, smallest first.
    unbound: Vec<(ObjectRef, &'a Claim, &'a StorageClass)>,
    attachable: BTreeSet<CsiVolume>,
    /// A ReadWriteOncePod claim is in use.
    taken: bool,
    devices: Vec<&'a NodeSelector>,
}

impl Fleet {
    /// The plan for a pod that is about to take a seat. It is empty if there is nothing to plan, or no way.
    pub(super) fn plan_volumes(&self, id: NodeId, pod: &Pod) -> VolumePlan {
        if pod.node.is_some() || pod.constraints.claims.is_empty() {
            return VolumePlan::new();
        }
        let needs = Needs::of(self, &pod.id.namespace, &pod.constraints, Some(&pod.id.uid)).ok().flatten();
        needs.zip(self.node(id)).and_then(|(needs, node)| needs.plan(node).ok()).unwrap_or_default()
    }
}

impl<'a> Needs<'a> {
    /// `Err` says what keeps the pod off every node.
    #[inline]
    pub fn of(
        fleet: &'a Fleet,
        namespace: &Name,
        pod: &Constraints,
        uid: Option<&Name>,
    ) -> Result<Option<Box<Self>>, Name> {
        if pod.claims.is_empty() && pod.inline_volumes.is_empty() && pod.device_claims.is_empty() {
            return Ok(None);
        }
        let attachable = fleet.storage.attachable(namespace, pod).collect();
        let mut needs = Self {
            fleet,
            bound: Vec::new(),
            unbound: Vec::new(),
            attachable,
            taken: false,
            devices: Vec::new(),
        };
        for claim in &pod.claims {
            needs.add_claim(namespace, claim)?;
        }
        for claim in &pod.device_claims {
            needs.devices.extend(&fleet.storage.usable_devices(namespace, claim, uid)?.nodes);
        }
        needs.unbound.sort_by_key(|(_, claim, _)| claim.wants.bytes);
        Ok(Some(Box::new(needs)))
    }

    fn add_claim(&mut self, namespace: &Name, ClaimUse { name, owner }: &ClaimUse) -> Result<(), String> {
        let storage = &self.fleet.storage;
        let id = ObjectRef { namespace: namespace.clone(), name: name.clone() };
        let claim = storage.claims.get(&id).ok_or_else(|| match owner {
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
            claim.is_single_pod() && storage.users_of(&id).any(|seat| !self.fleet.seats[seat].lifted);
        if let Some(volume) = claim.bound_volume() {
            self.bound.push(
                storage
                    .volumes
                    .get(volume)
                    .ok_or_else(|| format!("persistentvolume {volume:?} not found"))?,
            );
        } else if !self.unbound.iter().any(|(known, ..)| *known == id) {
            let class = storage.classes.get(&claim.wants.class);
            let class = class.filter(|class| class.wait_for_consumer && claim.volume.is_none());
            self.unbound.push((id, claim, class.ok_or("pod has unbound immediate PersistentVolumeClaims")?));
        }
        Ok(())
    }

    pub fn objection(&self, id: NodeId, node: &Node) -> Option<Cause> {
        let taken = self.taken.then_some(Cause::SinglePodClaim);
        taken.or_else(|| self.misplaced(node)).or_else(|| self.over_attach_limit(id, node))
    }

    /// An objection that does not depend on which pods are running.
    pub fn misplaced(&self, node: &Node) -> Option<Cause> {
        if !self.bound.iter().all(|volume| reaches(volume, node)) {
            Some(Cause::VolumeAffinity)
        } else if let Err(cause) = self.plan(node) {
            Some(cause)
        } else if !self.bound.iter().all(|volume| in_zone(volume, node)) {
            Some(Cause::VolumeZone)
        } else if let Some(volume) =
            self.attachable.iter().find(|it| self.fleet.storage.lacks_driver(node, &it.driver))
        {
            Some(Cause::DriverMissing(volume.driver.clone()))
        } else {
            (!self.devices.iter().all(|allowed| allowed.matches(node))).then_some(Cause::DeviceAffinity)
        }
    }

    fn plan(&self, node: &Node) -> Result<VolumePlan, Cause> {
        let storage = &self.fleet.storage;
        let mut plan = VolumePlan::new();
        for (id, claim, class) in &self.unbound {
            let here = Source::Provisioned(node.name.clone());
            let selected = || claim.selected_node.clone().map(Source::Provisioned);
            let is_usable = |name: &Name| {
                storage.volumes.get(name).is_some_and(|volume| {
                    reaches(volume, node)
                        && volume.claim.as_ref().is_none_or(|promise| promise.names(id, &claim.uid))
                })
            };
            let source = match storage.planned(id, claim).cloned().or_else(selected) {
                Some(Source::Existing(name)) if is_usable(&name) => Source::Existing(name),
                Some(source) if source == here => here,
                Some(_) => return Err(Cause::NoVolume),
                None => storage.existing_volume(id, claim, node, &plan).map_or(here, Source::Existing),
            };
            if matches!(source, Source::Provisioned(_)) {
                storage.can_provision(claim, class, node)?;
            }
            plan.push((ClaimRef { id: id.clone(), uid: claim.uid.clone() }, source));
        }
        Ok(plan)
    }

    fn over_attach_limit(&self, id: NodeId, node: &Node) -> Option<Cause> {
        let storage = &self.fleet.storage;
        let limits = storage.csi_nodes.get(&node.name).filter(|_| !self.attachable.is_empty())?;
        let pods = self.fleet.equipped_pods(id);
        let mut attached: BTreeSet<_> =
            pods.flat_map(|pod| storage.attachable(&pod.id.namespace, &pod.constraints)).collect();
        let new: Vec<_> = self.attachable.difference(&attached).cloned().collect();
        let attachments = storage.attachments_by_node.get(&node.name).into_iter().flatten();
        let volumes =
            attachments.filter_map(|name| storage.volumes.get(storage.attachments[name].volume.as_ref()?));
        attached.extend(volumes.filter_map(|volume| volume.csi.clone()));
        let exceeded = limits.0.iter().any(|(driver, limit)| {
            let added = new.iter().filter(|volume| volume.driver == *driver).count();
            let present = attached.iter().filter(|volume| volume.driver == *driver).count();
            added > 0 && limit.is_some_and(|limit| present + added > limit as usize)
        });
        exceeded.then_some(Cause::AttachLimit)
    }
}

impl Storage {
    /// The volumes of a pod that take attach slots. A claim without a volume counts under its provisioner.
    fn attachable(&self, namespace: &Name, pod: &Constraints) -> impl Iterator<Item = CsiVolume> {
        let of_claim = |ClaimUse { name, .. }: &ClaimUse| {
            let id = ObjectRef { namespace: namespace.clone(), name: name.clone() };
            let claim = self.claims.get(&id)?;
            match claim.volume.as_ref().and_then(|volume| self.volumes.get(volume)) {
                Some(volume) => volume.csi.clone(),
                None => {
                    let driver = self.classes.get(&claim.wants.class)?.provisioner.clone()?;
                    Some(CsiVolume { driver, handle: format!("claim {id}").into() })
                }
            }
        };
        pod.claims.iter().filter_map(of_claim).chain(pod.inline_volumes.iter().cloned())
    }

    fn lacks_driver(&self, node: &Node, driver: &Name) -> bool {
        let installed = |drivers: &[(Name, _)]| drivers.iter().any(|(name, _)| name == driver);
        self.drivers.get(driver).is_some_and(|driver| driver.must_be_installed)
            && !self.csi_nodes.get(&node.name).is_some_and(|node| installed(&node.0))
    }

    /// The volume promised to a claim or, if there is none, the smallest free one that suits it.
    fn existing_volume(&self, id: &ObjectRef, claim: &Claim, node: &Node, plan: &VolumePlan) -> Option<Name> {
        let lookup = |name| self.volumes.get_key_value::<Name>(name);
        let promised =
            self.promised_volumes.get(id).into_iter().flatten().filter_map(lookup).filter(|(_, volume)| {
                !volume.deleting
                    && volume.claim.as_ref().is_some_and(|promise| promise.names(id, &claim.uid))
                    && volume.offers.hold(&claim.wants)
            });
        if let Some((name, volume)) = promised.min_by_key(|(name, _)| *name) {
            return reaches(volume, node).then(|| name.clone());
        }
        let is_taken = |name: &Name| {
            self.planned_volumes.contains(name)
                || plan.iter().any(|(_, source)| matches!(source, Source::Existing(taken) if taken == name))
        };
        let free = self.free_volumes.candidates(&node.labels).filter_map(lookup).filter(|(name, volume)| {
            volume.offers.satisfy(&claim.wants)
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && reaches(volume, node)
                && !is_taken(name)
        });
        free.min_by_key(|(name, volume)| (volume.offers.bytes, *name)).map(|(name, _)| name.clone())
    }

    fn can_provision(&self, claim: &Claim, class: &StorageClass, node: &Node) -> Result<(), Cause> {
        let allowed = class.allowed_topologies.as_ref().is_none_or(|allowed| allowed.matches(node));
        let driver = class.provisioner.as_ref().filter(|_| allowed).ok_or(Cause::NoVolume)?;
        let mut capacities = self.capacities_by_node.candidates(&node.labels).map(|id| &self.capacities[id]);
        let has_space = !self.drivers.get(driver).is_some_and(|driver| driver.reports_capacity)
            || capacities.any(|capacity| {
                capacity.class == claim.wants.class
                    && capacity.bytes >= Some(claim.wants.bytes)
                    && capacity.topology.as_ref().is_some_and(|topology| topology.matches(&node.labels))
            });
        if has_space { Ok(()) } else { Err(Cause::NoStorageCapacity) }
    }

    fn usable_devices(
        &self,
        namespace: &Name,
        entry: &DeviceClaimUse,
        pod: Option<&Name>,
    ) -> Result<&DeviceClaim, String> {
        let (name, owner) = match entry {
            DeviceClaimUse::Named { name, owner } => (name, owner),
            DeviceClaimUse::NotCreated(entry) => {
                return Err(format!("the resourceclaim for {entry:?} is not created yet"));
            }
        };
        let id = ObjectRef { namespace: namespace.clone(), name: name.clone() };
        let claim = self.device_claims.get(&id).ok_or_else(|| format!("resourceclaim {name:?} not found"))?;
        let is_reserved = pod.is_some_and(|uid| claim.reserved_for.contains(uid));
        let problem = if claim.deleting {
            "is being deleted"
        } else if owner.is_some() && *owner != claim.owner {
            "was not created for this pod (pod is not owner)"
        } else if !claim.allocated {
            "is not allocated, and Larch does not allocate devices"
        } else if claim.reserved_for.len() >= DeviceClaim::MAX_CONSUMERS && !is_reserved {
            "is in use by as many pods as it can be"
        } else {
            return Ok(claim);
        };
        Err(format!("resourceclaim {name:?} {problem}"))
    }
}

fn reaches(volume: &Volume, node: &Node) -> bool {
    volume.affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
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
