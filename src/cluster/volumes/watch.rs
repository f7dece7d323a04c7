//! Watches every kind of storage object as one stream.

use std::{fmt::Debug, future::ready};

use futures::{
    StreamExt,
    stream::{BoxStream, select_all},
};
use kube::{Api, Client, Resource, runtime::watcher};
use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;

use crate::{
    cluster::{
        Stats, Update,
        decode::{
            SlimAttachment, SlimCapacity, SlimClaim, SlimClass, SlimCsiDriver, SlimCsiNode, SlimDeviceClaim,
            SlimStorage, SlimVolume,
        },
        mirror,
    },
    model::{
        ObjectRef,
        fleet::{StorageEvent, StorageKind},
    },
};

#[derive(Debug)]
pub enum StorageUpdate {
    Event(StorageEvent),
    /// Every kind has been listed. It comes once, and no pod may be placed before it: an attach limit that
    /// has not been read yet would look like none.
    Listed,
}

/// An endless stream. A kind that the server does not serve counts as empty.
pub fn watch(client: &Client, stats: &Stats) -> BoxStream<'static, StorageUpdate> {
    let kinds = [
        watch_kind::<SlimClaim>(client, stats),
        watch_kind::<SlimVolume>(client, stats),
        watch_kind::<SlimClass>(client, stats),
        watch_kind::<SlimCsiNode>(client, stats),
        watch_kind::<SlimCsiDriver>(client, stats),
        watch_kind::<SlimCapacity>(client, stats),
        watch_kind::<SlimAttachment>(client, stats),
        watch_kind::<SlimDeviceClaim>(client, stats),
    ];
    let (count, mut listed) = (kinds.len(), FxHashSet::default());
    let merge = move |(kind, update)| {
        let is_news =
            !matches!(update, StorageUpdate::Listed) || (listed.insert(kind) && listed.len() == count);
        ready(is_news.then_some(update))
    };
    select_all(kinds).filter_map(merge).boxed()
}

fn watch_kind<K>(client: &Client, stats: &Stats) -> BoxStream<'static, (StorageKind, StorageUpdate)>
where
    K: SlimStorage + Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let convert = |update: Update<K>| match update {
        Update::Set(object) => {
            let text = |field: &Option<String>| field.as_deref().unwrap_or_default().into();
            let id = ObjectRef { namespace: text(&object.meta().namespace), name: text(&object.meta().name) };
            StorageUpdate::Event(StorageEvent::Set(id, object.to_model()))
        }
        Update::Gone { object, .. } => StorageUpdate::Event(StorageEvent::Remove(object, K::KIND)),
        Update::Listed => StorageUpdate::Listed,
    };
    mirror(Api::all(client.clone()), watcher::Config::default(), stats)
        .map(move |update| (K::KIND, convert(update)))
        .boxed()
}
