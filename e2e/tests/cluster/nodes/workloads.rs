//! Pods that the real controllers make.

use std::collections::BTreeSet;

use anyhow::Result;
use e2e::{Cluster, node, node_of};
use serde_json::{Value, json};

use super::random::object;

const HOST: &str = "kubernetes.io/hostname";

fn template(app: &str, mut spec: Value) -> Value {
    let container = json!({"name": "main", "image": "pause", "resources": {"requests": {"cpu": "1"}}});
    json_patch::merge(&mut spec, &json!({"schedulerName": "larch", "containers": [container]}));
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

fn local_volume(host: &str) -> Value {
    object(
        "v1",
        "PersistentVolume",
        &format!("disk-{host}"),
        json!({"spec": {
            "storageClassName": "local", "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/mnt/disk"},
            "nodeAffinity": {
                "required": {
                    "nodeSelectorTerms": [{
                        "matchExpressions": [{"key": HOST, "operator": "In", "values": [host]}],
                    }],
                },
            },
        }}),
    )
}

async fn hosts(cluster: &Cluster, selector: &str) -> Result<BTreeSet<String>> {
    Ok(cluster.pods(selector).await?.iter().filter_map(node_of).map(str::to_owned).collect())
}

#[tokio::test]
async fn a_job_a_deployment_and_a_stateful_set_with_local_volumes_are_scheduled() -> Result<()> {
    let cluster = Cluster::builder().controller_manager().start().await?;
    let (_larch, _kubelet) = (cluster.larch().await?, cluster.kubelet());
    cluster.create_all(["n1", "n2", "n3", "n4"].map(node)).await?;
    let class =
        json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    cluster.create(object("storage.k8s.io/v1", "StorageClass", "local", class)).await?;
    cluster.create_all(["n2", "n4"].map(local_volume)).await?;

    let selector = |app: &str| json!({"matchLabels": {"app": app}});
    let apart = json!({"affinity": {"podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": selector("web"), "topologyKey": HOST}],
    }}});
    let workloads = [
        object(
            "batch/v1",
            "Job",
            "crunch",
            json!({"spec": {
                "completions": 5, "parallelism": 5, "completionMode": "Indexed",
                "template": template("crunch", json!({"restartPolicy": "Never"})),
            }}),
        ),
        object(
            "apps/v1",
            "Deployment",
            "web",
            json!({"spec": {
                "replicas": 5, "selector": selector("web"), "template": template("web", apart),
            }}),
        ),
        object(
            "apps/v1",
            "StatefulSet",
            "db",
            json!({"spec": {
                "replicas": 3, "podManagementPolicy": "Parallel", "selector": selector("db"), "template": template("db", json!({})),
                "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {
                    "storageClassName": "local", "accessModes": ["ReadWriteOnce"],
                    "resources": {"requests": {"storage": "5Gi"}},
                }}],
            }}),
        ),
    ];
    for workload in workloads {
        cluster.apply(workload).succeeds().await?;
    }

    cluster.settled("app=crunch", 5, 0).await?;
    cluster.settled("app=web", 4, 1).await?;
    assert_eq!(hosts(&cluster, "app=web").await?.len(), 4);
    cluster.settled("app=db", 2, 1).await?;
    assert_eq!(hosts(&cluster, "app=db").await?, ["n2", "n4"].map(str::to_owned).into());

    cluster.create(local_volume("n1")).await?;
    cluster.settled("app=db", 3, 0).await?;
    for name in ["db-0", "db-1", "db-2"] {
        let volume = ["get", "pvc", &format!("data-{name}"), "-o=jsonpath={.spec.volumeName}"];
        assert_eq!(
            cluster.kubectl(&volume).succeeds().await?,
            format!("disk-{}", cluster.bound(name).await?)
        );
    }

    // A replaced pod returns to its volume.
    let home = cluster.bound("db-0").await?;
    cluster.delete_pod("db-0").await?;
    assert_eq!(cluster.bound("db-0").await?, home);
    Ok(())
}
