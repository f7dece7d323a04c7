//! Carries out one bind, until its outcome is certain.
//!
//! Each Binding names the pod's UID and resource version. So a Binding whose answer was lost can land only
//! while the pod keeps that version, and any later version of the pod tells for good whether it did.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{
    Writers,
    backlog::Ticket,
    call::{Call, Fault, pod_path},
    conditions::{Condition, Revision},
};
use crate::{
    cluster::{Backoff, Notice, Regarding, assignment, decode::SlimPod, describe, keys, volumes},
    engine::{Bind, Event},
    model::{Name, Timestamp},
};

/// After this many conflicts or lost answers the room is given back, so that one pod cannot keep it.
const ATTEMPTS: usize = 4;

enum Outcome {
    Bound,
    /// The watch will report the pod, or this term is over.
    Nothing,
    Failed(String),
}

struct Binder<'a> {
    writers: &'a Writers,
    term: i32,
    bind: &'a Bind,
    revision: Revision,
    /// A Binding for `revision` may have landed, or may yet.
    is_in_doubt: bool,
}

pub async fn bind(writers: &Writers, term: i32, bind: Bind, ticket: Ticket) {
    let (stats, decided) = (&writers.shared.stats, Instant::now());
    let outcome = match prepare(writers, &bind, ticket).await {
        Ok((ticket, revision)) => {
            Binder { writers, term, bind: &bind, revision, is_in_doubt: false }.run(ticket).await
        }
        Err(outcome) => outcome,
    };
    let Bind { pod, node, .. } = bind;
    match outcome {
        Outcome::Bound => {
            stats.binds.inc();
            stats.bind_seconds.observe(decided.elapsed().as_secs_f64());
            debug!(%pod, %node, "bound");
            writers.shared.recorder.record(Notice {
                note: format!("Successfully assigned {pod} to {node}"),
                regarding: Regarding::Pod(pod),
                is_warning: false,
                reason: "Scheduled",
                action: "Binding",
            });
        }
        Outcome::Nothing => {}
        Outcome::Failed(cause) => {
            stats.bind_failures.inc();
            warn!(%pod, %node, error = cause, "a bind failed");
            writers.conditions.end_bind(&pod.uid);
            let message = format!("binding to node {node} failed: {cause}");
            writers.shared.engine.send(Event::BindFailed { uid: pod.uid.clone(), message }).await;
        }
    }
}

/// Writes what has to come before the Binding, and gives the pod's revision.
async fn prepare(writers: &Writers, bind: &Bind, mut ticket: Ticket) -> Result<(Ticket, Revision), Outcome> {
    if !bind.prerequisites.is_empty() {
        // Provisioning can take minutes, and must hold up no other pod.
        drop(ticket);
        let Writers { shared, wire, .. } = writers;
        let timeout = shared.settings.borrow().volume_bind_timeout;
        let pod_has_left = async {
            while writers.conditions.revision(&bind.pod.uid).is_some() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            biased;
            () = shared.stopping.cancelled() => return Err(Outcome::Failed("Larch is stopping".to_owned())),
            () = pod_has_left => return Err(Outcome::Nothing),
            ready = volumes::fulfil(&wire.client, &bind.pod, &bind.node, &bind.prerequisites, timeout) => {
                ready.map_err(|error| Outcome::Failed(describe(&error)))?;
            }
        }
        ticket = writers.backlog.ticket();
    }
    Ok((ticket, writers.conditions.revision(&bind.pod.uid).ok_or(Outcome::Nothing)?))
}

impl Binder<'_> {
    async fn run(mut self, ticket: Ticket) -> Outcome {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        let mut attempts = 0;
        let cause = loop {
            let fault = match self.post().await {
                Ok(Outcome::Failed(cause)) => break cause,
                Ok(outcome) => return outcome,
                Err(fault) => fault,
            };
            if fault.retry_after().is_some() {
                self.writers.shared.stats.bind_retries.inc();
            }
            match &fault {
                Fault::Throttled { after, .. } => {
                    tokio::time::sleep(*after).await;
                    continue;
                }
                Fault::Refused { code: 409, .. } => {
                    if let Ok(Some(outcome)) = self.look().await {
                        return outcome;
                    }
                }
                Fault::Refused { .. } => break fault.to_string(),
                Fault::Unknown(_) => {
                    self.is_in_doubt = true;
                    backoff.wait().await;
                }
            }
            attempts += 1;
            if attempts == ATTEMPTS {
                break fault.to_string();
            }
        };
        drop(ticket);
        self.dispel_doubt(&cause, backoff).await.unwrap_or(Outcome::Failed(cause))
    }

    async fn post(&self) -> Result<Outcome, Fault> {
        let Self { writers, bind: Bind { pod, node, assignment, .. }, .. } = self;
        let _slot = writers.bind_slots.acquire().await;
        if writers.shared.settings.borrow().paused {
            return Ok(Outcome::Failed("scheduling is paused".to_owned()));
        }
        let binding = Binding {
            metadata: BindingMetadata {
                name: &pod.name,
                uid: &pod.uid,
                resource_version: &self.revision.version,
                labels: BTreeMap::from([(keys::LEASE_TERM, self.term.to_string())]),
                annotations: assignment::annotations(
                    assignment,
                    self.term,
                    self.revision.has_optional_annotations,
                ),
            },
            target: Target { name: node },
        };
        let call = Call::post(pod_path(pod, "/binding"), &binding);
        let Some(limit) = writers.time_left(self.term) else { return Ok(Outcome::Nothing) };
        call.limited_to(limit).send(&writers.wire).await.map(|_| Outcome::Bound)
    }

    /// Reads the pod. `None` means that it still waits.
    async fn look(&mut self) -> Result<Option<Outcome>, Fault> {
        let pod = &self.bind.pod;
        let stored = {
            let _slot = self.writers.bind_slots.acquire().await;
            Call::get(pod_path(pod, "")).read::<SlimPod>(&self.writers.wire).await?
        };
        let Some(stored) = stored.filter(|stored| stored.metadata.uid == pod.uid) else {
            return Ok(Some(Outcome::Nothing));
        };
        Ok(match stored.node() {
            Some(node) if self.is_in_doubt && *node == self.bind.node => Some(Outcome::Bound),
            Some(_) => Some(Outcome::Nothing),
            None => {
                let revision = Revision::of(&stored.metadata);
                self.is_in_doubt &= revision.version == self.revision.version;
                self.revision = revision;
                None
            }
        })
    }

    /// Moves the pod's version on, so that a lost Binding can no longer land. `None` means that none did.
    async fn dispel_doubt(&mut self, cause: &str, mut backoff: Backoff) -> Option<Outcome> {
        let message = format!("binding to node {} failed: {cause}", self.bind.node);
        let condition = Condition { reason: Name::new_static("SchedulerError"), message, nominated: None };
        while self.is_in_doubt {
            if self.writers.time_left(self.term).is_none() {
                return Some(Outcome::Nothing);
            }
            let mut patch = condition.patch(&self.revision.version, true);
            patch["status"]["conditions"][0]["lastProbeTime"] = json!(Timestamp::now());
            {
                let _slot = self.writers.bind_slots.acquire().await;
                Call::patch_status(&self.bind.pod, &patch).send(&self.writers.wire).await.ok();
            }
            match self.look().await {
                Ok(Some(outcome)) => return Some(outcome),
                _ if self.is_in_doubt => backoff.wait().await,
                _ => {}
            }
        }
        None
    }
}

/// The API server takes the kind from the path.
#[derive(Serialize)]
struct Binding<'a> {
    metadata: BindingMetadata<'a>,
    target: Target<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BindingMetadata<'a> {
    name: &'a str,
    uid: &'a str,
    resource_version: &'a str,
    /// The fence selects Bindings by their term.
    labels: BTreeMap<&'static str, String>,
    annotations: assignment::Annotations,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "Node")]
struct Target<'a> {
    name: &'a str,
}
