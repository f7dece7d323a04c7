//! The usage report of a finished application, and the meter that adds it up.
//!
//! Billing pipelines parse the report, so its form is frozen: `summary.schema.json` and a golden test pin it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amounts, resource_key};
use crate::{
    engine::AppView,
    model::{Assignment, Name, Resources, Timestamp},
};

/// What precedes the JSON in a log line.
pub const LOG_PREFIX: &str = "YK_APP_SUMMARY: ";
pub const SCHEMA: &str = include_str!("summary.schema.json");

/// Stands for the instance type of a node that has no such label.
const UNKNOWN: &str = "UNKNOWN";

/// Resource-seconds by instance type.
pub type Tracked = BTreeMap<Name, Amounts>;

/// What one application used. Times are Unix milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    #[serde(rename = "appID")]
    pub app_id: String,
    pub submission_time: i64,
    pub start_time: i64,
    pub finish_time: i64,
    pub user: String,
    pub queue: String,
    pub state: String,
    #[serde(rename = "rmID")]
    pub rm_id: String,
    #[serde(flatten)]
    pub usage: Usage,
    /// Present if something may be missing: a pod that was deleted, an eviction, or room that was kept, of which
    /// only an earlier leader knew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

/// Each second of a pod is in exactly one of the three.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    #[schemars(with = "BTreeMap<String, Amounts>")]
    pub resource_usage: Tracked,
    #[schemars(with = "BTreeMap<String, Amounts>")]
    pub preempted_resource: Tracked,
    #[schemars(with = "BTreeMap<String, Amounts>")]
    pub placeholder_resource: Tracked,
}

/// Adds up one application's usage as its pods end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meter {
    usage: Usage,
    /// For each resized pod, by UID: the seconds that its earlier sizes cover, and what they came to.
    resized: FxHashMap<Name, (i64, Amounts)>,
    /// The room that is kept for gang members on each instance type, and since when.
    #[serde(skip)]
    reserved: BTreeMap<Name, (Timestamp, Resources)>,
    /// In a saved meter, whether any room was being kept.
    was_reserving: bool,
}

impl Meter {
    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// A bound pod is about to hold another amount than `held`.
    pub fn resize(&mut self, uid: &Name, held: &Resources, assignment: &Assignment, at: Timestamp) {
        let (covered, total) = self.resized.entry(uid.clone()).or_default();
        let seconds = (whole_seconds(assignment.allocated_at, at) - *covered).max(0);
        accrue(total, held, seconds);
        *covered += seconds;
    }

    /// A copy to save, with the room that is kept counted up to `at`.
    pub fn as_of(&self, at: Timestamp) -> Self {
        let mut copy = Self { was_reserving: self.is_reserving(), ..self.clone() };
        copy.reserve(std::iter::empty(), at);
        copy
    }

    pub fn is_reserving(&self) -> bool {
        !self.reserved.is_empty()
    }

    pub fn was_reserving(&self) -> bool {
        self.was_reserving
    }

    /// Has a saved meter go on counting the room that is kept now.
    pub fn take_reservations(&mut self, other: &mut Self) {
        self.reserved = std::mem::take(&mut other.reserved);
    }

    pub fn end(
        &mut self,
        uid: &Name,
        held: &Resources,
        assignment: &Assignment,
        at: Timestamp,
        is_preempted: bool,
    ) {
        self.resize(uid, held, assignment, at);
        let (_, total) = self.resized.remove(uid).unwrap_or_default();
        let tracked =
            if is_preempted { &mut self.usage.preempted_resource } else { &mut self.usage.resource_usage };
        let sum = tracked.entry(instance_key(assignment.instance_type.as_ref())).or_default();
        for (name, amount) in total {
            let entry = sum.entry(name).or_default();
            *entry = entry.saturating_add(amount);
        }
    }

    /// From `at` on, this is all the room that is kept for gang members, each part with its instance type.
    pub fn reserve<'a>(
        &mut self,
        room: impl Iterator<Item = (Option<&'a Name>, &'a Resources)>,
        at: Timestamp,
    ) {
        let mut next = BTreeMap::<Name, (Timestamp, Resources)>::new();
        for (instance_type, resources) in room.filter(|(_, resources)| !resources.is_zero()) {
            next.entry(instance_key(instance_type)).or_insert((at, Resources::default())).1 += resources;
        }
        for (instance_type, (since, held)) in std::mem::take(&mut self.reserved) {
            let seconds = whole_seconds(since, at);
            // The fraction of a second is carried over, or frequent updates would round everything away.
            if let Some((next_since, _)) = next.get_mut(&instance_type) {
                *next_since = since + jiff::SignedDuration::from_secs(seconds);
            }
            accrue(self.usage.placeholder_resource.entry(instance_type).or_default(), &held, seconds);
        }
        self.reserved = next;
    }

    /// The report of a finished application, or `None` if it never ran.
    pub fn summary(&self, app: &AppView, rm_id: &str, incomplete: bool) -> Option<Summary> {
        let started_at = app.started_at?;
        Some(Summary {
            app_id: app.id.name.to_string(),
            submission_time: app.submitted_at.as_millisecond(),
            start_time: started_at.as_millisecond(),
            finish_time: app.finished_at?.max(started_at).as_millisecond(),
            user: app.identity.user.to_string(),
            queue: app.queue.as_ref().map(ToString::to_string).unwrap_or_default(),
            state: format!("{:?}", app.state),
            rm_id: rm_id.to_owned(),
            usage: self.usage.clone(),
            incomplete,
        })
    }
}

impl Summary {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a summary has only string keys")
    }
}

fn instance_key(instance_type: Option<&Name>) -> Name {
    instance_type.cloned().unwrap_or(Name::new_static(UNKNOWN))
}

fn whole_seconds(from: Timestamp, to: Timestamp) -> i64 {
    to.duration_since(from).as_secs().max(0)
}

fn accrue(total: &mut Amounts, held: &Resources, seconds: i64) {
    for (name, amount) in held.iter() {
        let entry = total.entry(resource_key(name).to_owned()).or_default();
        *entry = entry.saturating_add(amount.saturating_mul(seconds.into()) / name.reported_unit());
    }
}
