//! How many resource-hours a queue, or one subject in it, may use in each period.

use std::{collections::BTreeMap, fmt};

use jiff::{Span, civil::Date};
use serde::{Deserialize, Serialize};

use crate::model::{ResourceName, SECONDS_PER_HOUR, Timestamp, day_of, start_of};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Budget {
    pub period: Period,
    /// Thousandths of an hour of a core, a GiB or a device.
    pub millihours: BTreeMap<ResourceName, i128>,
    pub when_spent: WhenSpent,
}

impl Budget {
    /// In resource-seconds.
    pub fn limits(&self) -> impl Iterator<Item = (&ResourceName, f64)> {
        self.millihours
            .iter()
            .map(|(name, millihours)| (name, *millihours as f64 * SECONDS_PER_HOUR / 1000.0))
    }
}

/// A period of the calendar, in UTC. A week begins on Monday.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Period {
    Day,
    Week,
    #[default]
    Month,
    Quarter,
}

impl Period {
    fn first_day(self, time: Timestamp) -> Date {
        let day = day_of(time);
        match self {
            Self::Day => day,
            Self::Week => day.saturating_sub(Span::new().days(day.weekday().to_monday_zero_offset())),
            Self::Month => day.first_of_month(),
            Self::Quarter => day.first_of_month().saturating_sub(Span::new().months((day.month() - 1) % 3)),
        }
    }

    /// Of the period that holds `time`.
    pub fn start(self, time: Timestamp) -> Timestamp {
        start_of(self.first_day(time))
    }

    pub fn end(self, time: Timestamp) -> Timestamp {
        start_of(self.first_day(time).saturating_add(match self {
            Self::Day => Span::new().days(1),
            Self::Week => Span::new().weeks(1),
            Self::Month => Span::new().months(1),
            Self::Quarter => Span::new().months(3),
        }))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Quarter => "quarter",
        })
    }
}

/// What becomes of new pods that need a resource whose hours are spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WhenSpent {
    #[default]
    Wait,
    /// They run after all others, and are preemptible.
    Preemptible,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        for (period, time, start, end) in [
            (Period::Day, "2028-02-29T23:59:59Z", "2028-02-29", "2028-03-01"),
            (Period::Week, "2030-01-06T12:00:00Z", "2029-12-31", "2030-01-07"),
            (Period::Week, "2030-01-07T00:00:00Z", "2030-01-07", "2030-01-14"),
            (Period::Month, "2030-01-31T12:00:00Z", "2030-01-01", "2030-02-01"),
            (Period::Quarter, "2030-12-31T12:00:00Z", "2030-10-01", "2031-01-01"),
            (Period::Quarter, "2030-04-01T00:00:00Z", "2030-04-01", "2030-07-01"),
        ] {
            let found =
                [Period::start, Period::end].map(|bound| day_of(bound(period, time.parse().unwrap())));
            assert_eq!(found.map(|day| day.to_string()), [start, end], "{period} at {time}");
        }
    }
}
