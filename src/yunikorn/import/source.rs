//! Finds the queue configuration in a file: the file itself, or a key of YuniKorn's ConfigMaps or Helm values.

use std::{collections::BTreeMap, io::Read};

use k8s_openapi::ByteString;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    MAX_MIB, Report,
    schema::{File, TextMap},
};
use crate::api::syntax_fault;

/// The ConfigMap whose keys override those of `yunikorn-defaults`.
const OVERRIDES: &str = "yunikorn-configs";

/// Enough of any document to tell what it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    kind: Option<String>,
    metadata: Option<Metadata>,
    data: Option<TextMap>,
    binary_data: Option<BTreeMap<String, ByteString>>,
    items: Option<Vec<Object>>,
    /// In the values of YuniKorn's chart.
    yunikorn_defaults: Option<TextMap>,
    /// In a file that has only the `data` of a ConfigMap.
    #[serde(rename = "queues.yaml")]
    queues_key: Option<String>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Option<String>,
}

pub fn read(bytes: &[u8], report: &mut Report) -> Result<File, String> {
    let objects: Vec<Object> = documents(bytes)?;
    let mut data = match objects.as_slice() {
        _ if objects.iter().any(|object| object.kind.is_some()) => merged_data(objects, report)?,
        [Object { yunikorn_defaults: Some(defaults), .. }] => {
            report.warn("Helm values", "only yunikornDefaults is read");
            as_bytes(defaults.clone())
        }
        [Object { queues_key: Some(_), .. }] => as_bytes(documents(bytes)?.pop().unwrap_or_default()),
        _ => return queues_file(bytes),
    };
    let group = data.remove("service.policyGroup").map(|group| String::from_utf8_lossy(&group).into_owned());
    let key = format!("{}.yaml", group.as_deref().unwrap_or("queues"));
    let text = data.remove(&key).ok_or_else(|| {
        // What was passed over may be the ConfigMap, with its kind misspelled.
        let lack = format!("it holds no object of kind ConfigMap with the key {key}");
        report.warnings.first().map_or(lack.clone(), |warning| format!("{lack} ({warning})"))
    })?;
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

fn merged_data(objects: Vec<Object>, report: &mut Report) -> Result<BTreeMap<String, Vec<u8>>, String> {
    let mut objects: Vec<_> = objects
        .into_iter()
        .flat_map(|mut object| object.items.take().unwrap_or_else(|| vec![object]))
        .collect();
    let name = |object: &Object| object.metadata.as_ref().and_then(|it| it.name.clone()).unwrap_or_default();
    objects.sort_by_key(|object| name(object) == OVERRIDES);
    let mut merged = BTreeMap::new();
    for object in objects {
        let place = format!("{} {}", object.kind.as_deref().unwrap_or("the object"), name(&object));
        if object.kind.as_deref() != Some("ConfigMap") {
            report.warn(place, "is left out; only ConfigMaps are read");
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
    Ok(merged)
}

fn as_bytes(data: TextMap) -> BTreeMap<String, Vec<u8>> {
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
