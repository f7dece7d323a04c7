//! The topology domains that a gang is tried in.

use super::nodes::place_within;
use crate::{
    engine::{
        fleet::{Domain, Placement},
        plan::pod_set::PodSet,
        queues::ratio,
        trial::Trial,
    },
    model::{Labels, Name, ResourceName, Resources},
};

/// Places every member in the narrowest domain that holds them, and of those in the tightest.
pub fn place(trial: &mut Trial<'_>, set: &PodSet) -> Option<Vec<Placement>> {
    let room = set.room();
    for keys in levels(trial, set) {
        if keys.is_empty() {
            return place_within(trial, set, &Labels::default());
        }
        let mut roomy: Vec<(f64, Labels)> = Vec::new();
        for domain in trial.domains(&set.partition, &keys).iter().filter(|it| may_use(set, it)) {
            roomy.extend(tightness(trial, domain, &room).map(|fraction| (fraction, domain.labels.clone())));
        }
        // The sort is stable, so equal domains go by name.
        roomy.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        if let Some(nodes) = roomy.iter().find_map(|(_, labels)| place_within(trial, set, labels)) {
            return Some(nodes);
        }
    }
    None
}

/// The domains that the gang's own declaration names, by name, and then anywhere if that is allowed.
pub fn domains(trial: &mut Trial<'_>, set: &PodSet) -> Vec<Labels> {
    let Some(topology) = &set.topology else { return vec![Labels::default()] };
    let all = trial.domains(&set.partition, std::slice::from_ref(&topology.key));
    let named = all.iter().filter(|domain| may_use(set, domain)).map(|domain| domain.labels.clone());
    named.chain((!topology.required).then(Labels::default)).collect()
}

/// Running members settle the value of the label that the gang names.
fn may_use(set: &PodSet, domain: &Domain) -> bool {
    let mut joined = set.joins.iter().flat_map(Labels::iter);
    joined.all(|(key, value)| domain.labels.get(key).is_none_or(|own| own == value))
}

/// The sets of label keys that make a domain, the narrowest first. The empty one stands for any node.
fn levels(trial: &Trial<'_>, set: &PodSet) -> Vec<Vec<Name>> {
    let partition = trial.queues().tree().partition(&set.partition).filter(|_| set.members.len() > 1);
    let topology = partition.map_or(&[][..], |partition| &partition.topology);
    // A rack's name need be unique only within its zone, so each level includes the wider ones.
    let own_levels = (0..=topology.len()).rev().map(|depth| topology[..depth].to_vec());
    let mut levels: Vec<Vec<Name>> = Vec::new();
    if let Some(named) = &set.topology {
        for mut keys in own_levels.clone() {
            keys.extend((!keys.contains(&named.key)).then(|| named.key.clone()));
            levels.push(keys);
        }
    }
    levels.extend(own_levels.filter(|_| set.topology.as_ref().is_none_or(|named| !named.required)));
    levels.dedup();
    levels
}

/// How much of a domain's free room the gang would take, if it has enough. Accelerators count before the rest.
fn tightness(trial: &mut Trial<'_>, domain: &Domain, room: &Resources) -> Option<f64> {
    trial.spend(domain.nodes.len());
    let fraction = |(name, amount): (&ResourceName, i128)| {
        let free: i128 = domain.nodes.iter().map(|&node| trial.fleet().available(node, name).max(0)).sum();
        (amount <= free).then(|| (name.is_extended(), ratio(amount, free)))
    };
    let fractions: Vec<(bool, f64)> = room.iter().map(fraction).collect::<Option<_>>()?;
    let tightest = fractions.into_iter().max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    Some(tightest.map_or(0.0, |(_, fraction)| fraction))
}
