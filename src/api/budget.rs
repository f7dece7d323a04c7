//! A Queue's `budget`, and what its status says of it. The comments on the fields are what `kubectl explain` prints.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reader::{Quantities, Reader, unless_default};
use crate::model::config::{self, Field, Period, WhenSpent};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a map of period, hours and whenSpent")]
pub struct Budget {
    /// When the hours start again, in UTC. A Week begins on Monday. The default is Month.
    #[schemars(with = "Option<String>", extend("enum" = ["Day", "Week", "Month", "Quarter"]))]
    pub period: Option<Period>,
    /// The resource-hours for each period: hours of a core, of a GiB or of a device.
    pub hours: Option<Quantities>,
    /// Whether new pods that need a spent resource wait (the default), or run last as preemptible pods. Running
    /// pods go on either way, but are the first victims.
    #[schemars(with = "Option<String>", extend("enum" = ["Wait", "Preemptible"]))]
    pub when_spent: Option<WhenSpent>,
}

impl Budget {
    pub(super) fn read(self, reader: &mut Reader, at: &Field) -> Arc<config::Budget> {
        if self.hours.as_ref().is_none_or(|hours| *hours == Quantities::default()) {
            let message = "the budget bounds nothing. Give it hours, such as {nvidia.com/gpu: 5000}.";
            reader.fault(at.clone(), message.to_owned());
        }
        Arc::new(config::Budget {
            period: self.period.unwrap_or_default(),
            millihours: reader.millihours(self.hours, &at.key("hours")),
            when_spent: self.when_spent.unwrap_or_default(),
        })
    }
}

impl From<&Arc<config::Budget>> for Budget {
    fn from(budget: &Arc<config::Budget>) -> Self {
        let hours = Some(Quantities::of_thousandths(&budget.millihours));
        Self { period: Some(budget.period), hours, when_spent: unless_default(budget.when_spent) }
    }
}

/// How much of a budget is spent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetStatus {
    /// The user, group or namespace whose budget it is. Absent for the queue's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The resource-hours for each period.
    pub hours: BTreeMap<String, f64>,
    /// The resource-hours that have been used in this period.
    pub spent: BTreeMap<String, f64>,
    /// When the hours start again.
    #[schemars(extend("format" = "date-time"))]
    pub period_ends: String,
}
