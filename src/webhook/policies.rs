//! The ValidatingAdmissionPolicies. The API server enforces them itself, so they hold while Larch is down.

use serde_json::{Value, json};

use super::identity::Rules;
use crate::cluster::{
    OBJECT_NAME,
    keys::{BINDING_ANNOTATIONS, LEASE_TERM, USER_INFO, yunikorn},
};

/// The policy that is written last, so the others are in effect once it is.
pub const LAST_POLICY: &str = "larch-lease-term";

/// The one who may send Bindings with Larch's annotations.
pub struct Scheduler {
    pub username: String,
    pub namespace: String,
    /// Empty until there is a Lease.
    pub lease_uid: String,
}

/// Each policy, followed by its binding.
pub fn definitions(rules: &Rules, scheduler: &Scheduler) -> Vec<Value> {
    let lease =
        json!({"name": OBJECT_NAME, "namespace": scheduler.namespace, "parameterNotFoundAction": "Allow"});
    let policies = [
        ("larch-identity", identity(rules), None),
        ("larch-assignment", assignment(), None),
        (LAST_POLICY, binding(scheduler), Some(lease)),
    ];
    let with_binding = |(name, spec, parameter): (&str, Value, Option<Value>)| {
        let mut binding = json!({"policyName": name, "validationActions": ["Deny"]});
        if let Some(parameter) = parameter {
            binding["paramRef"] = parameter;
        }
        [
            json!({"kind": "ValidatingAdmissionPolicy", "metadata": {"name": name}, "spec": spec}),
            json!({"kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name}, "spec": binding}),
        ]
    };
    policies.into_iter().flat_map(with_binding).collect()
}

/// A new pod or a changed template names its own submitter or nobody, and no new pod poses as bound by Larch.
fn identity(rules: &Rules) -> Value {
    // The same text as the webhook writes: CEL cannot parse JSON, but it can build it.
    let own = r#"'{"user":' + strings.quote(request.userInfo.username) + ',"groups":['
        + request.userInfo.?groups.orValue([]).map(g, strings.quote(g)).join(',') + ']}'"#;
    let claim = format!(
        "t.?metadata.?annotations[?'{USER_INFO}'].or({} ? t.?metadata.?annotations[?'{}'] : optional.none())",
        rules.template_is_ours(),
        yunikorn::USER_INFO,
    );
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": rules.resource_rules()},
        "matchConditions": [{"name": "untrusted", "expression": format!("!{}", rules.requester_is_trusted())}],
        "variables": [
            {"name": "own", "expression": own},
            {"name": "before", "expression": format!("oldObject == null ? [] : {}", rules.templates("oldObject"))},
        ],
        "validations": [
            {
                "expression": format!(
                    "{}.all(t, [{claim}].all(c, !c.hasValue() || c.value() == variables.own) || t in variables.before)",
                    rules.templates("object"),
                ),
                "message": format!(
                    "the annotation {USER_INFO} (or {}) does not name you, and only trusted controllers may \
                     submit for someone else. Remove it: Larch writes it for you",
                    yunikorn::USER_INFO,
                ),
            },
            {
                "expression": format!(
                    "request.resource.resource != 'pods' || !has(object.spec.nodeName) \
                     || !object.metadata.?annotations.orValue({{}}).exists(k, k in {})",
                    json!(BINDING_ANNOTATIONS),
                ),
                "message": "a pod with a nodeName may not be created with the annotations that Larch writes when \
                            it binds one, such as larch.dev/assigned-queue. Remove them, or the nodeName",
            },
        ],
    })
}

/// Nobody changes a pod's identity or assignment, be it directly or through the old resource `bindings`.
fn assignment() -> Value {
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [
            pod_rule("UPDATE", &["pods", "pods/status"]),
            pod_rule("CREATE", &["bindings"]),
        ]},
        "variables": annotations_before_and_after(),
        "validations": [
            identity_is_kept(),
            assignment_is_kept("oldObject != null && !has(oldObject.spec.nodeName)"),
        ],
    })
}

/// Only Larch's Binding writes an assignment, and not one that was on its way when its sender lost the Lease.
///
/// Both guards are in one policy because each policy on `pods/binding` adds a tenth to the API server's
/// work for a bind, even one that its match condition lets through.
fn binding(scheduler: &Scheduler) -> Value {
    let from_scheduler = format!("request.userInfo.username == {}", json!(scheduler.username));
    // A Lease that is made again counts from zero, so the terms of any other Lease mean nothing.
    let earlier_term = format!(
        "object.metadata.?annotations[?'{LEASE_TERM}'].hasValue() && params.metadata.uid == {} \
         && int(object.metadata.annotations['{LEASE_TERM}']) < params.spec.?leaseTransitions.orValue(0)",
        json!(scheduler.lease_uid),
    );
    json!({
        // An API server that cannot read the Lease must not stop every scheduler. Only the test of the term
        // can end in an error, and the other validations count even then.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"},
        "matchConstraints": {"resourceRules": [pod_rule("CREATE", &["pods/binding"])]},
        // A match condition costs far less than validations that pass. The readiness probe claims an identity.
        "matchConditions": [{
            "name": "not-the-leader",
            "expression": format!(
                "!({from_scheduler}) || object.metadata.?annotations[?'{USER_INFO}'].hasValue() || {earlier_term}",
            ),
        }],
        "variables": annotations_before_and_after(),
        "validations": [
            {
                "expression": format!("!({earlier_term})"),
                "message": "this Binding is from an earlier Lease term: another replica of Larch leads now",
            },
            identity_is_kept(),
            assignment_is_kept(&from_scheduler),
        ],
    })
}

fn annotations_before_and_after() -> Value {
    json!([
        {"name": "after", "expression": "object.metadata.?annotations.orValue({})"},
        {"name": "before", "expression": "oldObject == null ? dyn({}) : oldObject.metadata.?annotations.orValue({})"},
    ])
}

fn identity_is_kept() -> Value {
    json!({
        "expression": unchanged(&[USER_INFO, yunikorn::USER_INFO]),
        "message": format!("the annotation {USER_INFO} (or {}) of a pod cannot change", yunikorn::USER_INFO),
    })
}

fn assignment_is_kept(unless: &str) -> Value {
    json!({
        "expression": format!("({unless}) || {}", unchanged(&BINDING_ANNOTATIONS)),
        "message": "the annotations that Larch writes when it binds a pod, such as \
                    larch.dev/assigned-queue, cannot be set or changed by anyone else",
    })
}

fn unchanged(keys: &[&str]) -> String {
    format!("{}.all(k, variables.after[?k] == variables.before[?k])", json!(keys))
}

fn pod_rule(operation: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": resources})
}
