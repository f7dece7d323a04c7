//! Which pods have the rights of a DaemonSet's: to pass partitions, and to evict whatever a queue says.
//!
//! Anyone can write an owner reference, and any tenant may be allowed to create a DaemonSet. So the
//! DaemonSet must exist, and the administrator must have vouched for its namespace or its priority class.

use rustc_hash::FxHashSet;

use super::Warning;
use crate::{
    cluster::decode::SlimPod,
    model::{Name, ObjectRef},
};

/// The built-in PriorityClasses.
pub const CRITICAL_CLASSES: [&str; 2] = ["system-node-critical", "system-cluster-critical"];

#[derive(Default)]
pub struct DaemonSets {
    /// The setting `daemonSets.namespaces`.
    namespaces: Vec<String>,
    existing: FxHashSet<(ObjectRef, Name)>,
}

impl DaemonSets {
    /// Returns whether they changed.
    pub fn set_namespaces(&mut self, namespaces: &[String]) -> bool {
        std::mem::replace(&mut self.namespaces, namespaces.to_vec()) != namespaces
    }

    /// Returns whether that is news.
    pub fn set_exists(&mut self, id: ObjectRef, uid: Name, exists: bool) -> bool {
        if exists { self.existing.insert((id, uid)) } else { self.existing.remove(&(id, uid)) }
    }

    /// The node on which the pod has those rights, if it has them.
    pub(super) fn node_of(&self, pod: &SlimPod, warnings: &mut Vec<Warning>) -> Option<Name> {
        let (owner, namespace) = (pod.daemon_set()?, &pod.metadata.namespace);
        let id = ObjectRef { namespace: namespace.clone(), name: owner.name.clone() };
        let is_listed = self.namespaces.iter().any(|listed| listed == "*" || listed == namespace.as_str());
        let is_critical =
            pod.spec.priority_class_name.as_deref().is_some_and(|class| CRITICAL_CLASSES.contains(&class));
        let cause = if !is_listed && !is_critical {
            "its namespace is not in the setting daemonSets.namespaces, and its priority class is not \
             system-node-critical or system-cluster-critical"
        } else if owner.api_version != "apps/v1" || !self.existing.contains(&(id, owner.uid.clone())) {
            "the DaemonSet that it names does not exist, and the setting daemonSets.namespaces and the \
             critical priority classes count only for one that does"
        } else {
            return pod.only_node();
        };
        warnings
            .push(Warning::new("OrdinaryPod", format_args!("The pod has no DaemonSet's rights: {cause}")));
        None
    }
}
