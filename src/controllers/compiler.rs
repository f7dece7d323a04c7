//! The task around the compile step. The leader compiles, saves, and only then swaps the tree in; a standby
//! swaps in whatever is saved.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, runtime::watcher};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tracing::{error, info, warn};

use super::{
    feed::{Input, Version},
    saved::{self, SavedError},
};
use crate::{
    cluster::{Backoff, EngineUnavailable, Shared, Update, deadline, describe, mirror},
    engine::Event,
    model::config::ObjectName,
    policy::{Accepted, Compiled, Ruling, Stored, Tree, compile, hold_all},
};

/// How often use is looked at while something drains.
const DRAIN_POLL: Duration = Duration::from_millis(500);
/// After a step the task rests for some times as long as the step took, so that a burst of writes is
/// compiled in batches, and leaves the CPU to their admission.
const REST_PER_STEP: u32 = 5;
const LONGEST_REST: Duration = Duration::from_millis(400);
const KINDS: usize = 2;

/// The ruling on each object, with the version that it is about. `None` on a replica that does not lead.
pub type Published = Option<Arc<BTreeMap<ObjectName, (Version, Ruling)>>>;

#[derive(Debug, thiserror::Error)]
enum StepError {
    #[error(transparent)]
    Saved(#[from] SavedError),
    #[error(transparent)]
    Engine(#[from] EngineUnavailable),
    #[error("this replica no longer leads")]
    Deposed,
}

struct Compiler {
    shared: Shared,
    maps: Api<ConfigMap>,
    publisher: watch::Sender<Published>,
    stored: Arc<BTreeMap<ObjectName, Stored>>,
    versions: BTreeMap<ObjectName, Version>,
    listed: BTreeSet<&'static str>,
    accepted: Arc<Accepted>,
    /// The ConfigMap holds `accepted`.
    is_saved: bool,
    /// The version of the ConfigMap, if it exists.
    saved_version: Option<String>,
    /// The engine has `accepted`.
    is_in_force: bool,
    /// The term in which this replica last read the ConfigMap as leader. Only then may it compile.
    loaded_in: Option<i32>,
}

pub async fn run(shared: Shared, mut inputs: mpsc::Receiver<Input>, publisher: watch::Sender<Published>) {
    let maps: Api<ConfigMap> = Api::namespaced(shared.client.clone(), &shared.namespace);
    let mut saves = mirror(
        maps.clone(),
        watcher::Config::default().fields(&format!("metadata.name={}", saved::NAME)),
        &shared.stats,
    );
    let (mut leadership, mut synced) = (shared.leadership.clone(), shared.synced.clone());
    let mut compiler = Compiler {
        shared,
        maps,
        publisher,
        stored: Arc::default(),
        versions: BTreeMap::new(),
        listed: BTreeSet::new(),
        accepted: Arc::default(),
        is_saved: false,
        saved_version: None,
        is_in_force: false,
        loaded_in: None,
    };
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
    let mut due: Option<Instant> = None;
    loop {
        tokio::select! {
            Some(input) = inputs.recv() => compiler.record(input),
            Some(update) = saves.next() => {
                if !compiler.notice(update) {
                    continue;
                }
            }
            Ok(()) = leadership.changed() => {}
            Ok(()) = synced.changed() => {}
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
        while let Ok(input) = inputs.try_recv() {
            compiler.record(input);
        }
        while let Some(Some(update)) = saves.next().now_or_never() {
            compiler.notice(update);
        }
        let started = Instant::now();
        match compiler.step().await {
            Ok(wait) => {
                backoff.reset();
                due = wait.map(|wait| Instant::now() + wait);
                tokio::time::sleep((started.elapsed() * REST_PER_STEP).min(LONGEST_REST)).await;
            }
            Err(fault) => {
                warn!(error = describe(&fault), "cannot bring the queue tree up to date; trying again");
                // A write whose outcome is unknown may have landed.
                compiler.loaded_in = None;
                tokio::time::sleep(backoff.next_delay()).await;
                due = Some(Instant::now());
            }
        }
    }
}

impl Compiler {
    fn record(&mut self, input: Input) {
        match input {
            Input::Set(object, version, stored) => {
                Arc::make_mut(&mut self.stored).insert(object.clone(), *stored);
                self.versions.insert(object, version);
            }
            Input::Gone(object) => {
                Arc::make_mut(&mut self.stored).remove(&object);
                self.versions.remove(&object);
            }
            Input::Listed(kind) => drop(self.listed.insert(kind)),
        }
    }

    /// Takes note of a change to the ConfigMap, and says whether it calls for a step.
    fn notice(&mut self, update: Update<ConfigMap>) -> bool {
        let number =
            |version: &Option<String>| version.as_ref().and_then(|version| version.parse::<u64>().ok());
        match update {
            Update::Listed => return false,
            // The echo of a write, or of a read, that this replica has made as leader.
            Update::Set(map)
                if self.loaded_in.is_some()
                    && number(&map.metadata.resource_version)
                        .is_some_and(|seen| Some(seen) <= number(&self.saved_version)) =>
            {
                return false;
            }
            Update::Set(map) => self.adopt(Some(&map)),
            Update::Gone { .. } => self.adopt(None),
        }
        self.loaded_in = None;
        true
    }

    /// A tree that is lost or unreadable is replaced by the one in memory, or else compiled afresh. That
    /// loses only the last accepted specs of Held objects, which then admit nothing.
    fn adopt(&mut self, map: Option<&ConfigMap>) {
        self.saved_version = map.and_then(|map| map.metadata.resource_version.clone());
        let found = map.map(saved::decode).transpose().unwrap_or_else(|fault| {
            error!(error = describe(&fault), "ignoring the saved queue tree");
            None
        });
        self.is_saved = found.is_some();
        if let Some(accepted) = found.filter(|accepted| *accepted != *self.accepted) {
            self.accepted = Arc::new(accepted);
            self.is_in_force = false;
        }
    }

    /// Returns how soon the next step is needed if nothing happens first.
    async fn step(&mut self) -> Result<Option<Duration>, StepError> {
        let leadership = self.shared.leadership.borrow().clone();
        if !leadership.is_leader() {
            self.loaded_in = None;
            self.publisher.send_if_modified(|published| published.take().is_some());
            // Until the Lease is known to be another's, this replica may be about to compile a newer tree.
            if self.is_saved && leadership.holder.is_some() {
                self.put_in_force().await;
            }
            return Ok(None);
        }
        if self.listed.len() < KINDS || !*self.shared.synced.borrow() {
            return Ok(None);
        }
        if self.loaded_in != Some(leadership.term) {
            let map = deadline(self.maps.get_opt(saved::NAME)).await.map_err(SavedError::from)?;
            self.adopt(map.as_ref());
            self.loaded_in = Some(leadership.term);
        }
        self.lead(leadership.term).await
    }

    async fn lead(&mut self, term: i32) -> Result<Option<Duration>, StepError> {
        // An engine without a tree knows nothing about use, and must not start on one that is out of date.
        let mut usage = None;
        if self.is_in_force || *self.shared.configured.borrow() {
            self.put_in_force().await;
            usage = Some(self.shared.engine.query(|engine, _| engine.usage()).await?);
        }
        let is_use_known = usage.is_some();
        let (previous, stored, is_saved) = (self.accepted.clone(), self.stored.clone(), self.is_saved);
        let (Compiled { accepted, rulings }, map) = off_thread(move || {
            let compiled = compile(&previous, &stored, usage.as_ref());
            if is_saved && compiled.accepted == *previous {
                return (compiled, None);
            }
            match saved::encode(&compiled.accepted) {
                Ok(map) => (compiled, Some(map)),
                Err(fault) => (hold_all(&previous, &stored, usage.as_ref(), &describe(&fault)), None),
            }
        })
        .await;
        let has_moved = map.is_some();
        if let Some(map) = map {
            if !self.shared.leadership.borrow().leads_in(term) {
                return Err(StepError::Deposed);
            }
            self.saved_version =
                saved::swap(&self.maps, map, self.saved_version.clone()).await.map_err(SavedError::from)?;
            self.is_in_force &= accepted.configuration == self.accepted.configuration;
            (self.accepted, self.is_saved) = (Arc::new(accepted), true);
        }
        self.put_in_force().await;
        if !is_use_known {
            return Ok(Some(Duration::ZERO));
        }
        let versioned = |(object, ruling): (ObjectName, Ruling)| {
            Some((object.clone(), (self.versions.get(&object)?.clone(), ruling)))
        };
        let rulings = Some(Arc::new(rulings.into_iter().filter_map(versioned).collect()));
        self.publisher.send_if_modified(|published| std::mem::replace(published, rulings.clone()) != rulings);
        let configuration = &self.accepted.configuration;
        let is_draining = !configuration.deleting.is_empty() || !configuration.holdovers.is_empty();
        Ok(is_draining.then_some(if has_moved { Duration::ZERO } else { DRAIN_POLL }))
    }

    async fn put_in_force(&mut self) {
        if self.is_in_force {
            return;
        }
        let configuration = self.accepted.configuration.clone();
        let (queues, partitions) = (configuration.queues.len(), configuration.partitions.len());
        let tree = off_thread(|| Arc::new(Tree::new(configuration))).await;
        self.shared.engine.send(Event::Tree(tree)).await;
        self.is_in_force = true;
        info!(queues, partitions, "a new queue tree is in force");
    }
}

/// A large tree takes too long for a thread that also serves the webhook.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(fault) if fault.is_panic() => std::panic::resume_unwind(fault.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}
