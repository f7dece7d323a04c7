//! The event history: a bounded ring, and the events that each change of a record gives rise to.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    engine::{AppState, AppView, NodeView, PodState, PodView, QueueView},
    model::{Name, Quota, Resources, Timestamp},
    policy::Origin,
    yunikorn::{
        events::{Detail, Event, Object, Verb},
        nanoseconds,
    },
};

/// Events have consecutive ids from 0. The oldest are forgotten.
pub struct Journal {
    ring: VecDeque<Event>,
    capacity: usize,
    lowest: u64,
    /// The size in the latest event that has one. The next is often of the same pod, or of one like it.
    last_size: Arc<Resources>,
    /// The time of the batch that is being applied.
    pub(super) now: Timestamp,
}

impl Journal {
    pub const CAPACITY: usize = 100_000;

    pub fn new(capacity: usize) -> Self {
        // Room that is not written to yet costs no memory, and the ring is never copied to grow.
        let ring = VecDeque::with_capacity(capacity);
        Self { ring, capacity, lowest: 0, last_size: Arc::default(), now: Timestamp::default() }
    }

    pub fn lowest_id(&self) -> u64 {
        self.lowest
    }

    pub fn next_id(&self) -> u64 {
        self.lowest + self.ring.len() as u64
    }

    /// The events from `start` on, or `None` if that one has been forgotten.
    pub fn since(&self, start: u64) -> Option<impl Iterator<Item = &Event>> {
        let offset = start.checked_sub(self.lowest)?.min(self.ring.len() as u64);
        Some(self.ring.range(offset as usize..))
    }

    pub(super) fn add(&mut self, object: Object, id: &str, verb: Verb, detail: Detail) -> &mut Event {
        if self.ring.len() == self.capacity {
            self.ring.pop_front();
            self.lowest += 1;
        }
        self.ring.push_back(Event {
            object,
            id: id.into(),
            verb,
            detail,
            at: nanoseconds(self.now),
            reference: Name::default(),
            message: None,
            resources: None,
        });
        self.ring.back_mut().expect("one was just added")
    }

    fn share(&mut self, size: &Resources) -> Arc<Resources> {
        if *self.last_size != *size {
            self.last_size = Arc::new(size.clone());
        }
        self.last_size.clone()
    }

    pub(super) fn queue(&mut self, before: Option<&QueueView>, after: Option<&QueueView>) {
        let lifecycle = |queue: &QueueView| match queue.policy.origin {
            Origin::Dynamic => Detail::QueueDynamic,
            _ => Detail::None,
        };
        let bounds =
            |quota: &Quota| Arc::new(quota.iter().map(|(name, bound)| (name.clone(), bound)).collect());
        match (before, after) {
            (None, Some(queue)) | (Some(queue), None) => {
                let verb = if after.is_some() { Verb::Add } else { Verb::Remove };
                self.add(Object::Queue, queue.policy.path.as_str(), verb, lifecycle(queue));
            }
            (Some(old), Some(new)) => {
                let path = new.policy.path.as_str();
                if old.policy.kind != new.policy.kind {
                    self.add(Object::Queue, path, Verb::Set, Detail::QueueType)
                        .saying(format!("{:?}", new.policy.kind));
                }
                if old.policy.max != new.policy.max {
                    self.add(Object::Queue, path, Verb::Set, Detail::QueueMax).sized(bounds(&new.policy.max));
                }
                if old.guaranteed != new.guaranteed {
                    self.add(Object::Queue, path, Verb::Set, Detail::QueueGuaranteed)
                        .sized(bounds(&new.guaranteed));
                }
            }
            (None, None) => {}
        }
    }

    pub(super) fn node(&mut self, before: Option<&NodeView>, after: &NodeView) {
        let node = &after.node;
        let Some(old) = before.map(|view| &view.node) else {
            let size = self.share(&node.allocatable);
            self.add(Object::Node, &node.name, Verb::Add, Detail::None).sized(size);
            return;
        };
        if old.allocatable != node.allocatable {
            let size = self.share(&node.allocatable);
            self.add(Object::Node, &node.name, Verb::Set, Detail::NodeCapacity).sized(size);
        }
        if old.unschedulable != node.unschedulable {
            self.add(Object::Node, &node.name, Verb::Set, Detail::NodeSchedulable)
                .saying(format!("schedulable: {}", !node.unschedulable));
        }
    }

    pub(super) fn pod(&mut self, before: Option<&PodView>, after: &PodView) {
        let Some(app) = &after.application else { return };
        let (uid, request) = (&after.pod.id.uid, self.share(&after.pod.request));
        if before.is_none() {
            self.add(Object::Application, &app.name, Verb::Add, Detail::AppRequest)
                .about(uid.clone())
                .sized(request.clone());
        }
        if let Some(reason) = &after.reason
            && before.is_none_or(|old| old.reason != after.reason)
        {
            self.add(Object::Request, uid, Verb::None, Detail::None)
                .about(app.name.clone())
                .saying(reason.to_string())
                .sized(request);
        }
        if before.is_none_or(|old| old.pod.node.is_none()) {
            self.allocation(after, Verb::Add, Detail::AppAllocation);
        }
    }

    pub(super) fn pod_ended(&mut self, last: &PodView) {
        let Some(app) = &last.application else { return };
        if last.pod.node.is_none() {
            let size = self.share(&last.pod.request);
            self.add(Object::Application, &app.name, Verb::Remove, Detail::RequestCancel)
                .about(last.pod.id.uid.clone())
                .sized(size);
        }
        let preempted = last.state == PodState::Leaving;
        let detail = if preempted { Detail::AllocationPreempt } else { Detail::AllocationCancel };
        self.allocation(last, Verb::Remove, detail);
    }

    fn allocation(&mut self, view: &PodView, verb: Verb, detail: Detail) {
        let (Some(app), Some(node)) = (&view.application, &view.pod.node) else { return };
        let size = self.share(&view.pod.request);
        for (object, id, detail) in
            [(Object::Application, &app.name, detail), (Object::Node, node, Detail::NodeAllocation)]
        {
            self.add(object, id, verb, detail).about(view.pod.id.uid.clone()).sized(size.clone());
        }
    }

    pub(super) fn application(&mut self, before: Option<&AppView>, after: &AppView) {
        let name = &after.id.name;
        if before.is_none() {
            self.add(Object::Application, name, Verb::Add, Detail::AppNew);
        }
        if before.and_then(|old| old.queue.as_ref()) != after.queue.as_ref() {
            if let Some(old) = before {
                self.membership(old, Verb::Remove);
            }
            self.membership(after, Verb::Add);
        }
        // One batch can cover several steps, which the state log still has.
        let last_seen = before.and_then(|old| old.state_log.last());
        let unseen = after.state_log.iter().rposition(|step| Some(step) == last_seen).map_or(0, |at| at + 1);
        for (_, state) in &after.state_log[unseen..] {
            let detail = match state {
                AppState::New => continue,
                AppState::Accepted => Detail::AppAccepted,
                AppState::Rejected => Detail::AppRejected,
                AppState::Running => Detail::AppRunning,
                AppState::Completing => Detail::AppCompleting,
                AppState::Completed => Detail::AppCompleted,
                AppState::Resuming => Detail::AppResuming,
                AppState::Failing => Detail::AppFailing,
                AppState::Failed => Detail::AppFailed,
            };
            let event = self.add(Object::Application, name, Verb::Set, detail);
            if let (AppState::Rejected, Some(reason)) = (state, &after.rejection) {
                event.saying(reason.to_string());
            }
        }
    }

    /// The application is over. `report` is its usage report, if it ran.
    pub(super) fn application_removed(&mut self, app: &AppView, report: Option<String>) {
        self.membership(app, Verb::Remove);
        self.add(Object::Application, &app.id.name, Verb::Remove, Detail::None)
            .saying(report.unwrap_or_default());
    }

    fn membership(&mut self, app: &AppView, verb: Verb) {
        if let Some(queue) = &app.queue {
            self.add(Object::Queue, queue.as_str(), verb, Detail::QueueApplication)
                .about(app.id.name.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_forgets_its_oldest_events_and_keeps_their_ids() {
        let mut journal = Journal::new(3);
        for id in ["a", "b", "c", "d", "e"] {
            journal.add(Object::Node, id, Verb::Add, Detail::None);
        }
        let ids =
            |start| journal.since(start).map(|events| events.map(|e| e.id.as_str()).collect::<String>());
        assert_eq!((journal.lowest_id(), journal.next_id()), (2, 5));
        assert_eq!([ids(1), ids(3), ids(99)], [None, Some("de".into()), Some(String::new())]);
    }
}
