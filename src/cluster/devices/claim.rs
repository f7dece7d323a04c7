//! One ResourceClaim on the API server, and single requests about it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cluster::{
        Backoff,
        decode::{DEVICE_FINALIZER, SlimDeviceClaim},
        write::{Call, Fault, Writers},
    },
    model::{ObjectRef, fleet::DeviceClaim},
};

/// A claim as the API server last showed it.
pub struct Stored {
    pub json: Value,
    pub claim: DeviceClaim,
}

impl Stored {
    /// Makes a patch fail unless the claim is still as it was.
    pub fn precondition(&self) -> Value {
        json!({"resourceVersion": self.json["metadata"]["resourceVersion"]})
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Asking again cannot help.
    #[error("{0}")]
    Final(String),
    #[error(transparent)]
    Call(#[from] Fault),
    #[error("this replica no longer leads")]
    Deposed,
}

/// Sends requests for as long as one term lasts.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub writers: &'a Writers,
    pub term: i32,
}

pub fn path(id: &ObjectRef, subresource: &str) -> String {
    format!("{}/{}{subresource}", collection(&id.namespace), id.name)
}

pub fn collection(namespace: &str) -> String {
    format!("/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims")
}

impl Sender<'_> {
    /// `None` if the object does not exist.
    pub async fn send(self, call: Call) -> Result<Option<Value>, Error> {
        let _slot = self.writers.bind_slots.acquire().await;
        let limit = self.writers.time_left(self.term).ok_or(Error::Deposed)?;
        Ok(call.limited_to(limit).read(&self.writers.wire).await?)
    }

    pub async fn claim(self, call: Call) -> Result<Option<Stored>, Error> {
        let read = |json: Value| match SlimDeviceClaim::deserialize(&json) {
            Ok(slim) => Ok(Stored { claim: slim.claim(), json }),
            Err(error) => Err(Fault::Unknown(error.to_string()).into()),
        };
        self.send(call).await?.map(read).transpose()
    }

    pub async fn get(self, id: &ObjectRef) -> Result<Option<Stored>, Error> {
        self.claim(Call::get(path(id, ""))).await
    }

    /// A write to the status would leave the finalizers as they are.
    pub async fn protect(self, id: &ObjectRef, uid: &str) -> Result<Option<Stored>, Error> {
        let change = json!({"metadata": {"uid": uid, "finalizers": [DEVICE_FINALIZER]}});
        self.claim(Call::strategic_patch(path(id, ""), &change)).await
    }

    pub async fn unprotect(self, id: &ObjectRef, stored: &Stored) -> Result<(), Error> {
        let mut metadata = stored.precondition();
        metadata["$deleteFromPrimitiveList/finalizers"] = json!([DEVICE_FINALIZER]);
        self.send(Call::strategic_patch(path(id, ""), &json!({"metadata": metadata}))).await.map(drop)
    }
}

/// Repeats a step that reads before it writes, after conflicts and lost answers. Throttling counts as no attempt.
pub async fn repeat<T, F>(attempts: usize, step: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (mut backoff, mut failures) = (Backoff::new(Duration::from_millis(20), Duration::from_secs(2)), 0);
    loop {
        match step().await {
            Err(Error::Call(Fault::Throttled { after, .. })) => tokio::time::sleep(after).await,
            Err(Error::Call(Fault::Refused { code: 409, .. } | Fault::Unknown(_)))
                if failures + 1 < attempts =>
            {
                failures += 1;
                backoff.wait().await;
            }
            outcome => return outcome,
        }
    }
}
