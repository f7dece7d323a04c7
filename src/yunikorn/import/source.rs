//! Finds the queue configuration in a file: the file itself, or a key of YuniKorn's ConfigMaps or Helm values.

use std::{collections::BTreeMap, io::Read};

use k8s_openapi::ByteString;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    MAX_MIB, Report,
    schema::{File, TextMap},
    values::{self, looks_like_queues},
};
use crate::api::syntax_fault;

/// The ConfigMap whose keys override those of `yunikorn-defaults`.
const OVERRIDES: &str = "yunikorn-configs";
const DEFAULTS: &str = "yunikorn-defaults";

/// What YuniKorn runs with when it is given no queues.
const BUILT_IN: &str = "partitions:
- name: default
  queues: [{name: root, submitacl: '*'}]
  placementrules: [{name: tag, value: namespace, create: true}]";

/// Enough of any document to tell what it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    kind: Option<String>,
    metadata: Option<Metadata>,
    data: Option<TextMap>,
    binary_data: Option<BTreeMap<String, ByteString>>,
    items: Option<Vec<Object>>,
    /// In a file that has only the `data` of a ConfigMap.
    #[serde(rename = "queues.yaml")]
    queues_key: Option<String>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Option<String>,
}

/// The keys of a ConfigMap.
type Data = BTreeMap<String, Vec<u8>>;

pub fn read(bytes: &[u8], report: &mut Report) -> Result<File, String> {
    // What `helm get values` prints for a release that has none.
    if bytes.strip_prefix(b"USER-SUPPLIED VALUES:").unwrap_or(bytes).trim_ascii() == b"null" {
        return from_data(Data::new(), None, report);
    }
    if let Ok([document]) = documents::<serde_json::Value>(bytes).as_deref()
        && let Some(values) = values::find(document)?
    {
        report.warn("Helm values", format_args!("only {} is read", values.path));
        let misplaced = values.queues_seen_at.map(|path| {
            format!("{path} looks like queues, but YuniKorn's chart reads them from {}", values.path)
        });
        return from_data(as_bytes(values.data), misplaced, report);
    }
    let objects: Vec<Object> = documents(bytes)?;
    match objects.as_slice() {
        _ if objects.iter().any(|object| object.kind.is_some()) => from_objects(objects, report),
        [Object { queues_key: Some(_), .. }] => {
            from_data(as_bytes(documents(bytes)?.pop().unwrap_or_default()), None, report)
        }
        _ => queues_file(bytes),
    }
}

/// With no queues in `data` the result is YuniKorn's built-in configuration, unless there is a `doubt` that
/// the user means that.
fn from_data(mut data: Data, doubt: Option<String>, report: &mut Report) -> Result<File, String> {
    let group = data.remove("service.policyGroup").map(|group| String::from_utf8_lossy(&group).into_owned());
    let key = format!("{}.yaml", group.as_deref().unwrap_or("queues"));
    let text = match data.remove(&key).filter(|text| !text.trim_ascii().is_empty()) {
        Some(text) => text,
        None => {
            let misnamed = data.iter().find(|(_, text)| looks_like_queues(&String::from_utf8_lossy(text)));
            let misnamed = misnamed
                .map(|(other, _)| format!("{other} looks like queues, but YuniKorn ignores that key"));
            if let Some(doubt) = misnamed.or(doubt) {
                return Err(format!("it has no {key}: {doubt}"));
            }
            report.warn(
                &key,
                format_args!(
                    "no queues are defined, so this is YuniKorn's built-in configuration, with a queue for each \
                     namespace; if the cluster's {OVERRIDES} or {DEFAULTS} has queues, import that ConfigMap"
                ),
            );
            BUILT_IN.into()
        }
    };
    for setting in data.keys() {
        let advice = match setting.as_str() {
            "service.clusterId" => "set usageReport.rmID in the ConfigMap larch",
            "service.nodeInstanceTypeNodeLabelKey" => {
                "set usageReport.instanceTypeLabel in the ConfigMap larch"
            }
            _ => "it is no part of the queues",
        };
        report.warn(format_args!("ConfigMap key {setting}"), format_args!("is left out; {advice}"));
    }
    queues_file(&text).map_err(|fault| format!("in the ConfigMap's {key}: {fault}"))
}

fn queues_file(bytes: &[u8]) -> Result<File, String> {
    let mut files = documents(bytes)?;
    match files.len() {
        0 => Err("it is empty; give a queues.yaml, or the ConfigMap yunikorn-configs".to_owned()),
        1 => Ok(files.remove(0)),
        count => Err(format!("it has {count} YAML documents; a queues.yaml has one")),
    }
}

fn from_objects(objects: Vec<Object>, report: &mut Report) -> Result<File, String> {
    let mut objects: Vec<_> = objects
        .into_iter()
        .flat_map(|mut object| object.items.take().unwrap_or_else(|| vec![object]))
        .collect();
    let name = |object: &Object| object.metadata.as_ref().and_then(|it| it.name.clone()).unwrap_or_default();
    objects.sort_by_key(|object| name(object) == OVERRIDES);
    let is_yunikorns = objects.iter().any(|object| [OVERRIDES, DEFAULTS].contains(&name(object).as_str()));
    let mut doubt =
        (!is_yunikorns).then(|| format!("no ConfigMap has that key, and none is {OVERRIDES} or {DEFAULTS}"));
    let mut merged = Data::new();
    for object in objects {
        let place = format!("{} {}", object.kind.as_deref().unwrap_or("the object"), name(&object));
        if object.kind.as_deref() != Some("ConfigMap") {
            let fate = "is left out; only objects of kind ConfigMap are read";
            // This may be the ConfigMap, with its kind misspelled.
            if object.data.is_some() && object.kind.as_deref() != Some("Secret") {
                doubt = Some(format!("{place}: {fate}"));
            }
            report.warn(place, fate);
            continue;
        }
        let mut data = as_bytes(object.data.unwrap_or_default());
        for (key, ByteString(bytes)) in object.binary_data.into_iter().flatten() {
            match key.strip_suffix(".gz") {
                Some(plain) => {
                    data.insert(plain.into(), unzip(&bytes).map_err(|fault| format!("{key}: {fault}"))?)
                }
                None => data.insert(key, bytes),
            };
        }
        for (key, value) in data {
            if merged.insert(key.clone(), value).is_some() {
                report.warn(&place, format_args!("its {key} replaces that of an earlier ConfigMap"));
            }
        }
    }
    from_data(merged, doubt, report)
}

fn as_bytes(data: TextMap) -> Data {
    data.into_iter().map(|(key, text)| (key, text.unwrap_or_default().into_bytes())).collect()
}

fn unzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes).take((MAX_MIB << 20) as u64 + 1).read_to_end(&mut plain)?;
    Ok(plain)
}

/// The documents that are not empty.
fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, String> {
    if bytes.len() > MAX_MIB << 20 {
        return Err(format!("it is larger than the limit of {MAX_MIB} MiB"));
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000, enforce_alias_anchor_ratio: false },
        with_snippet: false,
    };
    serde_saphyr::read_with_options::<_, Option<T>>(&mut &*bytes, options)
        .filter_map(Result::transpose)
        .collect::<Result<_, _>>()
        .map_err(|error| syntax_fault(&error, bytes))
}
