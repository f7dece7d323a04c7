//! The mutating webhook: records who submitted a pod or a template, and takes pods over.
//!
//! It never refuses. A forged identity is left as it is for the policy, which refuses it in the same words
//! whether or not Larch is running.

use json_patch::{
    AddOperation, Patch, PatchOperation,
    jsonptr::{PointerBuf, Token},
};
use serde_json::{Value, json};

use super::{DEFAULT_SCHEDULER, Rules};
use crate::{
    cluster::{
        WorkloadKind,
        keys::{USER_INFO, yunikorn},
    },
    model::Identity,
};

/// One write to a pod or a workload.
pub struct Submission<'a> {
    pub workload: &'a WorkloadKind,
    pub namespace: &'a str,
    pub requester: Identity,
    pub object: &'a Value,
    pub old_object: Option<&'a Value>,
}

impl Submission<'_> {
    pub fn patch(&self, rules: &Rules) -> Patch {
        let mut additions = Vec::new();
        for (pointer, template) in self.workload.templates(self.object) {
            let scheduler = template["spec"]["schedulerName"].as_str().unwrap_or(DEFAULT_SCHEDULER);
            let named = rules.scheduler_names.iter().any(|name| name == scheduler);
            let taken_over = !named && scheduler == DEFAULT_SCHEDULER && rules.takes_over(self.namespace);
            if taken_over && self.workload.is_pod() && template["spec"].get("nodeName").is_none() {
                additions.push(("/spec/schedulerName".to_owned(), json!(rules.scheduler_names.first())));
            }
            // A template that leaves Larch for another scheduler must not leave with another's stamp.
            let stamped = annotation(template, USER_INFO).is_some();
            if (named || taken_over || stamped) && !rules.trusts(&self.requester.user) {
                let old = self.old_object.and_then(|old| old.pointer(&pointer));
                additions.extend(self.stamp(template, old).map(|stamp| annotate(&pointer, template, stamp)));
            }
        }
        let operations = additions.into_iter().filter_map(|(path, value)| {
            Some(PatchOperation::Add(AddOperation { path: PointerBuf::parse(path).ok()?, value }))
        });
        Patch(operations.collect())
    }

    /// The value to write, if the template needs one that it does not have.
    fn stamp(&self, template: &Value, old: Option<&Value>) -> Option<String> {
        let own = || serde_json::to_string(&self.requester).ok();
        let names_another = claim(template).is_some_and(|claim| {
            !serde_json::from_str::<Identity>(claim).is_ok_and(|claimed| claimed.user == self.requester.user)
        });
        let wanted = match old {
            // A new stamp would roll a Deployment, and make any update of a Job illegal.
            Some(old) if without_stamp(old) == without_stamp(template) => {
                let forged = names_another && claim(template) != claim(old);
                annotation(old, USER_INFO).filter(|_| !forged).map(str::to_owned)
            }
            // Whoever changes a template answers for it, even if they took it from an older revision.
            _ if self.old_object.is_some() => own(),
            _ if names_another && !self.is_manual_run_of_cron_job() => None,
            _ => own(),
        };
        wanted.filter(|wanted| annotation(template, USER_INFO) != Some(wanted))
    }

    /// `kubectl create job --from=cronjob/..` copies the stamp of the CronJob's owner.
    fn is_manual_run_of_cron_job(&self) -> bool {
        annotation(self.object, "cronjob.kubernetes.io/instantiate") == Some("manual")
    }
}

fn annotation<'a>(template: &'a Value, key: &str) -> Option<&'a str> {
    template["metadata"]["annotations"][key].as_str()
}

fn claim(template: &Value) -> Option<&str> {
    annotation(template, USER_INFO).or_else(|| annotation(template, yunikorn::USER_INFO))
}

/// The template as it would be without a stamp, with nothing left behind of an empty `metadata`.
fn without_stamp(template: &Value) -> Value {
    let mut template = template.clone();
    let mut remove = |parent: &str, key: &str, only_if_empty: bool| {
        if let Some(Value::Object(fields)) = template.pointer_mut(parent)
            && (!only_if_empty || fields.get(key) == Some(&json!({})))
        {
            fields.remove(key);
        }
    };
    remove("/metadata/annotations", USER_INFO, false);
    remove("/metadata", "annotations", true);
    remove("", "metadata", true);
    template
}

/// The pointer and value to add, given which of the enclosing maps exist.
fn annotate(pointer: &str, template: &Value, stamp: String) -> (String, Value) {
    if !template["metadata"].is_object() {
        (format!("{pointer}/metadata"), json!({"annotations": {USER_INFO: stamp}}))
    } else if !template["metadata"]["annotations"].is_object() {
        (format!("{pointer}/metadata/annotations"), json!({USER_INFO: stamp}))
    } else {
        (format!("{pointer}/metadata/annotations/{}", Token::new(USER_INFO).encoded()), stamp.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Settings;

    const ANA: &str = r#"{"user":"ana","groups":["g"]}"#;
    const BO: &str = r#"{"user":"bo","groups":["g"]}"#;
    const JOB_CONTROLLER: &str = "system:serviceaccount:kube-system:job-controller";

    fn template(scheduler: &str, image: &str, stamp: Option<&str>) -> Value {
        let mut template = json!({"spec": {"schedulerName": scheduler, "containers": [{"image": image}]}});
        if let Some(stamp) = stamp {
            template["metadata"] = json!({"annotations": {USER_INFO: stamp}});
        }
        template
    }

    fn admit(resource: &str, namespace: &str, user: &str, mut object: Value, old: Option<Value>) -> Value {
        let settings = Settings { takeover_namespaces: vec!["*".into()], ..Settings::default() };
        let rules = Rules::new(&["larch".into()], "larch-system", &settings);
        let submission = Submission {
            workload: rules.workloads.iter().find(|workload| workload.resource == resource).unwrap(),
            namespace,
            requester: Identity { user: user.into(), groups: vec!["g".into()] },
            object: &object,
            old_object: old.as_ref(),
        };
        let patch = submission.patch(&rules);
        json_patch::patch(&mut object, &patch).unwrap();
        object
    }

    #[test]
    fn a_template_is_restamped_only_when_it_otherwise_changes() {
        let job = |(image, stamp)| json!({"spec": {"template": template("larch", image, stamp)}});
        let cases = [
            ("a new workload is stamped", "bo", None, ("v1", None), Some(BO)),
            ("stale groups are corrected", "bo", None, ("v1", Some(r#"{"user":"bo"}"#)), Some(BO)),
            ("a forgery is left for the policy", "bo", None, ("v1", Some(ANA)), Some(ANA)),
            ("a replace keeps the stamp", "bo", Some(("v1", Some(ANA))), ("v1", None), Some(ANA)),
            ("an unstamped one stays so", "bo", Some(("v1", None)), ("v1", None), None),
            ("a new image is the editor's", "bo", Some(("v1", Some(ANA))), ("v2", Some(ANA)), Some(BO)),
            (
                "an edited stamp is left for the policy",
                "bo",
                Some(("v1", Some(BO))),
                ("v1", Some(ANA)),
                Some(ANA),
            ),
            ("a controller passes a stamp on", JOB_CONTROLLER, None, ("v1", Some(ANA)), Some(ANA)),
            ("a controller is never named", JOB_CONTROLLER, None, ("v1", None), None),
        ];
        for (claim, user, old, new, expected) in cases {
            let admitted = admit("jobs", "team", user, job(new), old.map(job));
            assert_eq!(annotation(&admitted["spec"]["template"], USER_INFO), expected, "{claim}");
        }
    }

    #[test]
    fn takeover_spares_other_schedulers_and_the_system_namespaces() {
        let admitted =
            |namespace, scheduler| admit("pods", namespace, "bo", template(scheduler, "v1", None), None);
        assert_eq!(admitted("team", DEFAULT_SCHEDULER), template("larch", "v1", Some(BO)));
        for (namespace, scheduler) in
            [("kube-system", DEFAULT_SCHEDULER), ("larch-system", DEFAULT_SCHEDULER), ("team", "volcano")]
        {
            assert_eq!(admitted(namespace, scheduler), template(scheduler, "v1", None));
        }
    }
}
