//! The routes about applications, and the forms of their pods.

use super::{Call, Refusal, Store, partition, queue, texts};
use crate::{
    engine::{AppState, PodState, PodView},
    http::store::{AppRecord, PodRecord},
    model::GangSource,
    yunikorn::{
        amounts, nanoseconds,
        rest::{
            AllocationInfo, AllocationLogInfo, ApplicationInfo, PlaceholderInfo, PodInfo, RequestInfo,
            StateInfo,
        },
        summary::Usage,
    },
};

const ACTIVE_STATES: [&str; 6] = ["new", "accepted", "running", "completing", "failing", "resuming"];

pub fn list(store: &Store, call: &Call) -> Result<Vec<ApplicationInfo>, Refusal> {
    let in_scope = scope(store, call)?;
    let status = call.text("status").to_ascii_lowercase();
    if !status.is_empty() && !ACTIVE_STATES.contains(&status.as_str()) {
        return Err(Refusal::bad_request(format!("status must be one of {}", ACTIVE_STATES.join(", "))));
    }
    let live = |wanted: &dyn Fn(AppState) -> bool| {
        let records =
            store.applications.values().filter(|record| in_scope(record) && wanted(record.view.state));
        records.map(|record| live_info(store, record)).collect()
    };
    let has_status = |state| status.is_empty() || format!("{state:?}").eq_ignore_ascii_case(&status);
    match call.optional("state").unwrap_or("active").to_ascii_lowercase().as_str() {
        "active" => Ok(live(&|state| state != AppState::Rejected && has_status(state))),
        "rejected" => Ok(live(&|state| state == AppState::Rejected)),
        "completed" => Ok((store.finished.iter())
            .filter(|finished| in_scope(&finished.record))
            .map(|finished| info(&finished.record, &[], finished.report.as_ref().map(|report| &report.usage)))
            .collect()),
        _ => Err(Refusal::bad_request("the state must be one of active, rejected, completed")),
    }
}

/// If several namespaces have the name and none is asked for, the first in the alphabet.
pub fn one(store: &Store, call: &Call) -> Result<ApplicationInfo, Refusal> {
    let in_scope = scope(store, call)?;
    let (name, namespace) = (call.text("application"), call.optional("namespace"));
    let found = store.applications.iter().find(|(id, record)| {
        id.name == name && namespace.is_none_or(|namespace| id.namespace == namespace) && in_scope(record)
    });
    found
        .map(|(_, record)| live_info(store, record))
        .ok_or_else(|| Refusal::not_found("Application not found"))
}

/// Whether an application is in the partition, and the queue if any, that the request names.
fn scope<'a>(store: &'a Store, call: &Call) -> Result<impl Fn(&AppRecord) -> bool + use<'a>, Refusal> {
    let partition = &partition(store, call)?.name;
    let queue = call.optional("queue").map(|_| queue(store, call)).transpose()?;
    Ok(move |record: &AppRecord| match queue {
        Some(queue) => record.view.queue.as_ref() == Some(&queue.policy.path),
        None => record.partition() == partition,
    })
}

fn live_info(store: &Store, record: &AppRecord) -> ApplicationInfo {
    let pods: Vec<_> = store.pods_of(&record.view.id).collect();
    info(record, &pods, store.usage.records().meter(&record.view.id).map(|meter| meter.usage()))
}

fn info(record: &AppRecord, pods: &[&PodRecord], usage: Option<&Usage>) -> ApplicationInfo {
    let app = &record.view;
    let (waiting, placed): (Vec<&PodRecord>, Vec<_>) = pods.iter().partition(|pod| pod.is_waiting());
    let reservations: Vec<_> = waiting
        .iter()
        .filter_map(|pod| Some(format!("{}|{}", pod.view.node.as_ref()?, pod.view.pod.id.uid)))
        .collect();
    ApplicationInfo {
        application_id: app.id.name.to_string(),
        namespace: app.id.namespace.to_string(),
        partition: record.partition().to_owned(),
        queue_name: app.queue.as_ref().map(ToString::to_string).unwrap_or_default(),
        application_state: format!("{:?}", app.state),
        user: app.identity.user.to_string(),
        groups: texts(&app.identity.groups),
        used_resource: amounts(app.allocated.saturating_sub(&app.reserved).iter()),
        max_used_resource: amounts(record.peak.iter()),
        pending_resource: amounts(app.pending.iter()),
        submission_time: nanoseconds(app.submitted_at),
        start_time: app.started_at.map(|time| time.as_millisecond()),
        finished_time: app.finished_at.map(nanoseconds),
        requests: waiting.iter().map(|pod| request(pod)).collect(),
        allocations: placed.iter().map(|pod| allocation(&pod.view)).collect(),
        rejected_message: app.rejection.as_ref().map(ToString::to_string),
        state_log: (app.state_log.iter())
            .map(|(time, state)| StateInfo {
                time: nanoseconds(*time),
                application_state: format!("{state:?}"),
            })
            .collect(),
        placeholder_data: task_groups(pods, &placed),
        has_reserved: !reservations.is_empty(),
        reservations,
        max_request_priority: waiting.iter().map(|pod| pod.view.pod.priority).max().unwrap_or(i32::MIN),
        resource_history: usage.cloned().unwrap_or_default(),
    }
}

fn task_groups(pods: &[&PodRecord], placed: &[&PodRecord]) -> Vec<PlaceholderInfo> {
    let gang = pods.iter().find_map(|pod| match pod.view.pod.workload.as_ref()?.gang.as_ref()? {
        GangSource::Inline(gang) => Some(gang),
        _ => None,
    });
    let members = || placed.iter().filter_map(|pod| pod.view.pod.workload.as_ref()?.task_group.as_ref());
    (gang.iter().flat_map(|gang| &gang.task_groups))
        .map(|group| PlaceholderInfo {
            task_group_name: group.name.to_string(),
            count: group.min_members,
            min_resource: amounts(group.request.iter()),
            replaced: members().filter(|name| **name == group.name).take(group.min_members as usize).count(),
        })
        .collect()
}

fn request(record: &PodRecord) -> RequestInfo {
    let view = &record.view;
    let log = view.reason.iter().map(|reason| AllocationLogInfo {
        message: reason.to_string(),
        last_occurrence: nanoseconds(record.reason_since),
        count: 1,
    });
    let reserved = view.state == PodState::Reserved;
    RequestInfo {
        pod: pod(view),
        required_node_id: view
            .pod
            .workload
            .as_ref()
            .and_then(|it| Some(it.daemon_node.as_ref()?.to_string())),
        allocation_log: log.collect(),
        triggered_preemption: reserved,
        scheduling_attempted: view.reason.is_some(),
        triggered_scale_up: !reserved && view.reason.as_ref().is_some_and(|it| it.code() == "Unschedulable"),
    }
}

pub fn allocation(view: &PodView) -> AllocationInfo {
    let pod = pod(view);
    let assignment = view.assignment.as_deref();
    let allocation_time = assignment.map_or(pod.request_time, |it| nanoseconds(it.allocated_at));
    AllocationInfo {
        allocation_time,
        allocation_delay: allocation_time.saturating_sub(pod.request_time),
        node_id: view.node.as_deref().unwrap_or_default().to_owned(),
        preempted: view.state == PodState::Leaving,
        estimated: assignment.is_none_or(|it| it.estimated),
        pod,
    }
}

fn pod(view: &PodView) -> PodInfo {
    let (pod, id) = (&view.pod, &view.pod.id);
    let labels =
        pod.labels.iter().map(|(key, value)| (format!("kubernetes.io/label/{key}"), value.to_string()));
    let tags = [
        ("kubernetes.io/meta/namespace".to_owned(), id.namespace.to_string()),
        ("kubernetes.io/meta/podName".to_owned(), id.name.to_string()),
        ("creationTime".to_owned(), id.created.as_second().to_string()),
    ];
    PodInfo {
        allocation_key: id.uid.to_string(),
        allocation_tags: labels.chain(tags).collect(),
        request_time: nanoseconds(view.assignment.as_ref().map_or(view.requested_at, |it| it.requested_at)),
        resource: amounts(pod.request.iter()),
        priority: pod.priority.to_string(),
        application_id: view.application.as_ref().map(|application| application.name.to_string()),
        task_group_name: pod.workload.as_ref().and_then(|it| Some(it.task_group.as_ref()?.to_string())),
    }
}
