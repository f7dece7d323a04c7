//! The spec of a Queue, as written: what is unset here is inherited or defaulted by the tree.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{Name, QueuePath, Quota};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueSpec {
    /// See [`Self::kind_at`].
    pub kind: Option<QueueType>,
    pub closed: bool,
    pub guaranteed: Quota,
    pub max: Quota,
    pub weight: Option<u32>,
    pub max_applications: Option<u32>,
    pub submitters: Option<Audience>,
    pub limits: Vec<Limit>,
    pub order: Option<AppOrder>,
    pub priority: Priority,
    pub preemption: Preemption,
    pub child_template: Option<ChildTemplate>,
    pub aliases: Vec<Name>,
}

impl QueueSpec {
    /// A root is always a Parent; any other queue is a Leaf unless it says otherwise.
    pub fn kind_at(&self, path: &QueuePath) -> QueueType {
        if path.is_root() { QueueType::Parent } else { self.kind.unwrap_or_default() }
    }
}

/// Whether a queue takes pods or queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum QueueType {
    #[default]
    Leaf,
    Parent,
}

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Leaf => "Leaf",
            Self::Parent => "Parent",
        })
    }
}

/// The order of a Leaf's applications.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AppOrder {
    #[default]
    Fifo,
    Fair,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PreemptionPolicy {
    #[default]
    Default,
    /// Pods of the subtree take victims only inside it.
    Fence,
    /// Pods of the subtree are never victims.
    Disabled,
}

/// Users, groups and namespaces, any one of which is enough for a match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audience {
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    pub namespaces: Vec<Name>,
}

impl Audience {
    /// Each list, with the name of its field.
    pub fn lists(&self) -> [(&'static str, &[Name]); 3] {
        [("users", &self.users), ("groups", &self.groups), ("namespaces", &self.namespaces)]
    }

    pub fn is_empty(&self) -> bool {
        self.lists().iter().all(|(_, names)| names.is_empty())
    }
}

/// What each of some subjects may hold in a queue's subtree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Limit {
    /// Exact names, or `*`.
    pub subjects: Audience,
    pub max: Quota,
    pub max_applications: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Priority {
    pub offset: i32,
    pub fence: bool,
    /// Inherited.
    pub enabled: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Preemption {
    /// Only `Disabled` is inherited.
    pub policy: Option<PreemptionPolicy>,
    /// Inherited.
    pub delay: Option<Duration>,
    /// Inherited.
    pub quota_delay: Option<Duration>,
}

/// The settings of each Leaf that a rule creates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChildTemplate {
    pub guaranteed: Quota,
    pub max: Quota,
    pub weight: Option<u32>,
    pub max_applications: Option<u32>,
    pub limits: Vec<Limit>,
    pub order: Option<AppOrder>,
    pub priority: Priority,
    pub preemption: Preemption,
}

impl From<&ChildTemplate> for QueueSpec {
    fn from(template: &ChildTemplate) -> Self {
        let ChildTemplate { guaranteed, max, weight, max_applications, limits, order, priority, preemption } =
            template.clone();
        Self {
            guaranteed,
            max,
            weight,
            max_applications,
            limits,
            order,
            priority,
            preemption,
            ..Self::default()
        }
    }
}
