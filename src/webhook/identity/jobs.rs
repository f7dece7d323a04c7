//! Gives a new Job the `podFailurePolicy` under which an evicted pod does not count as a failure.

use serde_json::{Value, json};

use super::{Addition, Rules, Submission, annotation};
use crate::cluster::{
    jobs::{DISRUPTION_TARGET, ignores_disruption},
    keys::SURVIVE_PREEMPTION,
};

/// What to add to a Job, or a warning that says why its annotation has no effect.
pub fn survive_preemption(submission: &Submission<'_>, rules: &Rules) -> Result<Vec<Addition>, String> {
    let Submission { workload, namespace, object: job, old_object, .. } = *submission;
    let spec = &job["spec"];
    if !workload.is("batch", "jobs") || old_object.is_some_and(|old| request(old) == request(job)) {
        return Ok(Vec::new());
    }
    let is_wanted = match request(job).map(|text| text.trim().to_ascii_lowercase().parse()) {
        Some(Ok(is_wanted)) => is_wanted,
        Some(Err(_)) => return Err(no_effect("its value is neither true nor false")),
        None => rules.jobs_survive_preemption && rules.is_ours(namespace, &spec["template"]),
    };
    if !is_wanted || ignores_disruption(job) {
        return Ok(Vec::new());
    }
    let obstacle = if old_object.is_some() {
        "a Job's podFailurePolicy is fixed when it is created"
    } else if spec["template"]["spec"]["restartPolicy"] != "Never" {
        "Kubernetes allows a podFailurePolicy only with restartPolicy: Never"
    } else if !spec["podFailurePolicy"].is_null() {
        "the Job has a podFailurePolicy of its own. Add a rule to it that ignores the condition DisruptionTarget"
    } else {
        let rule =
            json!({"action": "Ignore", "onPodConditions": [{"type": DISRUPTION_TARGET, "status": "True"}]});
        return Ok(vec![
            ("/spec/podFailurePolicy".into(), json!({"rules": [rule]})),
            // The API server has already filled in the default, which is illegal beside a policy.
            ("/spec/podReplacementPolicy".into(), "Failed".into()),
        ]);
    };
    // The setting speaks only of the Jobs that it can help.
    if request(job).is_some() { Err(no_effect(obstacle)) } else { Ok(Vec::new()) }
}

/// Larch's other annotations go on the pod template, so this one is read there too.
fn request(job: &Value) -> Option<&str> {
    annotation(job, SURVIVE_PREEMPTION).or_else(|| annotation(&job["spec"]["template"], SURVIVE_PREEMPTION))
}

fn no_effect(cause: &str) -> String {
    format!("the annotation {SURVIVE_PREEMPTION} has no effect: {cause}")
}
