//! Use over time. It is counted in cores, GiB and whole devices, not in the amounts of [`Resources`].

use std::{collections::BTreeMap, ops::AddAssign};

use jiff::{civil::Date, tz::Offset};
use serde::{Deserialize, Serialize};

use super::{ResourceName, Resources, Timestamp};

pub const SECONDS_PER_HOUR: f64 = 3600.0;

/// Resource-seconds by resource. A resource that is not listed is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<ResourceName, f64>", into = "BTreeMap<ResourceName, f64>")]
pub struct ResourceSeconds(
    /// Sorted by name.
    Vec<(ResourceName, f64)>,
);

impl ResourceSeconds {
    /// What holding something for a time comes to.
    pub fn of(held: &Resources, seconds: f64) -> Self {
        let mut sum = Self::default();
        sum.accrue(held, seconds);
        sum
    }

    pub fn get(&self, name: &ResourceName) -> f64 {
        self.0.iter().find(|(known, _)| known == name).map_or(0.0, |(_, seconds)| *seconds)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ResourceName, f64)> {
        self.0.iter().map(|(name, seconds)| (name, *seconds))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, name: &ResourceName, seconds: f64) {
        match self.0.binary_search_by(|(known, _)| known.cmp(name)) {
            Ok(index) => self.0[index].1 += seconds,
            Err(index) => self.0.insert(index, (name.clone(), seconds)),
        }
    }

    /// Adds what `held` comes to in `seconds`, which may be negative. A pod's slot on its node is not counted.
    pub fn accrue(&mut self, held: &Resources, seconds: f64) {
        for (name, amount) in held.iter().filter(|(name, _)| **name != ResourceName::Pods && seconds != 0.0) {
            self.add(name, amount as f64 / name.hour_unit() * seconds);
        }
    }

    pub fn scale(&mut self, factor: f64) {
        self.0.iter_mut().for_each(|(_, seconds)| *seconds *= factor);
    }

    /// Raises each resource to at least its figure in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, seconds) in other.iter() {
            self.add(name, (seconds - self.get(name)).max(0.0));
        }
    }

    /// In hours, to nine places, without those that come to nothing.
    pub fn to_hours(&self) -> BTreeMap<String, f64> {
        let hours = |seconds: f64| (seconds / SECONDS_PER_HOUR * 1e9).round() / 1e9;
        let all = self.iter().map(|(name, seconds)| (name.to_string(), hours(seconds)));
        all.filter(|(_, hours)| *hours > 0.0).collect()
    }
}

impl AddAssign<&Self> for ResourceSeconds {
    fn add_assign(&mut self, other: &Self) {
        other.iter().for_each(|(name, seconds)| self.add(name, seconds));
    }
}

impl From<BTreeMap<ResourceName, f64>> for ResourceSeconds {
    fn from(seconds: BTreeMap<ResourceName, f64>) -> Self {
        Self(seconds.into_iter().collect())
    }
}

impl From<ResourceSeconds> for BTreeMap<ResourceName, f64> {
    fn from(seconds: ResourceSeconds) -> Self {
        seconds.0.into_iter().collect()
    }
}

/// Days are those of UTC.
pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

pub fn start_of(day: Date) -> Timestamp {
    let beyond_range = if day.year() < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Offset::UTC.to_timestamp(day.into()).unwrap_or(beyond_range)
}

pub fn next_day(day: Date) -> Date {
    day.tomorrow().unwrap_or(day)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::amounts;

    #[test]
    fn hours_are_of_cores_gibibytes_and_devices() {
        let held = amounts("cpu=500m memory=2Gi ephemeral-storage=512Mi nvidia.com/gpu=3 pods=1");
        let hours = serde_json::json!(ResourceSeconds::of(&held, 7200.0).to_hours());
        let expected = r#"{"cpu":1.0,"ephemeral-storage":1.0,"memory":4.0,"nvidia.com/gpu":6.0}"#;
        assert_eq!(hours.to_string(), expected);
    }
}
