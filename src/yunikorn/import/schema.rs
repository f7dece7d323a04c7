//! The fields of `queues.yaml`. YuniKorn refuses an unknown one, and so does this: it is most likely a typo.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::IgnoredAny};

/// Values are kept as written: YuniKorn reads `10` and `"10"` alike.
pub type TextMap = BTreeMap<String, Option<String>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    #[serde(deserialize_with = "or_default")]
    pub partitions: Vec<Partition>,
    /// YuniKorn computes it, whatever the file says.
    #[serde(rename = "checksum")]
    _checksum: Option<String>,
    /// These three are service settings, which YuniKorn's `/ws/v1/config` prints beside the queues.
    pub extra: Option<IgnoredAny>,
    pub deadlockdetectionenabled: Option<IgnoredAny>,
    pub deadlocktimeoutseconds: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partition {
    pub name: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub queues: Vec<Queue>,
    #[serde(deserialize_with = "or_default")]
    pub placementrules: Vec<Rule>,
    #[serde(deserialize_with = "or_default")]
    pub limits: Vec<Limit>,
    #[serde(deserialize_with = "or_default")]
    pub preemption: Preemption,
    #[serde(deserialize_with = "or_default")]
    pub nodesortpolicy: NodeSortPolicy,
    #[serde(deserialize_with = "or_default")]
    pub usergroupresolver: Resolver,
    pub statedumpfilepath: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preemption {
    pub enabled: Option<bool>,
    pub quotapreemptionenabled: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSortPolicy {
    pub r#type: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub resourceweights: BTreeMap<String, f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resolver {
    pub r#type: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    pub parent: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    pub queues: Vec<Queue>,
    #[serde(deserialize_with = "or_default")]
    pub resources: Resources,
    pub maxapplications: Option<u32>,
    pub submitacl: Option<String>,
    pub adminacl: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub properties: TextMap,
    #[serde(deserialize_with = "or_default")]
    pub limits: Vec<Limit>,
    #[serde(deserialize_with = "or_default")]
    pub childtemplate: Template,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    #[serde(deserialize_with = "or_default")]
    pub guaranteed: TextMap,
    #[serde(deserialize_with = "or_default")]
    pub max: TextMap,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Template {
    pub maxapplications: Option<u32>,
    #[serde(deserialize_with = "or_default")]
    pub properties: TextMap,
    #[serde(deserialize_with = "or_default")]
    pub resources: Resources,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limit {
    /// Only a description.
    pub limit: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub users: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub groups: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub maxresources: TextMap,
    pub maxapplications: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    pub value: String,
    #[serde(deserialize_with = "or_default")]
    pub create: bool,
    pub parent: Option<Box<Rule>>,
    #[serde(deserialize_with = "or_default")]
    pub filter: Filter,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    #[serde(deserialize_with = "or_default")]
    pub r#type: String,
    #[serde(deserialize_with = "or_default")]
    pub users: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub groups: Vec<String>,
}

/// A key with nothing after it is the same as no key.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
