//! Reading what a scheduler did with pods, and waiting for it. A pod is named `name` in the namespace
//! `default`, and `namespace/name` elsewhere.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};

use crate::cluster::Cluster;
use crate::kubelet::status_patch;
use crate::wait::eventually;

/// The condition `PodScheduled=False`.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn waiting(pod: &Pod) -> Option<Waiting> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let found = conditions.iter().find(|found| found.type_ == "PodScheduled" && found.status == "False")?;
    Some(Waiting { reason: found.reason.clone()?, message: found.message.clone().unwrap_or_default() })
}

impl Cluster {
    fn pod_api<'a>(&self, pod: &'a str) -> (Api<Pod>, &'a str) {
        let (namespace, name) = pod.split_once('/').unwrap_or(("default", pod));
        (Api::namespaced(self.client(), namespace), name)
    }

    pub async fn pod(&self, pod: &str) -> Result<Pod> {
        let (api, name) = self.pod_api(pod);
        Ok(api.get(name).await?)
    }

    /// The pods of all namespaces that match a label selector, which may be empty.
    pub async fn pods(&self, selector: &str) -> Result<Vec<Pod>> {
        Ok(Api::all(self.client()).list(&ListParams::default().labels(selector)).await?.items)
    }

    /// Waits until the pod is bound, and returns its node.
    pub async fn bound(&self, pod: &str) -> Result<String> {
        eventually(&format!("{pod} to be bound"), async || {
            let pod = self.pod(pod).await?;
            Ok(node_of(&pod).with_context(|| format!("its condition is {:?}", waiting(&pod)))?.to_owned())
        })
        .await
    }

    /// Waits until the pod says that it waits for `reason`, and returns the message. A bind fails at once.
    pub async fn waits(&self, pod: &str, reason: &str) -> Result<String> {
        let what = format!("{pod} to wait with the reason {reason}");
        let outcome = eventually(&what, async || {
            let pod = self.pod(pod).await?;
            match (node_of(&pod), waiting(&pod)) {
                (Some(node), _) => Ok(Err(node.to_owned())),
                (None, Some(waiting)) if waiting.reason == reason => Ok(Ok(waiting.message)),
                (None, other) => bail!("its condition is {other:?}"),
            }
        });
        outcome
            .await?
            .or_else(|node| bail!("{pod} should wait with the reason {reason}, but is bound to {node}"))
    }

    /// Waits until, of the pods that match `selector`, exactly `bound` are bound and exactly `held` say
    /// why they are not, with none undecided. Returns the names of the bound ones, sorted.
    pub async fn settled(&self, selector: &str, bound: usize, held: usize) -> Result<Vec<String>> {
        eventually(&format!("{bound} bound and {held} waiting pods with {selector:?}"), async || {
            let pods = self.pods(selector).await?;
            let (placed, rest): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| node_of(pod).is_some());
            let reasons: Vec<_> = rest.iter().filter_map(|pod| waiting(pod)).collect();
            ensure!(
                (placed.len(), reasons.len(), rest.len()) == (bound, held, held),
                "{} are bound, {} undecided and {} waiting, the first with {:?}",
                placed.len(),
                rest.len() - reasons.len(),
                reasons.len(),
                reasons.first(),
            );
            let mut names: Vec<_> = placed.iter().map(|pod| pod.name_any()).collect();
            names.sort();
            Ok(names)
        })
        .await
    }

    /// Waits until the pod no longer exists.
    pub async fn gone(&self, pod: &str) -> Result<()> {
        let (api, name) = self.pod_api(pod);
        eventually(&format!("{pod} to go"), async || {
            ensure!(api.get_opt(name).await?.is_none(), "it exists");
            Ok(())
        })
        .await
    }

    /// Deletes the pod with no grace period, so that it goes even without a kubelet.
    pub async fn delete_pod(&self, pod: &str) -> Result<()> {
        let (api, name) = self.pod_api(pod);
        api.delete(name, &DeleteParams::default().grace_period(0)).await?;
        Ok(())
    }

    /// Reports the pod as `Running` (and ready), `Succeeded` or `Failed`, as its kubelet would.
    pub async fn set_phase(&self, pod: &str, phase: &str) -> Result<()> {
        let (api, name) = self.pod_api(pod);
        api.patch_status(name, &PatchParams::default(), &Patch::Strategic(status_patch(phase))).await?;
        Ok(())
    }
}
