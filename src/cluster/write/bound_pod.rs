//! Requests about one bound pod, which never reach a later pod of the same name or outlast the leader's term.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Writers,
    call::{Call, Fault, pod_path},
};
use crate::{cluster::decode::SlimPod, model::PodId};

/// Each of these requests is harmless to repeat, so an unknown outcome is simply tried again.
const ATTEMPTS: usize = 5;
const AFTER_CONFLICT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct BoundPod<'a> {
    writers: &'a Writers,
    term: i32,
    id: &'a PodId,
    heeds_pause: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Yes,
    /// The pod is gone, and a request whose answer was lost may be the cause.
    Perhaps,
    PodIsGone,
}

impl<'a> BoundPod<'a> {
    pub fn new(writers: &'a Writers, term: i32, id: &'a PodId) -> Self {
        Self { writers, term, id, heeds_pause: true }
    }

    /// For taking back an earlier write.
    pub fn even_if_paused(self) -> Self {
        Self { heeds_pause: false, ..self }
    }

    /// `None` if the pod is gone.
    pub async fn read(&self) -> Result<Option<SlimPod>, Fault> {
        let mut attempt = 1;
        loop {
            let answer = {
                let _slot = self.writers.eviction_slots.acquire().await;
                Call::get(pod_path(self.id, "")).read::<SlimPod>(&self.writers.wire).await
            };
            let delay = match answer {
                Ok(stored) => return Ok(stored.filter(|stored| stored.metadata.uid == self.id.uid)),
                Err(fault) => fault.retry_after().filter(|_| attempt < ATTEMPTS).ok_or(fault)?,
            };
            tokio::time::sleep(delay).await;
            attempt += 1;
        }
    }

    /// Through the API that honours disruption budgets. Without `grace` the pod's own period applies.
    pub async fn evict(&self, grace: Option<i64>) -> Result<Written, Fault> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.id.name, "namespace": self.id.namespace},
            "deleteOptions": self.delete_options(grace),
        });
        self.write(|| Call::post(pod_path(self.id, "/eviction"), &eviction)).await
    }

    pub async fn delete(&self, grace: Option<i64>) -> Result<Written, Fault> {
        self.write(|| Call::delete(pod_path(self.id, ""), &self.delete_options(grace))).await
    }

    fn delete_options(&self, grace: Option<i64>) -> Value {
        json!({"preconditions": {"uid": self.id.uid}, "gracePeriodSeconds": grace})
    }

    /// A patch cannot have a precondition. But a UID cannot change, so naming it does the same.
    pub async fn patch_spec(&self, spec: Value) -> Result<Written, Fault> {
        let patch = json!({"metadata": {"uid": self.id.uid}, "spec": spec});
        self.write(|| Call::merge_patch(pod_path(self.id, ""), &patch)).await
    }

    pub async fn patch_condition(&self, condition: Value) -> Result<Written, Fault> {
        let patch = json!({"metadata": {"uid": self.id.uid}, "status": {"conditions": [condition]}});
        self.write(|| Call::patch_status(self.id, &patch)).await
    }

    async fn write(&self, call: impl Fn() -> Call) -> Result<Written, Fault> {
        let (mut attempt, mut if_gone) = (1, Written::PodIsGone);
        loop {
            let Err(fault) = self.send(call()).await else { return Ok(Written::Yes) };
            let delay = match &fault {
                Fault::Refused { code: 404, .. } => return Ok(if_gone),
                // These are also the answers when another pod has taken the name.
                Fault::Refused { code: code @ (409 | 422), .. } => match self.read().await? {
                    Some(_) => (*code == 409).then_some(AFTER_CONFLICT),
                    None => return Ok(if_gone),
                },
                _ if is_from_budget(&fault) => None,
                Fault::Unknown(_) => {
                    if_gone = Written::Perhaps;
                    fault.retry_after()
                }
                _ => fault.retry_after(),
            };
            let delay = delay.filter(|_| attempt < ATTEMPTS).ok_or(fault)?;
            tokio::time::sleep(delay).await;
            attempt += 1;
        }
    }

    async fn send(&self, call: Call) -> Result<(), Fault> {
        let refusal = |message: &str| Fault::Refused { code: 403, message: message.to_owned() };
        let _slot = self.writers.eviction_slots.acquire().await;
        if self.heeds_pause && self.writers.shared.settings.borrow().paused {
            return Err(refusal("scheduling is paused"));
        }
        let limit =
            self.writers.time_left(self.term).ok_or_else(|| refusal("this replica no longer leads"))?;
        call.limited_to(limit).send(&self.writers.wire).await.map(drop)
    }
}

/// A budget refuses with the status of throttling, or with 500 if the pod has two budgets.
fn is_from_budget(fault: &Fault) -> bool {
    ["disruption budget", "PodDisruptionBudget"].iter().any(|words| fault.to_string().contains(words))
}
