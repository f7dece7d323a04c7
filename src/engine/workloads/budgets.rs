//! PodDisruptionBudgets, by the pods that they cover.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{DisruptionBudget, Name, ObjectRef, Pod};

#[derive(Clone, Default)]
pub struct Budgets {
    by_namespace: BTreeMap<Name, BTreeMap<Name, Arc<DisruptionBudget>>>,
}

impl Budgets {
    pub(super) fn set(&mut self, id: &ObjectRef, budget: Option<Arc<DisruptionBudget>>) {
        let budgets = self.by_namespace.entry(id.namespace.clone()).or_default();
        budgets.remove(&id.name);
        budgets.extend(budget.map(|budget| (id.name.clone(), budget)));
        if budgets.is_empty() {
            self.by_namespace.remove(&id.namespace);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<DisruptionBudget>> {
        self.by_namespace.values().flat_map(BTreeMap::values)
    }

    pub fn covering<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a DisruptionBudget> {
        let budgets = self.by_namespace.get(&pod.id.namespace).into_iter().flat_map(BTreeMap::values);
        budgets.map(|it| &**it).filter(|it| it.selector.as_ref().is_some_and(|it| it.matches(&pod.labels)))
    }
}
