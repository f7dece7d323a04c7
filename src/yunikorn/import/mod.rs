//! Turns a YuniKorn configuration into Queues and Partitions that behave the same, and says where they cannot.

mod access;
mod properties;
mod quantities;
mod queues;
mod rules;
mod schema;
mod source;
#[cfg(test)]
mod tests;
mod values;

use std::{fmt::Display, sync::Arc};

use crate::{
    api,
    model::{
        Name, QueuePath, ResourceName,
        config::{Configuration, NodeOrder, NodePolicy, PartitionSpec},
    },
    policy::{Usage, validate},
};

/// The largest input, before and after it is unzipped.
pub const MAX_MIB: usize = 16;

#[derive(Debug)]
pub struct Import {
    pub configuration: Configuration,
    /// Everything that does not carry over exactly.
    pub warnings: Vec<String>,
}

impl Import {
    /// Queues come first and parents before children, so that one `kubectl apply` is accepted in order.
    pub fn to_yaml(&self) -> Result<String, serde_saphyr::ser::Error> {
        let Configuration { queues, partitions, .. } = &self.configuration;
        let queues =
            queues.iter().map(|(path, spec)| serde_saphyr::to_string(&api::Queue::from_model(path, spec)));
        let partitions = partitions
            .iter()
            .map(|(name, spec)| serde_saphyr::to_string(&api::Partition::from_model(name, spec)));
        Ok(queues.chain(partitions).collect::<Result<Vec<_>, _>>()?.join("---\n"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}")]
    Unreadable(String),
    #[error("{}", .0.join("; "))]
    Invalid(Vec<String>),
}

/// Reads a `queues.yaml`, or the ConfigMaps or Helm values that hold one.
pub fn import(bytes: &[u8]) -> Result<Import, ImportError> {
    let mut report = Report::default();
    let file = source::read(bytes, &mut report).map_err(ImportError::Unreadable)?;
    let mut configuration = Configuration::default();
    for partition in &file.partitions {
        convert_partition(partition, &mut configuration, &mut report);
    }
    if file.extra.or(file.deadlockdetectionenabled).or(file.deadlocktimeoutseconds).is_some() {
        report.warn("extra and deadlock settings", "are left out; they are no part of the queues");
    }
    if file.partitions.is_empty() {
        report.fault("partitions", "there are none; a queues.yaml lists at least one");
    }
    // Reading the objects back applies the limits and the spelling rules that `kubectl apply` will meet.
    let queues =
        configuration.queues.iter().map(|(path, spec)| api::Queue::from_model(path, spec).to_model());
    let partitions =
        configuration.partitions.iter().map(|(name, it)| api::Partition::from_model(name, it).to_model());
    let mut findings: Vec<_> = queues.chain(partitions).filter_map(Result::err).flatten().collect();
    if findings.is_empty() {
        findings = validate(&configuration, &Usage::default());
    }
    for finding in findings {
        if finding.is_error() { &mut report.faults } else { &mut report.warnings }.push(finding.to_string());
    }
    match report.faults.is_empty() {
        true => Ok(Import { configuration, warnings: report.warnings }),
        false => Err(ImportError::Invalid(report.faults)),
    }
}

/// What was found on the way. Conversion goes on after a fault, so that one run names them all.
#[derive(Default)]
struct Report {
    faults: Vec<String>,
    warnings: Vec<String>,
}

impl Report {
    fn fault(&mut self, place: impl Display, what: impl Display) {
        self.faults.push(format!("{place}: {what}"));
    }

    fn warn(&mut self, place: impl Display, what: impl Display) {
        self.warnings.push(format!("{place}: {what}"));
    }
}

fn convert_partition(partition: &schema::Partition, configuration: &mut Configuration, report: &mut Report) {
    let written =
        partition.name.as_deref().filter(|name| !name.is_empty()).unwrap_or(QueuePath::DEFAULT_PARTITION);
    let place = format!("partition {written}");
    if let Err(fault) = queues::check_name(written) {
        return report.fault("partitions", format_args!("one {fault}"));
    }
    // `root` is the default partition's root, so no other partition can have that name.
    let name: Name = match queues::object_segment(written) {
        name if name == "root" => "root-partition".into(),
        name => name.into(),
    };
    if configuration.partitions.contains_key(&name) {
        return report.fault(place, format_args!("another partition has the name {name} too"));
    }
    if !name.eq_ignore_ascii_case(written) {
        report.warn(&place, format_args!("is now named {name}"));
    }
    if name != QueuePath::DEFAULT_PARTITION {
        report.warn(
            &place,
            format_args!("its queues start with {name} in place of root, and it has no nodes until you set its nodeSelector"),
        );
    }
    if partition.statedumpfilepath.is_some() {
        report
            .warn(&place, "statedumpfilepath is ignored; only LARCH_STATE_DUMP_LOCATION says where dumps go");
    }
    if let Some(resolver) = partition.usergroupresolver.r#type.as_deref().filter(|kind| !kind.is_empty()) {
        report.warn(
            &place,
            format_args!("the group resolver {resolver:?} is left out; groups come from Kubernetes"),
        );
    }
    let spellings = queues::convert(partition, &QueuePath::root_of(&name), configuration, report);
    let spec = PartitionSpec {
        node_order: node_order(&partition.nodesortpolicy, &place, report),
        preemption: partition.preemption.enabled.unwrap_or(true),
        placement_rules: rules::convert(&partition.placementrules, &place, &spellings, configuration, report),
        ..PartitionSpec::default()
    };
    configuration.partitions.insert(name, Arc::new(spec));
}

fn node_order(policy: &schema::NodeSortPolicy, place: &str, report: &mut Report) -> NodeOrder {
    let mut order = NodeOrder { policy: NodePolicy::Spread, ..NodeOrder::default() };
    match policy.r#type.as_deref().unwrap_or_default() {
        "" | "fair" => {}
        "binpacking" => order.policy = NodePolicy::BinPack,
        other => {
            report.fault(place, format_args!("nodesortpolicy.type is {other:?}; write fair or binpacking"))
        }
    }
    let mut weights = Vec::<(ResourceName, f64)>::new();
    for (key, &weight) in &policy.resourceweights {
        if !(weight.is_finite() && weight >= 0.0) {
            report.fault(place, format_args!("the weight of {key} is {weight}; write 0 or more"));
        } else if let Some(name) =
            quantities::resource_name(key, format_args!("{place}: resourceweights"), report)
        {
            weights.push((name, weight));
        }
    }
    weights.sort_by(|(a, _), (b, _)| a.cmp(b));
    if weights.iter().any(|(_, weight)| *weight > 0.0) {
        order.weights = weights;
    } else if !policy.resourceweights.is_empty() {
        report.warn(place, "no resource has a positive weight, so cpu and memory weigh 1");
    }
    order
}
