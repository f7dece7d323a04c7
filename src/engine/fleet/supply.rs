//! What the devices and the flavors of the nodes add to the fleet's capacity and to its classes' charges.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{
    constraints::{ClassId, ClassKey, NodeSet},
    devices::Devices,
    nodes::{NodeId, Nodes, Supply},
    search::Search,
};
use crate::{
    engine::keys::PodKey,
    model::{Name, Resources, config::Flavor, fleet::Node},
    policy::{NodeOwner, Tree},
};

/// The pods that devices and flavors have changed for.
#[derive(Default)]
pub struct Outdated {
    /// To be resolved and charged again, by UID. With `classes`, so are all that request extended resources.
    pub pods: BTreeSet<Name>,
    pub classes: bool,
    /// To be charged again.
    pub charges: Vec<PodKey>,
    pub have_devices_come_free: bool,
    pub work: usize,
}

/// What the pods of a class are charged beyond their request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChargeRange {
    /// Wherever they run.
    pub certain: Resources,
    /// Besides that, on some nodes or with some devices.
    pub possible: Resources,
}

impl ChargeRange {
    /// `None` if there is nothing beyond the request. `flavors` are its partition's, and need its `set`.
    pub fn of(
        class: &ClassKey,
        devices: &Devices,
        flavors: &[Flavor],
        nodes: &Nodes,
        set: Option<&NodeSet>,
    ) -> Option<Self> {
        let (mut least, mut most) = devices.charge_range(class.namespace(), &class.constraints.device_needs);
        least.raise_to(&class.request);
        most.raise_to(&least);
        let flavors: Vec<&Flavor> = flavors.iter().filter(|flavor| most.get(&flavor.resource) > 0).collect();
        for flavor in flavors {
            let infos = set.iter().flat_map(|set| set.bits().ones()).map(|index| &nodes[NodeId::at(index)]);
            let having = infos.filter(|info| info.allocatable.get(&flavor.resource) > 0);
            let mut matches = having.map(|info| info.supply.flavors.iter().any(|it| it.name == flavor.name));
            let Some(first) = matches.next() else { continue };
            let is_mixed = matches.any(|other| other != first);
            for (amounts, applies) in [(&mut least, first && !is_mixed), (&mut most, first || is_mixed)] {
                Flavor::add_names(std::slice::from_ref(flavor).iter().filter(|_| applies), amounts);
            }
        }
        let range =
            Self { possible: most.saturating_sub(&least), certain: least.saturating_sub(&class.request) };
        (range != Self::default()).then_some(range)
    }
}

pub fn supply_of(node: &Node, owner: &NodeOwner, tree: &Tree, devices: &Devices) -> Supply {
    let (own, network) = devices.supply(node);
    // A device plugin has the first word on the resources that it advertises.
    let without_plugins = |amounts: Resources| {
        amounts
            .iter()
            .filter(|(name, _)| node.allocatable.get(name) == 0)
            .map(|(name, it)| (name.clone(), it))
            .collect()
    };
    let flavors =
        owner.owner.iter().filter_map(|name| tree.partition(name)).flat_map(|partition| &partition.flavors);
    Supply {
        own: without_plugins(own),
        network: without_plugins(network),
        flavors: flavors.filter(|flavor| flavor.node_selector.matches(&node.labels)).cloned().collect(),
    }
}

/// Sums that are worked out again whenever a node or a device has changed.
#[derive(Clone, Default)]
pub struct Supplies {
    /// Of the partitions that reach network-attached devices, which belong to no one node.
    capacities: FxHashMap<Name, Resources>,
    ranges: FxHashMap<ClassId, ChargeRange>,
    /// There are device classes or flavors, so charges may depend on the placement.
    are_in_use: bool,
}

impl Supplies {
    #[inline]
    pub fn are_in_use(&self) -> bool {
        self.are_in_use
    }

    pub fn capacity(&self, partition: &str) -> Option<&Resources> {
        self.capacities.get(partition)
    }

    #[inline]
    pub fn range(&self, class: ClassId) -> Option<&ChargeRange> {
        self.are_in_use.then(|| self.ranges.get(&class))?
    }

    /// Returns whether the range of some class may have changed.
    pub fn refresh(&mut self, search: &mut Search<'_>) -> bool {
        let has_flavors = search.tree.partitions().any(|partition| !partition.flavors.is_empty());
        let were_in_use =
            std::mem::replace(&mut self.are_in_use, has_flavors || search.devices.has_classes());
        if !(were_in_use || self.are_in_use) {
            return false;
        }
        self.capacities = search
            .tree
            .partitions()
            .filter_map(|it| capacity(&it.name, search.nodes, search.devices))
            .collect();
        let old = std::mem::take(&mut self.ranges);
        search.constraints.class_ids().into_iter().for_each(|class| self.add_class(search, class));
        old != self.ranges
    }

    pub fn add_class(&mut self, search: &mut Search<'_>, id: ClassId) {
        if self.ranges.contains_key(&id) {
            return;
        }
        let (tree, partition) = (search.tree, search.constraints.class(id).key.partition.clone());
        let flavors = partition.and_then(|name| tree.partition(&name)).map_or(&[][..], |it| &it.flavors);
        let set = (!flavors.is_empty()).then(|| search.node_set(id).clone());
        let range = ChargeRange::of(
            search.constraints.class(id).key,
            search.devices,
            flavors,
            search.nodes,
            set.as_deref(),
        );
        self.ranges.extend(range.map(|range| (id, range)));
    }

    #[inline]
    pub fn remove_class(&mut self, id: ClassId) {
        if !self.ranges.is_empty() {
            self.ranges.remove(&id);
        }
    }
}

fn capacity(partition: &Name, nodes: &Nodes, devices: &Devices) -> Option<(Name, Resources)> {
    let owned = nodes.present().filter(|(_, info, _)| info.owner.owner.as_ref() == Some(partition));
    let mut capacity =
        Some(devices.network_supply(owned.map(|(.., node)| node))).filter(|it| !it.is_zero())?;
    capacity += &nodes.totals(partition)?.capacity;
    Some((partition.clone(), capacity))
}
