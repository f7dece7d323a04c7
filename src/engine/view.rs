//! The records that the engine publishes. Other tasks build every view from them, and never wait on it.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    budget_view::BudgetView,
    place::{Place, Shares},
    protocol::EvictionCause,
};
use crate::{
    model::{
        AppId, Assignment, Identity, Name, Pod, PodId, QueuePath, Quota, Reason, Resources, Timestamp,
        fleet::Node,
    },
    policy::{Allowance, QueuePolicy, RuleOutcome, Tree},
};

/// The new state of one record. In a batch, pods come before their applications.
#[derive(Clone)]
pub enum Change {
    Tree(Arc<Tree>),
    Partition(Box<PartitionView>),
    PartitionGone(Name),
    Queue(Box<QueueView>),
    QueueGone(QueuePath),
    /// Of a queue whose order is `FairByUser`, while it has waiting pods.
    Shares(Box<Shares>),
    Node(Box<NodeView>),
    NodeGone(Name),
    Pod(PodView),
    /// The pod finished or was deleted, and holds nothing now. After a restart, this also comes for each
    /// finished pod of an application that is still alive.
    PodEnded {
        last: PodView,
        at: Timestamp,
        outcome: PodOutcome,
    },
    /// One in the state `Completed` or `Failed` is the last record of its application.
    Application(Box<AppView>),
    /// An application lost all its pods to another, before any was bound.
    ApplicationGone(AppId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionView {
    pub name: Name,
    pub nodes: usize,
    pub capacity: Resources,
    /// These two leave out the nodes that are not [schedulable](Node::is_schedulable).
    pub schedulable_nodes: usize,
    pub schedulable: Resources,
    /// What the pods of other schedulers take.
    pub other_schedulers: Resources,
    /// What the partition's queues hold.
    pub allocated: Resources,
    /// The other partitions whose selectors match some of the same nodes.
    pub overlaps: BTreeSet<Name>,
}

/// All figures cover the queue's subtree.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueView {
    pub policy: Arc<QueuePolicy>,
    /// The guarantee in force: a dynamic queue's may be scaled down.
    pub guaranteed: Quota,
    pub allocated: Resources,
    pub pending: Resources,
    pub running_pods: u32,
    pub waiting_pods: u32,
    /// Applications that hold room.
    pub running_applications: u32,
    /// Applications that have pods, and hold no room.
    pub waiting_applications: u32,
    /// One for each subject that the queue's `limits` bind and that holds room.
    pub accounts: Vec<AccountView>,
    /// Its own budget, and those of the subjects that have spent anything.
    pub budgets: Vec<BudgetView>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AccountView {
    pub allowance: Allowance,
    pub allocated: Resources,
    pub running_applications: u32,
}

/// The amounts name devices and flavors as the queues' do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub node: Arc<Node>,
    pub partition: Option<Name>,
    pub allocatable: Resources,
    /// By the pods that are bound or being bound, whoever scheduled them.
    pub used: Resources,
    /// The part of `used` that other schedulers' pods take.
    pub other_schedulers: Resources,
    /// Given to pods whose victims are still leaving, and to gang members that do not exist yet.
    pub nominated: Resources,
    /// What reservations need here. Like `nominated`, it may include room that is still in use.
    pub reserved: Resources,
    /// The applications that those two are for.
    pub reserved_for: Vec<AppId>,
    /// Room is kept here that an autoscaler cannot see, so it should leave the node alone.
    pub is_guarded: bool,
}

impl NodeView {
    /// The room that has been given out.
    pub fn taken(&self) -> Resources {
        [&self.used, &self.nominated].into_iter().sum()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub pod: Arc<Pod>,
    /// `None` for another scheduler's pod.
    pub application: Option<Arc<AppId>>,
    pub queue: Option<QueuePath>,
    pub state: PodState,
    pub node: Option<Name>,
    pub requested_at: Timestamp,
    /// For one of Larch's pods, from the moment that it is `Binding`.
    pub assignment: Option<Arc<Assignment>>,
    /// Why it waits. `None` until the engine has said so, which only a leader does.
    pub reason: Option<Arc<Reason>>,
    /// What its queue is charged, if that is not just its request.
    pub charged: Option<Arc<Resources>>,
    /// Why this leader has evicted it, if it has.
    pub eviction: Option<Arc<EvictionCause>>,
}

/// How a pod ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodOutcome {
    Succeeded,
    Failed,
    /// It was deleted before it finished.
    Deleted,
}

impl PodView {
    pub fn held(&self) -> &Resources {
        self.charged.as_deref().unwrap_or(&self.pod.request)
    }
}

/// What a pod is charged for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodState {
    Waiting,
    /// It holds room that preempted pods have yet to leave.
    Reserved,
    Binding,
    Bound,
    /// Bound, and evicted by Larch.
    Leaving,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AppView {
    pub id: Arc<AppId>,
    pub identity: Arc<Identity>,
    /// The queue that it is in, or was last in.
    pub queue: Option<QueuePath>,
    /// Why no rule places it.
    pub rejection: Option<Arc<Reason>>,
    pub state: AppState,
    pub state_log: Vec<(Timestamp, AppState)>,
    pub submitted_at: Timestamp,
    /// Its earliest known allocation.
    pub started_at: Option<Timestamp>,
    /// When its last pod ended, from `Completing` on.
    pub finished_at: Option<Timestamp>,
    pub allocated: Resources,
    pub pending: Resources,
    /// Room kept for gang members that do not exist yet. It is part of `allocated`.
    pub reserved: Resources,
    /// The same room, member by member, with the node that each is on.
    pub reserved_on: Vec<(Name, Resources)>,
    /// Present while it has a queue and a waiting pod.
    pub place: Option<Arc<Place>>,
    pub is_bumped: bool,
    pub is_on_hold: bool,
}

/// What has become of the job that a bump names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BumpState {
    Waiting,
    /// None of its pods waits, though more may come.
    Started,
    /// It has ended, or is not in a queue below the object that records the bump.
    Gone,
}

/// The life cycle of an application, under YuniKorn's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AppState {
    New,
    /// It has a queue, and nothing of it has been bound.
    Accepted,
    /// No rule places it. Unlike YuniKorn's, it is accepted once the configuration allows.
    Rejected,
    Running,
    /// It has no pod left. A pod that comes within 30 s continues it.
    Completing,
    Completed,
    /// A Soft gang timed out, and its pods are scheduled one by one.
    Resuming,
    /// A Hard gang timed out, and its pods are being failed.
    Failing,
    Failed,
}

/// The answer to `larch why`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub pod: Arc<PodId>,
    pub application: Option<AppId>,
    pub state: PodState,
    pub node: Option<Name>,
    pub request: Resources,
    pub queue: Option<QueuePath>,
    /// What each placement rule makes of the application now.
    pub rules: Vec<RuleOutcome>,
    /// The queue is fixed by an earlier bind or a change of configuration, whatever the rules say.
    pub pinned: bool,
    pub reason: Option<Reason>,
    /// What would let it run, with present figures.
    pub remedy: Option<String>,
    /// The jobs whose reservations the remedy speaks of. It names only those of the pod's own namespace.
    #[serde(default)]
    pub in_the_way: Vec<AppId>,
    /// The budgets that its use counts against.
    #[serde(default)]
    pub budgets: Vec<BudgetView>,
}
