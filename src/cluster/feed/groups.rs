//! PodGroups of both dialects, joined with their PriorityClasses and with what their pods add to them.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, api::DynamicObject};
use rustc_hash::FxHashMap;

use super::warnings::Warnings;
use crate::{
    cluster::{
        ObjectId, Regarding,
        dialect::{DeclaredGroup, GroupDialect, Warning, read_pod_group},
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
    /// The value of each PriorityClass.
    priorities: FxHashMap<Name, i32>,
    pub warnings: Warnings,
}

struct Stored {
    uid: Name,
    declared: DeclaredGroup,
    shown: ShownPhase,
}

#[derive(Default)]
struct Group {
    stored: BTreeMap<GroupDialect, Stored>,
    /// How many of Larch's pods name the group, by what they ask for. Operators make the PodGroup, so users
    /// can annotate only the pods.
    members: BTreeMap<Option<Wish>, usize>,
    sent: Option<Arc<PodGroup>>,
}

impl Groups {
    pub fn set(&mut self, dialect: GroupDialect, object: &DynamicObject, phases: &Phases) -> Option<Event> {
        let declared = read_pod_group(object);
        let (id, uid) = (declared.group.id.clone(), object.uid().unwrap_or_default().into());
        let stored = Stored { uid, declared, shown: ShownPhase::of(dialect, object) };
        self.by_name.entry(id.clone()).or_default().stored.insert(dialect, stored);
        self.publish(&id, phases)
    }

    pub fn remove(&mut self, dialect: GroupDialect, id: &ObjectRef, phases: &Phases) -> Option<Event> {
        self.warnings.forget(&self.by_name.get_mut(id)?.stored.remove(&dialect)?.uid);
        self.publish(id, phases)
    }

    /// Records the value of a PriorityClass, or with `None` that it is gone.
    pub fn set_priority(&mut self, class: &Name, value: Option<i32>, phases: &Phases) -> Vec<Event> {
        match value {
            Some(value) => self.priorities.insert(class.clone(), value),
            None => self.priorities.remove(class),
        };
        let names_it = |stored: &Stored| stored.declared.priority_class.as_ref() == Some(class);
        let groups = self.by_name.iter().filter(|(_, group)| group.stored.values().any(names_it));
        let ids: Vec<ObjectRef> = groups.map(|(id, _)| id.clone()).collect();
        ids.iter().filter_map(|id| self.publish(id, phases)).collect()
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
        let Some(Stored { uid, declared, shown }) = group.stored.values().next() else {
            phases.forget(id);
            let was_sent = group.sent.take().is_some();
            if group.members.is_empty() {
                self.by_name.remove(id);
            }
            return was_sent.then(|| Event::PodGroupGone(id.clone()));
        };
        let has_members = !group.members.is_empty();
        phases.observe(id, ShownPhase { has_members, ..shown.clone() });
        let (mut whole, mut warnings) = (declared.group.clone(), declared.warnings.clone());
        if let Some(class) = &declared.priority_class {
            whole.priority = self.priorities.get(class).copied();
            let note =
                format_args!("spec.priorityClassName has no effect until PriorityClass {class} exists");
            warnings.extend(whole.priority.is_none().then(|| Warning::invalid(note)));
        }
        // Until one of Larch's pods names the group, it may be meant for a scheduler that reads all of it.
        warnings.retain(|_| has_members);
        let object = || ObjectId {
            api_version: shown.dialect.api_version(),
            kind: "PodGroup",
            namespace: Some(id.namespace.clone()),
            name: id.name.clone(),
            uid: Some(uid.clone()),
        };
        self.warnings.set(uid, || Regarding::Object(Box::new(object())), warnings);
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
