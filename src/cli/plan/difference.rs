//! The fields in which two versions of an object differ, one line each.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{api, cli::declared::LAST_APPLIED, cluster::AnyObject, model::config::Edit};

/// Compares meanings, so `0.5` and `500m` are the same.
pub fn of_specs(before: &Edit, after: &Edit) -> Vec<String> {
    let spec = |edit: &Edit| match edit {
        Edit::Queue(path, Some(spec)) => api::Queue::from_model(path, spec).spec,
        Edit::Partition(name, Some(spec)) => api::Partition::from_model(name, spec).spec,
        Edit::Queue(_, None) | Edit::Partition(_, None) => Value::Null,
    };
    lines(&json!({"spec": spec(before)}), &json!({"spec": spec(after)}))
}

pub fn of_metadata(stored: Option<&AnyObject>, declared: &AnyObject) -> Vec<String> {
    let before = stored.map(|stored| stored.metadata().clone()).unwrap_or_default();
    let after = merged_metadata(before.clone(), declared);
    let shown = |metadata: ObjectMeta| {
        let [labels, annotations] =
            [metadata.labels, metadata.annotations].map(|map| map.filter(|map| !map.is_empty()));
        json!({"labels": labels, "annotations": annotations})
    };
    lines(&shown(before), &shown(after))
}

/// As `kubectl apply` merges: labels and annotations that were last applied give way to those now declared,
/// and everybody else's stay.
pub fn merged_metadata(mut stored: ObjectMeta, declared: &AnyObject) -> ObjectMeta {
    let last = stored.annotations.as_ref().and_then(|annotations| annotations.get(LAST_APPLIED));
    let last: Value = last.and_then(|last| serde_json::from_str(last).ok()).unwrap_or_default();
    let declared = declared.metadata();
    for (name, map, wanted) in [
        ("labels", &mut stored.labels, &declared.labels),
        ("annotations", &mut stored.annotations, &declared.annotations),
    ] {
        let map = map.get_or_insert_default();
        map.retain(|key, _| last["metadata"][name].get(key).is_none());
        map.extend(wanted.clone().unwrap_or_default());
    }
    stored
}

fn lines(before: &Value, after: &Value) -> Vec<String> {
    let (before, after) = (fields(String::new(), before), fields(String::new(), after));
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let line = |name: &String| match (before.get(name), after.get(name)) {
        (old, new) if old == new => None,
        (None, new) => Some(format!("{name}: {}", new?)),
        (Some(old), new) => Some(format!("{name}: {old} -> {}", new.map_or("(unset)", String::as_str))),
    };
    names.into_iter().filter_map(line).collect()
}

/// Each value by its field. A list of plain values is one value, and so is each item of any other list.
fn fields(name: String, value: &Value) -> BTreeMap<String, String> {
    let within =
        |key: &str| format!("{name}{}{}", if name.is_empty() { "" } else { "." }, key.escape_debug());
    match value {
        Value::Null => BTreeMap::new(),
        // `submitters: {}` means something, and so has to show.
        Value::Object(map) if !map.is_empty() || name == "spec" => {
            map.iter().flat_map(|(key, value)| fields(within(key), value)).collect()
        }
        Value::Array(items) if items.iter().any(Value::is_object) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (format!("{name}[{index}]"), item.to_string()))
            .collect(),
        Value::String(text) => [(name, text.escape_debug().to_string())].into(),
        other => [(name, other.to_string())].into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_whose_meaning_changes_are_shown() {
        let edit = |spec| api::Queue::new("root.a", spec).to_model().unwrap();
        let before = edit(json!({"max": {"cpu": 0.5, "memory": "1Gi"}, "weight": 2}));
        let after = edit(json!({"max": {"cpu": "500m", "memory": "2Gi"}, "submitters": {}}));
        assert_eq!(
            of_specs(&before, &after),
            ["spec.max.memory: 1Gi -> 2Gi", "spec.submitters: {}", "spec.weight: 2 -> (unset)"]
        );
    }

    #[test]
    fn a_label_is_removed_only_if_it_was_applied() {
        let queue =
            |metadata| AnyObject::decode(&json!({"kind": "Queue", "metadata": metadata})).unwrap().unwrap();
        let last = json!({"metadata": {"labels": {"applied": "1"}}}).to_string();
        let stored =
            queue(json!({"labels": {"applied": "1", "foreign": "1"}, "annotations": {LAST_APPLIED: last}}));
        let declared = queue(json!({"labels": {"new": "1"}}));
        assert_eq!(of_metadata(Some(&stored), &declared), ["labels.applied: 1 -> (unset)", "labels.new: 1"]);
    }
}
