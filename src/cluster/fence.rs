//! The leader's side of the fence: the admission policy that refuses Bindings of earlier Lease terms. The
//! webhook's registration writes that policy.

use std::time::Duration;

use k8s_openapi::api::{admissionregistration::v1::ValidatingAdmissionPolicy, core::v1::Pod};
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::warn;

use super::{Leadership, deadline, describe, keys::LEASE_TERM, status_code};

pub const POLICY: &str = "larch-lease-term";
/// The API server parses the list again for every write that it admits, so it is kept short.
const LISTED_TERMS: i32 = 32;
/// A policy takes effect within a second. One that cannot be written must not stop scheduling for good.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const PROBE_PERIOD: Duration = Duration::from_millis(50);

/// The terms that the policy refuses during `term`. There is always one, as a label selector demands.
pub fn terms_before(term: i32) -> Vec<String> {
    let term = term.max(1);
    ((term - LISTED_TERMS).max(0)..term).map(|term| term.to_string()).collect()
}

#[derive(Clone)]
pub struct Fence {
    policies: Api<ValidatingAdmissionPolicy>,
    pods: Api<Pod>,
}

impl Fence {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { policies: Api::all(client.clone()), pods: Api::namespaced(client, namespace) }
    }

    /// The term for which the stored policy was written.
    pub async fn stored_term(&self) -> kube::Result<Option<i32>> {
        let policy = json!(self.policies.get_opt(POLICY).await?);
        let listed = policy.pointer("/spec/matchConstraints/objectSelector/matchExpressions/0/values");
        let terms = listed.and_then(Value::as_array).into_iter().flatten();
        Ok(terms.filter_map(|term| term.as_str()?.parse::<i32>().ok()?.checked_add(1)).max())
    }

    /// Finds out by a dry run whether the API server refuses Bindings of the term before `term`.
    pub async fn is_in_force(&self, term: i32) -> bool {
        let labels = json!({LEASE_TERM: term.saturating_sub(1).to_string()});
        self.try_binding(json!({"labels": labels}))
            .await
            .is_err_and(|error| describe(&error).contains(POLICY))
    }

    /// A dry run of a Binding with this metadata, for a pod that does not exist.
    pub async fn try_binding(&self, mut metadata: Value) -> kube::Result<Value> {
        let name = "larch-policy-probe";
        metadata["name"] = name.into();
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": name},
        });
        let params = PostParams { dry_run: true, ..PostParams::default() };
        deadline(self.pods.create_subresource("binding", name, &params, &binding)).await
    }

    /// Clears [`Leadership::awaits_fence`] each time that it is set, once the fence is in force.
    pub async fn confirm_each_term(&self, state: &watch::Sender<Leadership>) -> ! {
        let mut news = state.subscribe();
        loop {
            // The channel cannot close while `state` is borrowed.
            let term = news.wait_for(|now| now.awaits_fence).await.map_or(0, |now| now.term);
            if tokio::time::timeout(LONGEST_WAIT, self.until_in_force(term)).await.is_err() {
                warn!(term, "the policy {POLICY} does not refuse earlier terms; scheduling without it");
            }
            state.send_if_modified(|now| now.term == term && std::mem::take(&mut now.awaits_fence));
        }
    }

    /// Returns at once where admission is off, since there is then no policy to wait for.
    async fn until_in_force(&self, term: i32) {
        let stored = self.policies.get(POLICY).await;
        if stored.is_err_and(|error| matches!(status_code(&error), Some(403 | 404))) {
            return;
        }
        while !self.is_in_force(term).await {
            tokio::time::sleep(PROBE_PERIOD).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listed_terms_are_the_latest_before_the_present_one() {
        assert_eq!(terms_before(0), ["0"]);
        assert_eq!(terms_before(3), ["0", "1", "2"]);
        assert_eq!(terms_before(1000), (968..1000).map(|term| term.to_string()).collect::<Vec<_>>());
    }
}
