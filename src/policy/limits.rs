//! Which of a queue's `limits` bind an applicant.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access::EVERYONE;
use crate::model::{
    Identity, Name, Quota, Subject,
    config::{Audience, Budget, Limit},
};

/// What one subject may hold in one queue's subtree.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowance {
    /// The account that is charged: there is one per subject per queue.
    pub subject: Subject,
    pub max: Quota,
    pub max_applications: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Arc<Budget>>,
}

/// At most one allowance each for the user, a group and the namespace.
///
/// `*` gives every other user or namespace an account of its own. A group is a pool: the applicant draws
/// on the first one listed that it belongs to, else on the one pool that `*` stands for.
pub(super) fn allowances(limits: &[Limit], identity: &Identity, namespace: &str) -> Vec<Allowance> {
    if limits.is_empty() {
        return Vec::new();
    }
    let user = named_or_wildcard(limits, |of| &of.users, |name| *name == identity.user)
        .map(|(_, limit)| (Subject::User(identity.user.clone()), limit));
    let group = named_or_wildcard(limits, |of| &of.groups, |name| identity.groups.contains(name))
        .map(|(name, limit)| (Subject::Group(name.clone()), limit));
    let namespace = named_or_wildcard(limits, |of| &of.namespaces, |name| name == namespace)
        .map(|(_, limit)| (Subject::Namespace(namespace.into()), limit));
    let allowance = |(subject, limit): (Subject, &Limit)| Allowance {
        subject,
        max: limit.max.clone(),
        max_applications: limit.max_applications,
        budget: limit.budget.clone(),
    };
    [user, group, namespace].into_iter().flatten().map(allowance).collect()
}

/// The first entry of one list that is wanted, else its `*`.
pub(super) fn named_or_wildcard<'a>(
    limits: &'a [Limit],
    list: impl Fn(&'a Audience) -> &'a [Name],
    wanted: impl Fn(&Name) -> bool,
) -> Option<(&'a Name, &'a Limit)> {
    let entries =
        || limits.iter().flat_map(|limit| list(&limit.subjects).iter().map(move |name| (name, limit)));
    entries()
        .find(|(name, _)| *name != EVERYONE && wanted(name))
        .or_else(|| entries().find(|(name, _)| *name == EVERYONE))
}
