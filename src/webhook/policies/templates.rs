//! The CEL that the identity policy and the mutating webhook share: which templates a request holds, and
//! whose they are. It must agree with [`Rules`], which answers the same questions in Rust.

use serde_json::{Value, json};

use crate::{
    cluster::{Collection, TemplatePath, WorkloadKind},
    webhook::identity::{DEFAULT_SCHEDULER, Names, Rules},
};

pub const IS_POD: &str = "(request.resource.resource == 'pods')";

/// The requests that can bring a new template. A pod's own annotations are fixed once it exists.
pub fn resource_rules(rules: &Rules) -> Vec<Value> {
    let rule = |kind: &WorkloadKind| {
        let operations: &[_] = if kind.is_pod() { &["CREATE"] } else { &["CREATE", "UPDATE"] };
        json!({
            "apiGroups": [kind.group], "apiVersions": ["*"], "resources": [kind.resource],
            "operations": operations, "scope": "Namespaced",
        })
    };
    rules.workloads.iter().map(rule).collect()
}

/// The list of templates in `root`, which is `object` or `oldObject`.
pub fn of(rules: &Rules, root: &str) -> String {
    let branches = rules.workloads.iter().map(|WorkloadKind { group, resource, paths }| {
        let lists: Vec<_> = paths.iter().map(|path| format!("dyn({})", found_at(path, root))).collect();
        format!(
            "request.resource.resource == '{resource}' && request.resource.group == '{group}' ? {} : ",
            lists.join(" + ")
        )
    });
    format!("({}[])", branches.collect::<String>())
}

fn found_at(path: &TemplatePath, root: &str) -> String {
    let optional = |root: &str, fields: &[String]| {
        fields.iter().fold(format!("optional.of(dyn({root}))"), |path, field| format!("{path}[?'{field}']"))
    };
    let start = optional(root, &path.fields);
    match &path.within_each {
        None => format!("[?{start}]"),
        Some((collection, rest)) => {
            let element = match collection {
                Collection::List => optional("e", rest),
                Collection::Map => optional(&format!("{start}.value()[e]"), rest),
            };
            format!("{start}.orValue(dyn([])).map(e, {element}.hasValue(), {element}.value())")
        }
    }
}

pub fn requester_is_trusted(rules: &Rules) -> String {
    is_among("request.userInfo.username", &rules.trusted)
}

/// Whether Larch schedules the pods of the template `t`.
pub fn is_ours(rules: &Rules) -> String {
    format!("({} in {} || {})", scheduler_name(), json!(rules.scheduler_names), is_taken_over(rules))
}

/// Whether the pods of the template `t` are taken over.
pub fn is_taken_over(rules: &Rules) -> String {
    format!(
        "({} && !(request.namespace in {}) && {} == '{DEFAULT_SCHEDULER}')",
        is_among("request.namespace", &rules.taken_over),
        json!(rules.spared),
        scheduler_name(),
    )
}

fn scheduler_name() -> String {
    format!("t.?spec.?schedulerName.orValue('{DEFAULT_SCHEDULER}')")
}

/// A JSON string is also a CEL string, so a setting stays text.
fn is_among(name: &str, names: &Names) -> String {
    let tests: String =
        names.prefixes().map(|start| format!(" || {name}.startsWith({})", json!(start))).collect();
    format!("({name} in {}{tests})", json!(names.exact().collect::<Vec<_>>()))
}
