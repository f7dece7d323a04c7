//! Finds out, with dry runs, when the API server really applies what was registered.

use std::time::{Duration, Instant};

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{Endpoint, FIELD_MANAGER, policies, validate};
use crate::{
    api::Queue,
    cluster::{
        Shared, deadline, describe,
        fence::{self, Fence},
        keys::USER_INFO,
    },
};

/// The webhook answers a dry run on this Queue with [`ANSWER`].
pub const QUEUE: &str = "root.larch-webhook-probe";
pub const ANSWER: &str = "this name is kept for Larch's readiness probe";

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A registration normally takes effect within a second. Past this, the log says what is in the way.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn until_in_effect(shared: &Shared, endpoint: &Endpoint) {
    let started = Instant::now();
    loop {
        let outcome = async {
            webhook_in_effect(shared, endpoint).await?;
            policies_in_effect(shared).await
        };
        let Err(obstacle) = outcome.await else { return };
        if started.elapsed() < PATIENCE {
            tokio::time::sleep(FIRST_PAUSE).await;
        } else {
            tracing::warn!(obstacle, "admission is not in effect yet");
            tokio::time::sleep(LONGEST_PAUSE).await;
        }
    }
}

async fn webhook_in_effect(shared: &Shared, endpoint: &Endpoint) -> Result<(), String> {
    let queue = json!({"apiVersion": "larch.dev/v1alpha1", "kind": "Queue", "metadata": {"name": QUEUE}});
    let (queues, params) =
        (Api::<Queue>::all(shared.client.clone()), PatchParams::apply(FIELD_MANAGER).dry_run());
    let refusal = refusal(deadline(queues.patch(QUEUE, &params, &Patch::Apply(queue))).await)?;
    // A Service leads only to ready pods, so the first replica cannot be reached before it says that it is
    // ready. The API server's attempt is then proof enough: the webhook fails closed.
    let awaits_endpoint = matches!(endpoint, Endpoint::Service { .. })
        && refusal.contains(&format!("failed calling webhook {:?}", validate::NAME))
        && !refusal.contains("x509");
    if refusal.contains(ANSWER) || awaits_endpoint { Ok(()) } else { Err(refusal) }
}

async fn policies_in_effect(shared: &Shared) -> Result<(), String> {
    let fence = Fence::new(shared.client.clone(), &shared.namespace);
    let refusal = refusal(fence.try_binding(json!({"annotations": {USER_INFO: "{}"}})).await)?;
    // During an upgrade the leader's policies are in force, and another of them may be the one to refuse.
    if !refusal.contains("ValidatingAdmissionPolicy 'larch-") {
        return Err(format!("the policy {} did not refuse a probe: {refusal}", policies::ASSIGNMENT_POLICY));
    }
    let leadership = shared.leadership.borrow().clone();
    if leadership.is_leader() && !fence.is_in_force(leadership.term).await {
        return Err(format!("the policy {} does not refuse the previous Lease term", fence::POLICY));
    }
    Ok(())
}

fn refusal<T>(outcome: kube::Result<T>) -> Result<String, String> {
    outcome
        .err()
        .map(|error| describe(&error))
        .ok_or_else(|| "a probe was admitted without a check".to_owned())
}
