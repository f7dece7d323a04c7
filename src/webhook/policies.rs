//! The ValidatingAdmissionPolicies. The API server enforces them itself, so they hold while Larch is down.

use serde_json::{Value, json};

use super::identity::Rules;
use crate::cluster::{
    OBJECT_NAME,
    keys::{BINDING_ANNOTATIONS, LEASE_TERM, USER_INFO, yunikorn},
};

/// The policy that is written last, so the others are in effect once it is.
pub const LAST_POLICY: &str = "larch-assignment";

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
        ("larch-lease-term", lease_term(scheduler), Some(lease)),
        (LAST_POLICY, assignment(scheduler), None),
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

/// Nobody changes a pod's identity, and only Larch's Binding writes its assignment.
fn assignment(scheduler: &Scheduler) -> Value {
    let unchanged =
        |keys: &[&str]| format!("{}.all(k, variables.after[?k] == variables.before[?k])", json!(keys));
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [
            pod_rule("UPDATE", &["pods", "pods/status"]),
            pod_rule("CREATE", &["pods/binding", "bindings"]),
        ]},
        // Larch's own Bindings are let through here, before the costlier validations. Its readiness probe,
        // which claims an identity, is not.
        "matchConditions": [{
            "name": "not-the-scheduler",
            "expression": format!(
                "oldObject != null || request.userInfo.username != {} \
                 || object.metadata.?annotations[?'{USER_INFO}'].hasValue()",
                json!(scheduler.username),
            ),
        }],
        "variables": [
            {"name": "after", "expression": "object.metadata.?annotations.orValue({})"},
            {"name": "before", "expression": "oldObject == null ? dyn({}) : oldObject.metadata.?annotations.orValue({})"},
        ],
        "validations": [
            {
                "expression": unchanged(&[USER_INFO, yunikorn::USER_INFO]),
                "message": format!("the annotation {USER_INFO} (or {}) of a pod cannot change", yunikorn::USER_INFO),
            },
            {
                "expression": format!(
                    "(oldObject != null && !has(oldObject.spec.nodeName)) || {}",
                    unchanged(&BINDING_ANNOTATIONS),
                ),
                "message": "the annotations that Larch writes when it binds a pod, such as \
                            larch.dev/assigned-queue, cannot be set or changed by anyone else",
            },
        ],
    })
}

/// A Binding that was on its way when its sender lost the Lease is refused.
fn lease_term(scheduler: &Scheduler) -> Value {
    json!({
        // This is a second line of defence, and must never be what stops scheduling.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"},
        "matchConstraints": {"resourceRules": [pod_rule("CREATE", &["pods/binding"])]},
        // The test is a match condition, which costs the API server far less than a validation that passes.
        "matchConditions": [{
            "name": "earlier-term",
            // A Lease that is made again counts from zero, so the terms of any other Lease mean nothing.
            "expression": format!(
                "object.metadata.?annotations[?'{LEASE_TERM}'].hasValue() && params.metadata.uid == {} \
                 && int(object.metadata.annotations['{LEASE_TERM}']) < params.spec.?leaseTransitions.orValue(0)",
                json!(scheduler.lease_uid),
            ),
        }],
        "validations": [{
            "expression": "false",
            "message": "this Binding is from an earlier Lease term: another replica of Larch leads now",
        }],
    })
}

fn pod_rule(operation: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": resources})
}
