//! Where each kind of workload keeps its pod templates.

use std::str::FromStr;

use json_patch::jsonptr::Token;
use serde_json::Value;

/// Each path lengthens the policy's expressions, which the API server limits.
const MAX_PATHS: usize = 100;

/// Kinds whose controllers are trusted by default. Each must be guarded, or it would launder an identity.
const BUILT_IN: [&str; 6] = [
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "daemonsets.apps",
    "jobs.batch",
    "cronjobs.batch",
];

/// The paths of kinds that keep their templates elsewhere than in `spec.template`.
const KNOWN_PATHS: [(&str, &[&str]); 7] = [
    ("cronjobs.batch", &["spec.jobTemplate.spec.template"]),
    ("jobsets.jobset.x-k8s.io", &["spec.replicatedJobs[].template.spec.template"]),
    ("mpijobs.kubeflow.org", &["spec.mpiReplicaSpecs.*.template"]),
    ("pytorchjobs.kubeflow.org", &["spec.pytorchReplicaSpecs.*.template"]),
    ("tfjobs.kubeflow.org", &["spec.tfReplicaSpecs.*.template"]),
    ("rayclusters.ray.io", &["spec.headGroupSpec.template", "spec.workerGroupSpecs[].template"]),
    (
        "rayjobs.ray.io",
        &[
            "spec.rayClusterSpec.headGroupSpec.template",
            "spec.rayClusterSpec.workerGroupSpecs[].template",
            "spec.submitterPodTemplate",
        ],
    ),
];

/// A kind of object that holds pod templates. A pod counts as its own template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadKind {
    pub group: String,
    pub resource: String,
    pub paths: Vec<TemplatePath>,
}

impl WorkloadKind {
    pub fn built_in() -> Vec<Self> {
        let core = |resource: &str, fields| Self {
            group: String::new(),
            resource: resource.into(),
            paths: vec![TemplatePath { fields, within_each: None }],
        };
        let core = [
            core("pods", Vec::new()),
            core("replicationcontrollers", vec!["spec".into(), "template".into()]),
        ];
        core.into_iter().chain(BUILT_IN.iter().filter_map(|name| name.parse().ok())).collect()
    }

    /// Reads the setting: entries between commas or blanks.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let entries = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
        let kinds = entries.map(str::parse).collect::<Result<Vec<Self>, _>>()?;
        if kinds.iter().map(|kind| kind.paths.len()).sum::<usize>() > MAX_PATHS {
            return Err(format!("names more than {MAX_PATHS} templates"));
        }
        Ok(kinds)
    }

    pub fn is(&self, group: &str, resource: &str) -> bool {
        self.group == group && self.resource == resource
    }

    pub fn is_pod(&self) -> bool {
        self.is("", "pods")
    }

    /// The templates of an object, each with its JSON pointer.
    pub fn templates<'a>(&self, object: &'a Value) -> Vec<(String, &'a Value)> {
        let pointers = self.paths.iter().flat_map(|path| path.pointers(object));
        pointers.filter_map(|at| object.pointer(&at).filter(|t| t.is_object()).map(|t| (at, t))).collect()
    }
}

impl FromStr for WorkloadKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, paths) = match text.split_once('=') {
            Some((name, paths)) => (name, paths.split('+').collect()),
            None => {
                let known = KNOWN_PATHS.iter().find(|(name, _)| *name == text);
                (text, known.map_or(vec!["spec.template"], |(_, paths)| paths.to_vec()))
            }
        };
        let (resource, group) = name.split_once('.').unwrap_or((name, ""));
        let legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
        match paths.into_iter().map(TemplatePath::parse).collect() {
            Some(paths) if !resource.is_empty() && !group.is_empty() && name.chars().all(legal) => {
                Ok(Self { group: group.into(), resource: resource.into(), paths })
            }
            _ => Err(format!(
                "holds {text:?}; write resource.group, optionally with the paths of its pod templates, as in \
                 trainers.example.com=spec.leader.template+spec.workers[].template+spec.roles.*.template"
            )),
        }
    }
}

/// Field names, with at most one step into every element of a list or a map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TemplatePath {
    pub fields: Vec<String>,
    pub within_each: Option<(Collection, Vec<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collection {
    List,
    Map,
}

impl TemplatePath {
    fn parse(text: &str) -> Option<Self> {
        let fields = |text: &str| -> Option<Vec<String>> {
            let legal = |field: &str| !field.is_empty() && field.chars().all(|c| c.is_ascii_alphanumeric());
            text.split('.').map(|field| legal(field).then(|| field.to_owned())).collect()
        };
        for (marker, collection) in [("[]", Collection::List), (".*", Collection::Map)] {
            if let Some((before, after)) = text.split_once(marker) {
                let after = if after.is_empty() { Vec::new() } else { fields(after.strip_prefix('.')?)? };
                return Some(Self { fields: fields(before)?, within_each: Some((collection, after)) });
            }
        }
        Some(Self { fields: fields(text)?, within_each: None })
    }

    fn pointers(&self, object: &Value) -> Vec<String> {
        let pointer = |fields: &[String]| fields.iter().map(|field| format!("/{field}")).collect::<String>();
        let start = pointer(&self.fields);
        let Some((_, rest)) = &self.within_each else { return vec![start] };
        let keys: Vec<_> = match object.pointer(&start) {
            Some(Value::Array(items)) => (0..items.len()).map(|index| index.to_string()).collect(),
            Some(Value::Object(items)) => {
                items.keys().map(|key| Token::new(key).encoded().to_owned()).collect()
            }
            _ => Vec::new(),
        };
        keys.iter().map(|key| format!("{start}/{key}{}", pointer(rest))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_are_found_in_fields_lists_and_maps() {
        let workload: WorkloadKind =
            "a.example.com=spec.one+spec.list[].t+spec.map.*.t+spec.absent".parse().unwrap();
        let object = json!({"spec": {"one": {}, "list": [{}, {"t": {}}], "map": {"a/b": {"t": {}}}}});
        let pointers: Vec<_> = workload.templates(&object).into_iter().map(|(pointer, _)| pointer).collect();
        assert_eq!(pointers, ["/spec/one", "/spec/list/1/t", "/spec/map/a~1b/t"]);
    }

    #[test]
    fn every_known_kind_parses() {
        assert_eq!(WorkloadKind::built_in().len(), BUILT_IN.len() + 2);
        assert!(KNOWN_PATHS.iter().all(|(name, _)| name.parse::<WorkloadKind>().is_ok()));
    }

    #[test]
    fn a_setting_cannot_smuggle_text_into_cel() {
        for text in ["", "RayJob", "a.b'", "a.b=", "a.b=spec.x'", "a.b=spec.a[].b[].t", "a.b=spec..t"] {
            assert!(text.parse::<WorkloadKind>().is_err(), "{text}");
        }
    }
}
