//! What the API server evaluates itself, in CEL: the ValidatingAdmissionPolicies, which hold while Larch is
//! down, and the condition under which the mutating webhook is called.

mod binding;
mod identity;
mod mutation;
mod templates;

use serde_json::{Value, json};

pub use self::mutation::mutating_webhook;
use super::identity::Rules;
use crate::cluster::fence;

pub const ASSIGNMENT_POLICY: &str = "larch-assignment";

/// The one who may send Bindings with Larch's annotations.
pub struct Scheduler {
    pub username: String,
    /// The latest term of the Lease.
    pub term: i32,
}

/// Each policy, followed by its binding. They come into effect in this order.
pub fn definitions(rules: &Rules, scheduler: &Scheduler) -> Vec<Value> {
    let policies = [
        ("larch-identity", identity::policy(rules)),
        (ASSIGNMENT_POLICY, binding::assignment_policy(scheduler)),
        (fence::POLICY, binding::lease_term_policy(scheduler.term)),
    ];
    let with_binding = |(name, spec): (&str, Value)| {
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        [
            json!({"kind": "ValidatingAdmissionPolicy", "metadata": {"name": name}, "spec": spec}),
            json!({"kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name}, "spec": binding}),
        ]
    };
    policies.into_iter().flat_map(with_binding).collect()
}
