//! The watches that feed the engine.

mod groups;
pub mod once;
mod pods;

use std::{fmt::Debug, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace as KubeNamespace},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PartialObjectMeta},
    runtime::watcher,
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::{info, warn};

pub(crate) use self::pods::PodFeed;
use super::{
    Mirror, Notice, OBJECT_NAME, ObjectId, Regarding, Settings, Shared, Update,
    decode::{LabelSelector, SlimNode},
    volumes::{self, StorageUpdate},
};
use crate::{
    engine::Event,
    model::{DisruptionBudget, Name, Namespace, ObjectRef},
};

/// Holds back `synced` until it and each of its clones has been `listed`.
#[derive(Clone)]
pub struct Unlisted(Arc<watch::Sender<bool>>);

impl Unlisted {
    pub fn new(synced: watch::Sender<bool>) -> Self {
        Self(Arc::new(synced))
    }

    /// The first list has been sent to the engine.
    pub fn listed(self) {
        if let Some(synced) = Arc::into_inner(self.0) {
            info!("the caches are filled");
            synced.send_replace(true);
        }
    }
}

fn mirror_all<K>(client: &Client, shared: &Shared) -> Mirror<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    Mirror::new(Api::all(client.clone()), watcher::Config::default()).counted(&shared.stats)
}

/// Sends the engine every object of one kind.
async fn relay<K>(shared: Shared, unlisted: Unlisted, set: fn(K) -> Event, gone: fn(ObjectRef) -> Event)
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (mut mirror, mut unlisted) = (mirror_all::<K>(&shared.client, &shared), Some(unlisted));
    loop {
        match mirror.next().await {
            Update::Set(object) => shared.engine.send(set(object)).await,
            Update::Gone { object, .. } => shared.engine.send(gone(object)).await,
            Update::Listed => unlisted.take().into_iter().for_each(Unlisted::listed),
        }
    }
}

pub async fn nodes(shared: Shared, unlisted: Unlisted) {
    let set = |node: SlimNode| Event::Node(Arc::new(node.to_model()));
    relay(shared, unlisted, set, |node| Event::NodeGone(node.name)).await;
}

pub async fn namespaces(shared: Shared, unlisted: Unlisted) {
    let set =
        |stored: PartialObjectMeta<KubeNamespace>| Event::Namespace(Arc::new(namespace(&stored.metadata)));
    relay(shared, unlisted, set, |namespace| Event::NamespaceGone(namespace.name)).await;
}

pub fn namespace(metadata: &ObjectMeta) -> Namespace {
    let annotations = metadata.annotations.iter().flatten();
    Namespace {
        name: metadata.name.as_deref().unwrap_or_default().into(),
        labels: metadata.labels.iter().flatten().collect(),
        annotations: annotations.filter(|(key, _)| !key.starts_with("kubectl.kubernetes.io/")).collect(),
    }
}

pub async fn storage(shared: Shared, unlisted: Unlisted) {
    let (mut updates, mut unlisted) = (volumes::watch(&shared.client, &shared.stats), Some(unlisted));
    while let Some(update) = updates.next().await {
        match update {
            StorageUpdate::Event(event) => shared.engine.send(Event::Storage(event)).await,
            StorageUpdate::Listed => unlisted.take().into_iter().for_each(Unlisted::listed),
        }
    }
}

pub async fn budgets(shared: Shared, unlisted: Unlisted) {
    let set = |budget: PodDisruptionBudget| {
        let id = ObjectRef {
            namespace: budget.namespace().unwrap_or_default().into(),
            name: budget.name_any().into(),
        };
        let status = budget.status.filter(|status| status.observed_generation >= budget.metadata.generation);
        let selector = serde_json::json!(budget.spec.and_then(|spec| spec.selector));
        Event::Budget(Arc::new(DisruptionBudget {
            id,
            selector: serde_json::from_value::<Option<LabelSelector>>(selector)
                .ok()
                .flatten()
                .and_then(|selector| selector.to_model()),
            allowed: status.and_then(|status| status.disruptions_allowed.try_into().ok()).unwrap_or(0),
        }))
    };
    relay(shared, unlisted, set, Event::BudgetGone).await;
}

pub async fn settings(shared: Shared, unlisted: Unlisted, current: watch::Sender<Arc<Settings>>) {
    let api = Api::<ConfigMap>::namespaced(shared.client.clone(), &shared.namespace);
    let config = watcher::Config::default().fields(&format!("metadata.name={OBJECT_NAME}"));
    let (mut mirror, mut unlisted) = (Mirror::new(api, config).counted(&shared.stats), Some(unlisted));
    let mut exists = false;
    loop {
        let update = mirror.next().await;
        let settings = match &update {
            Update::Set(stored) => {
                let (settings, faults) = current.borrow().updated(&stored.data.clone().unwrap_or_default());
                report_faults(&shared, stored, &faults);
                exists = true;
                Some(settings)
            }
            Update::Gone { .. } => {
                exists = false;
                // During a list, a ConfigMap that was replaced is followed at once by the new one.
                (!mirror.is_listing()).then(Settings::default)
            }
            Update::Listed => (!exists).then(Settings::default),
        };
        if let Some(settings) = settings.filter(|settings| *settings != **current.borrow()) {
            info!(?settings, "settings in force");
            current.send_replace(Arc::new(settings));
        }
        if matches!(update, Update::Listed) {
            unlisted.take().into_iter().for_each(Unlisted::listed);
        }
    }
}

fn report_faults(shared: &Shared, stored: &ConfigMap, faults: &[String]) {
    if faults.is_empty() {
        return;
    }
    let note = faults.join("; ");
    warn!(faults = note, "the ConfigMap {OBJECT_NAME} has bad settings");
    let regarding = Regarding::Object(Box::new(ObjectId {
        api_version: "v1",
        kind: "ConfigMap",
        namespace: Some(Name::new(&shared.namespace)),
        name: Name::new_static(OBJECT_NAME),
        uid: stored.uid().map(Name::new),
    }));
    shared.recorder.record(Notice {
        regarding,
        is_warning: true,
        reason: "InvalidSetting",
        action: "Configuring",
        note,
    });
}
