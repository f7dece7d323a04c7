//! Synthetic clusters for the benchmarks, and the loop that drives an engine as the scheduler does.

use std::sync::Arc;

use jiff::SignedDuration;
use larch::{
    engine::{Action, Bind, Engine, Event},
    model::{
        Name, Pod, PodId, QueuePath, ResourceName, Resources, Timestamp, Workload, amounts,
        config::{Configuration, NodeOrder, NodePolicy, PartitionSpec, QueueSpec, QueueType},
        fleet::Node,
    },
    policy::Tree,
    sim::Simulator,
};

pub const PODS_PER_APPLICATION: usize = 50;

pub struct Cluster {
    pub sim: Simulator,
    pub leaves: Vec<Name>,
    /// The tree and the nodes.
    pub base: Vec<Event>,
}

/// A request from 250m to 2 CPUs and from 1Gi to 8Gi. Different shapes below `shapes` differ.
pub fn request(shape: usize, shapes: usize) -> Resources {
    let (cpu, memory) = (shape % 10, shape / 10);
    let memory = (1 << 30) + (7_i128 << 30) * memory as i128 / (shapes as i128 / 10 - 1).max(1);
    [
        (ResourceName::Cpu, 250 + 1750 * cpu as i128 / 9),
        (ResourceName::Memory, memory),
        (ResourceName::Pods, 1),
    ]
    .into_iter()
    .collect()
}

/// Four levels: the root, ten divisions, their teams, and ten leaves in each team. Each has a `max`.
fn tree(leaves: usize, policy: NodePolicy) -> (Tree, Vec<Name>) {
    let paths: Vec<Name> =
        (0..leaves).map(|leaf| format!("root.d{}.t{}.q{leaf}", leaf / 10 % 10, leaf / 10).into()).collect();
    let spec = |kind| {
        Arc::new(QueueSpec { kind: Some(kind), max: amounts("cpu=100M memory=1E"), ..QueueSpec::default() })
    };
    let mut configuration = Configuration::default();
    for path in paths.iter().map(|path| path.parse::<QueuePath>().expect("a path")) {
        configuration.queues.extend(path.ancestors().map(|ancestor| (ancestor, spec(QueueType::Parent))));
        configuration.queues.insert(path, spec(QueueType::Leaf));
    }
    let node_order = NodeOrder { policy, ..NodeOrder::default() };
    configuration
        .partitions
        .insert("default".into(), Arc::new(PartitionSpec { node_order, ..PartitionSpec::default() }));
    (Tree::new(configuration), paths)
}

impl Cluster {
    pub fn new(nodes: usize, size: &Resources, leaves: usize, policy: NodePolicy) -> Self {
        let (tree, leaves) = tree(leaves, policy);
        let node = |index| {
            let name: Name = format!("node-{index:05}").into();
            let labels = [("kubernetes.io/hostname", name.clone())].into_iter().collect();
            Event::Node(Arc::new(Node { name, labels, allocatable: size.clone(), ..Node::default() }))
        };
        let base = std::iter::once(Event::Tree(Arc::new(tree))).chain((0..nodes).map(node)).collect();
        let mut cluster = Self {
            sim: Simulator::new(Engine::default(), Timestamp::constant(1_800_000_000, 0)),
            leaves,
            base,
        };
        cluster.base.clone().into_iter().for_each(|event| cluster.sim.send(event));
        cluster.sim.settle();
        cluster
    }

    /// Nodes just large enough for `pods` pods of `shapes` shapes to fill 95% of their CPU and memory.
    pub fn filled_by(pods: usize, shapes: usize, nodes: usize, leaves: usize, policy: NodePolicy) -> Self {
        let mut all = Resources::default();
        (0..shapes).for_each(|shape| all += &request(shape, shapes));
        let each = |amount: i128| amount * pods as i128 * 100 / (95 * shapes as i128 * nodes as i128);
        let mut size: Resources = all.iter().map(|(name, amount)| (name.clone(), each(amount))).collect();
        size.set(&ResourceName::Pods, 110);
        Self::new(nodes, &size, leaves, policy)
    }

    /// Pod number `index`. Consecutive pods form applications, which go to the leaves in turn.
    pub fn pod(&self, index: usize, request: Resources) -> Pod {
        let application = index / PODS_PER_APPLICATION;
        let workload = Workload {
            application: format!("job-{application}").into(),
            requested_queue: Some(self.leaves[application % self.leaves.len()].clone()),
            ..Workload::default()
        };
        let id = PodId {
            created: Timestamp::from_second(self.sim.now().as_second()).expect("a time"),
            namespace: format!("team-{}", application % 100).into(),
            name: format!("job-{application}-{index}").into(),
            uid: format!("{index:08x}-0000-4000-8000-000000000000").into(),
        };
        Pod { id: Arc::new(id), request, workload: Some(workload), ..Pod::default() }
    }

    pub fn submit(&mut self, pods: &[Arc<Pod>]) {
        pods.iter().for_each(|pod| self.sim.send(Event::Pod(pod.clone())));
    }

    /// Decides until nothing more is due now.
    pub fn decide(&mut self) -> Vec<Action> {
        let now = self.sim.now();
        std::iter::from_fn(|| self.sim.step(now)).flatten().collect()
    }

    /// Decides, and tells the engine that the binds have landed. Returns the pods as they are now.
    pub fn run(&mut self, pods: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        self.submit(pods);
        let by_uid: std::collections::HashMap<&Name, &Arc<Pod>> =
            pods.iter().map(|pod| (&pod.id.uid, pod)).collect();
        let bound: Vec<Arc<Pod>> =
            binds(self.decide()).map(|bind| self.sim.confirm_bind(by_uid[&bind.pod.uid], bind)).collect();
        self.sim.settle();
        self.sim.take_changes();
        bound
    }

    pub fn pass(&mut self, milliseconds: i64) {
        self.sim.set_clock(self.sim.now() + SignedDuration::from_millis(milliseconds));
    }
}

pub fn binds(actions: Vec<Action>) -> impl Iterator<Item = Bind> {
    actions.into_iter().filter_map(|action| if let Action::Bind(bind) = action { Some(bind) } else { None })
}

/// A figure of `/proc/self/status`, such as `VmRSS`, in MiB.
pub fn memory(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let line = status.lines().find(|line| line.starts_with(field)).expect("the field");
    line.split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok()).expect("a number") / 1024
}
