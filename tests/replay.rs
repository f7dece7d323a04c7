//! `larch replay` from its files to its output, with no cluster.

use std::{
    fs,
    path::Path,
    process::{Command, Output},
};

use serde_json::{Value, json};

fn larch(directory: &Path, arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_larch"))
        .args(arguments.split_whitespace())
        .current_dir(directory)
        .env("KUBECONFIG", directory.join("no-cluster"))
        .env_remove("KUBERNETES_SERVICE_HOST")
        .output()
        .unwrap()
}

fn files(jobs: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("jobs.csv"), jobs).unwrap();
    fs::write(directory.path().join("nodes.csv"), "count,gpus\n2,8\n").unwrap();
    directory
}

#[test]
fn the_example_of_the_readme_finishes_every_job() {
    let line =
        include_str!("../README.md").lines().find_map(|line| line.split_once(" -- replay ")).unwrap().1;
    let output = larch(Path::new(env!("CARGO_MANIFEST_DIR")), &format!("replay {line}"));
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");
    assert!(text.contains(": 200 finished, ") && text.contains("\nQueue root.vision "), "{text}");
}

#[test]
fn a_share_needs_room_on_one_gpu() {
    let directory = files(&format!("submit,duration,gpus\n{}1,,0.5\n2,,0.4\n3,,1\n", "0,,0.6\n".repeat(16)));
    let output = larch(directory.path(), "replay jobs.csv --nodes nodes.csv --give-up-after 0s -o json");
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(summary["allocatedAtEnd"], json!({"nvidia.com/gpu": 10.0 / 16.0}));
}

#[test]
fn runs_are_written_on_the_clock_of_the_trace() {
    let directory = files(
        "\u{feff}submit,duration,pods,gpus,name\n\
         2030-01-01T00:00:00Z,1m30.5s,2,8,\n\
         2030-01-01T01:00:10+01:00,,1,8,\n\
         2030-01-01T00:00:20Z,5,1,9,huge\n",
    );
    let output = larch(directory.path(), "replay jobs.csv --nodes nodes.csv --runs runs.csv -o json");
    assert_eq!(
        fs::read_to_string(directory.path().join("runs.csv")).unwrap(),
        "row,start,end,outcome,nodes\n\
         1,1893456000,1893456090.5,Finished,node-0 node-1\n\
         2,1893456090.5,,Running,node-0\n"
    );
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(summary["waits"]["longestSeconds"], 80.5);
    assert_eq!(summary["allocatedAtEnd"], json!({"nvidia.com/gpu": 0.5}));
    assert_eq!(summary["stuck"][0]["name"], "huge");
    let text =
        String::from_utf8(larch(directory.path(), "replay jobs.csv --nodes nodes.csv").stdout).unwrap();
    assert!(text.contains("Row 3 (huge)") && text.contains("nvidia.com/gpu"), "{text}");
}

#[test]
fn bad_input_is_refused_and_overwrites_nothing() {
    let directory = files("submit\n0\n");
    let queue = "{apiVersion: larch.dev/v1alpha1, kind: Queue, metadata: {name: root.a}, spec: {wieght: 2}}";
    fs::write(directory.path().join("queues.yaml"), queue).unwrap();
    for (arguments, words) in [
        ("jobs.csv --nodes nodes.csv --runs ./jobs.csv", "would overwrite ./jobs.csv"),
        ("jobs.csv --nodes nodes.csv -f queues.yaml --runs nodes.csv", "queues.yaml:1: error: "),
        ("nodes.csv --nodes jobs.csv", "nodes.csv:1: column \"count\" is unknown"),
        ("- --nodes -", "only one file"),
    ] {
        let output = larch(directory.path(), &format!("replay {arguments}"));
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && error.contains(words), "{error}");
    }
    assert_eq!(fs::read_to_string(directory.path().join("jobs.csv")).unwrap(), "submit\n0\n");
}
