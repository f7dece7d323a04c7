//! Whose workloads Larch stamps, whom it trusts and which pods it takes over.
//!
//! Each question is answered twice, side by side: in Rust for the webhook, and in CEL for the API server.

mod stamp;

use kube::core::admission::AdmissionResponse;
use serde_json::{Value, json};

use super::server::Request;
use crate::{
    cluster::{Settings, Shared, WorkloadKind, keys::USER_INFO},
    model::{Identity, Name},
};

pub const PATH: &str = "/stamp";
const DEFAULT_SCHEDULER: &str = "default-scheduler";
const SYSTEM_NAMESPACE: &str = "kube-system";

/// The controllers of the built-in workloads, with and without a service account each.
const BUILT_IN_CONTROLLERS: [&str; 8] = [
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:cronjob-controller",
    "system:serviceaccount:kube-system:daemon-set-controller",
    "system:serviceaccount:kube-system:deployment-controller",
    "system:serviceaccount:kube-system:job-controller",
    "system:serviceaccount:kube-system:replicaset-controller",
    "system:serviceaccount:kube-system:replication-controller",
    "system:serviceaccount:kube-system:statefulset-controller",
];

pub struct Rules {
    scheduler_names: Vec<Name>,
    workloads: Vec<WorkloadKind>,
    trusted: Names,
    taken_over: Names,
    spared: [Name; 2],
}

impl Rules {
    pub fn of(shared: &Shared) -> Self {
        Self::new(&shared.scheduler_names, &shared.namespace, &shared.settings.borrow())
    }

    fn new(scheduler_names: &[Name], own_namespace: &str, settings: &Settings) -> Self {
        let built_in = BUILT_IN_CONTROLLERS.into_iter().map(Name::new_static);
        Self {
            scheduler_names: scheduler_names.to_vec(),
            workloads: [WorkloadKind::built_in(), settings.workloads.clone()].concat(),
            trusted: Names(built_in.chain(settings.trusted_controllers.iter().map(Name::from)).collect()),
            taken_over: Names(settings.takeover_namespaces.iter().map(Name::from).collect()),
            spared: [SYSTEM_NAMESPACE.into(), own_namespace.into()],
        }
    }

    fn trusts(&self, user: &str) -> bool {
        self.trusted.contains(user)
    }

    /// CEL: whether the requester may pass an identity on.
    pub fn requester_is_trusted(&self) -> String {
        self.trusted.to_cel("request.userInfo.username")
    }

    fn takes_over(&self, namespace: &str) -> bool {
        self.taken_over.contains(namespace) && !self.spared.iter().any(|spared| spared == namespace)
    }

    /// CEL: whether the pods of template `t` are taken over.
    fn template_is_taken_over(&self) -> String {
        format!(
            "({} && !(request.namespace in {}) && {} == '{DEFAULT_SCHEDULER}')",
            self.taken_over.to_cel("request.namespace"),
            json!(self.spared),
            scheduler_of_template(),
        )
    }

    /// CEL: whether Larch schedules the pods of template `t`.
    pub fn template_is_ours(&self) -> String {
        let names = json!(self.scheduler_names);
        format!("({} in {names} || {})", scheduler_of_template(), self.template_is_taken_over())
    }

    /// CEL: the templates of `object` or `oldObject`.
    pub fn templates(&self, root: &str) -> String {
        WorkloadKind::templates_in_cel(&self.workloads, root)
    }

    /// The requests that can bring a new template. A pod's own annotations are fixed once it exists.
    pub fn resource_rules(&self) -> Vec<Value> {
        let rule = |kind: &WorkloadKind| {
            let operations: &[_] = if kind.is_pod() { &["CREATE"] } else { &["CREATE", "UPDATE"] };
            json!({
                "apiGroups": [kind.group], "apiVersions": ["*"], "resources": [kind.resource],
                "operations": operations, "scope": "Namespaced",
            })
        };
        self.workloads.iter().map(rule).collect()
    }
}

fn scheduler_of_template() -> String {
    format!("t.?spec.?schedulerName.orValue('{DEFAULT_SCHEDULER}')")
}

/// Exact names, and prefixes that end in `*`.
struct Names(Vec<Name>);

impl Names {
    fn contains(&self, name: &str) -> bool {
        self.0
            .iter()
            .any(|known| known.strip_suffix('*').map_or(known == name, |start| name.starts_with(start)))
    }

    /// A JSON string is also a CEL string, so a setting stays text.
    fn to_cel(&self, name: &str) -> String {
        let exact: Vec<_> = self.0.iter().filter(|known| !known.ends_with('*')).collect();
        let prefixes = self.0.iter().filter_map(|known| known.strip_suffix('*'));
        let tests: String =
            prefixes.map(|start| format!(" || {name}.startsWith({})", json!(start))).collect();
        format!("({name} in {}{tests})", json!(exact))
    }
}

/// The mutating webhook. The API server calls it only when it may have something to write.
pub fn webhook(rules: &Rules) -> Value {
    let needed = format!(
        "{}.exists(t, {} ? request.resource.resource == 'pods' && {} \
         : {} || t.?metadata.?annotations[?'{USER_INFO}'].hasValue())",
        rules.templates("object"),
        rules.requester_is_trusted(),
        rules.template_is_taken_over(),
        rules.template_is_ours(),
    );
    json!({
        "name": "identity.larch.dev",
        "clientConfig": {"path": PATH},
        "rules": rules.resource_rules(),
        "matchConditions": [{"name": "scheduled-by-larch", "expression": needed}],
        "failurePolicy": "Ignore",
        // Another webhook may set the scheduler's name, or finish the template, after this one.
        "reinvocationPolicy": "IfNeeded",
        "timeoutSeconds": 3,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    })
}

pub fn review(rules: &Rules, request: &Request) -> AdmissionResponse {
    let allowed = AdmissionResponse::from(request);
    let is_requested = |kind: &&WorkloadKind| {
        kind.group == request.resource.group && kind.resource == request.resource.resource
    };
    let (Some(workload), Some(object)) = (rules.workloads.iter().find(is_requested), &request.object) else {
        return allowed;
    };
    let user = &request.user_info;
    let old_object = request.old_object.as_ref().map(|old| json!(old));
    let submission = stamp::Submission {
        workload,
        namespace: request.namespace.as_deref().unwrap_or_default(),
        requester: Identity {
            user: user.username.as_deref().unwrap_or_default().into(),
            groups: user.groups.iter().flatten().map(Name::from).collect(),
        },
        object: &json!(object),
        old_object: old_object.as_ref(),
    };
    let patch = submission.patch(rules);
    if patch.is_empty() { allowed } else { allowed.clone().with_patch(patch).unwrap_or(allowed) }
}
