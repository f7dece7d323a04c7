//! The routes about the cluster as a whole.

use std::collections::BTreeMap;

use super::{Call, Refusal, Store, percent};
use crate::{
    engine::PartitionView,
    http::store::{SAMPLE_PERIOD, Sample},
    model::{QueuePath, Resources, go_duration},
    policy::PartitionPolicy,
    yunikorn::{
        amounts, nanoseconds, node_sort_policy, resource_key,
        rest::{
            ApplicationHistory, ClusterInfo, ContainerHistory, HealthCheck, HealthInfo, NodeSortingPolicy,
            PartitionCapacity, PartitionInfo, Tags,
        },
    },
};

pub fn clusters(store: &Store, call: &Call) -> Result<Vec<ClusterInfo>, Refusal> {
    let build = [("buildVersion", env!("CARGO_PKG_VERSION")), ("rmId", call.settings.rm_id.as_str())];
    let info = |partition: &PartitionView| ClusterInfo {
        start_time: nanoseconds(store.started_at),
        rm_build_information: vec![build.map(|(key, value)| (key.to_owned(), value.to_owned())).into()],
        partition: partition.name.to_string(),
        cluster_name: "kubernetes",
    };
    Ok(store.partitions.values().map(info).collect())
}

pub fn partitions(store: &Store, call: &Call) -> Result<Vec<PartitionInfo>, Refusal> {
    let info = |view: &PartitionView| {
        let policy = store.tree.partition(&view.name)?;
        let mut applications = BTreeMap::from([("total".to_owned(), 0)]);
        for record in store.applications.values().filter(|record| record.partition() == view.name) {
            for key in [format!("{:?}", record.view.state), "total".to_owned()] {
                *applications.entry(key).or_default() += 1;
            }
        }
        let weights = policy.node_order.weights.iter();
        let mut queues = store.tree.queues().filter(|queue| queue.path.is_within(&policy.root));
        Some(PartitionInfo {
            cluster_id: call.settings.rm_id.to_string(),
            name: view.name.to_string(),
            capacity: PartitionCapacity {
                capacity: amounts(view.capacity.iter()),
                used_capacity: amounts(view.allocated.iter()),
                utilization: percent(&view.allocated, view.capacity.iter()),
            },
            node_sorting_policy: NodeSortingPolicy {
                r#type: node_sort_policy(policy.node_order.policy),
                resource_weights: weights
                    .map(|(name, weight)| (resource_key(name).into(), *weight))
                    .collect(),
            },
            preemption_enabled: policy.preemption,
            quota_preemption_enabled: policy.preemption && queues.any(|queue| queue.quota_delay.is_some()),
            total_nodes: view.nodes,
            applications,
            total_containers: store.queue(&policy.root).map_or(0, |root| root.running_pods),
            state: if policy.draining { "Draining" } else { "Active" },
            last_state_transition_time: nanoseconds(store.started_at),
            properties: properties(policy),
        })
    };
    Ok(store.partitions.values().filter_map(info).collect())
}

fn properties(policy: &PartitionPolicy) -> Tags {
    [
        ("nodeOrder.policy", Some(format!("{:?}", policy.node_order.policy))),
        ("topology", (!policy.topology.is_empty()).then(|| policy.topology.join(","))),
        ("reservations.enabled", Some(policy.reservations.enabled.to_string())),
        ("reservations.maxIdle", Some(go_duration(policy.reservations.max_idle_or_default()))),
        ("gangs.repairTimeout", policy.repair_timeout.map(go_duration)),
    ]
    .into_iter()
    .filter_map(|(field, value)| Some((format!("larch.dev/{field}"), value?)))
    .collect()
}

/// Counted from the newest sample, so that the list always ends with it.
fn by_the_minute(store: &Store) -> impl Iterator<Item = &Sample> {
    store.history.iter().rev().step_by((60 / SAMPLE_PERIOD.as_secs()) as usize).rev()
}

pub fn application_history(store: &Store, _: &Call) -> Result<Vec<ApplicationHistory>, Refusal> {
    let entry = |sample: &Sample| ApplicationHistory {
        timestamp: nanoseconds(sample.at),
        total_applications: sample.running_applications.to_string(),
    };
    Ok(by_the_minute(store).map(entry).collect())
}

pub fn container_history(store: &Store, _: &Call) -> Result<Vec<ContainerHistory>, Refusal> {
    let entry = |sample: &Sample| ContainerHistory {
        timestamp: nanoseconds(sample.at),
        total_containers: sample.running_pods.to_string(),
    };
    Ok(by_the_minute(store).map(entry).collect())
}

pub fn health(store: &Store, _: &Call) -> Result<HealthInfo, Refusal> {
    let negative = |resources: &Resources| resources.iter().any(|(_, amount)| amount < 0);
    let queues = store.queues.iter().filter(|(_, queue)| negative(&queue.view.allocated));
    let nodes = store.nodes.iter().filter(|(_, node)| negative(&node.used));

    let mut recount = BTreeMap::<QueuePath, Resources>::new();
    for app in store.applications.values() {
        *recount.entry(QueuePath::root_of(app.partition())).or_default() += &app.view.allocated;
    }
    let mut roots = store.queues.iter().filter(|(path, _)| path.is_root());
    let drifted = roots.find(|(path, root)| recount.remove(path).unwrap_or_default() != root.view.allocated);

    let orphans = store.pods.values().map(|record| &record.view).filter(|pod| {
        pod.application.as_ref().is_some_and(|application| !store.applications.contains_key(application))
    });
    let health_checks = vec![
        check("Negative resources", "No queue holds a negative amount", queues.map(|(path, _)| path)),
        check("Negative resources", "No node holds a negative amount", nodes.map(|(name, _)| name)),
        check(
            "Consistency of data",
            "Each partition holds what its applications do",
            drifted.map(|(path, _)| path),
        ),
        check(
            "Orphan allocation on app check",
            "Each pod's application is known",
            orphans.map(|pod| &pod.pod.id),
        ),
    ];
    Ok(HealthInfo { healthy: health_checks.iter().all(|check| check.succeeded), health_checks })
}

fn check<T: ToString>(
    name: &'static str,
    description: &'static str,
    faulty: impl IntoIterator<Item = T>,
) -> HealthCheck {
    let faulty = super::texts(faulty.into_iter().take(10));
    HealthCheck { name, succeeded: faulty.is_empty(), description, diagnosis_message: faulty.join(", ") }
}
