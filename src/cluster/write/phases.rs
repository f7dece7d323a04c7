//! Keeps `status.phase` of each PodGroup, which some operators wait for before they create any pod.

use std::sync::Mutex;

use futures::{FutureExt, StreamExt};
use kube::{ResourceExt, api::DynamicObject};
use rustc_hash::FxHashMap;
use serde_json::json;
use tracing::warn;

use super::{
    Writers,
    call::{Call, FIELD_MANAGER, Fault},
    lock,
    worklist::Worklist,
};
use crate::{
    cluster::dialect::GroupDialect,
    engine::GroupPhase,
    model::{Name, ObjectRef},
};

const AT_ONCE: usize = 4;

/// A PodGroup as the watch last showed it.
#[derive(Clone, PartialEq, Eq)]
pub struct ShownPhase {
    pub dialect: GroupDialect,
    pub version: Name,
    pub phase: Name,
    /// One of Larch's pods names it.
    pub has_members: bool,
    /// The phase was last set by another program.
    pub is_set_by_other: bool,
}

impl ShownPhase {
    pub fn of(dialect: GroupDialect, object: &DynamicObject) -> Self {
        let mut others =
            object.managed_fields().iter().filter(|set| set.manager.as_deref() != Some(FIELD_MANAGER));
        Self {
            dialect,
            version: object.resource_version().unwrap_or_default().into(),
            phase: object.data["status"]["phase"].as_str().unwrap_or_default().into(),
            has_members: false,
            is_set_by_other: others.any(|set| {
                set.fields_v1.as_ref().is_some_and(|fields| fields.0["f:status"].get("f:phase").is_some())
            }),
        }
    }
}

#[derive(Default)]
pub struct Phases {
    by_name: Mutex<FxHashMap<ObjectRef, (ShownPhase, Option<GroupPhase>)>>,
    stale: Worklist<ObjectRef>,
}

impl Phases {
    pub fn observe(&self, id: &ObjectRef, shown: ShownPhase) {
        let by_name = &mut *lock(&self.by_name);
        let old = by_name.remove(id);
        if old.as_ref().is_some_and(|(old, _)| *old != shown) {
            self.stale.add(id.clone());
        }
        by_name.insert(id.clone(), (shown, old.and_then(|(_, wanted)| wanted)));
    }

    pub fn forget(&self, id: &ObjectRef) {
        lock(&self.by_name).remove(id);
    }

    pub fn want(&self, id: &ObjectRef, phase: GroupPhase) {
        if let Some((_, wanted)) = lock(&self.by_name).get_mut(id) {
            *wanted = Some(phase);
            self.stale.add(id.clone());
        }
    }

    /// Looks at every group again, since what may be written has changed.
    pub fn review(&self) {
        lock(&self.by_name).keys().for_each(|id| self.stale.add(id.clone()));
    }
}

/// The phase to write, if any. A group that none of Larch's pods names may be another scheduler's, so at
/// most it is let past the gate at which Volcano's operators wait.
fn next_phase(shown: &ShownPhase, wanted: GroupPhase, are_shared: bool) -> Option<&'static str> {
    let phase = shown.dialect.phase(wanted);
    let is_at_gate =
        shown.dialect == GroupDialect::Volcano && ["", "Pending"].contains(&shown.phase.as_str());
    // Another controller may record the end of the job.
    let has_ended = ["Completed", "Finished", "Failed"].contains(&shown.phase.as_str());
    // The coscheduling controller, where it runs, works the phase out by rules of its own and restores it
    // after any change. Volcano's controllers only set the first phase, and leave the rest to a scheduler.
    let has_controller = shown.dialect == GroupDialect::Coscheduling && shown.is_set_by_other;
    (shown.phase != phase
        && !has_ended
        && !has_controller
        && (shown.has_members || is_at_gate && !are_shared))
        .then_some(phase)
}

pub async fn write_phases(writers: &Writers) {
    let Writers { phases, shared, wire, .. } = writers;
    let write = |id: ObjectRef| async move {
        writers.backlog.lull().await;
        let Some((shown, Some(wanted))) = lock(&phases.by_name).get(&id).cloned() else { return };
        let phase = next_phase(&shown, wanted, shared.settings.borrow().shares_pod_groups);
        let Some(phase) = phase.filter(|_| shared.is_leader()) else { return };
        let api = shown.dialect.api_version();
        let path = format!("/apis/{api}/namespaces/{}/podgroups/{}", id.namespace, id.name);
        let patch = json!({"metadata": {"resourceVersion": shown.version}, "status": {"phase": phase}});
        let answer = match Call::merge_patch(format!("{path}/status"), &patch).send(wire).await {
            // Older CRDs have no status subresource.
            Err(Fault::Refused { code: 404, .. }) => Call::merge_patch(path, &patch).send(wire).await,
            answer => answer,
        };
        match answer {
            Ok(_) | Err(Fault::Refused { code: 404 | 409, .. }) => {}
            Err(fault) => match fault.retry_after() {
                Some(delay) => {
                    tokio::time::sleep(delay).await;
                    phases.stale.add(id);
                }
                None => warn!(group = %id, error = %fault, "cannot write the PodGroup's phase"),
            },
        }
    };
    phases.stale.stream().for_each_concurrent(AT_ONCE, write).boxed().await;
}

#[cfg(test)]
mod tests {
    use super::{
        GroupDialect::{Coscheduling, Volcano},
        GroupPhase::{Inqueue, Running},
        *,
    };

    #[test]
    fn a_group_that_may_be_another_schedulers_is_only_let_past_volcanos_gate() {
        let next = |dialect, phase: &str, has_members, wanted, are_shared| {
            next_phase(
                &ShownPhase {
                    dialect,
                    version: "1".into(),
                    phase: phase.into(),
                    has_members,
                    is_set_by_other: false,
                },
                wanted,
                are_shared,
            )
        };
        assert_eq!(next(Volcano, "", false, Inqueue, false), Some("Inqueue"));
        assert_eq!(next(Volcano, "", false, Inqueue, true), None);
        assert_eq!(next(Volcano, "Running", false, Inqueue, false), None);
        assert_eq!(next(Coscheduling, "", false, Inqueue, false), None);
        assert_eq!(next(Coscheduling, "", true, Inqueue, true), Some("Scheduling"));
        assert_eq!(next(Volcano, "Inqueue", true, Running, true), Some("Running"));
        assert_eq!(next(Volcano, "Running", true, Running, true), None);
    }
}
