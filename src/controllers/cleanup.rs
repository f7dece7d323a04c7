//! Removing what the controllers leave behind, once Larch has been uninstalled.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};

use super::{reconcile::finalizer_patch, saved};
use crate::{
    api::{self, Kind, Object, PartitionKind, QueueKind},
    cluster::{deadline, status_code},
};

/// A replica that is still stopping may write to an object between the list and the patch.
const ATTEMPTS: usize = 5;

/// Takes Larch's finalizer off every Queue and Partition, and returns how many had it.
pub async fn release_finalizers(client: &Client) -> kube::Result<usize> {
    Ok(release::<QueueKind>(client).await? + release::<PartitionKind>(client).await?)
}

async fn release<K: Kind>(client: &Client) -> kube::Result<usize> {
    let api = Api::<Object<K>>::all(client.clone());
    let objects = unless_missing(deadline(api.list(&ListParams::default())).await)?.map(|list| list.items);
    let mut released = 0;
    for object in objects.into_iter().flatten() {
        let (name, mut latest) = (object.name_any(), Some(object));
        for attempt in 1..=ATTEMPTS {
            let Some(object) =
                latest.filter(|object| object.finalizers().iter().any(|name| name == api::FINALIZER))
            else {
                break;
            };
            match deadline(api.patch(
                &name,
                &PatchParams::default(),
                &Patch::Merge(finalizer_patch(&object, false)),
            ))
            .await
            {
                Err(fault) if status_code(&fault) == Some(409) && attempt < ATTEMPTS => {
                    latest = deadline(api.get_opt(&name)).await?;
                }
                written => {
                    released += usize::from(unless_missing(written)?.is_some());
                    break;
                }
            }
        }
    }
    Ok(released)
}

/// Deletes the saved tree, and says whether there was one.
pub async fn forget_accepted(client: &Client, namespace: &str) -> kube::Result<bool> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    Ok(unless_missing(deadline(api.delete(saved::NAME, &DeleteParams::default())).await)?.is_some())
}

fn unless_missing<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(fault) if status_code(&fault) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
