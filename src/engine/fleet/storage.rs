//! The storage objects, their indexes, and the volumes that seated pods are about to take.

use std::{hash::Hash, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    SeatId,
    anchors::{Anchors, anchor_of, file_under},
};
use crate::model::{
    Name, ObjectRef, Pod,
    fleet::{
        Attachment, Capacity, Claim, ClaimRef, CsiDriver, CsiNode, DeviceClaim, DeviceClaimUse,
        Prerequisites, StorageClass, StorageEvent, StorageKind, StorageObject, Volume,
    },
};

/// How each of a pod's unbound claims is to get its volume.
pub type VolumePlan = Vec<(ClaimRef, Source)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Existing(Name),
    /// Provisioned for the node of this name.
    Provisioned(Name),
}

/// Whom a change to storage may help.
#[derive(Default)]
pub struct Reach {
    /// The pods that use these claims, and any pod on the nodes where such pods are.
    pub claims: Vec<ObjectRef>,
    /// Any pod, on these nodes.
    pub nodes: Vec<Name>,
    pub everywhere: bool,
}

#[derive(Default)]
pub struct Storage {
    pub claims: FxHashMap<ObjectRef, Arc<Claim>>,
    pub volumes: FxHashMap<Name, Arc<Volume>>,
    pub classes: FxHashMap<Name, Arc<StorageClass>>,
    pub csi_nodes: FxHashMap<Name, Arc<CsiNode>>,
    pub drivers: FxHashMap<Name, CsiDriver>,
    pub capacities: FxHashMap<ObjectRef, Arc<Capacity>>,
    pub attachments: FxHashMap<Name, Arc<Attachment>>,
    pub device_claims: FxHashMap<ObjectRef, Arc<DeviceClaim>>,
    /// Volumes that any claim may take, by the nodes that they can serve.
    pub free_volumes: Anchors<Name>,
    /// Volumes by the claim that their `claimRef` names.
    pub promised_volumes: FxHashMap<ObjectRef, FxHashSet<Name>>,
    /// Claims by the volume that they name, which need not name them back.
    claims_by_volume: FxHashMap<Name, FxHashSet<ObjectRef>>,
    pub capacities_by_node: Anchors<ObjectRef>,
    pub attachments_by_node: FxHashMap<Name, FxHashSet<Name>>,
    /// The seats that mount each claim, lifted or not.
    users: FxHashMap<ObjectRef, FxHashSet<SeatId>>,
    /// By a claim's name and UID, with how many seats count on it.
    planned: FxHashMap<(ObjectRef, Name), (Source, u32)>,
    pub planned_volumes: FxHashSet<Name>,
}

impl Storage {
    /// Returns `None` if nothing changed.
    pub fn apply(&mut self, event: StorageEvent) -> Option<Reach> {
        let (id, kind, new) = match event {
            StorageEvent::Set(id, object) => (id, object.kind(), Some(object)),
            StorageEvent::Remove(id, kind) => (id, kind, None),
        };
        let old = self.take(&id, kind);
        if let Some(old) = &old {
            self.index(&id, old, false);
        }
        if let Some(new) = &new {
            self.index(&id, new, true);
            self.put(id.clone(), new.clone());
        }
        (old != new).then(|| self.reach(id, old.as_ref(), new.as_ref()))
    }

    fn take(&mut self, id: &ObjectRef, kind: StorageKind) -> Option<StorageObject> {
        match kind {
            StorageKind::Claim => self.claims.remove(id).map(StorageObject::Claim),
            StorageKind::Volume => self.volumes.remove(&id.name).map(StorageObject::Volume),
            StorageKind::Class => self.classes.remove(&id.name).map(StorageObject::Class),
            StorageKind::CsiNode => self.csi_nodes.remove(&id.name).map(StorageObject::CsiNode),
            StorageKind::CsiDriver => self.drivers.remove(&id.name).map(StorageObject::CsiDriver),
            StorageKind::Capacity => self.capacities.remove(id).map(StorageObject::Capacity),
            StorageKind::Attachment => self.attachments.remove(&id.name).map(StorageObject::Attachment),
            StorageKind::DeviceClaim => self.device_claims.remove(id).map(StorageObject::DeviceClaim),
        }
    }

    fn put(&mut self, id: ObjectRef, object: StorageObject) {
        match object {
            StorageObject::Claim(claim) => self.claims.extend([(id, claim)]),
            StorageObject::Volume(volume) => self.volumes.extend([(id.name, volume)]),
            StorageObject::Class(class) => self.classes.extend([(id.name, class)]),
            StorageObject::CsiNode(node) => self.csi_nodes.extend([(id.name, node)]),
            StorageObject::CsiDriver(driver) => self.drivers.extend([(id.name, driver)]),
            StorageObject::Capacity(capacity) => self.capacities.extend([(id, capacity)]),
            StorageObject::Attachment(attachment) => self.attachments.extend([(id.name, attachment)]),
            StorageObject::DeviceClaim(claim) => self.device_claims.extend([(id, claim)]),
        }
    }

    fn index(&mut self, id: &ObjectRef, object: &StorageObject, present: bool) {
        match object {
            StorageObject::Volume(volume) => match (&volume.claim, &volume.affinity) {
                (Some(claim), _) => file_under(&mut self.promised_volumes, &claim.id, &id.name, present),
                _ if !volume.available || volume.deleting => {}
                (None, None) => self.free_volumes.file(None, &id.name, present),
                (None, Some(affinity)) => {
                    for term in &affinity.0 {
                        self.free_volumes.file(anchor_of(&term.labels.0), &id.name, present);
                    }
                }
            },
            StorageObject::Claim(claim) => {
                if let Some(volume) = &claim.volume {
                    file_under(&mut self.claims_by_volume, volume, id, present);
                }
            }
            StorageObject::Capacity(capacity) => {
                if let Some(topology) = &capacity.topology {
                    self.capacities_by_node.file(anchor_of(&topology.0), id, present);
                }
            }
            StorageObject::Attachment(attachment) => {
                file_under(&mut self.attachments_by_node, &attachment.node, &id.name, present);
            }
            _ => {}
        }
    }

    pub fn events(&self) -> Vec<StorageEvent> {
        fn list<K: Hash, V: Clone>(
            objects: &FxHashMap<K, V>,
            id: impl Fn(&K) -> ObjectRef,
            wrap: fn(V) -> StorageObject,
        ) -> impl Iterator<Item = (ObjectRef, StorageObject)> {
            objects.iter().map(move |(key, object)| (id(key), wrap(object.clone())))
        }
        let global = |name: &Name| ObjectRef { namespace: Name::default(), name: name.clone() };
        let mut all: Vec<_> = list(&self.claims, Clone::clone, StorageObject::Claim)
            .chain(list(&self.volumes, global, StorageObject::Volume))
            .chain(list(&self.classes, global, StorageObject::Class))
            .chain(list(&self.csi_nodes, global, StorageObject::CsiNode))
            .chain(list(&self.drivers, global, StorageObject::CsiDriver))
            .chain(list(&self.capacities, Clone::clone, StorageObject::Capacity))
            .chain(list(&self.attachments, global, StorageObject::Attachment))
            .chain(list(&self.device_claims, Clone::clone, StorageObject::DeviceClaim))
            .collect();
        all.sort_unstable_by(|(a, first), (b, second)| (first.kind(), a).cmp(&(second.kind(), b)));
        all.into_iter().map(|(id, object)| StorageEvent::Set(id, object)).collect()
    }

    pub fn set_user(&mut self, seat: SeatId, pod: &Pod, present: bool) {
        for claim in &pod.constraints.claims {
            let id = ObjectRef { namespace: pod.id.namespace.clone(), name: claim.name.clone() };
            file_under(&mut self.users, &id, &seat, present);
        }
    }

    pub fn users_of(&self, claim: &ObjectRef) -> impl Iterator<Item = SeatId> {
        self.users.get(claim).into_iter().flatten().copied()
    }

    /// Where a seated pod already expects a claim's volume to come from.
    pub fn planned(&self, id: &ObjectRef, claim: &Claim) -> Option<&Source> {
        self.planned.get(&(id.clone(), claim.uid.clone())).map(|(source, _)| source)
    }

    /// Keeps a plan's volumes from other claims and its claims from other volumes, or lets them go.
    pub fn hold(&mut self, plan: &VolumePlan, held: bool) {
        for (claim, source) in plan {
            let key = (claim.id.clone(), claim.uid.clone());
            let (source, seats) = self.planned.entry(key.clone()).or_insert_with(|| (source.clone(), 0));
            *seats = if held { *seats + 1 } else { *seats - 1 };
            match (source, *seats) {
                (Source::Existing(volume), 0) => drop(self.planned_volumes.remove(volume)),
                (Source::Existing(volume), _) => drop(self.planned_volumes.insert(volume.clone())),
                (Source::Provisioned(_), _) => {}
            }
            if *seats == 0 {
                self.planned.remove(&key);
            }
        }
    }

    pub fn prerequisites(&self, pod: &Pod, plan: &VolumePlan) -> Prerequisites {
        let mut prerequisites = Prerequisites::default();
        for (claim, source) in plan {
            match source {
                Source::Existing(volume) => prerequisites.bind.push((claim.clone(), volume.clone())),
                Source::Provisioned(_) => prerequisites.provision.push(claim.clone()),
            }
        }
        for entry in &pod.constraints.device_claims {
            let DeviceClaimUse::Named { name, .. } = entry else { continue };
            let id = ObjectRef { namespace: pod.id.namespace.clone(), name: name.clone() };
            let claim = self.device_claims.get(&id);
            if !claim.is_some_and(|claim| claim.reserved_for.contains(&pod.id.uid)) {
                prerequisites
                    .reserve
                    .push(ClaimRef { id, uid: claim.map(|it| it.uid.clone()).unwrap_or_default() });
            }
        }
        prerequisites
    }

    /// Claims, claimed volumes and attachments change all the time and concern few pods, so they are told
    /// apart. Anything else may concern any pod with storage.
    fn reach(&self, id: ObjectRef, old: Option<&StorageObject>, new: Option<&StorageObject>) -> Reach {
        let mut reach = Reach::default();
        for object in old.into_iter().chain(new) {
            match object {
                StorageObject::Claim(_) => reach.claims.push(id.clone()),
                StorageObject::Volume(volume) => {
                    reach.claims.extend(volume.claim.iter().map(|claim| claim.id.clone()))
                }
                StorageObject::CsiNode(_) => reach.nodes.push(id.name.clone()),
                StorageObject::Attachment(attachment) => reach.nodes.push(attachment.node.clone()),
                _ => reach.everywhere = true,
            }
        }
        if let Some(StorageObject::Volume(volume)) = new.or(old) {
            reach.everywhere = volume.claim.is_none() || new.is_none();
            reach.claims.extend(self.claims_by_volume.get(&id.name).into_iter().flatten().cloned());
        }
        reach
    }
}
