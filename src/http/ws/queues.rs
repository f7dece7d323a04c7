//! The routes about queues.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Call, Refusal, Store, partition, percent, queue, texts};
use crate::{
    engine::{PodState, QueueView},
    model::{
        QueuePath, Quota, Resources,
        config::{AppOrder, ChildTemplate, Preemption, PreemptionPolicy, Priority, QueueType},
        go_duration,
    },
    policy::{Origin, QueuePolicy},
    yunikorn::{
        Amounts, amounts, property,
        rest::{QueueInfo, Tags, TemplateInfo},
    },
};

pub fn tree(store: &Store, call: &Call) -> Result<QueueInfo, Refusal> {
    let root = store.queue(&QueuePath::root_of(&partition(store, call)?.name));
    Ok(Survey::of(store).info(root.ok_or_else(|| Refusal::not_found("Queue not found"))?, true))
}

pub fn one(store: &Store, call: &Call) -> Result<QueueInfo, Refusal> {
    Ok(Survey::of(store).info(queue(store, call)?, call.optional("subtree").is_some()))
}

/// The figures that a queue's record lacks, from one pass over the pods.
struct Survey<'a> {
    store: &'a Store,
    /// By subtree.
    preempting: FxHashMap<QueuePath, Resources>,
    /// The highest priority that waits in each Leaf.
    top_priority: FxHashMap<&'a QueuePath, i32>,
}

impl<'a> Survey<'a> {
    fn of(store: &'a Store) -> Self {
        let mut survey = Self { store, preempting: FxHashMap::default(), top_priority: FxHashMap::default() };
        for record in store.pods.values() {
            let (Some(queue), pod) = (&record.view.queue, &record.view.pod) else { continue };
            if record.is_waiting() {
                let top = survey.top_priority.entry(queue).or_insert(i32::MIN);
                *top = pod.priority.max(*top);
            } else if record.view.state == PodState::Leaving {
                for path in queue.ancestors().chain([queue.clone()]) {
                    *survey.preempting.entry(path).or_default() += &pod.request;
                }
            }
        }
        survey
    }

    fn info(&self, queue: &QueueView, subtree: bool) -> QueueInfo {
        let policy = &*queue.policy;
        let children = || self.store.children(&policy.path);
        let max = self.max(queue);
        QueueInfo {
            queuename: policy.path.to_string(),
            status: if policy.draining || policy.closed { "Draining" } else { "Active" },
            partition: policy.path.partition().to_owned(),
            parent: policy.path.parent().map(|parent| parent.to_string()),
            is_leaf: policy.kind == QueueType::Leaf,
            is_managed: policy.origin != Origin::Dynamic,
            max_resource: amounts(max.iter()),
            guaranteed_resource: amounts(queue.guaranteed.iter()),
            allocated_resource: amounts(queue.allocated.iter()),
            pending_resource: amounts(queue.pending.iter()),
            preempting_resource: amounts(
                self.preempting.get(&policy.path).into_iter().flat_map(Resources::iter),
            ),
            headroom: self.headroom(&policy.path),
            abs_used_capacity: percent(&queue.allocated, max.iter()),
            properties: properties_in_force(policy),
            template: policy.child_template.as_deref().map(template),
            children: children().filter(|_| subtree).map(|child| self.info(child, true)).collect(),
            child_names: texts(children().map(|child| &child.policy.path)),
            max_running_apps: policy.max_applications,
            running_apps: queue.running_applications,
            current_priority: self.priority(queue).unwrap_or(i32::MIN),
            priority_offset: policy.priority_offset,
            is_priority_fence: policy.priority_fence,
            sorting_policy: if policy.kind == QueueType::Leaf { order_name(policy.order) } else { "fair" },
            priority_sorting: policy.priority_enabled,
            preemption_enabled: policy.preemption != PreemptionPolicy::Disabled,
            is_preemption_fence: policy.preemption == PreemptionPolicy::Fence,
            preemption_delay: go_duration(policy.preemption_delay),
            quota_preemption_delay: go_duration(policy.quota_delay.unwrap_or(Duration::ZERO)),
        }
    }

    /// YuniKorn shows a partition's capacity as its root's max.
    fn max(&self, queue: &QueueView) -> Quota {
        let path = &queue.policy.path;
        let partition = self.store.partitions.get(path.partition()).filter(|_| path.is_root());
        let capacity = partition.into_iter().flat_map(|partition| partition.capacity.iter());
        capacity.chain(queue.policy.max.iter()).map(|(name, bound)| (name.clone(), bound)).collect()
    }

    /// The least room that any queue on the path has left.
    fn headroom(&self, path: &QueuePath) -> Amounts {
        let mut headroom = Amounts::new();
        for queue in path.ancestors().chain([path.clone()]).filter_map(|path| self.store.queue(&path)) {
            let max = self.max(queue);
            for (name, left) in amounts(max.iter().map(|(name, max)| (name, max - queue.allocated.get(name))))
            {
                headroom.entry(name).and_modify(|least| *least = left.min(*least)).or_insert(left);
            }
        }
        headroom
    }

    /// `None` while nothing waits.
    fn priority(&self, queue: &QueueView) -> Option<i32> {
        let policy = &queue.policy;
        let below = self.store.children(&policy.path).filter(|child| child.waiting_pods > 0);
        let own = self.top_priority.get(&policy.path).copied();
        let top = below.filter_map(|child| self.priority(child)).chain(own).max()?;
        Some(policy.priority_offset.saturating_add(if policy.priority_fence { 0 } else { top }))
    }
}

fn template(template: &ChildTemplate) -> TemplateInfo {
    TemplateInfo {
        max_applications: template.max_applications,
        max_resource: amounts(template.max.iter()),
        guaranteed_resource: amounts(template.guaranteed.iter()),
        properties: properties(template),
    }
}

/// The settings that differ from the defaults.
pub fn properties_in_force(policy: &QueuePolicy) -> Tags {
    let priority = Priority {
        offset: policy.priority_offset,
        fence: policy.priority_fence,
        enabled: (!policy.priority_enabled).then_some(false),
    };
    let preemption = Preemption {
        policy: Some(policy.preemption).filter(|policy| *policy != PreemptionPolicy::Default),
        delay: Some(policy.preemption_delay).filter(|delay| *delay != property::DEFAULT_PREEMPTION_DELAY),
        quota_delay: policy.quota_delay,
        force_after: policy.force_after,
    };
    properties(&ChildTemplate {
        order: Some(policy.order).filter(|order| *order != AppOrder::Fifo),
        priority,
        preemption,
        runtime: policy.runtime,
        preemptible: policy.preemptible.then_some(true),
        ..ChildTemplate::default()
    })
}

fn properties(settings: &ChildTemplate) -> Tags {
    let ChildTemplate { order, priority, preemption, runtime, preemptible, .. } = *settings;
    let switch = |enabled| if enabled { "enabled" } else { "disabled" }.to_owned();
    [
        (property::SORT_POLICY, order.map(|order| order_name(order).to_owned())),
        (property::SORT_PRIORITY, priority.enabled.map(switch)),
        (property::PRIORITY_POLICY, priority.fence.then(|| "fence".to_owned())),
        (property::PRIORITY_OFFSET, (priority.offset != 0).then(|| priority.offset.to_string())),
        (property::PREEMPTION_POLICY, preemption.policy.map(|policy| format!("{policy:?}").to_lowercase())),
        (property::PREEMPTION_DELAY, preemption.delay.map(go_duration)),
        (property::QUOTA_DELAY, preemption.quota_delay.map(go_duration)),
        ("larch.dev/preemption.forceAfter", preemption.force_after.map(go_duration)),
        ("larch.dev/runtime.expected", runtime.expected.map(go_duration)),
        ("larch.dev/runtime.min", runtime.min.map(go_duration)),
        ("larch.dev/runtime.max", runtime.max.map(go_duration)),
        ("larch.dev/preemptible", preemptible.map(|it| it.to_string())),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key.to_owned(), value?)))
    .collect()
}

fn order_name(order: AppOrder) -> &'static str {
    match order {
        AppOrder::Fifo => "fifo",
        AppOrder::Fair => "fair",
        AppOrder::Shortest => "shortest",
        AppOrder::FairByUser => "fairbyuser",
    }
}
