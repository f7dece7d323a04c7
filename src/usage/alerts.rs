//! The events that say that a budget is 80% spent, and that it is spent.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};

use crate::{
    api::{self, Kind, Queue, QueueKind},
    cluster::{Notice, ObjectId, Regarding, Shared, deadline},
    engine::{BudgetView, QueueView},
    model::{QueuePath, ResourceName, Subject, Timestamp},
    policy::Origin,
};

/// The rest follow in later rounds.
const EVENTS_PER_ROUND: usize = 20;

/// A mark that a budget of one size has reached in one period.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mark {
    queue: QueuePath,
    subject: Option<Subject>,
    resource: ResourceName,
    millihours: i128,
    period_ends: Timestamp,
    is_spent: bool,
}

/// The marks that have had their event. They are saved, so that a new leader does not repeat them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Announced(BTreeSet<Mark>);

impl Announced {
    /// The marks that are reached and have had no event, each with its note and the queue that it goes on.
    fn due(&self, queues: &BTreeMap<QueuePath, QueueView>) -> Vec<(Mark, String, QueuePath)> {
        let budgets = queues.values().flat_map(|queue| &queue.budgets);
        let figures = budgets.flat_map(|view| view.figures(view.as_of).map(move |figure| (view, figure)));
        let reached = figures.filter(|(_, it)| it.spent > 0.0 && it.share() >= BudgetView::WARNING);
        let marks = reached.filter_map(|(view, figure)| {
            let mark = Mark {
                queue: view.queue.clone(),
                subject: view.subject.clone(),
                resource: figure.name.clone(),
                millihours: view.budget.millihours[figure.name],
                period_ends: view.period_ends(),
                is_spent: figure.share() >= 1.0,
            };
            (!self.0.contains(&mark)).then(|| {
                // A dynamic queue has no object, so its events go to the nearest queue that has one.
                let is_declared = |path: &QueuePath| {
                    queues.get(path).is_some_and(|it| it.policy.origin == Origin::Declared)
                };
                let object =
                    std::iter::successors(Some(view.queue.clone()), QueuePath::parent).find(is_declared);
                (mark, view.sentence(&figure), object.unwrap_or_else(|| view.queue.clone()))
            })
        });
        marks.take(EVENTS_PER_ROUND).collect()
    }

    pub async fn announce(&mut self, shared: &Shared) {
        let now = Timestamp::now();
        self.0.retain(|mark| mark.period_ends > now);
        let due = self.due(&shared.queues.borrow());
        for (mark, note, path) in
            due.into_iter().filter(|(mark, ..)| mark.period_ends > now && shared.is_leader())
        {
            // `kubectl describe` finds events by UID.
            let stored =
                deadline(Api::<Queue>::all(shared.client.clone()).get_metadata_opt(path.as_str())).await;
            let Ok(uid) = stored.map(|stored| stored.and_then(|it| it.uid()).map(Into::into)) else { return };
            let object = ObjectId {
                api_version: api::API_VERSION,
                kind: QueueKind::KIND,
                namespace: None,
                name: path.into(),
                uid,
            };
            let reason = if mark.is_spent { "BudgetSpent" } else { "BudgetNearlySpent" };
            let regarding = Regarding::Object(Box::new(object));
            shared.recorder.record(Notice {
                regarding,
                is_warning: true,
                reason,
                action: "CountUsage",
                note,
            });
            self.0.insert(mark);
        }
    }
}
