//! Reads what a pod says about itself, in Larch's labels or in another scheduler's.

mod gang;
mod pod_group;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, hash::Hash, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

pub use self::{
    gang::topology,
    pod_group::{GroupDialect, read_pod_group},
};
use super::{
    assignment,
    decode::SlimPod,
    keys::{self, yunikorn},
};
use crate::model::{GangSource, Identity, Labels, Name, Pod, Workload};

/// Kubernetes' default `terminationGracePeriodSeconds`.
const GRACE_SECONDS: i64 = 30;

/// Turns Larch's pods into workloads.
#[derive(Default)]
pub struct Dialects {
    /// The PriorityClasses whose pods ask not to be preempted.
    pub sparing_classes: BTreeSet<Name>,
    identities: Memo<Name, Option<Arc<Identity>>>,
    gangs: Memo<gang::Declaration, Option<GangSource>>,
    anonymous: Arc<Identity>,
}

#[derive(Clone, Copy)]
enum Source {
    Label(&'static str),
    Annotation(&'static str),
}

use Source::{Annotation, Label};

const QUEUE: &[Source] = &[
    Label(keys::QUEUE),
    Annotation(keys::QUEUE),
    Label(yunikorn::QUEUE),
    Annotation(yunikorn::QUEUE),
    Label(yunikorn::LEGACY_QUEUE),
];
const APPLICATION: &[Source] = &[
    Label(keys::APPLICATION),
    Label(yunikorn::APP_ID),
    Annotation(yunikorn::APP_ID),
    Label(yunikorn::LEGACY_APP_ID),
    Label(yunikorn::SPARK_APP_ID),
];
const POD_GROUP: &[Source] = &[Annotation(keys::VOLCANO_GROUP), Label(keys::COSCHEDULING_GROUP)];
const SUBMITTER: &[Source] = &[Annotation(keys::USER_INFO), Annotation(yunikorn::USER_INFO)];

/// The value of the strongest source that has one.
fn first<'a>(pod: &'a SlimPod, sources: &[Source]) -> Option<&'a Name> {
    let value = |source: &Source| match *source {
        Label(key) => pod.metadata.labels.get(key),
        Annotation(key) => pod.metadata.annotations.get(key),
    };
    sources.iter().filter_map(value).find(|value| !value.trim().is_empty())
}

fn first_trimmed(pod: &SlimPod, sources: &[Source]) -> Option<Name> {
    first(pod, sources).map(|value| value.trim().into())
}

/// What the annotations of a pod or a PriorityClass say about being preempted.
pub fn allows_preemption(annotations: &Labels) -> Option<bool> {
    let value = |key| annotations.get(key)?.trim().to_ascii_lowercase().parse().ok();
    value(keys::ALLOW_PREEMPTION).or_else(|| value(yunikorn::ALLOW_PREEMPTION))
}

impl Dialects {
    /// The pod as the engine sees it. `None` for one that neither holds room nor waits for Larch.
    pub fn pod(&mut self, pod: &SlimPod, scheduler_names: &[Name]) -> Option<Pod> {
        let is_ours = scheduler_names.contains(&pod.spec.scheduler_name);
        (pod.node().is_some() || is_ours && !pod.is_gated())
            .then(|| pod.to_model(is_ours.then(|| self.workload(pod))))
    }

    fn workload(&mut self, pod: &SlimPod) -> Workload {
        let (meta, spec) = (&pod.metadata, &pod.spec);
        let (group, owner) = (first_trimmed(pod, POD_GROUP), meta.controller());
        let application = first_trimmed(pod, APPLICATION)
            .or_else(|| group.clone())
            .or_else(|| first_trimmed(pod, &[Label(keys::JOB_SET)]))
            .unwrap_or_else(|| owner.map_or(&meta.name, |owner| &owner.name).clone());
        let submitter = self.identity(pod, SUBMITTER).unwrap_or_else(|| self.anonymous.clone());
        let assignment = pod.node().map(|_| {
            let identity = self.identity(pod, &[Annotation(keys::ASSIGNED_USER)]);
            Arc::new(assignment::read(pod, &application, identity.unwrap_or_else(|| submitter.clone())))
        });
        let has_sparing_class =
            spec.priority_class_name.as_ref().is_some_and(|class| self.sparing_classes.contains(class));
        let grace = spec.termination_grace_period_seconds.unwrap_or(GRACE_SECONDS).max(0);
        let longest_run =
            spec.active_deadline_seconds.and_then(|run| u64::try_from(run.checked_add(grace)?).ok());
        Workload {
            application,
            requested_queue: first_trimmed(pod, QUEUE),
            submitter,
            owner: owner.map(|owner| smol_str::format_smolstr!("{}/{}", owner.kind, owner.name)),
            gang: gang::Declaration::of(pod, group)
                .and_then(|text| self.gangs.get(text, gang::Declaration::read)),
            task_group: first_trimmed(pod, &[Annotation(yunikorn::TASK_GROUP_NAME)]),
            daemon_node: pod.daemon_node(),
            never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
            avoid_eviction: allows_preemption(&meta.annotations).map_or(has_sparing_class, |allows| !allows),
            longest_run: longest_run.map(Duration::from_secs),
            succeeded: pod.status.phase == "Succeeded",
            assignment,
        }
    }

    fn identity(&mut self, pod: &SlimPod, sources: &[Source]) -> Option<Arc<Identity>> {
        self.identities.get(first(pod, sources)?.clone(), |text| {
            serde_json::from_str(text)
                .ok()
                .filter(|identity: &Identity| !identity.user.is_empty())
                .map(Arc::new)
        })
    }
}

/// The pods of one job carry the same long annotations. Each text is parsed once, and the result shared.
struct Memo<K, V>(FxHashMap<K, V>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    const SIZE: usize = 256;

    fn get(&mut self, key: K, make: impl FnOnce(&K) -> V) -> V {
        if self.0.len() > Self::SIZE {
            self.0.clear();
        }
        self.0.entry(key).or_insert_with_key(make).clone()
    }
}
