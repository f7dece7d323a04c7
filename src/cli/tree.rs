//! `larch tree`: the queues, with their use against guarantee and max.

use std::process::ExitCode;

use anyhow::ensure;

use super::{
    output::{Output, bar, printable},
    remote::Remote,
};
use crate::{
    cluster::ConnectOptions,
    http::api::{Queue, Spending},
    model::QueuePath,
};

#[derive(clap::Args)]
pub struct Options {
    /// Show only this queue and those below it.
    queue: Option<QueuePath>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

pub async fn execute(options: Options, connect: &ConnectOptions) -> anyhow::Result<ExitCode> {
    let mut queues: Vec<Queue> = options.remote.get(connect, "/api/v1/queues").await?;
    if let Some(top) = &options.queue {
        queues.retain(|queue| queue.path.parse().is_ok_and(|path: QueuePath| path.is_within(top)));
        ensure!(!queues.is_empty(), "there is no queue {top}; `larch tree` shows them all");
    }
    options.output.print(&queues, |queues| table(queues) + &budgets(queues))?;
    for queue in &queues {
        queue
            .warnings
            .iter()
            .for_each(|warning| eprintln!("warning: {}: {}", queue.path, printable(warning)));
    }
    Ok(ExitCode::SUCCESS)
}

/// A row for each resource of each queue. `queues` has each queue before its children.
fn table(queues: &[Queue]) -> String {
    let mut text =
        "QUEUE\tTYPE\tRUNNING\tWAITING\tRESOURCE\tUSED\tGUARANTEED\tMAX\tPENDING\tUSE\n".to_owned();
    for (queue, branch) in queues.iter().zip(branches(queues)) {
        let name = if branch.own.is_empty() {
            &queue.path
        } else {
            queue.path.rsplit('.').next().unwrap_or_default()
        };
        let notes = [&queue.origin, &queue.phase]
            .into_iter()
            .filter(|it| !["Declared", "Active"].contains(&it.as_str()));
        let kind = notes.fold(queue.r#type.clone(), |kind, note| format!("{kind},{note}"));
        let mut lead =
            format!("{}{name}\t{kind}\t{}\t{}", branch.own, queue.running_pods, queue.waiting_pods);
        if queue.resources.is_empty() {
            text += &format!("{lead}\t\t\t\t\t\t\n");
        }
        for resource in &queue.resources {
            let [guaranteed, max, pending] = [&resource.guaranteed, &resource.max, &resource.pending]
                .map(|it| it.as_deref().unwrap_or("-"));
            let (name, used, bar) = (printable(&resource.name), &resource.used, bar(resource.used_share));
            text += &format!("{lead}\t{name}\t{used}\t{guaranteed}\t{max}\t{pending}\t{bar}\n");
            lead = format!("{}\t\t\t", branch.below);
        }
    }
    text
}

/// A second table, if any queue has a budget.
fn budgets(queues: &[Queue]) -> String {
    let row = |it: &Spending| {
        let (subject, resource) = (printable(it.subject.as_deref().unwrap_or("-")), printable(&it.resource));
        let bar = bar(if it.hours > 0.0 { (it.spent / it.hours) as f32 } else { 1.0 });
        format!(
            "{}\t{subject}\t{resource}\t{}\t{}\t{}\t{bar}\n",
            it.queue, it.spent, it.hours, it.period_ends
        )
    };
    let rows: String = queues.iter().flat_map(|queue| &queue.budgets).map(row).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\nBUDGET OF\tFOR\tRESOURCE\tSPENT\tHOURS\tPERIOD ENDS\tUSE\n{rows}")
    }
}

/// The lines that lead to a queue's first row, and those that pass by its other rows.
struct Branch {
    own: String,
    below: String,
}

fn branches(queues: &[Queue]) -> Vec<Branch> {
    let depth = |queue: &Queue| queue.path.matches('.').count();
    let top = queues.iter().map(depth).min().unwrap_or(0);
    // Going backwards: for each level below the top, whether a later sibling has been seen.
    let mut continues = Vec::<bool>::new();
    let mut branches = Vec::new();
    for queue in queues.iter().rev() {
        let level = depth(queue) - top;
        let has_children = continues.len() > level;
        continues.resize(level, false);
        let line = |continues: &bool| if *continues { "│ " } else { "  " };
        let below = continues.iter().chain([&has_children]).map(line).collect();
        let own = continues.split_last_mut().map(|(own, above)| {
            let corner = if std::mem::replace(own, true) { "├─" } else { "└─" };
            above.iter().map(line).chain([corner]).collect()
        });
        branches.push(Branch { own: own.unwrap_or_default(), below });
    }
    branches.reverse();
    branches
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::output::columns;

    #[test]
    fn the_table_draws_the_tree_with_a_row_for_each_resource() {
        let cpu = json!({"name": "cpu", "used": "1", "max": "2", "usedShare": 0.5, "guaranteedShare": 0});
        let memory =
            json!({"name": "memory", "used": "0", "guaranteed": "1Gi", "usedShare": 0, "guaranteedShare": 1});
        let queue = |path: &str, kind: &str, origin: &str, resources| {
            serde_json::from_value(json!({
                "path": path, "type": kind, "origin": origin, "phase": "Active", "resources": resources,
                "runningPods": 1, "waitingPods": 0, "runningApplications": 1, "waitingApplications": 0, "history": [],
            }))
            .unwrap()
        };
        let queues = [
            queue("root", "Parent", "Implicit", json!([])),
            queue("root.a", "Parent", "Declared", json!([cpu, memory])),
            queue("root.a.x", "Leaf", "Dynamic", json!([])),
            queue("root.b", "Leaf", "Declared", json!([])),
        ];
        let expected = "\
QUEUE   TYPE              RUNNING   WAITING   RESOURCE   USED   GUARANTEED   MAX   PENDING   USE
root    Parent,Implicit   1         0
├─a     Parent            1         0         cpu        1      -            2     -         █████░░░░░ 50%
│ │                                           memory     0      1Gi          -     -         ░░░░░░░░░░ 0%
│ └─x   Leaf,Dynamic      1         0
└─b     Leaf              1         0
";
        assert_eq!(columns(&table(&queues)).unwrap(), expected);
    }
}
