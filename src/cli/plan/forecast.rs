//! What a change would do to running work, found by showing the cluster to an engine that decides nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    sync::Arc,
};

use anyhow::Context;
use kube::Client;

use crate::{
    cli::output::count,
    cluster::feed::once::read_once,
    engine::{AppView, Change, Engine, PodState, PodView, QueueView},
    model::{AppId, Name, PodId, PodPhase, QueuePath, Resources, Timestamp, config::Configuration},
    policy::{Tree, Usage, counted},
    sim::Simulator,
};

pub struct Forecast {
    simulator: Simulator,
    queues: BTreeMap<QueuePath, QueueView>,
    applications: BTreeMap<Arc<AppId>, AppView>,
    pods: BTreeMap<Arc<PodId>, PodView>,
}

/// Each heading with its lines.
#[derive(Default)]
pub struct Effects(Vec<(&'static str, Vec<String>)>);

impl Forecast {
    pub async fn of_cluster(
        client: &Client,
        scheduler_names: &[Name],
        in_force: &Configuration,
    ) -> anyhow::Result<Self> {
        let events =
            read_once(client, scheduler_names).await.context("cannot list the pods, nodes and namespaces")?;
        let mut forecast = Self {
            simulator: Simulator::new(Engine::default(), Timestamp::now()),
            queues: BTreeMap::new(),
            applications: BTreeMap::new(),
            pods: BTreeMap::new(),
        };
        events.into_iter().for_each(|event| forecast.simulator.send(event));
        forecast.configure(in_force.clone());
        Ok(forecast)
    }

    pub fn usage(&self) -> Usage {
        self.simulator.engine().usage()
    }

    /// The present work, with what the nodes would offer under the partitions and flavors of `planned`.
    pub fn usage_with_nodes_of(&self, planned: Configuration) -> Usage {
        let mut copy = Simulator::new(self.simulator.engine().clone(), self.simulator.now());
        copy.configure(planned);
        copy.settle();
        let Usage { capacity, node_resources, .. } = copy.engine().usage();
        Usage { capacity, node_resources, ..self.usage() }
    }

    pub fn effects_of(mut self, tree: &Tree) -> Effects {
        let (queues, applications) = (self.queues.clone(), self.applications.clone());
        let overdue: BTreeSet<_> = self.past_runtime_max().map(|(_, pod)| pod.clone()).collect();
        self.configure(tree.configuration().clone());
        let mut ended = BTreeMap::<_, Vec<_>>::new();
        for (queue, pod) in self.past_runtime_max().filter(|(_, pod)| !overdue.contains(*pod)) {
            ended.entry(queue).or_default().push(pod);
        }
        let ended = ended.into_iter().map(|(queue, pods)| format!("{queue}: {}", counted("pod", pods)));
        let draining =
            self.queues.iter().filter(|(path, after)| drains(after) && !queues.get(path).is_some_and(drains));
        let draining =
            draining.map(|(path, after)| format!("{path}: {}", count(applications_in(after), "application")));
        let over_quota = self.queues.iter().filter_map(|(path, after)| {
            let over = excess(after);
            let is_worse = !over.within(&queues.get(path).map(excess).unwrap_or_default());
            is_worse.then(|| format!("{path}: by {over}"))
        });
        let (mut moved, mut elsewhere) = (BTreeMap::<_, usize>::new(), Vec::new());
        for (id, after) in &self.applications {
            let Some(before) = applications.get(id).filter(|before| before.queue != after.queue) else {
                continue;
            };
            let way = format!("{} -> {}", place_of(before), place_of(after));
            let new_name = before.queue.as_ref().and_then(|queue| tree.forwarded(queue));
            if new_name.zip(after.queue.as_ref()).is_some_and(|(new_name, queue)| queue.is_within(&new_name))
            {
                *moved.entry(way).or_default() += 1;
            } else if before.started_at.is_none() {
                elsewhere.push(format!("{}: {way}", id.to_string().escape_debug()));
            }
        }
        let moved = moved.into_iter().map(|(way, number)| format!("{way}: {}", count(number, "application")));
        Effects(vec![
            ("Would move", moved.collect()),
            ("Would drain", draining.collect()),
            ("Would be over quota", over_quota.collect()),
            ("Would be ended at runtime.max", ended.collect()),
            ("Would be placed elsewhere", elsewhere),
        ])
    }

    /// Each running pod that has reached the `runtime.max` of its queue, with that queue.
    fn past_runtime_max(&self) -> impl Iterator<Item = (&QueuePath, &Arc<PodId>)> {
        let running = |view: &&PodView| view.state == PodState::Bound && view.pod.phase == PodPhase::Active;
        self.pods.values().filter(running).filter_map(|view| {
            let queue = view.queue.as_ref()?;
            let max = self.queues.get(queue)?.policy.runtime.max?;
            let ends_at = view.assignment.as_ref()?.allocated_at.checked_add(max).ok()?;
            (ends_at <= self.simulator.now()).then_some((queue, &view.pod.id))
        })
    }

    fn configure(&mut self, configuration: Configuration) {
        self.simulator.configure(configuration);
        self.simulator.settle();
        for change in self.simulator.take_changes() {
            match change {
                Change::Queue(view) => drop(self.queues.insert(view.policy.path.clone(), *view)),
                Change::QueueGone(path) => drop(self.queues.remove(&path)),
                Change::Application(view) => drop(self.applications.insert(view.id.clone(), *view)),
                Change::ApplicationGone(id) => drop(self.applications.remove(&id)),
                Change::Pod(view) => drop(self.pods.insert(view.pod.id.clone(), view)),
                _ => {}
            }
        }
    }
}

fn applications_in(queue: &QueueView) -> usize {
    (queue.running_applications + queue.waiting_applications) as usize
}

fn drains(queue: &QueueView) -> bool {
    let policy = &queue.policy;
    applications_in(queue) > 0 && (policy.draining || policy.closed || policy.path.is_reserved())
}

fn excess(queue: &QueueView) -> Resources {
    queue.policy.max.excess(&queue.allocated)
}

fn place_of(application: &AppView) -> &str {
    application.queue.as_ref().map_or("no queue", QueuePath::as_str)
}

impl Effects {
    pub fn print(&self, out: &mut impl Write) -> std::io::Result<()> {
        for (heading, lines) in self.0.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(out, "\n{heading}:")?;
            lines.iter().try_for_each(|line| writeln!(out, "    {line}"))?;
        }
        Ok(())
    }
}
