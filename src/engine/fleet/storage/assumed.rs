//! The claims that allocated pods mount, and the volumes that their unbound claims are about to take.
//!
//! As in kube-scheduler, such a binding is *assumed* until the pod is bound. It is kept while its allocation
//! is suspended, so that resuming cannot clash with another.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    engine::fleet::{
        collections::set_member_of,
        nodes::{AllocationId, Nodes},
    },
    model::{
        Name, ObjectRef, Pod,
        fleet::{Claim, ClaimRef},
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

#[derive(Clone, Default)]
pub struct Assumed {
    /// The allocations that mount each claim, suspended or not.
    users: FxHashMap<ObjectRef, FxHashSet<AllocationId>>,
    /// None is empty.
    plans: FxHashMap<AllocationId, VolumePlan>,
    /// By a claim's name and UID, with the number of plans that include it.
    sources: FxHashMap<(ObjectRef, Name), (Source, u32)>,
    volumes: FxHashSet<Name>,
}

impl Assumed {
    pub fn set_user(&mut self, user: AllocationId, pod: &Pod, present: bool) {
        for claim in &pod.constraints.claims {
            let id = ObjectRef { namespace: pod.id.namespace.clone(), name: claim.name.clone() };
            set_member_of(&mut self.users, &id, &user, present);
        }
    }

    pub fn users_of(&self, claim: &ObjectRef) -> impl Iterator<Item = AllocationId> {
        self.users.get(claim).into_iter().flatten().copied()
    }

    pub fn source(&self, id: &ObjectRef, claim: &Claim) -> Option<&Source> {
        self.sources.get(&(id.clone(), claim.uid.clone())).map(|(source, _)| source)
    }

    pub fn takes(&self, volume: &Name) -> bool {
        self.volumes.contains(volume)
    }

    pub fn plan(&self, id: AllocationId) -> Option<&VolumePlan> {
        self.plans.get(&id)
    }

    /// Keeps a plan's volumes from other claims, and its claims from other volumes.
    pub fn assume(&mut self, id: AllocationId, plan: VolumePlan) {
        if !plan.is_empty() {
            self.count(&plan, true);
            self.plans.insert(id, plan);
        }
    }

    pub fn forget(&mut self, id: AllocationId) {
        if let Some(plan) = self.plans.remove(&id) {
            self.count(&plan, false);
        }
    }

    fn count(&mut self, plan: &VolumePlan, up: bool) {
        for (claim, source) in plan {
            let key = (claim.id.clone(), claim.uid.clone());
            let (source, plans) = self.sources.entry(key.clone()).or_insert_with(|| (source.clone(), 0));
            *plans = if up { *plans + 1 } else { *plans - 1 };
            match (source, *plans) {
                (Source::Existing(volume), 0) => drop(self.volumes.remove(volume)),
                (Source::Existing(volume), _) => drop(self.volumes.insert(volume.clone())),
                (Source::Provisioned(_), _) => {}
            }
            if *plans == 0 {
                self.sources.remove(&key);
            }
        }
    }

    pub fn check_invariants(&self, nodes: &Nodes) {
        let mut fresh = Self::default();
        for (id, allocation) in nodes.allocations() {
            fresh.set_user(id, &allocation.pod, true);
            fresh.assume(id, self.plan(id).cloned().unwrap_or_default());
        }
        assert_eq!(
            (&self.users, &self.plans, &self.sources, &self.volumes),
            (&fresh.users, &fresh.plans, &fresh.sources, &fresh.volumes),
            "the assumed volumes"
        );
    }
}
