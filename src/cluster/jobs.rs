//! Whether a Job counts an evicted pod as a failure.

use serde_json::Value;

/// The condition that the Eviction API puts on a pod.
pub const DISRUPTION_TARGET: &str = "DisruptionTarget";

/// Whether the Job's `podFailurePolicy` has a rule that ignores evicted pods.
pub fn ignores_disruption(job: &Value) -> bool {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    items(&job["spec"]["podFailurePolicy"]["rules"])
        .filter(|rule| rule["action"] == "Ignore")
        .flat_map(|rule| items(&rule["onPodConditions"]))
        .any(|condition| condition["type"] == DISRUPTION_TARGET && condition["status"] == "True")
}
