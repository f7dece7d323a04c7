//! The spec of a Partition: its nodes, and the rules that place its pods.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Audience;
use crate::model::{Name, QueuePath, ResourceName, Resources, Selector};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PartitionSpec {
    /// Without one, `default` has the nodes that no other claims, and any other partition has none.
    pub node_selector: Option<Selector>,
    pub node_order: NodeOrder,
    /// Node labels, from the widest domain to the narrowest.
    pub topology: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flavors: Vec<Flavor>,
    pub reservations: ReservationSettings,
    pub preemption: bool,
    /// Whether gang members that do not exist yet are shown to autoscalers as placeholder pods.
    pub placeholders: bool,
    /// How long a gang may lack a member before the others are evicted, so that it is placed again whole.
    pub repair_timeout: Option<Duration>,
    /// How fast past use fades from fair shares. Without one, they count only what is held now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub half_life: Option<Duration>,
    /// See [`Self::rules`].
    pub placement_rules: Vec<PlacementRule>,
}

impl Default for PartitionSpec {
    fn default() -> Self {
        Self {
            node_selector: None,
            node_order: NodeOrder::default(),
            topology: Vec::new(),
            flavors: Vec::new(),
            reservations: ReservationSettings::default(),
            preemption: true,
            placeholders: false,
            repair_timeout: None,
            half_life: None,
            placement_rules: Vec::new(),
        }
    }
}

impl PartitionSpec {
    /// The rules in force. Without any, a pod gets the queue that it asks for, else one for its namespace.
    pub fn rules(&self, root: &QueuePath) -> Vec<PlacementRule> {
        if !self.placement_rules.is_empty() {
            return self.placement_rules.clone();
        }
        vec![
            PlacementRule { queue: "{requested}".into(), is_final: true, ..PlacementRule::default() },
            PlacementRule {
                queue: format!("{root}.{{namespace}}"),
                create: Create::Leaf,
                ..PlacementRule::default()
            },
        ]
    }
}

/// A name of its own for one resource on some nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flavor {
    pub name: ResourceName,
    pub resource: ResourceName,
    pub node_selector: Selector,
}

impl Flavor {
    /// Repeats the amount of each flavor's resource under the flavor's name.
    pub fn add_names<'a>(flavors: impl IntoIterator<Item = &'a Self>, amounts: &mut Resources) {
        for Self { name, resource, .. } in flavors {
            amounts.set(
                name,
                amounts.get(name).max(amounts.get(resource).saturating_mul(name.unit()) / resource.unit()),
            );
        }
    }
}

/// Whether room is kept for the first jobs in order that cannot run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReservationSettings {
    pub enabled: bool,
    /// See [`Self::max_idle_or_default`].
    pub max_idle: Option<Duration>,
}

impl Default for ReservationSettings {
    fn default() -> Self {
        Self { enabled: true, max_idle: None }
    }
}

impl ReservationSettings {
    const DEFAULT_MAX_IDLE: Duration = Duration::from_secs(24 * 3600);

    /// How long a reservation may gain nothing before it lapses.
    pub fn max_idle_or_default(&self) -> Duration {
        self.max_idle.unwrap_or(Self::DEFAULT_MAX_IDLE)
    }
}

/// Which of the nodes that fit a pod gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeOrder {
    /// The default is left out, so that a version without `Auto` can read a saved tree during an upgrade.
    #[serde(skip_serializing_if = "NodePolicy::is_default")]
    pub policy: NodePolicy,
    /// Sorted by name, finite and not negative; at least one is positive.
    pub weights: Vec<(ResourceName, f64)>,
}

impl Default for NodeOrder {
    fn default() -> Self {
        Self {
            policy: NodePolicy::default(),
            weights: vec![(ResourceName::Cpu, 1.0), (ResourceName::Memory, 1.0)],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NodePolicy {
    /// The node where a pod strands the least of the accelerators. Pods without any are spread.
    #[default]
    Auto,
    /// The least used node.
    Spread,
    /// The most used node.
    BinPack,
}

impl NodePolicy {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlacementRule {
    /// A path whose segments may be variables, as written.
    pub queue: String,
    pub create: Create,
    /// If the rule applies and its queue cannot take the application, no later rule is tried.
    #[serde(rename = "final")]
    pub is_final: bool,
    pub when: Option<Audience>,
    pub unless: Option<Audience>,
}

/// How much of its path a rule may create.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Create {
    #[default]
    Never,
    Leaf,
    Path,
}
