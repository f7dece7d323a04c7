//! PodGroup objects, and the applications that refer to one object.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    engine::keys::AppKey,
    model::{ObjectRef, PodGroup},
};

#[derive(Clone, Default)]
pub struct PodGroups {
    known: BTreeMap<ObjectRef, Arc<PodGroup>>,
    /// Those whose minimum has been bound.
    started: BTreeSet<ObjectRef>,
}

impl PodGroups {
    pub fn get(&self, id: &ObjectRef) -> Option<&Arc<PodGroup>> {
        self.known.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<PodGroup>> {
        self.known.values()
    }

    pub fn has_started(&self, id: &ObjectRef) -> bool {
        self.started.contains(id)
    }

    pub(super) fn set(&mut self, id: &ObjectRef, group: Option<Arc<PodGroup>>) {
        self.started.remove(id);
        self.known.remove(id);
        self.known.extend(group.map(|group| (id.clone(), group)));
    }

    /// Returns whether that is news.
    pub(super) fn note_started(&mut self, id: &ObjectRef) -> bool {
        self.known.contains_key(id) && self.started.insert(id.clone())
    }
}

/// The applications that refer to each object, which need not exist.
#[derive(Clone, Default)]
pub struct Referrers(BTreeMap<ObjectRef, BTreeSet<AppKey>>);

impl Referrers {
    pub fn of(&self, id: &ObjectRef) -> impl Iterator<Item = AppKey> {
        self.0.get(id).into_iter().flatten().copied()
    }

    /// Changes what an application refers to. `slot` is its own note of that.
    pub fn set(&mut self, app: AppKey, slot: &mut Option<ObjectRef>, id: Option<ObjectRef>) {
        if let Some(old) = std::mem::replace(slot, id.clone())
            && self.0.get_mut(&old).is_some_and(|apps| apps.remove(&app) && apps.is_empty())
        {
            self.0.remove(&old);
        }
        if let Some(id) = id {
            self.0.entry(id).or_default().insert(app);
        }
    }
}
