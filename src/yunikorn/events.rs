//! The records of YuniKorn's event history. Its enums travel as numbers, and zeros are left out.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::Serialize;

use super::{resource_key, rest::is_default};
use crate::model::{Name, Resources};

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object {
    Request = 1,
    Application = 2,
    Node = 3,
    Queue = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    None = 0,
    Set = 1,
    Add = 2,
    Remove = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    None = 0,
    RequestCancel = 100,
    AppAllocation = 200,
    AppRequest = 201,
    AppRejected = 202,
    AppNew = 203,
    AppAccepted = 204,
    AppRunning = 206,
    AppCompleting = 207,
    AppCompleted = 208,
    AppFailing = 209,
    AppFailed = 210,
    AppResuming = 211,
    NodeDecommission = 300,
    NodeSchedulable = 302,
    NodeAllocation = 303,
    NodeCapacity = 304,
    QueueDynamic = 401,
    QueueType = 402,
    QueueMax = 403,
    QueueGuaranteed = 404,
    QueueApplication = 405,
    AllocationCancel = 500,
    AllocationPreempt = 501,
}

/// One entry of the history, in the compact form in which it is kept.
#[derive(Clone, Debug)]
pub struct Event {
    pub object: Object,
    pub id: Name,
    pub verb: Verb,
    pub detail: Detail,
    /// In nanoseconds of Unix time.
    pub at: i64,
    pub reference: Name,
    /// Few events have one.
    pub message: Option<Box<Name>>,
    pub resources: Option<Arc<Resources>>,
}

impl Event {
    pub fn about(&mut self, reference: impl Into<Name>) -> &mut Self {
        self.reference = reference.into();
        self
    }

    pub fn saying(&mut self, message: impl Into<Name>) -> &mut Self {
        self.message = Some(Box::new(message.into()));
        self
    }

    pub fn sized(&mut self, resources: Arc<Resources>) -> &mut Self {
        self.resources = Some(resources);
        self
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventRecord {
    /// 1 request, 2 application, 3 node, 4 queue.
    r#type: u8,
    #[serde(rename = "objectID")]
    object_id: String,
    #[serde(rename = "referenceID", skip_serializing_if = "is_default")]
    reference_id: String,
    #[serde(skip_serializing_if = "is_default")]
    message: String,
    timestamp_nano: i64,
    /// 1 set, 2 add, 3 remove.
    #[serde(skip_serializing_if = "is_default")]
    event_change_type: u8,
    #[serde(skip_serializing_if = "is_default")]
    event_change_detail: u16,
    resource: EventResource,
}

#[derive(Debug, Serialize, JsonSchema)]
struct EventResource {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    resources: BTreeMap<String, EventQuantity>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct EventQuantity {
    value: i128,
}

impl From<&Event> for EventRecord {
    fn from(event: &Event) -> Self {
        let resources = event.resources.iter().flat_map(|resources| resources.iter());
        let resources =
            resources.map(|(name, value)| (resource_key(name).to_owned(), EventQuantity { value }));
        Self {
            r#type: event.object as u8,
            object_id: event.id.to_string(),
            reference_id: event.reference.to_string(),
            message: event.message.as_ref().map(ToString::to_string).unwrap_or_default(),
            timestamp_nano: event.at,
            event_change_type: event.verb as u8,
            event_change_detail: event.detail as u16,
            resource: EventResource { resources: resources.collect() },
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct EventBatch {
    /// Changes when the history starts again.
    #[serde(rename = "InstanceUUID")]
    pub instance: String,
    #[serde(rename = "LowestID")]
    pub lowest: u64,
    #[serde(rename = "HighestID")]
    pub highest: u64,
    #[serde(rename = "EventRecords")]
    pub records: Vec<EventRecord>,
}
