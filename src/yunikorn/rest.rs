//! The objects of YuniKorn's `/ws/v1` API, with its field names and units.
//!
//! Times are Unix nanoseconds unless a field says otherwise. YuniKorn leaves most empty fields out, and
//! its clients read a missing field as empty, so they accept both forms.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Amounts, summary::Usage};

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub type Tags = BTreeMap<String, String>;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ErrorInfo {
    pub status_code: u16,
    pub message: String,
    pub description: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInfo {
    pub start_time: i64,
    pub rm_build_information: Vec<Tags>,
    pub partition: String,
    pub cluster_name: &'static str,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionInfo {
    pub cluster_id: String,
    pub name: String,
    pub capacity: PartitionCapacity,
    pub node_sorting_policy: NodeSortingPolicy,
    pub preemption_enabled: bool,
    pub quota_preemption_enabled: bool,
    pub total_nodes: usize,
    /// The number in each state, and `total`.
    pub applications: BTreeMap<String, usize>,
    pub total_containers: u32,
    pub state: &'static str,
    pub last_state_transition_time: i64,
    /// The settings that YuniKorn lacks, each as `larch.dev/` and the field of the Partition.
    pub properties: Tags,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionCapacity {
    pub capacity: Amounts,
    pub used_capacity: Amounts,
    /// In percent.
    pub utilization: Amounts,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSortingPolicy {
    pub r#type: &'static str,
    pub resource_weights: BTreeMap<String, f64>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleInfo {
    pub name: &'static str,
    /// `queue` is the rule as Larch writes it.
    pub parameters: Tags,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<FilterInfo>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FilterInfo {
    pub r#type: &'static str,
    pub user_list: Vec<String>,
    pub group_list: Vec<String>,
    /// Larch's addition.
    pub namespace_list: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueInfo {
    /// The whole path.
    pub queuename: String,
    pub status: &'static str,
    pub partition: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    pub is_leaf: bool,
    pub is_managed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub max_resource: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub guaranteed_resource: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub allocated_resource: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub pending_resource: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub preempting_resource: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub headroom: Amounts,
    /// Percent of the queue's own max.
    #[serde(skip_serializing_if = "is_default")]
    pub abs_used_capacity: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub properties: Tags,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<TemplateInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<QueueInfo>,
    #[serde(skip_serializing_if = "is_default")]
    pub child_names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running_apps: Option<u32>,
    pub running_apps: u32,
    pub current_priority: i32,
    pub priority_offset: i32,
    pub is_priority_fence: bool,
    pub sorting_policy: &'static str,
    pub priority_sorting: bool,
    pub preemption_enabled: bool,
    pub is_preemption_fence: bool,
    pub preemption_delay: String,
    pub quota_preemption_delay: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateInfo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_applications: Option<u32>,
    pub max_resource: Amounts,
    pub guaranteed_resource: Amounts,
    pub properties: Tags,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationInfo {
    #[serde(rename = "applicationID")]
    pub application_id: String,
    /// Larch's addition: application names are unique only within a namespace.
    pub namespace: String,
    pub partition: String,
    pub queue_name: String,
    pub application_state: String,
    pub user: String,
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub used_resource: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub max_used_resource: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub pending_resource: Amounts,
    pub submission_time: i64,
    /// In milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_time: Option<i64>,
    pub requests: Vec<RequestInfo>,
    pub allocations: Vec<AllocationInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_message: Option<String>,
    pub state_log: Vec<StateInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub placeholder_data: Vec<PlaceholderInfo>,
    pub has_reserved: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reservations: Vec<String>,
    pub max_request_priority: i32,
    pub resource_history: Usage,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StateInfo {
    pub time: i64,
    pub application_state: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlaceholderInfo {
    pub task_group_name: String,
    pub count: u32,
    pub min_resource: Amounts,
    /// How many members hold a place now.
    pub replaced: usize,
}

/// What requests and allocations have in common.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodInfo {
    /// The pod's UID.
    pub allocation_key: String,
    pub allocation_tags: Tags,
    pub request_time: i64,
    pub resource: Amounts,
    pub priority: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub application_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_group_name: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestInfo {
    #[serde(flatten)]
    pub pod: PodInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required_node_id: Option<String>,
    /// The pod's present reason for waiting.
    pub allocation_log: Vec<AllocationLogInfo>,
    pub triggered_preemption: bool,
    pub scheduling_attempted: bool,
    pub triggered_scale_up: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllocationLogInfo {
    pub message: String,
    pub last_occurrence: i64,
    pub count: u32,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllocationInfo {
    #[serde(flatten)]
    pub pod: PodInfo,
    pub allocation_time: i64,
    pub allocation_delay: i64,
    pub node_id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub preempted: bool,
    /// Larch's addition: the times come from the pod's creation and conditions.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    #[serde(rename = "nodeID")]
    pub node_id: String,
    pub host_name: String,
    pub rack_name: &'static str,
    pub attributes: Tags,
    pub capacity: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub allocated: Amounts,
    /// By the pods of other schedulers.
    #[serde(skip_serializing_if = "is_default")]
    pub occupied: Amounts,
    pub available: Amounts,
    /// In percent.
    pub utilized: Amounts,
    pub allocations: Vec<AllocationInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub foreign_allocations: Vec<AllocationInfo>,
    pub schedulable: bool,
    pub is_reserved: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reservations: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserUsage {
    pub user_name: String,
    /// The group that each application is charged to.
    pub groups: Tags,
    pub queues: UsageInfo,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupUsage {
    pub group_name: String,
    pub applications: Vec<String>,
    pub queues: UsageInfo,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageInfo {
    pub queue_path: String,
    pub resource_usage: Amounts,
    pub running_applications: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_resources: Amounts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_applications: Option<u32>,
    pub children: Vec<UsageInfo>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationHistory {
    pub timestamp: i64,
    pub total_applications: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerHistory {
    pub timestamp: i64,
    pub total_containers: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionUtilization {
    pub cluster_id: String,
    pub partition: String,
    pub utilizations: Vec<ResourceUtilization>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ResourceUtilization {
    pub r#type: String,
    pub utilization: Vec<UtilizationBucket>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UtilizationBucket {
    pub bucket_name: String,
    pub num_of_nodes: usize,
    pub node_names: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct HealthInfo {
    pub healthy: bool,
    pub health_checks: Vec<HealthCheck>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct HealthCheck {
    pub name: &'static str,
    pub succeeded: bool,
    pub description: &'static str,
    pub diagnosis_message: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Verdict {
    pub allowed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
}
