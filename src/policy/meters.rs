//! Which counts of past use a configuration asks for.

use std::{collections::BTreeSet, sync::Arc};

use super::{limits::allowances, queue::QueuePolicy};
use crate::model::{
    Identity, Measure, MeterId, Subject,
    config::{AppOrder, Budget, Limit},
};

/// The meters of one queue that count an applicant. `is_leaf` says that the applicant is in this very queue.
pub fn meters_of(policy: &QueuePolicy, identity: &Identity, namespace: &str, is_leaf: bool) -> Vec<MeterId> {
    let spent = |budget: &Arc<Budget>| Measure::Spent(budget.period);
    let mut meters: Vec<_> = policy.budget.iter().map(|budget| (None, spent(budget))).collect();
    if policy.limits.iter().any(|limit| limit.budget.is_some()) {
        let allowances = allowances(&policy.limits, identity, namespace).into_iter();
        meters.extend(allowances.filter_map(|it| Some((Some(it.subject), spent(it.budget.as_ref()?)))));
    }
    if let Some(faded) = policy.half_life.map(Measure::Faded) {
        meters.extend((!policy.path.is_root()).then_some((None, faded)));
        let is_by_user = is_leaf && policy.order == AppOrder::FairByUser;
        meters.extend(is_by_user.then(|| (Some(Subject::User(identity.user.clone())), faded)));
    }
    meters
        .into_iter()
        .map(|(subject, measure)| MeterId { queue: policy.path.clone(), subject, measure })
        .collect()
}

/// The budget of a queue that a meter counts for, if there is one.
pub fn budget_of(policy: &QueuePolicy, meter: &MeterId) -> Option<Arc<Budget>> {
    let nobody = Identity::anonymous;
    let budget = match &meter.subject {
        None => policy.budget.clone(),
        Some(subject) => {
            let (identity, namespace) = match subject {
                Subject::User(user) => (Identity { user: user.clone(), ..nobody() }, ""),
                Subject::Group(group) => (Identity { groups: vec![group.clone()], ..nobody() }, ""),
                Subject::Namespace(namespace) => (nobody(), namespace.as_str()),
            };
            allowances(&policy.limits, &identity, namespace)
                .into_iter()
                .find(|it| it.subject == *subject)?
                .budget
        }
    };
    budget.filter(|budget| meter.measure == Measure::Spent(budget.period))
}

/// Every measure that some queues, or the dynamic ones below them, may use.
pub(super) fn measures<'a>(queues: impl Iterator<Item = &'a Arc<QueuePolicy>>) -> BTreeSet<Measure> {
    let mut measures = BTreeSet::new();
    for policy in queues {
        let template = policy.child_template.iter().map(|it| (&it.budget, &it.limits));
        for (own, limits) in template.chain([(&policy.budget, &policy.limits)]) {
            let budgets = own.iter().chain(limits.iter().flat_map(|limit: &Limit| &limit.budget));
            measures.extend(budgets.map(|budget| Measure::Spent(budget.period)));
        }
        measures.extend(policy.half_life.map(Measure::Faded));
    }
    measures
}
