//! Apache YuniKorn's formats: its `queues.yaml`, its REST objects, its events and its usage report.

pub mod events;
pub mod import;
pub mod rest;
pub mod summary;

use std::collections::BTreeMap;

use crate::model::{ResourceName, Timestamp, config::NodePolicy};

/// Resources in YuniKorn's names and units: `vcore` in millicores, `memory` in bytes. Shares of devices are
/// rounded up.
pub type Amounts = BTreeMap<String, i128>;

/// YuniKorn's name for CPU.
const VCORE: &str = "vcore";

pub fn resource_key(name: &ResourceName) -> &str {
    if *name == ResourceName::Cpu { VCORE } else { name.as_str() }
}

pub fn amounts<'a>(resources: impl Iterator<Item = (&'a ResourceName, i128)>) -> Amounts {
    let whole = |name: &ResourceName, amount: i128| -(-amount).div_euclid(name.reported_unit());
    resources.map(|(name, amount)| (resource_key(name).to_owned(), whole(name, amount))).collect()
}

/// YuniKorn refuses any other word. Without accelerators `Auto` spreads, so it counts as `fair`.
pub fn node_sort_policy(policy: NodePolicy) -> &'static str {
    match policy {
        NodePolicy::Auto | NodePolicy::Spread => "fair",
        NodePolicy::BinPack => "binpacking",
    }
}

/// Unix nanoseconds, which is how YuniKorn writes most times.
pub fn nanoseconds(time: Timestamp) -> i64 {
    time.as_nanosecond().try_into().unwrap_or(i64::MAX)
}

/// The keys of a queue's `properties`.
pub mod property {
    use std::time::Duration;

    pub const SORT_POLICY: &str = "application.sort.policy";
    pub const SORT_PRIORITY: &str = "application.sort.priority";
    pub const PRIORITY_POLICY: &str = "priority.policy";
    pub const PRIORITY_OFFSET: &str = "priority.offset";
    pub const PREEMPTION_POLICY: &str = "preemption.policy";
    pub const PREEMPTION_DELAY: &str = "preemption.delay";
    pub const QUOTA_DELAY: &str = "quota.preemption.delay";

    pub const DEFAULT_PREEMPTION_DELAY: Duration = Duration::from_secs(30);
}
