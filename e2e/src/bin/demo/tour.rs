//! The tour. Every command that it prints is run, and what follows it is that command's output.

use anyhow::{Result, ensure};
use e2e::{Cluster, Replica, eventually};

pub async fn give(cluster: &Cluster, larch: &Replica) -> Result<()> {
    println!("\n1. Queues are Kubernetes objects. Two teams share 32 GPUs, and each is guaranteed 16.");
    apply(cluster, "config/demo.yaml").await?;
    cluster.kubectl(&["wait", "--for=condition=Accepted", "-f", "config/demo.yaml"]).succeeds().await?;

    println!("\n2. A change that cannot work is refused when it is applied.");
    let more = r#"{"spec":{"guaranteed":{"nvidia.com/gpu":24}}}"#;
    let change = ["patch", "queue", "root.research.vision", "--type=merge", "-p", more];
    show("kubectl", &change, &cluster.kubectl(&change).fails().await?);

    println!(
        "\n3. Vision borrows the idle half for two hours. Its next job, a gang, is told when it will start."
    );
    apply(cluster, "config/demo-sweep.yaml").await?;
    cluster.settled("job-name=sweep", 4, 0).await?;
    apply(cluster, "config/demo-train.yaml").await?;
    // The reason and the estimate are worked out apart, and either may come first.
    let parts = ["0/2", "Unschedulable", " in "];
    ask(cluster, &["jobs"], |jobs| parts.iter().all(|part| row(jobs, "train").contains(part))).await?;

    println!("\n4. Speech collects its guarantee: two of sweep's four pods are evicted to make room.");
    apply(cluster, "config/demo-finetune.yaml").await?;
    cluster.settled("job-name=finetune", 2, 0).await?;
    ask(cluster, &["why", "job/sweep"], |why| why.contains("reempted")).await?;

    println!("\n5. Larch counts the hours that each queue has used, and those that it lost to preemption.");
    ask(cluster, &["usage"], |usage| usage.contains("PREEMPTED")).await?;

    let page = larch.get("/").await?;
    ensure!(page.status == 200, "the web page answered {}: {}", page.status, page.body);
    println!(
        "\n6. The web page shows the queues, jobs, nodes and usage while the demo runs: {}",
        larch.url()
    );
    Ok(())
}

async fn apply(cluster: &Cluster, file: &str) -> Result<()> {
    let args = ["apply", "-f", file];
    show("kubectl", &args, &cluster.kubectl(&args).succeeds().await?);
    Ok(())
}

/// Shows a `larch` command, once its output has caught up with what was done.
async fn ask(cluster: &Cluster, args: &[&str], caught_up: impl Fn(&str) -> bool) -> Result<()> {
    let what = format!("`larch {}`", args.join(" "));
    let output = eventually(&what, async || {
        let output = cluster.cli(args)?.succeeds().await?;
        ensure!(caught_up(&output), "it prints:\n{output}");
        Ok(output)
    });
    show("larch", args, &output.await?);
    Ok(())
}

/// The line of a table that starts with `name`, or nothing.
fn row<'a>(table: &'a str, name: &str) -> &'a str {
    table.lines().find(|line| line.starts_with(name)).unwrap_or_default()
}

fn show(program: &str, args: &[&str], output: &str) {
    let words: Vec<_> = args.iter().map(|arg| quoted(arg)).collect();
    println!("\n$ {program} {}\n{}", words.join(" "), output.trim_end());
}

/// A word as one would type it in a shell.
pub fn quoted(word: &str) -> String {
    let plain = word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_=./".contains(letter));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
