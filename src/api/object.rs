//! What the two kinds have in common.

use std::{borrow::Cow, fmt::Debug};

use k8s_openapi::ClusterResourceScope;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    API_VERSION, CHANGE, Condition, DEFER, GROUP, Standing, VERSION,
    crd::Column,
    reader::{Reader, without_nulls},
};
use crate::model::config::{Class, Configuration, Edit, Field, Finding, Membership, ObjectName, quoted};

/// Queue or Partition.
pub trait Kind: Clone + Debug + Default + PartialEq + Send + Sync + 'static {
    const KIND: &'static str;
    const PLURAL: &'static str;
    const SHORT_NAME: &'static str;
    const DESCRIPTION: &'static str;
    const COLUMNS: &'static [Column];
    type Spec: Default + Serialize + DeserializeOwned + JsonSchema;
    type Status: AsRef<Standing>
        + Clone
        + Debug
        + PartialEq
        + Serialize
        + DeserializeOwned
        + JsonSchema
        + Send
        + Sync;

    /// CEL rules for the whole object, each with its message.
    fn rules() -> Vec<(String, String)>;

    /// Fails with a sentence that says what is wrong with the name.
    fn parse_name(name: &str) -> Result<ObjectName, String>;

    /// Reads the spec even if the name is illegal, so that all faults are reported at once.
    fn convert(name: &str, spec: Self::Spec, reader: &mut Reader) -> Option<Edit>;
}

/// A stored object. Its spec stays raw until [`Self::to_model`], because it may be absent, and because one
/// object that failed to decode would fail every list of its kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", bound = "", default)]
pub struct Object<K: Kind> {
    pub api_version: String,
    pub kind: String,
    pub metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub spec: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<K::Status>,
}

impl<K: Kind> Default for Object<K> {
    fn default() -> Self {
        Self {
            api_version: API_VERSION.to_owned(),
            kind: K::KIND.to_owned(),
            metadata: ObjectMeta::default(),
            spec: Value::Null,
            status: None,
        }
    }
}

impl<K: Kind> Object<K> {
    pub fn new(name: &str, spec: Value) -> Self {
        Self {
            metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
            spec,
            ..Self::default()
        }
    }

    pub(super) fn from_spec(name: &str, spec: &K::Spec) -> Self {
        Self::new(name, without_nulls(serde_json::to_value(spec).unwrap_or_default()))
    }

    pub fn object_name(&self) -> Result<ObjectName, Box<Finding>> {
        K::parse_name(self.written_name()).map_err(|message| {
            Box::new(Finding::named(Class::Invalid, K::KIND, self.written_name(), Field::name(), message))
        })
    }

    fn written_name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The object as an edit, or every fault of its form. Its meaning is for the validator to judge.
    pub fn to_model(&self) -> Result<Edit, Vec<Finding>> {
        let mut reader = Reader::new(K::KIND, self.written_name());
        reader.findings.extend(self.object_name().err().map(|finding| *finding));
        self.check_annotations(&mut reader);
        let spec = reader.decode(&self.spec);
        match K::convert(self.written_name(), spec, &mut reader) {
            Some(edit) if reader.findings.is_empty() => Ok(edit),
            _ => Err(reader.findings),
        }
    }

    fn check_annotations(&self, reader: &mut Reader) {
        if let Some(text) = self.annotations().get(CHANGE)
            && let Err(error) = text.parse::<Membership>()
        {
            let at = Field::default().key("metadata").key("annotations").key(CHANGE);
            reader.fault(
                at,
                format!("{} {error}. Remove the annotation: larch apply writes it.", quoted(text)),
            );
        }
    }

    /// Enters the object, as it is stored, in a configuration.
    pub fn add_to(&self, configuration: &mut Configuration) -> Result<(), Vec<Finding>> {
        let edit = self.to_model()?;
        let object = edit.object();
        configuration.apply(edit);
        if let (ObjectName::Partition(name), Some(created)) = (&object, &self.metadata.creation_timestamp) {
            configuration.partitions_created.insert(name.clone(), created.0);
        }
        if self.metadata.deletion_timestamp.is_some() || self.membership().is_some_and(|member| member.prune)
        {
            configuration.deleting.insert(object);
        } else {
            configuration.deleting.remove(&object);
        }
        Ok(())
    }

    /// Whether the object's conflicts are left to the controllers, by request or as part of a larger change.
    pub fn is_deferred(&self) -> bool {
        self.annotations().get(DEFER).is_some_and(|value| value == "true") || self.membership().is_some()
    }

    pub fn membership(&self) -> Option<Membership> {
        self.annotations().get(CHANGE)?.parse().ok()
    }

    /// The part of the status that both kinds have.
    pub fn standing(&self) -> Option<&Standing> {
        self.status.as_ref().map(AsRef::as_ref)
    }

    /// The `Accepted` condition, if it speaks of the present spec.
    pub fn accepted(&self) -> Option<&Condition> {
        self.standing()
            .filter(|standing| standing.observed_generation == self.metadata.generation)?
            .condition(Condition::ACCEPTED)
    }
}

impl<K: Kind> Resource for Object<K> {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        K::KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        VERSION.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Checks the characters that Kubernetes allows in a name, for files that it has not seen yet.
pub(super) fn check_object_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.is_empty() {
        Err("the object has no name.".to_owned())
    } else if let Some(illegal) = name.chars().find(|c| !is_plain(*c) && !".-".contains(*c)) {
        Err(format!(
            "the name holds {illegal:?}. Kubernetes allows only lower-case letters, digits, - and dots."
        ))
    } else if name.split('.').any(|segment| !segment.starts_with(is_plain) || !segment.ends_with(is_plain)) {
        Err("each segment of the name must start and end with a letter or a digit.".to_owned())
    } else {
        Ok(())
    }
}
