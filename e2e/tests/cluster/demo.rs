//! `cargo demo`, run as a user runs it.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use e2e::{Invocation, Process, Profile, Signal, eventually, larch_binary, program};

#[tokio::test]
async fn the_demo_gives_its_tour_does_what_it_suggests_and_leaves_nothing_behind() -> Result<()> {
    // A first download must not count against the time that the tour is given.
    for name in ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm"] {
        program(name)?;
    }
    let directory = tempfile::tempdir()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_demo"));
    command.env("LARCH_BINARY", larch_binary(Profile::Test)?);
    let mut demo = Process::spawn(&mut command, directory.path().join("demo.log"))?;
    let log = directory.path().join("demo.log");
    // Each step is given its own time, since a busy machine may need minutes for them all.
    for shown in [
        "Starting Larch",
        "root.research.vision created",
        "is invalid: spec.guaranteed",
        "Unschedulable   in ",
        "Preempted for pod default/finetune",
        "PREEMPTED NVIDIA.COM/GPU",
        "http://127.0.0.1:",
        "--watch",
    ] {
        demo.ready(async || {
            ensure!(std::fs::read_to_string(&log)?.contains(shown), "it has not shown {shown:?}");
            Ok(())
        })
        .await?;
    }
    let tour = demo.log();

    let kubeconfig =
        tour.lines().find_map(|line| line.strip_prefix("  export KUBECONFIG=")).context("no kubeconfig")?;
    let kubectl = program("kubectl")?;
    let kubectl = |args: &[&str]| {
        Invocation::new(&kubectl)
            .env("KUBECONFIG", kubeconfig)
            .env("KUBECACHEDIR", directory.path())
            .args(args)
    };
    kubectl(&["get", "larchjobs", "-o", "wide"]).succeeds().await?;
    kubectl(&["delete", "job", "sweep"]).succeeds().await?;
    kubectl(&["wait", "--for=jsonpath={.status.ready}=2", "job/train", "--timeout=90s"]).succeeds().await?;
    kubectl(&["apply", "-f", "config/demo-job.yaml"]).succeeds().await?;
    kubectl(&["wait", "--for=jsonpath={.status.ready}=4", "job/etl", "--timeout=90s"]).succeeds().await?;
    let pods = kubectl(&["get", "pods", "--selector=job-name=train"]).succeeds().await?;
    assert!(pods.contains("1/1"), "{pods}");

    let children = children_of(demo.id())?;
    assert!(children.len() >= 4, "{children:?}");
    // Even a death that runs no destructor must take the rest along.
    demo.signal(Signal::Kill)?;
    eventually("the demo's processes and files to go", async || {
        ensure!(!children.iter().any(|child| is_running(child)), "one of {children:?} is running");
        ensure!(!Path::new(kubeconfig).exists(), "{kubeconfig} exists");
        Ok(())
    })
    .await
}

/// The state and the parent of a process.
fn stat(process: &str) -> Option<(String, u32)> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}

fn is_running(process: &str) -> bool {
    stat(process).is_some_and(|(state, _)| state != "Z")
}

fn children_of(parent: u32) -> Result<Vec<String>> {
    let processes =
        std::fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(processes.filter(|process| stat(process).is_some_and(|(_, of)| of == parent)).collect())
}
