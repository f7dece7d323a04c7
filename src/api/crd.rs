//! The CustomResourceDefinitions, generated from the types.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::Serialize;
use serde_json::{Value, json};

use super::{GROUP, Kind, PartitionKind, QueueKind, VERSION};

/// A column of `kubectl get`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    name: &'static str,
    #[serde(rename = "type")]
    kind: &'static str,
    json_path: &'static str,
    description: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
}

impl Column {
    pub(super) const fn new(
        name: &'static str,
        kind: &'static str,
        json_path: &'static str,
        description: &'static str,
    ) -> Self {
        Self { name, kind, json_path, description, priority: None }
    }

    /// Shown only with `-o wide`.
    pub(super) const fn wide(self) -> Self {
        Self { priority: Some(1), ..self }
    }
}

const LAST_COLUMNS: [Column; 2] = [
    Column::new("Age", "date", ".metadata.creationTimestamp", "How long ago it was created."),
    Column::new(
        "Message",
        "string",
        ".status.conditions[?(@.type==\"Accepted\")].message",
        "Why it is in its phase.",
    )
    .wide(),
];

/// Both definitions, as one YAML stream.
pub fn crds_yaml() -> String {
    format!("{}---\n{}", crd_yaml::<QueueKind>(), crd_yaml::<PartitionKind>())
}

/// The text of one file in `crds/`.
pub fn crd_yaml<K: Kind>() -> String {
    let yaml = serde_saphyr::to_string(&crd::<K>()).expect("JSON can be written as YAML");
    format!("# Generated from src/api. To refresh: UPDATE_CRDS=1 cargo test --lib crds\n{yaml}")
}

fn crd<K: Kind>() -> Value {
    let rules: Vec<_> =
        K::rules().into_iter().map(|(rule, message)| json!({"rule": rule, "message": message})).collect();
    // Until the controller has written a status, this tells GitOps tools that the object is not ready.
    let mut status = schema::<K::Status>();
    status["default"] = json!({"observedGeneration": -1});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{GROUP}", K::PLURAL)},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {
                "kind": K::KIND,
                "plural": K::PLURAL,
                "singular": K::KIND.to_lowercase(),
                "shortNames": [K::SHORT_NAME],
                "categories": ["larch"],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": ([K::COLUMNS, &LAST_COLUMNS].concat()),
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": K::DESCRIPTION,
                    "x-kubernetes-validations": rules,
                    "properties": {
                        "apiVersion": {"type": "string"},
                        "kind": {"type": "string"},
                        // CEL prices a rule by the longest name that the schema allows.
                        "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": 253}}},
                        "spec": schema::<K::Spec>(),
                        "status": status,
                    },
                }},
            }],
        },
    })
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings
        .with_transform(RecursiveTransform(make_structural))
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value();
    schema.sort_all_objects();
    schema
}

/// Reduces a schema to what Kubernetes accepts. Nothing is nullable and nothing is defaulted, so an object
/// is stored as it was written.
fn make_structural(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "title" | "default" => false,
        "additionalProperties" => *value != Value::Bool(false),
        _ => true,
    });
    if let Some(Value::Array(types)) = keywords.get("type") {
        keywords["type"] = types.iter().find(|kind| *kind != "null").cloned().unwrap_or_default();
    }
    if let Some(Value::Array(values)) = keywords.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    #[test]
    fn the_committed_crds_are_those_of_the_types() {
        for (file, generated) in
            [("queues", crd_yaml::<QueueKind>()), ("partitions", crd_yaml::<PartitionKind>())]
        {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("crds/{file}.{GROUP}.yaml"));
            if std::env::var_os("UPDATE_CRDS").is_some() {
                fs::write(&path, &generated).unwrap();
            }
            let is_current = fs::read_to_string(&path).unwrap() == generated;
            assert!(is_current, "{} is out of date; run UPDATE_CRDS=1 cargo test --lib crds", path.display());
        }
    }

    #[test]
    fn every_field_is_explained() {
        fn check(schema: &Value, path: &str) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                assert!(field["description"].is_string(), "{path}.{name} has no description");
                check(field, &format!("{path}.{name}"));
                check(&field["items"], &format!("{path}.{name}[]"));
            }
        }
        check(&schema::<crate::api::QueueSpec>(), "queue.spec");
        check(&schema::<crate::api::QueueStatus>(), "queue.status");
        check(&schema::<crate::api::PartitionSpec>(), "partition.spec");
        check(&schema::<crate::api::PartitionStatus>(), "partition.status");
    }
}
