//! Carries out one eviction, through the API that honours disruption budgets.

use serde_json::{Value, json};
use tracing::{info, warn};

use super::{
    Writers,
    call::{Call, Fault, pod_path},
};
use crate::{
    cluster::{Notice, Regarding, decode::SlimPod, jobs::ignores_disruption, keys::SURVIVE_PREEMPTION},
    engine::{Event, Eviction},
    model::{Name, PodId},
};

/// Evicting twice is harmless, so an unknown outcome is simply tried again.
const ATTEMPTS: usize = 5;

pub async fn evict(writers: &Writers, term: i32, Eviction { pod, cause, .. }: Eviction) {
    let shared = &writers.shared;
    // Once evicted, the pod may be gone before it can be read.
    let job = job_of(writers, &pod).await;
    for attempt in 1..=ATTEMPTS {
        let Some(answer) = post(writers, term, &pod).await else { break };
        let fault = match answer {
            Ok(()) => {
                shared.stats.evictions.inc();
                info!(%pod, %cause, "evicted");
                let advice = advice(writers, &pod, job).await.unwrap_or_default();
                return shared.recorder.record(Notice {
                    regarding: Regarding::Pod(pod),
                    is_warning: false,
                    reason: "Preempted",
                    action: "Preempting",
                    note: format!("{cause}{advice}"),
                });
            }
            Err(Fault::Refused { code: 404, .. }) => return,
            Err(fault) => fault,
        };
        // A budget refuses with the status of throttling, or with 500 if the pod has two budgets.
        let is_protected = ["disruption budget", "PodDisruptionBudget"]
            .iter()
            .any(|words| fault.to_string().contains(words));
        match fault.retry_after().filter(|_| !is_protected && attempt < ATTEMPTS) {
            Some(delay) => tokio::time::sleep(delay).await,
            None => {
                warn!(%pod, error = %fault, "an eviction was refused");
                break;
            }
        }
    }
    shared.stats.evictions_refused.inc();
    shared.engine.send(Event::EvictionRefused { uid: pod.uid.clone() }).await;
}

/// The name of the Job that controls the pod.
async fn job_of(writers: &Writers, pod: &PodId) -> Option<Name> {
    let _slot = writers.eviction_slots.acquire().await;
    let stored = Call::get(pod_path(pod, "")).read::<SlimPod>(&writers.wire).await.ok()??;
    let owner = stored.metadata.controller()?;
    // An owner reference is the tenant's own text, and the name goes into a URL.
    let is_name = owner.name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    (owner.api_version == "batch/v1" && owner.kind == "Job" && is_name).then(|| owner.name.clone())
}

/// What to add to the event of a pod whose Job counts the eviction as a failure.
async fn advice(writers: &Writers, pod: &PodId, job: Option<Name>) -> Option<String> {
    let path = format!("/apis/batch/v1/namespaces/{}/jobs/{}", pod.namespace, job?);
    let _slot = writers.eviction_slots.acquire().await;
    let job = Call::get(path).read::<Value>(&writers.wire).await.ok()??;
    let (spec, annotation) = (&job["spec"], format!("the annotation {SURVIVE_PREEMPTION}: \"true\""));
    let remedy = if ignores_disruption(&job) {
        return None;
    } else if !spec["podFailurePolicy"].is_null() {
        "a rule in their podFailurePolicy that ignores the condition DisruptionTarget".to_owned()
    } else if spec["template"]["spec"]["restartPolicy"] == "Never" {
        annotation
    } else {
        format!("restartPolicy: Never and {annotation}")
    };
    Some(format!(". Its Job counts this against its backoffLimit; to avoid that, create Jobs with {remedy}"))
}

/// `None` if this replica may not evict now.
async fn post(writers: &Writers, term: i32, pod: &PodId) -> Option<Result<(), Fault>> {
    let _slot = writers.eviction_slots.acquire().await;
    let limit = writers.time_left(term).filter(|_| !writers.shared.settings.borrow().paused)?;
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    });
    Some(
        Call::post(pod_path(pod, "/eviction"), &eviction)
            .limited_to(limit)
            .send(&writers.wire)
            .await
            .map(drop),
    )
}
