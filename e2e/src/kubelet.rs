//! A stand-in for the kubelets of all nodes. It runs no containers, and only reports as if it did.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::controller::{self, Action};
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::cluster::Cluster;

/// A pod with this annotation succeeds after running for that long, say `5s`. Others run until their
/// `activeDeadlineSeconds`, or for ever.
pub const RUN_FOR: &str = "simulated.larch.dev/run-for";

/// A pod with this annotation takes that long to stop once deleted. Others stop at once.
pub const LINGER: &str = "simulated.larch.dev/linger";

/// Starts bound pods, finishes them and completes their deletion, until it is dropped.
#[must_use = "the kubelet stops when it is dropped"]
pub struct Kubelet(JoinHandle<()>);

impl Cluster {
    pub fn kubelet(&self) -> Kubelet {
        let bound = watcher::Config::default().fields("spec.nodeName!=");
        let retry = |_, _: &kube::Error, _| Action::requeue(Duration::from_millis(200));
        let controller = Controller::new(Api::all(self.client()), bound)
            .with_config(controller::Config::default().concurrency(8))
            .run(reconcile, retry, Arc::new(self.client()));
        Kubelet(tokio::spawn(controller.for_each(|_| async {})))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn reconcile(pod: Arc<Pod>, client: Arc<Client>) -> Result<Action, kube::Error> {
    let api = Api::<Pod>::namespaced(Client::clone(&client), &pod.namespace().unwrap_or_default());
    let duration = |key| pod.annotations().get(key).and_then(|text| text.parse::<SignedDuration>().ok());
    let status = pod.status.clone().unwrap_or_default();
    let phase = status.phase.as_deref().unwrap_or("Pending");
    let report = async |phase, reason: Option<&str>| {
        let mut patch = status_patch(phase);
        patch["status"]["reason"] = json!(reason);
        patch["status"]["containerStatuses"] = json!((phase == "Running").then(|| running_containers(&pod)));
        // The version keeps a stale view from reviving a pod that has finished.
        patch["metadata"] = json!({"resourceVersion": pod.resource_version()});
        api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(patch)).await
    };

    if let Some(deadline) = &pod.metadata.deletion_timestamp {
        let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0));
        if let Some(wait) =
            duration(LINGER).and_then(|linger| time_until(deadline.0 - grace + linger.min(grace)))
        {
            return Ok(Action::requeue(wait));
        }
        if matches!(phase, "Pending" | "Running") {
            report("Failed", None).await?;
        } else {
            let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
            api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0).preconditions(same_pod))
                .await?;
        }
    } else if phase == "Pending" {
        report("Running", None).await?;
    } else if let ("Running", Some(started)) = (phase, &status.start_time) {
        let deadline = pod.spec.as_ref().and_then(|spec| spec.active_deadline_seconds);
        let failure =
            deadline.map(|seconds| (SignedDuration::from_secs(seconds), "Failed", Some("DeadlineExceeded")));
        let success = duration(RUN_FOR).map(|run| (run, "Succeeded", None));
        if let Some((after, phase, reason)) = failure.into_iter().chain(success).min() {
            match time_until(started.0 + after) {
                Some(wait) => return Ok(Action::requeue(wait)),
                None => report(phase, reason).await?,
            };
        }
    }
    Ok(Action::await_change())
}

/// What kubectl counts in its column READY.
fn running_containers(pod: &Pod) -> Vec<Value> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let status = |name: &str| json!({"name": name, "ready": true, "state": {"running": {}}});
    containers.map(|container| status(&container.name)).collect()
}

fn time_until(moment: Timestamp) -> Option<Duration> {
    Timestamp::now().duration_until(moment).try_into().ok()
}

/// A strategic merge patch that moves a pod to `phase`.
pub(crate) fn status_patch(phase: &str) -> Value {
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    let ready = if phase == "Running" { "True" } else { "False" };
    let conditions = ["ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": ready, "lastTransitionTime": now}));
    let mut patch = json!({"status": {"phase": phase, "conditions": conditions}});
    if phase == "Running" {
        patch["status"]["startTime"] = now.into();
    }
    patch
}
