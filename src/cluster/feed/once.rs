//! One reading of what the watches would report, for a command that runs an engine of its own.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Resource,
    api::{DynamicObject, ListParams, PartialObjectMeta},
};
use serde::de::DeserializeOwned;

use crate::{
    cluster::{
        deadline,
        decode::{SlimDeviceClaim, SlimDeviceClass, SlimDeviceSlice, SlimNode, SlimPod, SlimStorage},
        dialect::{Dialects, GroupDialect, read_pod_group},
        keys, status_code,
        write::placeholder_set,
    },
    engine::Event,
    model::Name,
};

const PAGE: u32 = 2000;

/// The nodes, the devices, the namespaces, and the unfinished pods with their groups: all that decides which queue a
/// pod is in and what it is charged. A scheduler name counts as Larch's if Larch has bound a pod under it.
pub async fn read_once(client: &Client, scheduler_names: &[Name]) -> kube::Result<Vec<Event>> {
    let all = ListParams::default();
    let unfinished = all.clone().fields("status.phase!=Succeeded,status.phase!=Failed");
    let (namespaces, nodes, pods) = tokio::try_join!(
        list(Api::<PartialObjectMeta<Namespace>>::all(client.clone()), &all),
        list(Api::<SlimNode>::all(client.clone()), &all),
        list(Api::<SlimPod>::all(client.clone()), &unfinished),
    )?;
    let mut events: Vec<_> = namespaces
        .iter()
        .map(|namespace| Event::Namespace(Arc::new(super::namespace(&namespace.metadata))))
        .collect();
    let mut dialects = Dialects::default();
    for node in nodes.iter().map(SlimNode::to_model) {
        dialects.offered.extend(node.allocatable.iter().map(|(name, _)| name.clone()));
        events.push(Event::Node(Arc::new(node)));
    }
    events.extend(list_devices::<SlimDeviceClass>(client).await?);
    events.extend(list_devices::<SlimDeviceSlice>(client).await?);
    events.extend(list_devices::<SlimDeviceClaim>(client).await?);
    // Where a name is in both dialects, the later event wins.
    for dialect in [GroupDialect::Coscheduling, GroupDialect::Volcano] {
        match list(Api::<DynamicObject>::all_with(client.clone(), &dialect.resource()), &all).await {
            Err(error) if status_code(&error) == Some(404) => {}
            groups => events
                .extend(groups?.iter().map(|group| Event::PodGroup(Arc::new(read_pod_group(group).group)))),
        }
    }
    let assigned =
        |pod: &&SlimPod| pod.node().is_some() && pod.metadata.annotations.get(keys::ASSIGNED_QUEUE).is_some();
    let names: BTreeSet<_> =
        pods.iter().filter(assigned).map(|pod| &pod.spec.scheduler_name).chain(scheduler_names).collect();
    let names = Vec::from_iter(names.into_iter().cloned());
    let work = pods.iter().filter(|pod| pod.node().is_some() || placeholder_set(pod).is_none());
    events.extend(work.filter_map(|pod| dialects.pod(pod, &names)).map(|(pod, _)| Event::Pod(Arc::new(pod))));
    Ok(events)
}

/// A kind that is not served counts as empty.
async fn list_devices<K>(client: &Client) -> kube::Result<Vec<Event>>
where
    K: SlimStorage + Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    match list(Api::<K>::all(client.clone()), &ListParams::default()).await {
        Err(error) if status_code(&error) == Some(404) => Ok(Vec::new()),
        objects => Ok(objects?.iter().map(|object| Event::Storage(object.to_event())).collect()),
    }
}

async fn list<K: Clone + DeserializeOwned + Debug>(api: Api<K>, params: &ListParams) -> kube::Result<Vec<K>> {
    let (mut params, mut objects) = (params.clone().limit(PAGE), Vec::new());
    loop {
        let page = deadline(api.list(&params)).await?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}
