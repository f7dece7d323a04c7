//! Carries out one eviction, through the API that honours disruption budgets.

use serde_json::json;
use tracing::{info, warn};

use super::{
    Writers,
    call::{Call, Fault, pod_path},
};
use crate::{
    cluster::{Notice, Regarding},
    engine::{Event, Eviction},
    model::PodId,
};

/// Evicting twice is harmless, so an unknown outcome is simply tried again.
const ATTEMPTS: usize = 5;

pub async fn evict(writers: &Writers, term: i32, Eviction { pod, cause }: Eviction) {
    let shared = &writers.shared;
    for attempt in 1..=ATTEMPTS {
        let Some(answer) = post(writers, term, &pod).await else { break };
        let fault = match answer {
            Ok(()) => {
                shared.stats.evictions.inc();
                info!(%pod, %cause, "evicted");
                return shared.recorder.record(Notice {
                    regarding: Regarding::Pod(pod),
                    is_warning: false,
                    reason: "Preempted",
                    action: "Preempting",
                    note: cause.to_string(),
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
