//! The Queues and Partitions that a set of files declares, and findings tied to the lines that caused them.

use std::{collections::BTreeMap, fmt, io::Write, path::PathBuf, sync::Arc};

use anyhow::ensure;
use serde_json::{Value, json};

use super::manifest::{Document, Manifests, Position};
use crate::{
    api,
    cluster::AnyObject,
    model::config::{Configuration, Edit, ObjectName, QueueSpec, QueueType},
    policy::{Finding, Step},
};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

const TOP_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// One line of a report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Diagnostic {
    /// `None` for a finding that no object in the files is part of.
    position: Option<Position>,
    is_error: bool,
    message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(position) = &self.position {
            write!(f, "{position}: ")?;
        }
        write!(f, "{}: {}", if self.is_error { "error" } else { "warning" }, self.message)
    }
}

pub struct Declaration {
    /// The name, labels, annotations and spec. What the API server adds is left out.
    pub object: AnyObject,
    /// For a malformed object this is a stand-in, so that its absence causes no further findings.
    pub edit: Edit,
    document: Document,
}

#[derive(Default)]
pub struct Declared {
    pub objects: BTreeMap<ObjectName, Declaration>,
    diagnostics: Vec<Diagnostic>,
}

impl Declared {
    /// Reads the files, ignoring other kinds. Faults of form become diagnostics.
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let declared = Self::from(Manifests::read(paths)?);
        ensure!(
            !declared.objects.is_empty() || !declared.diagnostics.is_empty(),
            "the input holds no Queue or Partition of {}",
            api::API_VERSION
        );
        Ok(declared)
    }

    pub fn configuration(&self) -> Configuration {
        let mut configuration = Configuration::default();
        for declaration in self.objects.values() {
            configuration.apply(declaration.edit.clone());
        }
        configuration
    }

    /// Records a finding at its field or, if its object is not in the files, at another that it involves.
    pub fn note(&mut self, finding: &Finding) {
        let own = finding.object().and_then(|name| self.objects.get(&name));
        let position = own.map(|own| own.document.position(&field_of(finding))).or_else(|| {
            let involved = finding.obstacles.iter().find_map(|name| self.objects.get(name))?;
            Some(involved.document.position("metadata.name"))
        });
        self.diagnostics.push(Diagnostic {
            position,
            is_error: finding.is_error(),
            message: finding.to_string(),
        });
    }

    fn error(&mut self, position: Option<Position>, message: String) {
        self.diagnostics.push(Diagnostic { position, is_error: true, message });
    }

    pub fn errors(&self) -> usize {
        self.diagnostics.iter().filter(|diagnostic| diagnostic.is_error).count()
    }

    pub fn warnings(&self) -> usize {
        self.diagnostics.len() - self.errors()
    }

    /// Writes every diagnostic, by file and line.
    pub fn report(&self, out: &mut impl Write) -> std::io::Result<()> {
        let mut diagnostics: Vec<_> = self.diagnostics.iter().collect();
        diagnostics.sort();
        diagnostics.iter().try_for_each(|diagnostic| writeln!(out, "{diagnostic}"))
    }

    fn add(&mut self, document: Document) {
        let version = document.api_version();
        let is_our_kind = ["Queue", "Partition"].contains(&document.kind());
        // Volcano has a Queue too.
        if !(version.split('/').next() == Some(api::GROUP) || (is_our_kind && !version.contains('/'))) {
            return;
        }
        let faults = envelope_faults(&document);
        for (field, message) in &faults {
            let message = format!(
                "{} {}, {}: {message}",
                document.kind().escape_debug(),
                document.name().escape_debug(),
                field.escape_debug()
            );
            self.error(Some(document.position(field)), message.trim_start().to_owned());
        }
        let Some(Ok(object)) = AnyObject::decode(&as_declared(&document)) else { return };
        let edit = object.to_model().map_err(|faults| {
            for fault in faults {
                self.error(Some(document.position(&field_of(&fault))), fault.to_string());
            }
        });
        let Some(name) = object.name() else { return };
        if let Some(first) = self.objects.get(&name) {
            let first = first.document.position("metadata.name");
            let message = format!("{name} is declared twice: here and at {first}. Keep one.");
            return self.error(Some(document.position("metadata.name")), message);
        }
        let edit = edit.unwrap_or_else(|()| stand_in(&name, object.spec()));
        self.objects.insert(name, Declaration { object, edit, document });
    }
}

impl From<Manifests> for Declared {
    fn from(manifests: Manifests) -> Self {
        let mut declared = Self::default();
        manifests.errors.into_iter().for_each(|error| declared.error(Some(error.position), error.message));
        manifests.documents.into_iter().for_each(|document| declared.add(document));
        declared
    }
}

fn field_of(finding: &Finding) -> String {
    let step = |step: &Step| match step {
        Step::Key(key) => format!(".{key}"),
        Step::Index(index) => format!("[{index}]"),
    };
    finding.field.0.iter().map(step).collect::<String>().trim_start_matches('.').to_owned()
}

/// What the API server would refuse outside the spec, by field.
fn envelope_faults(document: &Document) -> Vec<(String, String)> {
    let mut faults = Vec::new();
    if document.api_version() != api::API_VERSION {
        faults.push(("apiVersion".into(), format!("write {}.", api::API_VERSION)));
    }
    if !["Queue", "Partition"].contains(&document.kind()) {
        faults.push(("kind".into(), "write Queue or Partition.".into()));
    }
    let metadata = &document.object["metadata"];
    for (prefix, fields, known) in
        [("", &document.object, &TOP_FIELDS[..]), ("metadata.", metadata, &METADATA_FIELDS)]
    {
        for (key, _) in entries(fields).filter(|(key, _)| !known.contains(&key.as_str())) {
            faults.push((
                format!("{prefix}{key}"),
                "unknown field. Check its spelling and its indentation.".into(),
            ));
        }
    }
    for map in ["labels", "annotations"] {
        if !metadata[map].is_object() && !metadata[map].is_null() {
            faults.push((format!("metadata.{map}"), "write a map of keys to strings.".into()));
        }
        for (key, _) in entries(&metadata[map]).filter(|(_, value)| !value.is_string()) {
            faults.push((
                format!("metadata.{map}.{key}"),
                "the value is not a string. Put it in quotes.".into(),
            ));
        }
    }
    if !metadata["name"].is_string() && !metadata["name"].is_null() {
        faults.push(("metadata.name".into(), "the name is not a string. Put it in quotes.".into()));
    }
    faults
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// Leaves out what `kubectl get -o yaml` shows but nobody declared.
fn as_declared(document: &Document) -> Value {
    let strings = |map: &str| -> Option<BTreeMap<_, _>> {
        let is_declared = |key: &str| ![LAST_APPLIED, api::CHANGE].contains(&key);
        let entries = entries(&document.object["metadata"][map]);
        let kept: BTreeMap<_, _> =
            entries.filter(|(key, value)| value.is_string() && is_declared(key)).collect();
        (!kept.is_empty()).then_some(kept)
    };
    json!({
        "kind": document.kind(),
        "metadata": {"name": document.name(), "labels": strings("labels"), "annotations": strings("annotations")},
        "spec": document.object["spec"],
    })
}

fn stand_in(name: &ObjectName, spec: &Value) -> Edit {
    match name {
        ObjectName::Queue(path) => {
            let is_parent = spec["type"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("Parent"));
            let spec = QueueSpec { kind: is_parent.then_some(QueueType::Parent), ..QueueSpec::default() };
            Edit::Queue(path.clone(), Some(Arc::new(spec)))
        }
        ObjectName::Partition(name) => Edit::Partition(name.clone(), Some(Arc::default())),
    }
}
