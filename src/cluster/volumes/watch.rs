//! Watches the storage objects, and the devices and their classes, as one stream.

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
            SlimAttachment, SlimCapacity, SlimClaim, SlimClass, SlimCsiDriver, SlimCsiNode, SlimDeviceClass,
            SlimDeviceSlice, SlimStorage, SlimVolume,
        },
        devices::taint_rules,
        mirror,
    },
    model::fleet::StorageEvent,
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
        watch_kind::<SlimDeviceClass>(client, stats),
        watch_kind::<SlimDeviceSlice>(client, stats),
    ];
    let kinds = kinds.into_iter().chain(taint_rules(client, stats)).enumerate();
    let kinds: Vec<_> = kinds.map(|(kind, updates)| updates.map(move |update| (kind, update))).collect();
    let (count, mut listed) = (kinds.len(), FxHashSet::default());
    let merge = move |(kind, update)| {
        let is_news =
            !matches!(update, StorageUpdate::Listed) || (listed.insert(kind) && listed.len() == count);
        ready(is_news.then_some(update))
    };
    select_all(kinds).filter_map(merge).boxed()
}

pub fn watch_kind<K>(client: &Client, stats: &Stats) -> BoxStream<'static, StorageUpdate>
where
    K: SlimStorage + Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let convert = |update: Update<K>| match update {
        Update::Set(object) => StorageUpdate::Event(object.to_event()),
        Update::Gone { object, .. } => StorageUpdate::Event(StorageEvent::Remove(object, K::KIND)),
        Update::Listed => StorageUpdate::Listed,
    };
    mirror(Api::all(client.clone()), watcher::Config::default(), stats).map(convert).boxed()
}
