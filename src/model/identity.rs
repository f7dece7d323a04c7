//! The names of pods, applications and users.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Name, Timestamp};

const ANONYMOUS: &str = "system:anonymous";

/// A namespaced object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub namespace: Name,
    pub name: Name,
}

/// One pod. The order of the fields is the tie-break in which every scheduling order ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodId {
    pub created: Timestamp,
    pub namespace: Name,
    pub name: Name,
    pub uid: Name,
}

/// One application. The user is part of it, so that taking another's application name gains nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AppId {
    pub namespace: Name,
    pub name: Name,
    pub user: Name,
}

/// Who submitted a pod. Its JSON form is the value of the annotation `larch.dev/user-info`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub user: Name,
    #[serde(default)]
    pub groups: Vec<Name>,
}

impl Identity {
    /// The submitter of a pod that carries no identity.
    pub fn anonymous() -> Self {
        Self { user: Name::new_static(ANONYMOUS), groups: Vec::new() }
    }

    pub fn is_anonymous(&self) -> bool {
        self.user == ANONYMOUS
    }

    pub fn is_service_account(&self) -> bool {
        self.user.starts_with("system:serviceaccount:")
    }
}

impl Default for Identity {
    fn default() -> Self {
        Self::anonymous()
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
