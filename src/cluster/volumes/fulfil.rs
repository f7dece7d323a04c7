//! Gets a pod its volumes, and waits until they are ready for it to be bound.
//!
//! Every step reads the object first and may be repeated. No write is ever taken back: a volume that was
//! promised to a claim stays so, and the pod's next attempt goes to where that volume is.

use std::{fmt::Debug, time::Duration};

use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    cluster::{
        Backoff, deadline,
        decode::{SELECTED_NODE, SlimClaim, SlimNode, SlimPod, SlimVolume},
        status_code,
    },
    model::{
        Name, PodId,
        fleet::{ClaimRef, Prerequisites},
    },
};

/// Why the pod cannot be bound as planned. No Binding has been sent.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{kind} {name:?} {problem}")]
    Changed { kind: String, name: Name, problem: &'static str },
    #[error("cannot {verb} {kind} {name:?}")]
    Call { verb: &'static str, kind: String, name: Name, source: Box<kube::Error> },
    #[error("its claims were not bound within {0:?}")]
    TimedOut(Duration),
}

impl Error {
    fn changed<K: Watched>(name: &Name, problem: &'static str) -> Self {
        Self::Changed { kind: K::kind(&()).to_lowercase(), name: name.clone(), problem }
    }

    fn call<K: Watched>(verb: &'static str, name: &Name, source: kube::Error) -> Self {
        if status_code(&source) == Some(404) {
            return Self::changed::<K>(name, "was deleted");
        }
        Self::Call { verb, kind: K::kind(&()).to_lowercase(), name: name.clone(), source: Box::new(source) }
    }

    /// A conflict, throttling or an outage, rather than a refusal.
    fn may_pass(&self) -> bool {
        matches!(self, Self::Call { source, .. } if status_code(source).is_none_or(|code| matches!(code, 409 | 429 | 500..)))
    }
}

trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Watched for K {}

/// Makes the writes, and returns once every claim is bound to a volume that `node` can reach.
pub async fn fulfil(
    client: &Client,
    pod: &PodId,
    node: &Name,
    prerequisites: &Prerequisites,
    timeout: Duration,
) -> Result<(), Error> {
    let job = Job { client, pod, node, prerequisites };
    let steps = async {
        until_done(|| async { job.write().await.map(|()| true) }).await?;
        until_done(|| job.is_ready()).await
    };
    tokio::time::timeout(timeout, steps).await.unwrap_or(Err(Error::TimedOut(timeout)))
}

async fn until_done<F: Future<Output = Result<bool, Error>>>(step: impl Fn() -> F) -> Result<(), Error> {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(4));
    loop {
        match step().await {
            Ok(true) => return Ok(()),
            Err(error) if !error.may_pass() => return Err(error),
            _ => backoff.wait().await,
        }
    }
}

struct Job<'a> {
    client: &'a Client,
    pod: &'a PodId,
    node: &'a Name,
    prerequisites: &'a Prerequisites,
}

impl Job<'_> {
    async fn write(&self) -> Result<(), Error> {
        for (claim, volume) in &self.prerequisites.bind {
            self.promise(claim, volume).await?;
        }
        for claim in &self.prerequisites.provision {
            self.select_node(claim).await?;
        }
        Ok(())
    }

    /// The volume controller binds the claim once the volume names it.
    async fn promise(&self, claim: &ClaimRef, name: &Name) -> Result<(), Error> {
        if self.claim(claim).await?.claim().volume.is_some() {
            return Ok(());
        }
        let volumes = Api::<SlimVolume>::all(self.client.clone());
        let volume = get(&volumes, name).await?;
        match volume.volume().claim {
            Some(promise) if promise.names(&claim.id, &claim.uid) => return Ok(()),
            Some(_) => return Err(Error::changed::<SlimVolume>(name, "was taken by another claim")),
            None => {}
        }
        let change = json!({
            "metadata": {
                "resourceVersion": volume.meta().resource_version,
                "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"},
            },
            "spec": {"claimRef": {
                "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                "namespace": claim.id.namespace, "name": claim.id.name, "uid": claim.uid,
            }},
        });
        patch(&volumes, name, change).await
    }

    async fn select_node(&self, claim: &ClaimRef) -> Result<(), Error> {
        let current = self.claim(claim).await?;
        let model = current.claim();
        if model.volume.is_some() || model.selected_node.is_some() {
            return Ok(());
        }
        let metadata = json!({
            "resourceVersion": current.meta().resource_version,
            "annotations": {SELECTED_NODE: self.node},
        });
        patch(&self.namespaced::<SlimClaim>(), &claim.id.name, json!({"metadata": metadata})).await
    }

    async fn is_ready(&self) -> Result<bool, Error> {
        let Prerequisites { bind, provision, .. } = self.prerequisites;
        let mut ready = true;
        for (claim, volume) in bind {
            ready &= self.is_bound(claim, Some(volume)).await?;
        }
        for claim in provision {
            ready &= self.is_bound(claim, None).await?;
        }
        if !ready {
            let pod = get(&self.namespaced::<SlimPod>(), &self.pod.name).await?;
            if pod.metadata.uid != self.pod.uid || pod.metadata.deleting {
                return Err(Error::changed::<SlimPod>(&self.pod.name, "was deleted"));
            }
        }
        Ok(ready)
    }

    /// `promised` is the existing volume that the claim is meant to get.
    async fn is_bound(&self, wanted: &ClaimRef, promised: Option<&Name>) -> Result<bool, Error> {
        let (claim, volumes) =
            (self.claim(wanted).await?.claim(), Api::<SlimVolume>::all(self.client.clone()));
        let refuse = |problem| Err(Error::changed::<SlimClaim>(&wanted.id.name, problem));
        match (claim.bound_volume(), promised) {
            (Some(volume), _) if Some(volume) == promised => Ok(true),
            (Some(volume), _) => match get(&volumes, volume).await?.volume().affinity {
                Some(affinity) if !affinity.matches(&self.node().await?.to_model()) => {
                    refuse("was bound to a volume that the node cannot reach")
                }
                _ => Ok(true),
            },
            _ if claim.volume.is_some() => Ok(false),
            (None, Some(volume)) => match get(&volumes, volume).await?.volume().claim {
                Some(promise) if promise.names(&wanted.id, &wanted.uid) => Ok(false),
                _ => refuse("lost the volume that it was promised"),
            },
            (None, None) => match claim.selected_node {
                Some(node) if node == *self.node => Ok(false),
                Some(_) => refuse("is being provisioned for another node"),
                None => refuse("could not be provisioned for the node"),
            },
        }
    }

    async fn claim(&self, wanted: &ClaimRef) -> Result<SlimClaim, Error> {
        let claim = get(&self.namespaced::<SlimClaim>(), &wanted.id.name).await?;
        if claim.metadata.uid != wanted.uid || claim.metadata.deleting {
            return Err(Error::changed::<SlimClaim>(&wanted.id.name, "was deleted"));
        }
        Ok(claim)
    }

    async fn node(&self) -> Result<SlimNode, Error> {
        get(&Api::all(self.client.clone()), self.node).await
    }

    fn namespaced<K: Watched + Resource<Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.pod.namespace)
    }
}

async fn get<K: Watched>(api: &Api<K>, name: &Name) -> Result<K, Error> {
    deadline(api.get(name)).await.map_err(|error| Error::call::<K>("read", name, error))
}

async fn patch<K: Watched>(api: &Api<K>, name: &Name, change: Value) -> Result<(), Error> {
    let patched = deadline(api.patch(name, &PatchParams::default(), &Patch::Strategic(change))).await;
    patched.map(drop).map_err(|error| Error::call::<K>("update", name, error))
}
