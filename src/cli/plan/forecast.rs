//! What a change would do to running work, found by showing the cluster to an engine that decides nothing.

use std::{collections::BTreeMap, io::Write};

use anyhow::Context;
use kube::Client;

use crate::{
    cli::output::count,
    cluster::feed::once::read_once,
    engine::{AppView, Change, Engine, QueueView},
    model::{AppId, Name, QueuePath, Resources, Timestamp, config::Configuration},
    policy::Usage,
    sim::Simulator,
};

pub struct Forecast {
    simulator: Simulator,
    queues: BTreeMap<QueuePath, QueueView>,
    applications: BTreeMap<AppId, AppView>,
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
        };
        events.into_iter().for_each(|event| forecast.simulator.send(event));
        forecast.configure(in_force.clone());
        Ok(forecast)
    }

    pub fn usage(&self) -> Usage {
        self.simulator.engine().usage()
    }

    pub fn effects_of(mut self, configuration: Configuration) -> Effects {
        let (queues, applications) = (self.queues.clone(), self.applications.clone());
        self.configure(configuration);
        let draining =
            self.queues.iter().filter(|(path, after)| drains(after) && !queues.get(path).is_some_and(drains));
        let draining =
            draining.map(|(path, after)| format!("{path}: {}", count(applications_in(after), "application")));
        let over_quota = self.queues.iter().filter_map(|(path, after)| {
            let over = excess(after);
            let is_worse = !over.within(&queues.get(path).map(excess).unwrap_or_default());
            is_worse.then(|| format!("{path}: by {over}"))
        });
        let moved = self.applications.iter().filter_map(|(id, after)| {
            let before = applications
                .get(id)
                .filter(|before| before.queue != after.queue && before.started_at.is_none())?;
            Some(format!("{}: {} -> {}", id.to_string().escape_debug(), place_of(before), place_of(after)))
        });
        Effects(vec![
            ("Would drain", draining.collect()),
            ("Would be over quota", over_quota.collect()),
            ("Would be placed elsewhere", moved.collect()),
        ])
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
