//! YuniKorn's `/ws/v1` routes, answered from the store.

mod applications;
mod cluster;
mod config;
mod nodes;
mod queues;
mod usage;

use super::{
    Store,
    reply::Refusal,
    routes::{Call, Routes},
};
use crate::{
    engine::{PartitionView, QueueView},
    model::{QueuePath, ResourceName, Resources},
    yunikorn::{Amounts, amounts},
};

pub fn add(routes: &mut Routes) {
    routes.view("/ws/v1/clusters", "The scheduler's version and start time", cluster::clusters);
    routes.view("/ws/v1/partitions", "Every partition", cluster::partitions);
    routes.view("/ws/v1/history/apps", "Running applications, by the minute", cluster::application_history);
    routes.view("/ws/v1/history/containers", "Running pods, by the minute", cluster::container_history);
    routes.view("/ws/v1/scheduler/healthcheck", "A recount of the accounts", cluster::health);
    routes.view("/ws/v1/scheduler/node-utilizations", "Nodes by how full they are", nodes::utilizations);
    config::add(routes);

    let of = |rest| format!("/ws/v1/partition/{{partition}}/{rest}");
    routes.view(&of("placementrules"), "The placement rules", config::rules);
    routes.view(&of("queues"), "The whole tree", queues::tree);
    routes.view(&of("queue/{queue}?subtree"), "One queue, with all below it if asked", queues::one);
    routes.view(&of("queue/{queue}/applications"), "A queue's applications", applications::list);
    routes.view(&of("queue/{queue}/applications/{state}?status"), "The same, by state", applications::list);
    routes.view(
        &of("applications/{state}?status"),
        "Active, rejected or completed applications",
        applications::list,
    );
    routes.view(&of("application/{application}?namespace"), "One application", applications::one);
    routes.view(
        &of("queue/{queue}/application/{application}?namespace"),
        "One application",
        applications::one,
    );
    routes.view(&of("nodes"), "Every node", nodes::list);
    routes.view(&of("node/{node}"), "One node", nodes::one);
    routes.view(&of("usage/users"), "What each user holds", usage::users);
    routes.view(&of("usage/user/{user}"), "What one user holds", usage::user);
    routes.view(&of("usage/groups"), "What each group with a limit holds", usage::groups);
    routes.view(&of("usage/group/{group}"), "What one group holds", usage::group);
}

/// The partition that the request names.
fn partition<'a>(store: &'a Store, call: &Call) -> Result<&'a PartitionView, Refusal> {
    let name = call.text("partition").to_ascii_lowercase();
    store.partitions.get(name.as_str()).ok_or_else(|| Refusal::not_found("Partition not found"))
}

/// The queue that the request names. In any partition, `root` also means that partition's root.
fn queue<'a>(store: &'a Store, call: &Call) -> Result<&'a QueueView, Refusal> {
    let root = QueuePath::root_of(&partition(store, call)?.name);
    let bad = |error| Refusal::bad_request(format!("the queue's name {error}"));
    let mut path: QueuePath = call.text("queue").parse().map_err(bad)?;
    if path.segments().next() == Some("root") {
        path = path.as_str().replacen("root", root.as_str(), 1).parse().map_err(bad)?;
    }
    store.queue(&path).filter(|_| path.is_within(&root)).ok_or_else(|| Refusal::not_found("Queue not found"))
}

/// Whole percent of each resource that has a positive bound.
fn percent<'a>(used: &Resources, of: impl Iterator<Item = (&'a ResourceName, i128)>) -> Amounts {
    amounts(of.filter(|(_, bound)| *bound > 0).map(|(name, bound)| (name, used.get(name) * 100 / bound)))
}

fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
