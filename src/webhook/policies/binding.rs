//! The policies that guard Bindings, and what they write on a pod.

use serde_json::{Value, json};

use super::Scheduler;
use crate::cluster::{
    fence,
    keys::{BINDING_ANNOTATIONS, LEASE_TERM, USER_INFO, yunikorn},
};

const EARLIER_TERM: &str = "this Binding is from an earlier Lease term: another replica of Larch leads now";

/// Refuses a Binding that was on its way when its sender lost the Lease.
///
/// The terms are written into the policy, and not read from the Lease as a parameter. Once the last policy
/// with a parameter of some built-in kind is deleted, an API server never refreshes that kind again.
pub fn lease_term_policy(term: i32) -> Value {
    let earlier = json!({"key": LEASE_TERM, "operator": "In", "values": fence::terms_before(term)});
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [pod_rule("CREATE", &["pods/binding"])],
            "objectSelector": {"matchExpressions": [earlier]},
        },
        "validations": [{"expression": "false", "message": EARLIER_TERM}],
    })
}

/// Nobody changes a pod's identity, and only Larch's Binding writes its assignment.
pub fn assignment_policy(scheduler: &Scheduler) -> Value {
    // Of the requests that this policy matches, only Bindings have no old object.
    let is_larchs_binding =
        format!("(oldObject == null && request.userInfo.username == {})", json!(scheduler.username));
    let unchanged =
        |keys: &[&str]| format!("{}.all(k, variables.after[?k] == variables.before[?k])", json!(keys));
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [
            pod_rule("UPDATE", &["pods", "pods/status"]),
            pod_rule("CREATE", &["pods/binding", "bindings"]),
        ]},
        // This costs far less than validations that pass. An object selector would cost less still, but
        // anyone could put the label on a Binding to escape it.
        "matchConditions": [{
            "name": "not-a-labelled-binding-of-larch",
            "expression": format!("!({is_larchs_binding} && object.metadata.?labels[?'{LEASE_TERM}'].hasValue())"),
        }],
        "variables": [
            {"name": "after", "expression": "object.metadata.?annotations.orValue({})"},
            {"name": "before", "expression": "oldObject == null ? dyn({}) : oldObject.metadata.?annotations.orValue({})"},
        ],
        "validations": [
            // During an upgrade, the deposed leader may be a version that gives its term only as an annotation.
            {
                "expression": format!(
                    "!({is_larchs_binding} && variables.after[?'{LEASE_TERM}'].orValue('') in {})",
                    json!(fence::terms_before(scheduler.term)),
                ),
                "message": EARLIER_TERM,
            },
            {
                "expression": unchanged(&[USER_INFO, yunikorn::USER_INFO]),
                "message": format!("the annotation {USER_INFO} (or {}) of a pod cannot change", yunikorn::USER_INFO),
            },
            {
                "expression": format!(
                    "{is_larchs_binding} || (oldObject != null && !has(oldObject.spec.nodeName)) || {}",
                    unchanged(&BINDING_ANNOTATIONS),
                ),
                "message": "the annotations that Larch writes when it binds a pod, such as \
                            larch.dev/assigned-queue, cannot be set or changed by anyone else",
            },
        ],
    })
}

fn pod_rule(operation: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": resources})
}
