//! Warns whoever writes a workload whose pods would get no queue. Nobody would see that until they exist,
//! which for a Deployment or a CronJob can be long afterwards.

use std::{collections::BTreeSet, time::Duration};

use json_patch::Patch;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Rules, Submission};
use crate::{
    cluster::{Shared, decode::SlimPod, dialect::Dialects},
    model::{GangSource, Pod},
};

/// The API server gives up on the webhook after 3 s, and a warning is not worth losing the stamp.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Bounds the engine's work for one object.
const MAX_TEMPLATES: usize = 64;

/// The warnings about the object as it is once `patch` is applied.
pub async fn warnings(
    shared: &Shared,
    rules: &Rules,
    submission: &Submission<'_>,
    patch: &Patch,
) -> Vec<String> {
    // A pod says for itself why it waits, and nobody reads a controller's warnings.
    if submission.workload.is_pod() || rules.trusted.contains(&submission.requester.user) {
        return Vec::new();
    }
    let mut object = submission.object.clone();
    json_patch::patch(&mut object, patch).ok();
    let templates = submission.workload.templates(&object).into_iter().map(|(_, template)| template);
    let ours = templates.filter(|template| rules.is_ours(submission.namespace, template));
    let pods: Vec<_> = ours
        .take(MAX_TEMPLATES)
        .filter_map(|template| pod_of(template, submission.namespace, rules))
        .collect();
    if pods.is_empty() {
        return Vec::new();
    }
    let refusals = shared.engine.query(move |engine, _| {
        let warning = |pod: &Pod| {
            let (user, why) = (&pod.workload.as_ref()?.submitter.user, engine.why_no_queue(pod)?);
            Some(format!(
                "new pods of this workload will belong to {user}, and will wait with NoQueue: {why}"
            ))
        };
        pods.iter().filter_map(warning).collect::<BTreeSet<_>>()
    });
    let refusals = tokio::time::timeout(LONGEST_WAIT, refusals).await;
    refusals.into_iter().flatten().flatten().collect()
}

/// As much of the template's pod as placement reads. `None` if the template does not tell.
fn pod_of(template: &Value, namespace: &str, rules: &Rules) -> Option<Pod> {
    let metadata = &template["metadata"];
    let pod = json!({
        "metadata": {"namespace": namespace, "labels": metadata["labels"], "annotations": metadata["annotations"]},
        "spec": {"schedulerName": rules.scheduler_names.first()},
    });
    let (pod, _) = Dialects::default().pod(&SlimPod::deserialize(&pod).ok()?, &rules.scheduler_names)?;
    let workload = pod.workload.as_ref()?;
    // A PodGroup may name the queue, and may be created later.
    let asks_through_group =
        workload.requested_queue.is_none() && matches!(workload.gang, Some(GangSource::PodGroup(_)));
    (!asks_through_group).then_some(pod)
}
