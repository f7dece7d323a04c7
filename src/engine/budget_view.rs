//! What the engine publishes of a budget, and the words that every place uses for it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    QueuePath, ResourceName, ResourceSeconds, Resources, SECONDS_PER_HOUR, Subject, Timestamp, config::Budget,
};

/// A view is published at each change, at each mark and once a minute. In between, spending follows from `held`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetView {
    pub queue: QueuePath,
    /// `None` for the queue's own.
    pub subject: Option<Subject>,
    pub budget: Arc<Budget>,
    pub spent: ResourceSeconds,
    pub held: Resources,
    pub as_of: Timestamp,
}

/// One resource of a budget, in resource-hours.
pub struct BudgetFigure<'a> {
    pub name: &'a ResourceName,
    pub spent: f64,
    pub hours: f64,
}

impl BudgetFigure<'_> {
    /// A budget of nothing is wholly spent.
    pub fn share(&self) -> f64 {
        if self.hours > 0.0 { self.spent / self.hours } else { 1.0 }
    }

    /// Rounded down to a thousandth, so that a budget which is shown as spent is spent.
    pub fn shown_spent(&self) -> f64 {
        (self.spent * 1000.0 + 1e-9).floor() / 1000.0
    }
}

impl BudgetView {
    /// The share that is spent when the first event is raised.
    pub const WARNING: f64 = 0.8;

    pub fn period_ends(&self) -> Timestamp {
        self.budget.period.end(self.as_of)
    }

    pub fn figures(&self, now: Timestamp) -> impl Iterator<Item = BudgetFigure<'_>> {
        let mut spent = self.spent.clone();
        spent.accrue(
            &self.held,
            now.min(self.period_ends()).duration_since(self.as_of).as_secs_f64().max(0.0),
        );
        // The margin keeps rounding from leaving a budget just short of the mark at which it was published.
        self.budget.millihours.iter().map(move |(name, millihours)| BudgetFigure {
            name,
            spent: spent.get(name) / SECONDS_PER_HOUR * (1.0 + 1e-12),
            hours: *millihours as f64 / 1000.0,
        })
    }

    pub fn sentence(&self, figure: &BudgetFigure<'_>) -> String {
        let owner = self.subject.as_ref().map(|subject| format!("{subject} in ")).unwrap_or_default();
        let (BudgetFigure { name, hours, .. }, percent) = (figure, (figure.share() * 100.0).floor());
        format!(
            "{owner}queue {} has spent {} of its {hours} {name}-hours ({percent}%) for the {} that ends at {}",
            self.queue,
            figure.shown_spent(),
            self.budget.period,
            self.period_ends(),
        )
    }
}
