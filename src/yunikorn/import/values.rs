//! Finds the values of YuniKorn's chart in a file of Helm values, which may be those of an umbrella chart.

use serde_json::{Map, Value};

use super::schema::TextMap;

/// The value that becomes the ConfigMap `yunikorn-defaults`.
const DEFAULTS: &str = "yunikornDefaults";
/// Where earlier charts have the text of `queues.yaml`.
const LEGACY_QUEUES: &str = "configuration";
/// Where an umbrella chart has the values, unless it gives the chart an alias.
const CHART: &str = "yunikorn";

/// Keys that tell values without queues from a `queues.yaml` with a mistake. The last two are the headings
/// of `helm get values`.
const VALUES_KEYS: &[&str] = &[
    "admissionController",
    "affinity",
    "embedAdmissionController",
    "enableSchedulerPlugin",
    "enableWebService",
    "global",
    "goGC",
    "goMemoryLimitPercentage",
    "hostNetwork",
    "image",
    "imagePullSecrets",
    "ingress",
    "nodeSelector",
    "pluginImage",
    "podAnnotations",
    "podLabels",
    "podSecurityContext",
    "priorityClassName",
    "replicaCount",
    "resources",
    "securityContext",
    "service",
    "serviceAccount",
    "tolerations",
    "web",
    "COMPUTED VALUES",
    "USER-SUPPLIED VALUES",
];

pub struct Values {
    /// The dotted path of the value that was read.
    pub path: String,
    /// What the chart would put into `yunikorn-defaults`.
    pub data: TextMap,
    /// The path of some value that looks like queues, wherever it is.
    pub queues_seen_at: Option<String>,
}

/// `None` if the document is something other than Helm values.
pub fn find(document: &Value) -> Result<Option<Values>, String> {
    let Some(top) = document.as_object() else { return Ok(None) };
    let has = |key: &str| top.contains_key(key);
    if !has(CHART) && !has(DEFAULTS) && ["partitions", "kind", "queues.yaml"].into_iter().any(has) {
        return Ok(None);
    }
    let mut all = Vec::new();
    flatten("", top, &mut all);
    let is_legacy = |entry: &&Entry| {
        let is_in_chart =
            entry.path == LEGACY_QUEUES || entry.path.ends_with(&format!("{CHART}.{LEGACY_QUEUES}"));
        is_in_chart && entry.value.is_string()
    };
    let legacy = all.iter().find(is_legacy);
    let defaults: Vec<_> = all.iter().filter(|entry| entry.key == DEFAULTS).collect();
    if let [one, other, ..] = defaults[..] {
        return Err(format!("it has both {} and {}; keep the one that is in use", one.path, other.path));
    }
    let is_values =
        top.is_empty() || VALUES_KEYS.iter().copied().any(has) || all.iter().any(|entry| entry.key == CHART);
    let Some(path) = (defaults.first().copied().or(legacy).map(|entry| entry.path.clone()))
        .or_else(|| is_values.then(|| DEFAULTS.to_owned()))
    else {
        return Ok(None);
    };
    let mut data = defaults.first().map(|entry| texts(entry)).transpose()?.unwrap_or_default();
    if let Some(text) = legacy.and_then(|entry| entry.value.as_str()) {
        data.entry("queues.yaml".to_owned()).or_insert_with(|| Some(text.to_owned()));
    }
    // Other charts have values called `partitions` too, such as a number for Kafka.
    let is_partitions = |entry: &Entry| entry.key == "partitions" && !entry.value[0]["queues"].is_null();
    let queues =
        all.iter().find(|entry| is_partitions(entry) || entry.value.as_str().is_some_and(looks_like_queues));
    Ok(Some(Values { path, data, queues_seen_at: queues.map(|entry| entry.path.clone()) }))
}

pub fn looks_like_queues(text: &str) -> bool {
    text.contains("partitions") && text.contains("queues")
}

struct Entry<'a> {
    path: String,
    key: &'a str,
    value: &'a Value,
}

fn flatten<'a>(prefix: &str, map: &'a Map<String, Value>, all: &mut Vec<Entry<'a>>) {
    /// Each entry has a copy of its path, so a long key above many entries must not make them all long.
    const MAX_PREFIX_BYTES: usize = 128;
    for (key, value) in map {
        let path = format!("{prefix}{key}");
        if let Value::Object(inner) = value {
            let start = path.ceil_char_boundary(path.len().saturating_sub(MAX_PREFIX_BYTES));
            flatten(&format!("{}.", &path[start..]), inner, all);
        }
        all.push(Entry { path, key, value });
    }
}

fn texts(entry: &Entry) -> Result<TextMap, String> {
    let path = &entry.path;
    let text = |(key, value): (&String, &Value)| match value {
        Value::Null => Ok((key.clone(), None)),
        Value::String(text) => Ok((key.clone(), Some(text.clone()))),
        Value::Bool(_) | Value::Number(_) => Ok((key.clone(), Some(value.to_string()))),
        _ => Err(format!("{key} in {path} is not text; write `{key}: |` above its lines")),
    };
    match entry.value {
        Value::Null => Ok(TextMap::new()),
        Value::Object(map) => map.iter().map(text).collect(),
        _ => Err(format!("{path} is not a mapping of ConfigMap keys")),
    }
}
