//! `larch simulate`: the real engine, run on a state dump and a virtual clock.
//!
//! The cluster is played at its most helpful: each bind succeeds, each pod that is told to leave goes at
//! once, and no other pod comes or ends.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use serde::Serialize;

use super::{
    declared::Declared,
    input,
    output::{Output, printable},
};
use crate::{
    engine::{Action, Bind, Change, Dump, Engine, Event, PodState, PodView},
    model::{Name, Pod, PodId, PodPhase, Timestamp, config::Configuration},
    policy::{Tree, Usage, after, defer, judge},
};

const MAX_DUMP_MIB: usize = 2048;
const BINDS_PER_ROUND: usize = 1024;

#[derive(clap::Args)]
pub struct Options {
    /// A state dump, from /ws/v1/fullstatedump or the dump directory; - reads standard input.
    dump: PathBuf,
    /// Queues and Partitions to apply on top of the dump's configuration: files or directories.
    #[arg(short, long = "filename", value_name = "PATH")]
    filenames: Vec<PathBuf>,
    /// Also delete the Queues and Partitions that the files lack.
    #[arg(long, requires = "filenames")]
    prune: bool,
    /// How far to run the clock, so that preemption delays and gang timeouts can pass.
    #[arg(long = "for", value_name = "DURATION", default_value = "5m", value_parser = input::duration(0..=24 * 3600))]
    span: Duration,
    #[command(flatten)]
    output: Output,
}

fn read_dump(path: &Path) -> anyhow::Result<Dump> {
    let (name, bytes) = (input::name(path), input::read(path, MAX_DUMP_MIB)?);
    // This follows a byte order mark, which PowerShell writes when it redirects output.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{name} is not valid {}", encoding.name());
    let dump: Dump = serde_json::from_str(&text)
        .with_context(|| format!("{name} is not a state dump of this version of Larch"))?;
    let version = dump.version;
    ensure!(version == Dump::VERSION, "{name} has format {version}; use the version of Larch that wrote it");
    Ok(dump)
}

pub fn execute(options: &Options) -> anyhow::Result<ExitCode> {
    let dump = read_dump(&options.dump)?;
    let (start, stored) = (dump.taken_at, dump.configuration.clone());
    let mut engine = Engine::restore(dump);
    if !options.filenames.is_empty() {
        let configuration = reconfigured(&stored, &engine.usage(), options)?;
        engine.handle(Event::Tree(Arc::new(Tree::new(configuration))));
    }
    let end = start.checked_add(options.span).context("the dump's time is too late")?;
    options.output.print(&Simulation::run(engine, start, end), Outcome::table)?;
    Ok(ExitCode::SUCCESS)
}

/// The configuration that applying the files would give. A change that would be refused is refused here too.
fn reconfigured(stored: &Configuration, usage: &Usage, options: &Options) -> anyhow::Result<Configuration> {
    let mut declared = Declared::read(&options.filenames)?;
    let mut edits = stored.edits_to(&declared.configuration());
    edits.retain(|edit| options.prune || !edit.is_removal());
    let mut findings = judge(stored, &edits, usage);
    if declared.objects.values().any(|declaration| declaration.object.is_deferred()) {
        defer(&mut findings);
    }
    findings.iter().for_each(|finding| declared.note(finding));
    declared.report(&mut std::io::stderr())?;
    ensure!(declared.errors() == 0, "this configuration would be refused, so it was not simulated");
    Ok(after(stored, &edits, usage))
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    bound: Vec<Fate>,
    preempted: Vec<Fate>,
    /// Members of a Hard gang that timed out.
    failed: Vec<Fate>,
    waiting: Vec<Fate>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fate {
    namespace: Name,
    name: Name,
    queue: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Name>,
    /// Counted from the time of the dump.
    #[serde(skip_serializing_if = "Option::is_none")]
    after_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

impl Fate {
    fn of(view: &PodView) -> Self {
        Self {
            namespace: view.pod.id.namespace.clone(),
            name: view.pod.id.name.clone(),
            queue: view.queue.clone().map(Name::from),
            node: view.node.clone(),
            after_seconds: None,
            reason: view.reason.as_ref().map(|reason| reason.code()),
            message: view.reason.as_ref().map(ToString::to_string),
        }
    }
}

struct Simulation {
    engine: Engine,
    pods: BTreeMap<Arc<PodId>, PodView>,
    outcome: Outcome,
}

impl Simulation {
    fn run(engine: Engine, start: Timestamp, end: Timestamp) -> Outcome {
        let mut simulation = Self { engine, pods: BTreeMap::new(), outcome: Outcome::default() };
        let mut now = start;
        loop {
            let decisions = simulation.engine.decide(now, BINDS_PER_ROUND);
            let mut cluster_changed = simulation.observe();
            for action in decisions.actions {
                cluster_changed |= simulation.carry_out(action, now.duration_since(start).as_secs());
            }
            match decisions.next {
                _ if cluster_changed => {}
                Some(next) if next <= end => now = next.max(now),
                _ => break,
            }
        }
        let waiting =
            simulation.pods.values().filter(|it| matches!(it.state, PodState::Waiting | PodState::Reserved));
        Outcome { waiting: waiting.map(Fate::of).collect(), ..simulation.outcome }
    }

    /// Follows the engine's records, and says whether any pod that was on its way out has now gone.
    fn observe(&mut self) -> bool {
        let mut any_left = false;
        for change in self.engine.take_changes() {
            match change {
                Change::Pod(view) => {
                    if view.state == PodState::Leaving || view.pod.phase == PodPhase::Terminating {
                        self.engine.handle(Event::PodGone(view.pod.id.uid.clone()));
                        any_left = true;
                    }
                    self.pods.insert(view.pod.id.clone(), view);
                }
                Change::PodEnded { last, .. } => drop(self.pods.remove(&last.pod.id)),
                _ => {}
            }
        }
        any_left
    }

    /// Whether the action changed the cluster.
    fn carry_out(&mut self, action: Action, after_seconds: i64) -> bool {
        let (id, fates, message) = match &action {
            Action::Bind(bind) => (&bind.pod, &mut self.outcome.bound, None),
            Action::Evict(eviction) => {
                (&eviction.pod, &mut self.outcome.preempted, Some(eviction.cause.to_string()))
            }
            Action::Fail { pod, message } => (pod, &mut self.outcome.failed, Some(message.clone())),
            _ => return false,
        };
        let Some(view) = self.pods.get(id) else { return false };
        fates.push(Fate { after_seconds: Some(after_seconds), reason: None, message, ..Fate::of(view) });
        self.engine.handle(match &action {
            Action::Bind(bind) => Event::Pod(bound(&view.pod, bind)),
            _ => Event::PodGone(id.uid.clone()),
        });
        true
    }
}

/// The pod as the API server would show it after its Binding.
fn bound(pod: &Pod, bind: &Bind) -> Arc<Pod> {
    let mut pod = Pod { node: Some(bind.node.clone()), ..pod.clone() };
    if let Some(workload) = &mut pod.workload {
        workload.assignment = Some(bind.assignment.clone());
    }
    Arc::new(pod)
}

impl Outcome {
    fn table(&self) -> String {
        let groups = [
            ("Bound", &self.bound),
            ("Preempted", &self.preempted),
            ("Failed", &self.failed),
            ("Waiting", &self.waiting),
        ];
        let mut text = "OUTCOME\tPOD\tQUEUE\tNODE\tAFTER\tWHY\n".to_owned();
        for (outcome, fate) in
            groups.iter().flat_map(|(name, fates)| fates.iter().map(move |fate| (name, fate)))
        {
            let after = fate.after_seconds.map(|seconds| format!("{seconds}s"));
            let cells =
                [fate.queue.as_deref(), fate.node.as_deref(), after.as_deref(), fate.message.as_deref()];
            let cells = cells.map(|cell| printable(cell.unwrap_or("-"))).join("\t");
            text +=
                &format!("{outcome}\t{}\t{cells}\n", printable(&format!("{}/{}", fate.namespace, fate.name)));
        }
        let totals = groups.map(|(name, fates)| format!("{} {}", fates.len(), name.to_lowercase()));
        format!("{text}\n{}\n", totals.join(", "))
    }
}
