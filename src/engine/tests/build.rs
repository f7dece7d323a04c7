//! Short builders for the pods and queues of a test.

use std::{sync::Arc, time::Duration};

use crate::model::{
    Gang, GangSource, Identity, Pod, PodId, Requirement, ResourceName, Resources, Selector, TaskGroup,
    Workload, amounts,
    config::{Audience, Limit, PreemptionPolicy, QueueSpec, QueueType},
    fleet::{NamespaceScope, PodTerm},
};

pub fn request(text: &str) -> Resources {
    let mut request: Resources = amounts(text);
    request.set(&ResourceName::Pods, 1);
    request
}

pub fn gpus(count: u32) -> String {
    format!("nvidia.com/gpu={count}")
}

/// A pod of namespace `ns` that is its own application.
pub fn pod(name: &str, size: &str) -> Pod {
    Pod {
        id: Arc::new(PodId { namespace: "ns".into(), name: name.into(), ..PodId::default() }),
        request: request(size),
        workload: Some(Workload { application: name.into(), ..Workload::default() }),
        ..Pod::default()
    }
}

impl Pod {
    pub(super) fn with(mut self, change: impl FnOnce(&mut Workload)) -> Self {
        change(self.workload.as_mut().unwrap());
        self
    }

    pub(super) fn queue(self, path: &str) -> Self {
        self.with(|workload| workload.requested_queue = Some(path.into()))
    }

    pub(super) fn app(self, name: &str) -> Self {
        self.with(|workload| workload.application = name.into())
    }

    pub(super) fn user(self, name: &str, groups: &[&str]) -> Self {
        let identity =
            Identity { user: name.into(), groups: groups.iter().map(|&group| group.into()).collect() };
        self.with(|workload| workload.submitter = Arc::new(identity))
    }

    pub(super) fn ranked(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    pub(super) fn ends_within(self, seconds: u64) -> Self {
        self.with(|workload| workload.longest_run = Some(Duration::from_secs(seconds)))
    }

    pub(super) fn expects(self, seconds: u64) -> Self {
        self.with(|workload| workload.expected_duration = Some(Duration::from_secs(seconds)))
    }

    pub(super) fn owned_by(self, owner: &str) -> Self {
        self.with(|workload| (workload.owner, workload.owner_uid) = (Some(owner.into()), Some(owner.into())))
    }

    pub(super) fn declares(self, gang: Gang) -> Self {
        self.with(|workload| workload.gang = Some(GangSource::Inline(Arc::new(gang))))
    }

    pub(super) fn gang(self, app: &str, size: u32) -> Self {
        self.app(app).declares(Gang { min_members: size, ..Gang::default() })
    }

    pub(super) fn member_of(self, app: &str, group: &str) -> Self {
        self.app(app).with(|workload| workload.task_group = Some(group.into()))
    }

    pub(super) fn labelled(self, app: &str) -> Self {
        Self { labels: [("app", app)].into_iter().collect(), ..self }
    }

    pub(super) fn avoids(mut self, app: &str, key: &str) -> Self {
        Arc::make_mut(&mut self.constraints).anti_affinity.push(term(app, key));
        self
    }

    pub(super) fn joins(mut self, app: &str, key: &str) -> Self {
        Arc::make_mut(&mut self.constraints).affinity.push(term(app, key));
        self
    }

    pub(super) fn selects(mut self, key: &str, value: &str) -> Self {
        Arc::make_mut(&mut self.constraints).nodes.selector.0.push(Requirement::equals(key, value));
        self
    }

    /// Another scheduler's pod, already running.
    pub(super) fn foreign(self, node: &str) -> Self {
        Self { node: Some(node.into()), workload: None, ..self }
    }
}

fn term(app: &str, key: &str) -> PodTerm {
    let selector = Some(Selector(vec![Requirement::equals("app", app)]));
    PodTerm { selector, namespaces: NamespaceScope::only(&"ns".into()), topology_key: key.into() }
}

/// A driver and its executors, as the Spark operator declares them.
pub fn spark(executors: u32) -> Gang {
    let group = |name: &str, min_members| TaskGroup {
        name: name.into(),
        min_members,
        request: request("cpu=1"),
        ..TaskGroup::default()
    };
    let timeout = Some(Duration::from_secs(60));
    Gang {
        min_members: 1,
        task_groups: vec![group("driver", 1), group("executor", executors)],
        timeout,
        ..Gang::default()
    }
}

pub fn preemptible(pod: Pod) -> Pod {
    pod.with(|it| it.preemptible = true).owned_by("Job/sweep")
}

pub fn leaf() -> QueueSpec {
    QueueSpec::default()
}

pub fn parent() -> QueueSpec {
    QueueSpec { kind: Some(QueueType::Parent), ..leaf() }
}

impl QueueSpec {
    pub(super) fn up_to(self, max: &str) -> Self {
        Self { max: amounts(max), ..self }
    }

    pub(super) fn promised(self, guaranteed: &str) -> Self {
        Self { guaranteed: amounts(guaranteed), ..self }
    }

    pub(super) fn weighing(self, weight: u32) -> Self {
        Self { weight: Some(weight), ..self }
    }

    pub(super) fn offset(mut self, offset: i32) -> Self {
        self.priority.offset = offset;
        self
    }

    pub(super) fn priority_fence(mut self) -> Self {
        self.priority.fence = true;
        self
    }

    pub(super) fn preempting(mut self, policy: PreemptionPolicy) -> Self {
        self.preemption.policy = Some(policy);
        self
    }

    pub(super) fn limit(
        mut self,
        users: &[&str],
        groups: &[&str],
        max: &str,
        max_applications: Option<u32>,
    ) -> Self {
        let names = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        let subjects = Audience { users: names(users), groups: names(groups), namespaces: Vec::new() };
        self.limits.push(Limit { subjects, max: amounts(max), max_applications, budget: None });
        self
    }
}
