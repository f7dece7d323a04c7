//! `larch plan`: what a set of files would change in the cluster. `larch apply` carries out the same plan.

mod difference;
mod forecast;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use kube::Client;

pub use self::difference::merged_metadata;
use self::forecast::{Effects, Forecast};
use super::{declared::Declared, output::count};
use crate::{
    api::Condition,
    cluster::{AnyObject, ConnectOptions, connect},
    controllers::load_accepted,
    model::{
        Name,
        config::{Configuration, Edit, ObjectName},
    },
    policy::{self, Class, Field, Finding},
};

#[derive(clap::Args)]
#[group(id = "plan")]
pub struct Options {
    /// A YAML or JSON file, a directory of them, or - for standard input. Repeatable.
    #[arg(short = 'f', long = "filename", required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// Also delete every Queue and Partition in the cluster that the files do not declare.
    #[arg(long)]
    prune: bool,
    /// Larch's namespace.
    #[arg(short, long, default_value = "larch-system")]
    namespace: String,
    /// Whose pods count, besides those of any scheduler name that Larch has bound a running pod for.
    #[arg(long, value_name = "NAME", default_value = "larch")]
    scheduler_name: Vec<Name>,
}

pub async fn execute(options: &Options, cluster: &ConnectOptions) -> anyhow::Result<ExitCode> {
    let (plan, _) = Plan::show(options, cluster).await?;
    Ok(if plan.is_valid() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub struct Plan {
    pub declared: Declared,
    /// As they were when the plan was made.
    pub stored: BTreeMap<ObjectName, AnyObject>,
    /// What has to be written, by name. One that is not declared is pruned.
    pub members: BTreeSet<ObjectName>,
    in_force: Configuration,
    effects: Effects,
}

impl Plan {
    /// Makes the plan, with reads alone, and prints it.
    pub async fn show(options: &Options, cluster: &ConnectOptions) -> anyhow::Result<(Self, Client)> {
        let declared = Declared::read(&options.paths)?;
        let client = connect(cluster).await?;
        let stored = AnyObject::list(&client).await.context("cannot list the Queues and Partitions")?;
        let stored: BTreeMap<_, _> =
            stored.into_iter().filter_map(|object| Some((object.name()?, object))).collect();
        let accepted = load_accepted(client.clone(), &options.namespace)
            .await
            .context("cannot read the tree in force")?;
        let in_force = in_force(&stored, accepted.unwrap_or_default());
        let forecast = Forecast::of_cluster(&client, &options.scheduler_name, &in_force).await?;

        let mut plan =
            Self { declared, stored, members: BTreeSet::new(), in_force, effects: Effects::default() };
        plan.choose_members(options.prune);
        plan.judge(forecast);
        plan.print(&mut std::io::stdout().lock())?;
        Ok((plan, client))
    }

    pub fn is_valid(&self) -> bool {
        self.declared.errors() == 0
    }

    fn choose_members(&mut self, prune: bool) {
        let mut findings = Vec::new();
        for (name, declaration) in &self.declared.objects {
            let stored = self.stored.get(name);
            if stored.is_some_and(is_terminating) {
                let message =
                    "it was deleted and is still draining. Apply it again once it is gone.".to_owned();
                findings.push(Finding::new(Class::Conflict, name, Field::name(), message));
            }
            let is_settled = stored.is_some_and(|stored| {
                stored.membership().is_none()
                    && stored.to_model().is_ok_and(|edit| edit == declaration.edit)
                    && difference::of_metadata(Some(stored), &declaration.object).is_empty()
            });
            if !is_settled || self.in_force.get(name) != declaration.edit {
                self.members.insert(name.clone());
            }
        }
        let undeclared = self.stored.iter().filter(|(name, _)| !self.declared.objects.contains_key(name));
        for (name, stored) in undeclared.filter(|(_, stored)| !is_terminating(stored)) {
            if prune {
                self.members.insert(name.clone());
            } else if stored.membership().is_some() {
                let message = "an earlier larch apply has not finished with it, and these files leave it so. \
                               Declare it, or add --prune.";
                findings.push(Finding::new(Class::Warning, name, Field::name(), message.to_owned()));
            }
        }
        findings.iter().for_each(|finding| self.declared.note(finding));
    }

    fn edit(&self, name: &ObjectName) -> Edit {
        self.declared.objects.get(name).map_or_else(|| name.removal(), |declaration| declaration.edit.clone())
    }

    fn judge(&mut self, forecast: Forecast) {
        let edits: Vec<_> = self.members.iter().map(|name| self.edit(name)).collect();
        let usage = forecast.usage();
        let mut start = self.in_force.clone();
        // An object that an unfinished run pruned comes back if it is declared again.
        start.deleting.retain(|name| !self.declared.objects.contains_key(name));
        for mut finding in policy::judge(&start, &edits, &usage) {
            // `defer` can overrule running work. A conflict in the end state would only be held.
            if finding.class == Class::InUse && finding.object().is_some_and(|name| self.defers(&name)) {
                policy::defer(std::slice::from_mut(&mut finding));
            }
            self.declared.note(&finding);
        }
        if self.is_valid() {
            let end = policy::after(&start, &edits, &usage);
            self.effects =
                forecast.effects_of(Configuration { holdovers: policy::holdovers(&end, &usage), ..end });
        }
    }

    fn defers(&self, name: &ObjectName) -> bool {
        let declared = self.declared.objects.get(name).map(|declaration| &declaration.object);
        let annotations =
            declared.or(self.stored.get(name)).and_then(|object| object.metadata().annotations.as_ref());
        annotations
            .and_then(|annotations| annotations.get(crate::api::DEFER))
            .is_some_and(|value| value == "true")
    }

    fn print(&self, out: &mut impl Write) -> std::io::Result<()> {
        let (mut created, mut changed, mut deleted) = (0, 0, 0);
        for name in &self.members {
            let (before, after) = (self.in_force.get(name), self.edit(name));
            let (sign, tally) = match (before.is_removal(), after.is_removal()) {
                (_, true) => ('-', &mut deleted),
                (true, false) => ('+', &mut created),
                (false, false) => ('~', &mut changed),
            };
            *tally += 1;
            writeln!(out, "{sign} {name}")?;
            if let Some(declaration) = self.declared.objects.get(name) {
                let metadata = difference::of_metadata(self.stored.get(name), &declaration.object);
                for line in metadata.into_iter().chain(difference::of_specs(&before, &after)) {
                    writeln!(out, "    {line}")?;
                }
            }
        }
        self.effects.print(out)?;
        if !self.members.is_empty() {
            writeln!(out)?;
        }
        self.declared.report(out)?;
        writeln!(
            out,
            "Plan: {created} to create, {changed} to change, {deleted} to delete; {}, {}.",
            count(self.declared.errors(), "error"),
            count(self.declared.warnings(), "warning"),
        )
    }
}

fn is_terminating(object: &AnyObject) -> bool {
    object.metadata().deletion_timestamp.is_some()
}

/// The saved tree can be a moment behind, so it speaks only for objects whose stored spec is held.
fn in_force(stored: &BTreeMap<ObjectName, AnyObject>, accepted: Configuration) -> Configuration {
    let is_held = |object: &AnyObject| {
        let accepted = object.standing().and_then(|standing| standing.condition(Condition::ACCEPTED));
        object.membership().is_some() || accepted.is_some_and(|accepted| !accepted.is_true())
    };
    let mut configuration = AnyObject::configuration(stored.values().filter(|object| !is_held(object)));
    for name in accepted.objects() {
        if stored.get(&name).map_or(accepted.deleting.contains(&name), is_held) {
            configuration.apply(accepted.get(&name));
            configuration.deleting.extend(accepted.deleting.get(&name).cloned());
        }
    }
    Configuration { holdovers: accepted.holdovers, ..configuration }
}
