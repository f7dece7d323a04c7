//! The stored specs as the webhook knows them: a cache, corrected by live reads where it may lag.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{Api, Client, api::ListParams, runtime::watcher};
use tokio::sync::{Semaphore, watch};

use crate::{
    api::{Kind, Object, Queue},
    cluster::{AnyObject, Stats, Update, deadline, mirror},
    model::config::{Configuration, ObjectName},
};

/// Past this many objects, one list costs less than reading each.
const MAX_READS: usize = 128;
/// For all reviews together. Helm sends hundreds at once, and each read in flight takes a TLS connection.
const READS_AT_ONCE: usize = 16;
/// A list of thousands of objects takes much memory, here and in the API server.
const LISTS_AT_ONCE: usize = 2;
/// How long after its review a write may still be missing from the cache, short of an outage.
const LONGEST_LAG: Duration = Duration::from_secs(30);

pub struct Cache {
    client: Client,
    specs: watch::Sender<Arc<Configuration>>,
    /// When each object was last reviewed here, for those of the last [`LONGEST_LAG`].
    reviewed: watch::Sender<BTreeMap<ObjectName, Instant>>,
    /// The kinds that have been listed.
    listed: watch::Sender<BTreeSet<&'static str>>,
    reads: Semaphore,
    lists: Semaphore,
}

impl Cache {
    pub fn new(client: Client) -> Self {
        let (specs, listed) = (watch::Sender::default(), watch::Sender::default());
        Self {
            client,
            specs,
            reviewed: watch::Sender::default(),
            listed,
            reads: Semaphore::new(READS_AT_ONCE),
            lists: Semaphore::new(LISTS_AT_ONCE),
        }
    }

    /// Follows both kinds for ever.
    pub async fn follow(&self, stats: &Stats) {
        tokio::join!(
            self.follow_kind(AnyObject::Queue, stats),
            self.follow_kind(AnyObject::Partition, stats)
        );
    }

    pub async fn filled(&self) {
        self.listed.subscribe().wait_for(|kinds| kinds.len() == 2).await.ok();
    }

    async fn follow_kind<K: Kind>(&self, wrap: fn(Object<K>) -> AnyObject, stats: &Stats) {
        let mut updates =
            mirror(Api::<Object<K>>::all(self.client.clone()), watcher::Config::default(), stats);
        while let Some(update) = updates.next().await {
            let (name, object) = match update {
                Update::Set(object) => (object.object_name().ok(), Some(wrap(object))),
                Update::Gone { object, .. } => (K::parse_name(&object.name).ok(), None),
                Update::Listed => {
                    self.listed.send_if_modified(|kinds| kinds.insert(K::KIND));
                    continue;
                }
            };
            if let Some(name) = name {
                self.specs.send_modify(|specs| replace(specs, &name, object.as_ref()));
            }
        }
    }

    /// The specs before a write to `name`, whose own previous state the review gives exactly.
    pub fn before<'a>(&'a self, name: ObjectName, old: Option<&'a AnyObject>) -> Snapshot<'a> {
        self.reviewed.send_modify(|reviewed| {
            let now = Instant::now();
            reviewed.retain(|_, at| now - *at < LONGEST_LAG);
            reviewed.insert(name.clone(), now);
        });
        let mut configuration = self.specs.borrow().clone();
        replace(&mut configuration, &name, old);
        Snapshot { cache: self, configuration, fresh: [name.clone()].into(), is_listed: false, name, old }
    }
}

/// Copies the configuration only if it is shared and the object differs, which it seldom does.
fn replace(configuration: &mut Arc<Configuration>, name: &ObjectName, object: Option<&AnyObject>) {
    let alone = AnyObject::configuration(object);
    let facts = |of: &Configuration| {
        let created = match name {
            ObjectName::Partition(name) => of.partitions_created.get(name).copied(),
            ObjectName::Queue(_) => None,
        };
        (of.get(name), of.deleting.contains(name), created)
    };
    if facts(configuration) == facts(&alone) {
        return;
    }
    let configuration = Arc::make_mut(configuration);
    if object.is_none_or(|object| object.add_to(configuration).is_err()) {
        configuration.apply(name.removal());
        configuration.deleting.remove(name);
        if let ObjectName::Partition(name) = name {
            configuration.partitions_created.remove(name);
        }
    }
}

/// One review's copy of the specs. Each method returns whether it read anything that it had not read before.
pub struct Snapshot<'a> {
    pub configuration: Arc<Configuration>,
    cache: &'a Cache,
    name: ObjectName,
    old: Option<&'a AnyObject>,
    fresh: BTreeSet<ObjectName>,
    is_listed: bool,
}

impl Snapshot<'_> {
    /// Reads those of `names` that the cache is likely to be behind on: what was written lately and, for a
    /// new object, what may have been created just before it through another replica.
    pub async fn read_doubtful(&mut self, names: Vec<ObjectName>) -> kube::Result<bool> {
        // Most clusters have no optional object, so its absence is no sign of lag.
        let is_doubtful = |name: &ObjectName| {
            self.cache.reviewed.borrow().contains_key(name)
                || (self.old.is_none() && !name.is_optional() && self.configuration.get(name).is_removal())
        };
        let doubtful = names.into_iter().filter(is_doubtful).collect();
        self.read(doubtful).await
    }

    pub async fn read(&mut self, mut names: BTreeSet<ObjectName>) -> kube::Result<bool> {
        names.retain(|name| !self.fresh.contains(name));
        if self.is_listed || names.is_empty() {
            return Ok(false);
        }
        if self.fresh.len() + names.len() > MAX_READS {
            return self.list().await;
        }
        let Cache { client, reads, .. } = self.cache;
        let read = |name| async move {
            let _turn = reads.acquire().await;
            AnyObject::get(client, &name).await.map(|object| (name, object))
        };
        let objects: Vec<_> =
            stream::iter(names).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await?;
        for (name, object) in objects {
            replace(&mut self.configuration, &name, object.as_ref());
            self.fresh.insert(name);
        }
        Ok(true)
    }

    pub async fn list(&mut self) -> kube::Result<bool> {
        if self.is_listed {
            return Ok(false);
        }
        let _turn = self.cache.lists.acquire().await;
        self.configuration = Arc::new(AnyObject::configuration(&AnyObject::list(&self.cache.client).await?));
        replace(&mut self.configuration, &self.name, self.old);
        self.is_listed = true;
        Ok(true)
    }

    /// Lists only if fewer objects of the edited kind are stored than the cache holds.
    pub async fn recount(&mut self) -> kube::Result<bool> {
        if matches!(self.name, ObjectName::Queue(_)) {
            let queues = Api::<Queue>::all(self.cache.client.clone());
            let page = deadline(queues.list_metadata(&ListParams::default().limit(1))).await?;
            let rest = page.metadata.remaining_item_count.and_then(|rest| usize::try_from(rest).ok());
            if page.items.len() + rest.unwrap_or_default() >= self.configuration.queues.len() {
                return Ok(false);
            }
        }
        self.list().await
    }
}
