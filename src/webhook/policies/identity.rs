//! The policy that guards the stamp on new pods and on templates.

use serde_json::{Value, json};

use super::templates::{self, IS_POD};
use crate::{
    cluster::{
        WorkloadKind,
        keys::{BINDING_ANNOTATIONS, RESTARTED_AT, USER_INFO, yunikorn},
    },
    webhook::identity::Rules,
};

/// The same text as the webhook writes: CEL cannot parse JSON, but it can build it.
const OWN_STAMP: &str = r#"'{"user":' + strings.quote(request.userInfo.username) + ',"groups":['
    + request.userInfo.?groups.orValue([]).map(g, strings.quote(g)).join(',') + ']}'"#;

/// A new pod or a changed template names its own submitter or nobody, and does not pose as bound by Larch.
///
/// A trusted controller is exempt, except for what it makes from a kind that this policy does not check.
pub fn policy(rules: &Rules) -> Value {
    let is_trusted = templates::requester_is_trusted(rules);
    let annotations = format!("the annotation {USER_INFO} (or {})", yunikorn::USER_INFO);
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": templates::resource_rules(rules)},
        "matchConditions": [{
            "name": "untrusted",
            "expression": format!("!{is_trusted} || {}", has_unchecked_owner(&rules.workloads)),
        }],
        "variables": [
            {"name": "trusted", "expression": is_trusted},
            {"name": "own", "expression": OWN_STAMP},
            {"name": "before", "expression": format!("oldObject == null ? [] : {}", templates::of(rules, "oldObject"))},
            {"name": "after", "expression": templates::of(rules, "object")},
            {"name": "honest", "expression": each_changed_template(&names_nobody_else(rules))},
        ],
        "validations": [
            {
                "expression": "variables.trusted || variables.honest",
                "message": format!(
                    "{annotations} does not name you, and only trusted controllers may submit for someone \
                     else. Remove it: Larch writes it for you",
                ),
            },
            {
                "expression": "!variables.trusted || variables.honest",
                "message": format!(
                    "{annotations} comes from an owner whose kind Larch does not check, so anyone could have \
                     written it. Add the owner's kind to the setting identity.workloads",
                ),
            },
            {
                "expression": each_changed_template(&format!(
                    "t.?spec.?nodeName.orValue('') == '' || !t.?metadata.?annotations.orValue({{}}).exists(k, k in {})",
                    json!(BINDING_ANNOTATIONS),
                )),
                "message": "a pod with a nodeName, or the template of one, may not have the annotations that \
                            Larch writes when it binds a pod, such as larch.dev/assigned-queue. Remove them, \
                            or the nodeName",
            },
        ],
    })
}

/// Whether the template `t` names the requester or nobody.
///
/// YuniKorn's annotation is ignored on another scheduler's pod. On a template it always counts, because a
/// controller, a webhook or takeover may yet give its pods to Larch.
fn names_nobody_else(rules: &Rules) -> String {
    format!(
        "[t.?metadata.?annotations[?'{USER_INFO}'].or(!{IS_POD} || {} ? t.?metadata.?annotations[?'{}'] : optional.none())]\
         .all(c, !c.hasValue() || c.value() == variables.own)",
        templates::is_ours(rules),
        yunikorn::USER_INFO,
    )
}

/// Whether `test` holds for each template `t`, but those that the old object has too. A restart is no change.
fn each_changed_template(test: &str) -> String {
    let levels = [("", "metadata"), (".?metadata.orValue({})", "annotations")];
    let levels = levels.into_iter().chain([(".?metadata.?annotations.orValue({})", RESTARTED_AT)]);
    let equal_but_for_key = |(path, key): (&str, &str)| {
        let (new, old) = (format!("t{path}"), format!("b{path}"));
        format!(
            "{new}.all(k, k == '{key}' || k in {old} && {new}[k] == {old}[k]) && {old}.all(k, k == '{key}' || k in {new})"
        )
    };
    let is_same: Vec<_> = levels.map(equal_but_for_key).collect();
    format!(
        "variables.after.all(t, ({test}) || t in variables.before || variables.before.exists(b, {}))",
        is_same.join(" && "),
    )
}

/// Whether the object is controlled by one whose kind is not among `checked`.
fn has_unchecked_owner(checked: &[WorkloadKind]) -> String {
    // An owner reference names a kind, and the setting names resources, which are their plurals.
    let singulars = |kind: &WorkloadKind| {
        [("", ""), ("s", ""), ("es", ""), ("ies", "y")].map(|(plural, singular)| {
            Some(format!("{}{singular}.{}", kind.resource.strip_suffix(plural)?, kind.group))
        })
    };
    let kinds: Vec<_> = checked.iter().flat_map(singulars).flatten().collect();
    format!(
        "object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) \
         && !(o.kind.lowerAscii() + '.' + (o.apiVersion.contains('/') ? o.apiVersion.split('/')[0] : '') in {}))",
        json!(kinds),
    )
}
