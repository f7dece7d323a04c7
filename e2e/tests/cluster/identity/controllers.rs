//! A trusted controller passes on nothing that was not checked. The test plays the part of KubeRay.

use anyhow::Result;
use e2e::{Cluster, Invocation};
use serde_json::{Value, json};

use super::{ANA, STAMP, YUNIKORN_STAMP, submit, template, user_of, workload};
use crate::admission::refused;

const HEAD: &str = "/spec/headGroupSpec/template";

fn ray_cluster(scheduler: Option<&str>, annotations: Value) -> Value {
    let mut head = template("", annotations);
    head["spec"] = json!({"containers": head["spec"]["containers"]});
    if let Some(scheduler) = scheduler {
        head["spec"]["schedulerName"] = scheduler.into();
    }
    json!({
        "apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray", "namespace": "default"},
        "spec": {"headGroupSpec": {"template": head}},
    })
}

/// A Deployment for the default scheduler, whose pods takeover or another webhook may give to Larch.
fn foreign_deployment(annotations: Value) -> Value {
    let mut deployment = workload("Deployment", "foreign", annotations);
    deployment["spec"]["template"]["spec"]["schedulerName"] = "default-scheduler".into();
    deployment
}

async fn admitted_from_bo(cluster: &Cluster, object: &Value) -> Result<Value> {
    let admitted = submit(cluster, "bo", "create --dry-run=server -o=json", object).succeeds().await?;
    Ok(serde_json::from_str(&admitted)?)
}

fn create_as_operator(cluster: &Cluster, mut object: Value, owner_kind: &str) -> Invocation {
    object["metadata"]["ownerReferences"] = json!([{"apiVersion": "ray.io/v1", "kind": owner_kind, "name": "ray", "uid": "1", "controller": true}]);
    let operator = ["--as=system:serviceaccount:operators:kuberay", "--as-group=system:masters"];
    cluster.kubectl(&["create", "-f", "-"]).args(operator).stdin(object.to_string())
}

pub async fn pods_of_an_operator_belong_to_whoever_wrote_the_template(cluster: &Cluster) -> Result<()> {
    let claims_ana = json!({YUNIKORN_STAMP: ANA});
    let cases = [(None, claims_ana.clone()), (None, json!({})), (Some("other"), claims_ana.clone())];
    for (index, (scheduler, annotations)) in cases.into_iter().enumerate() {
        let admitted = admitted_from_bo(cluster, &ray_cluster(scheduler, annotations)).await?;
        let (mut pod, name) = (admitted.pointer(HEAD).cloned().unwrap_or_default(), format!("head-{index}"));
        let additions = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"schedulerName": "larch"}});
        json_patch::merge(&mut pod, &additions);
        create_as_operator(cluster, pod, "RayCluster").succeeds().await?;
        let message = cluster.waits(&name, "NoQueue").await?;
        assert!(message.contains("user bo "), "{message}");
    }
    refused(submit(cluster, "bo", "create", &ray_cluster(None, json!({STAMP: ANA}))), &["does not name you"])
        .await?;

    let deployment = admitted_from_bo(cluster, &foreign_deployment(claims_ana.clone())).await?;
    assert_eq!(user_of(&deployment["spec"]["template"]), "bo");
    let untouched = admitted_from_bo(cluster, &foreign_deployment(json!({}))).await?;
    assert_eq!(user_of(&untouched["spec"]["template"]), Value::Null);
    let mut foreign_pod = workload("Pod", "foreign", claims_ana.clone());
    foreign_pod["spec"]["schedulerName"] = "other".into();
    assert_eq!(admitted_from_bo(cluster, &foreign_pod).await?["metadata"]["annotations"], claims_ana);

    // RayJobs are not listed, so anyone could have written what the operator copies from one.
    for object in [ray_cluster(None, json!({STAMP: ANA})), workload("Pod", "submitter", claims_ana)] {
        refused(create_as_operator(cluster, object, "RayJob"), &["identity.workloads"]).await?;
    }
    let anonymous = create_as_operator(cluster, ray_cluster(None, json!({})), "RayJob");
    anonymous.args(["--dry-run=server"]).succeeds().await.map(drop)
}

pub async fn a_claim_that_cannot_be_overridden_is_refused(cluster: &Cluster) -> Result<()> {
    let claims_ana = json!({YUNIKORN_STAMP: ANA});
    for object in [ray_cluster(None, claims_ana.clone()), foreign_deployment(claims_ana)] {
        refused(submit(cluster, "bo", "create", &object), &["does not name you"]).await?;
    }
    admitted_from_bo(cluster, &ray_cluster(None, json!({}))).await.map(drop)
}
