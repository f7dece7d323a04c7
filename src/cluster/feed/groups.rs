//! PodGroups of both dialects, joined with what their pods add to them.

use std::{collections::BTreeMap, sync::Arc};

use kube::api::DynamicObject;
use rustc_hash::FxHashMap;

use crate::{
    cluster::{
        dialect::{GroupDialect, read_pod_group},
        write::{Phases, ShownPhase},
    },
    engine::Event,
    model::{GangTopology, Name, ObjectRef, PodGroup},
};

/// A topology that a member asks for. Required ones sort first.
type Wish = (bool, Name);

#[derive(Default)]
pub struct Groups {
    by_name: FxHashMap<ObjectRef, Group>,
    by_member: FxHashMap<Name, (ObjectRef, Option<Wish>)>,
}

#[derive(Default)]
struct Group {
    stored: BTreeMap<GroupDialect, (PodGroup, ShownPhase)>,
    /// How many of Larch's pods name the group, by what they ask for. Operators make the PodGroup, so users
    /// can annotate only the pods.
    members: BTreeMap<Option<Wish>, usize>,
    sent: Option<Arc<PodGroup>>,
}

impl Groups {
    pub fn set(&mut self, dialect: GroupDialect, object: &DynamicObject, phases: &Phases) -> Option<Event> {
        let group = read_pod_group(object);
        let shown = ShownPhase {
            dialect,
            version: object.metadata.resource_version.clone().unwrap_or_default().into(),
            phase: object.data["status"]["phase"].as_str().unwrap_or_default().into(),
            has_members: false,
        };
        let id = group.id.clone();
        self.by_name.entry(id.clone()).or_default().stored.insert(dialect, (group, shown));
        self.publish(&id, phases)
    }

    pub fn remove(&mut self, dialect: GroupDialect, id: &ObjectRef, phases: &Phases) -> Option<Event> {
        self.by_name.get_mut(id)?.stored.remove(&dialect);
        self.publish(id, phases)
    }

    /// Records the group that a pod names now, if any.
    pub fn set_member(
        &mut self,
        uid: &Name,
        named: Option<(ObjectRef, Option<GangTopology>)>,
        phases: &Phases,
    ) -> Vec<Event> {
        let new =
            named.map(|(id, topology)| (id, topology.map(|topology| (!topology.required, topology.key))));
        if self.by_member.get(uid) == new.as_ref() {
            return Vec::new();
        }
        let old = self.by_member.remove(uid);
        if let Some((id, wish)) = &old
            && let Some(group) = self.by_name.get_mut(id)
        {
            group.members.entry(wish.clone()).and_modify(|count| *count -= 1);
            group.members.retain(|_, count| *count > 0);
        }
        if let Some((id, wish)) = &new {
            *self.by_name.entry(id.clone()).or_default().members.entry(wish.clone()).or_default() += 1;
            self.by_member.insert(uid.clone(), (id.clone(), wish.clone()));
        }
        old.iter().chain(&new).filter_map(|(id, _)| self.publish(id, phases)).collect()
    }

    /// The event, if any, that brings the engine up to date.
    fn publish(&mut self, id: &ObjectRef, phases: &Phases) -> Option<Event> {
        let group = self.by_name.get_mut(id)?;
        let Some((declared, shown)) = group.stored.values().next() else {
            phases.forget(id);
            let was_sent = group.sent.take().is_some();
            if group.members.is_empty() {
                self.by_name.remove(id);
            }
            return was_sent.then(|| Event::PodGroupGone(id.clone()));
        };
        phases.observe(id, ShownPhase { has_members: !group.members.is_empty(), ..shown.clone() });
        let mut whole = declared.clone();
        if let Ok(gang) = &mut whole.gang
            && gang.topology.is_none()
            && let Some((is_preferred, key)) = group.members.keys().flatten().next()
        {
            Arc::make_mut(gang).topology = Some(GangTopology { key: key.clone(), required: !is_preferred });
        }
        (group.sent.as_deref() != Some(&whole))
            .then(|| Event::PodGroup(group.sent.insert(Arc::new(whole)).clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_topology_reaches_its_group_whichever_comes_first_and_nothing_is_left_behind() {
        let id = ObjectRef { namespace: "n".into(), name: "g".into() };
        let object =
            serde_json::from_value(serde_json::json!({"metadata": {"namespace": "n", "name": "g"}})).unwrap();
        let rack = Some(GangTopology { key: "rack".into(), required: true });
        for member_is_first in [true, false] {
            let (mut groups, phases, mut events) = (Groups::default(), Phases::default(), Vec::new());
            for is_member in [member_is_first, !member_is_first] {
                if is_member {
                    events.extend(groups.set_member(&"u".into(), Some((id.clone(), rack.clone())), &phases));
                } else {
                    events.extend(groups.set(GroupDialect::Volcano, &object, &phases));
                }
            }
            let Some(Event::PodGroup(group)) = events.last() else { panic!("no group was sent") };
            assert_eq!(group.gang.as_ref().unwrap().topology, rack);

            assert!(matches!(
                groups.remove(GroupDialect::Volcano, &id, &phases),
                Some(Event::PodGroupGone(_))
            ));
            assert!(groups.set_member(&"u".into(), None, &phases).is_empty());
            assert!(groups.by_name.is_empty() && groups.by_member.is_empty());
        }
    }
}
