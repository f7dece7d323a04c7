//! Placeholder pods, which show autoscalers the gang members that do not exist yet.
//!
//! None is left behind: the leader deletes each one that the engine does not ask for, whoever created it,
//! and while no Larch runs the garbage collector removes them with the pod that owns them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::join_all};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tracing::warn;

use super::{
    Writers,
    call::{Call, Fault, pod_path},
    lock, short_digest,
    worklist::Worklist,
};
use crate::{
    cluster::{Notice, Regarding, decode::SlimPod, keys},
    model::{AppId, Name, ObjectRef, PodId, TaskGroup},
};

const PREFIX: &str = "larch-placeholder-";
const SETS_AT_ONCE: usize = 4;
const WRITES_AT_ONCE: usize = 4;
/// A set that could not be written, for example because of a ResourceQuota, is tried again this often.
const RESYNC: Duration = Duration::from_secs(20);

/// The placeholders of each application are a set, named by its namespace and a digest.
#[derive(Default)]
pub struct Placeholders {
    state: Mutex<State>,
    stale: Worklist<ObjectRef>,
}

#[derive(Default)]
struct State {
    wanted: FxHashMap<ObjectRef, Arc<Wanted>>,
    existing: FxHashMap<ObjectRef, BTreeMap<Name, Arc<PodId>>>,
    set_by_uid: FxHashMap<Name, ObjectRef>,
    /// The engine has had its say in this term, so what it has not asked for is left over.
    is_complete: bool,
}

struct Wanted {
    owner: Arc<PodId>,
    members: Vec<TaskGroup>,
}

/// The set that a placeholder pod is in.
pub fn placeholder_set(pod: &SlimPod) -> Option<ObjectRef> {
    let meta = &pod.metadata;
    let name = meta.labels.get(keys::PLACEHOLDER).filter(|_| meta.name.starts_with(PREFIX))?;
    Some(ObjectRef { namespace: meta.namespace.clone(), name: name.clone() })
}

impl Placeholders {
    pub fn observe(&self, set: ObjectRef, pod: &Arc<PodId>) {
        let state = &mut *lock(&self.state);
        if !state.set_by_uid.contains_key(&pod.uid) {
            state.set_by_uid.insert(pod.uid.clone(), set.clone());
            state.existing.entry(set.clone()).or_default().insert(pod.uid.clone(), pod.clone());
            self.stale.add(set);
        }
    }

    pub fn forget(&self, uid: &Name) {
        let state = &mut *lock(&self.state);
        let Some(set) = state.set_by_uid.remove(uid) else { return };
        if state.existing.get_mut(&set).is_some_and(|pods| pods.remove(uid).is_some() && pods.is_empty()) {
            state.existing.remove(&set);
        }
        self.stale.add(set);
    }

    pub fn want(&self, application: &AppId, owner: Arc<PodId>, members: Vec<TaskGroup>) {
        let name = short_digest([&application.name, &application.user]).into();
        let set = ObjectRef { namespace: application.namespace.clone(), name };
        let state = &mut *lock(&self.state);
        if members.is_empty() {
            state.wanted.remove(&set);
        } else {
            state.wanted.insert(set.clone(), Arc::new(Wanted { owner, members }));
        }
        self.stale.add(set);
    }

    /// The engine has now asked for every placeholder that it wants.
    pub fn complete(&self) {
        if !std::mem::replace(&mut lock(&self.state).is_complete, true) {
            self.review();
        }
    }

    pub fn end_term(&self) {
        let state = &mut *lock(&self.state);
        (state.wanted, state.is_complete) = (FxHashMap::default(), false);
    }

    fn review(&self) {
        let state = lock(&self.state);
        state.wanted.keys().chain(state.existing.keys()).for_each(|set| self.stale.add(set.clone()));
    }
}

pub async fn write_placeholders(writers: &Writers) {
    let placeholders = &writers.placeholders;
    let write = placeholders.stale.stream().for_each_concurrent(SETS_AT_ONCE, |set| async move {
        if let Err(fault) = reconcile(writers, &set).await {
            warn!(namespace = %set.namespace, error = %fault, "cannot write placeholder pods");
            let Some(wanted) = lock(&placeholders.state).wanted.get(&set).cloned() else { return };
            writers.shared.recorder.record(Notice {
                regarding: Regarding::Pod(wanted.owner.clone()),
                is_warning: true,
                reason: "FailedPlaceholder",
                action: "Scheduling",
                note: format!("cannot write the gang's placeholder pods: {fault}"),
            });
        }
    });
    let resync = async {
        loop {
            tokio::time::sleep(RESYNC).await;
            placeholders.review();
        }
    };
    tokio::join!(write.boxed(), resync);
}

async fn reconcile(writers: &Writers, set: &ObjectRef) -> Result<(), Fault> {
    let (wanted, existing) = {
        let state = lock(&writers.placeholders.state);
        if !state.is_complete && !state.wanted.contains_key(set) {
            return Ok(());
        }
        (state.wanted.get(set).cloned(), state.existing.get(set).cloned().unwrap_or_default())
    };
    let members = wanted.as_ref().map_or(&[][..], |wanted| &wanted.members);
    let mut missing = BTreeMap::new();
    for (place, group) in members.iter().enumerate() {
        let kind = short_digest([&group.name, &group.request.to_string()]);
        missing.extend(
            (0..group.min_members)
                .map(|index| (format!("{PREFIX}{}-{}-{index}", set.name, &kind[..6]), place)),
        );
    }
    let mut calls = Vec::new();
    for pod in existing.values().filter(|pod| missing.remove(pod.name.as_str()).is_none()) {
        calls.push(Call::delete(
            pod_path(pod, ""),
            &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}),
        ));
    }
    if let Some(wanted) = wanted.as_ref().filter(|_| !missing.is_empty())
        && let Some(owner) = Call::get(pod_path(&wanted.owner, "")).read::<Value>(&writers.wire).await?
        && owner["metadata"]["uid"] == wanted.owner.uid.as_str()
    {
        for place in missing.values().collect::<BTreeSet<_>>() {
            let mut pod = template(set, &owner, &members[*place]);
            for (name, _) in missing.iter().filter(|(_, of)| *of == place) {
                pod["metadata"]["name"] = json!(name);
                calls.push(Call::post(format!("/api/v1/namespaces/{}/pods", set.namespace), &pod));
                // Binds share this thread, and a set can have thousands of pods.
                tokio::task::coop::consume_budget().await;
            }
        }
    }
    while !calls.is_empty() && writers.shared.is_leader() && !writers.shared.settings.borrow().paused {
        let batch = calls.split_off(calls.len().saturating_sub(WRITES_AT_ONCE));
        writers.backlog.lull().await;
        for answer in join_all(batch.into_iter().map(|call| call.send(&writers.wire))).await {
            match answer {
                Ok(_) | Err(Fault::Refused { code: 404 | 409, .. }) => {}
                Err(fault) => return Err(fault),
            }
        }
    }
    Ok(())
}

/// A pod that asks of a node what a member of `group` will. It never runs, so it borrows the owner's image.
fn template(set: &ObjectRef, owner: &Value, group: &TaskGroup) -> Value {
    let declared = owner["metadata"]["annotations"][keys::yunikorn::TASK_GROUPS].as_str();
    let declared: Vec<Value> = declared.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let placement = declared.iter().find(|raw| raw["name"] == group.name.as_str()).unwrap_or(&owner["spec"]);
    let mut requests = group.request.to_quantities();
    requests.remove("pods");
    let mut labels = json!(group.labels);
    labels[keys::PLACEHOLDER] = json!(set.name);
    // Being controlled keeps a ReplicaSet or a Job whose selector matches the labels from adopting it.
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let owners = json!([{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true}]);
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"labels": labels, "ownerReferences": owners},
        "spec": {
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "placeholder",
                "image": owner["spec"]["containers"][0]["image"],
                "command": ["true"],
                "resources": {"requests": requests, "limits": requests},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    });
    for field in ["schedulerName", "priorityClassName"] {
        pod["spec"][field] = owner["spec"][field].clone();
    }
    for field in ["nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"] {
        pod["spec"][field] = placement[field].clone();
    }
    pod
}
