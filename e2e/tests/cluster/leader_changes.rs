//! What a leader must not take on trust: Bindings of earlier terms, and a saved tree that may be an old one.

use anyhow::{Context, Result, ensure};
use e2e::{
    Call, Cluster, Fault, Invocation, NAMESPACE, Proxy, Replica, eventually, namespace, node, node_of, pod,
    queue,
};
use serde_json::{Value, json};

use crate::admission::refused;

const TERM: &str = "larch.dev/lease-term";

#[tokio::test]
async fn earlier_terms_stay_fenced_and_a_restored_tree_never_decides() -> Result<()> {
    let cluster = Cluster::start().await?;
    let proxy = cluster.proxy().await?;
    cluster.create(node("n1").cpu("32")).await?;
    cluster.create(pod("unbound").scheduler("nobody")).await?;
    register_a_policy_with_a_parameter(&cluster).await?;
    let mut larch = cluster.replica().kubeconfig(proxy.kubeconfig()).start().await?;

    only_the_present_term_binds(&cluster).await.context("after an upgrade")?;
    larch.stop().await?;
    let policies = "validatingadmissionpolicybindings,validatingadmissionpolicies";
    cluster.kubectl(&["delete", policies, "--all"]).succeeds().await?;
    eventually("no fence", async || bind(&cluster, labelled(0)).await?.succeeds().await).await?;
    larch.restart().await?;
    only_the_present_term_binds(&cluster).await.context("after a new installation")?;
    a_leader_that_was_not_handed_the_lease_waits_for_the_fence(&cluster, &proxy).await?;

    let old_tree = a_running_leader_overwrites_a_restored_tree(&cluster).await?;
    a_new_leader_compiles_before_it_decides(&cluster, &proxy, &larch, &old_tree).await?;
    queues_say_when_the_tree_cannot_be_saved(&cluster, &old_tree).await?;

    // The policies outlive the Lease, and a replica without admission cannot rewrite them.
    let last = term(&cluster).await?;
    larch.stop().await?;
    cluster.kubectl(&["delete", "lease/larch", "-n", NAMESPACE]).succeeds().await?;
    let _larch = cluster.replica().without_webhook().start().await?;
    assert!(term(&cluster).await? > last);
    binds_a_new_pod(&cluster, "after-the-lease").await
}

/// As earlier versions of Larch did.
async fn register_a_policy_with_a_parameter(cluster: &Cluster) -> Result<()> {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let policy = json!({
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"},
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "not-the-leader", "expression": "params.spec.leaseTransitions < 0"}],
        "validations": [{"expression": "false"}],
    });
    let binding = json!({
        "policyName": "larch-lease-term", "validationActions": ["Deny"],
        "paramRef": {"name": "larch", "namespace": NAMESPACE, "parameterNotFoundAction": "Allow"},
    });
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        let object = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
            "metadata": {"name": "larch-lease-term"}, "spec": spec,
        });
        let apply = cluster.kubectl(&["apply", "--server-side", "--field-manager=larch", "-f", "-"]);
        apply.stdin(object.to_string()).succeeds().await?;
    }
    Ok(())
}

async fn term(cluster: &Cluster) -> Result<i32> {
    let get = ["get", "lease/larch", "-n", NAMESPACE, "-o=jsonpath={.spec.leaseTransitions}"];
    Ok(cluster.kubectl(&get).succeeds().await?.parse()?)
}

async fn give_the_lease_to_a_silent_replica(cluster: &Cluster, seconds: u32) -> Result<()> {
    let patch = json!({"spec": {"holderIdentity": "silent", "leaseDurationSeconds": seconds}}).to_string();
    cluster.kubectl(&["patch", "lease/larch", "-n", NAMESPACE, "-p", &patch]).succeeds().await.map(drop)
}

fn labelled(term: i32) -> Value {
    json!({"labels": {TERM: term.to_string()}, "annotations": {TERM: term.to_string()}})
}

/// A dry run of a Binding from Larch's account.
async fn bind(cluster: &Cluster, mut metadata: Value) -> Result<Invocation> {
    metadata["name"] = "unbound".into();
    let binding =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": "n1"}});
    let url = "/api/v1/namespaces/default/pods/unbound/binding?dryRun=All";
    let post = cluster.kubectl(&["create", "--raw", url, "-f", "-"]).stdin(binding.to_string());
    Ok(post.env("KUBECONFIG", &cluster.install().await?.kubeconfig))
}

async fn only_the_present_term_binds(cluster: &Cluster) -> Result<()> {
    let term = term(cluster).await?;
    let unlabelled = |term: i32| json!({"annotations": {TERM: term.to_string()}});
    for form in [labelled, unlabelled] {
        for earlier in 0..term {
            refused(bind(cluster, form(earlier)).await?, &["earlier Lease term"]).await?;
        }
        bind(cluster, form(term)).await?.succeeds().await?;
    }
    let get =
        ["get", "validatingadmissionpolicies,validatingadmissionpolicybindings", "-o=jsonpath={..spec}"];
    let specs = cluster.kubectl(&get).succeeds().await?;
    ensure!(specs.contains(TERM) && !specs.contains("param"), "{specs}");
    Ok(())
}

async fn binds_a_new_pod(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.create(pod(name)).await?;
    cluster.bound(name).await.map(drop)
}

/// Waits until Larch has made a call several times, and so is stuck at it.
async fn repeats(proxy: &Proxy, is_it: fn(&Call) -> bool) -> Result<()> {
    proxy.take_calls();
    let mut count = 0;
    eventually("a repeated call", async || {
        count += proxy.take_calls().into_iter().filter(is_it).count();
        ensure!(count >= 4, "it was made {count} times");
        Ok(())
    })
    .await
}

async fn a_leader_that_was_not_handed_the_lease_waits_for_the_fence(
    cluster: &Cluster,
    proxy: &Proxy,
) -> Result<()> {
    proxy.inject(|call| {
        (call.method == "PATCH" && call.path.contains("policies/")).then_some(Fault::Answer(500))
    });
    give_the_lease_to_a_silent_replica(cluster, 1).await?;
    repeats(proxy, Call::is_bind).await?;
    cluster.create(pod("early")).await?;
    repeats(proxy, Call::is_bind).await?;
    assert_eq!(node_of(&cluster.pod("early").await?), None);
    proxy.heal();
    cluster.bound("early").await?;
    only_the_present_term_binds(cluster).await.context("after a takeover")
}

fn saved_tree() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "larch-accepted", "namespace": NAMESPACE}})
}

/// Waits for the phase and the reason of a Queue's present spec, and returns the message.
async fn reports(cluster: &Cluster, path: &str, phase: &str, reason: &str) -> Result<String> {
    eventually(&format!("{path} to be {phase}, {reason}"), async || {
        let found = cluster.get(queue(path, json!({}))).await?;
        let (status, accepted) = (&found["status"], &found["status"]["conditions"][0]);
        let is_current = status["observedGeneration"] == found["metadata"]["generation"];
        ensure!(is_current && status["phase"] == phase && accepted["reason"] == reason, "{status}");
        Ok(accepted["message"].as_str().unwrap_or_default().to_owned())
    })
    .await
}

async fn set_max(cluster: &Cluster, cpu: u32) -> Result<()> {
    cluster.put(queue("root.team", json!({"max": {"cpu": cpu}}))).await.map(drop)
}

async fn is_overwritten(cluster: &Cluster, old_tree: &Value) -> Result<()> {
    eventually("the restored tree to be replaced", async || {
        ensure!(cluster.get(saved_tree()).await?["binaryData"] != old_tree["binaryData"], "it is not");
        Ok(())
    })
    .await
}

/// The new pod is decided after whatever a wrong tree would have let through.
async fn team_runs(cluster: &Cluster, bound: usize, marker: &str) -> Result<()> {
    binds_a_new_pod(cluster, marker).await?;
    cluster.settled("larch.dev/queue=root.team", bound, 8 - bound).await.map(drop)
}

/// Returns a backup in which the queue's max is 8. It is 2 from then on, and eight pods ask for a CPU each.
async fn a_running_leader_overwrites_a_restored_tree(cluster: &Cluster) -> Result<Value> {
    set_max(cluster, 8).await?;
    reports(cluster, "root.team", "Active", "InForce").await?;
    let mut old_tree = cluster.get(saved_tree()).await?;
    old_tree["metadata"] = saved_tree()["metadata"].take();
    set_max(cluster, 2).await?;
    reports(cluster, "root.team", "Active", "InForce").await?;
    cluster.create_all((0..8).map(|index| pod(&format!("p{index}")).queue("root.team").cpu("1"))).await?;
    team_runs(cluster, 2, "before-the-restore").await?;
    cluster.put(old_tree.clone()).await?;
    is_overwritten(cluster, &old_tree).await?;
    team_runs(cluster, 2, "after-the-restore").await?;
    Ok(old_tree)
}

async fn a_new_leader_compiles_before_it_decides(
    cluster: &Cluster,
    proxy: &Proxy,
    larch: &Replica,
    old_tree: &Value,
) -> Result<()> {
    let count = |words: &str| larch.log().matches(words).count();
    let logs_again = async |words: &str, before: usize| {
        eventually(words, async || (count(words) > before).then_some(()).context("it is not logged")).await
    };
    let [standing_by, new_tree, caught_up] =
        ["standing by", "a new queue tree is in force", "caught up with"];
    let before = [standing_by, new_tree, caught_up].map(count);
    give_the_lease_to_a_silent_replica(cluster, 600).await?;
    logs_again(standing_by, before[0]).await?;
    cluster.put(old_tree.clone()).await?;
    logs_again(new_tree, before[1]).await?;

    // The standby's engine now has the old tree, and the replica will be slow to compile.
    proxy.inject(|call| call.path.ends_with("/larch-accepted").then_some(Fault::Answer(500)));
    give_the_lease_to_a_silent_replica(cluster, 1).await?;
    logs_again(caught_up, before[2]).await?;
    proxy.heal();
    is_overwritten(cluster, old_tree).await?;
    team_runs(cluster, 2, "after-the-takeover").await
}

async fn queues_say_when_the_tree_cannot_be_saved(cluster: &Cluster, old_tree: &Value) -> Result<()> {
    let mut frozen = old_tree.clone();
    frozen["immutable"] = true.into();
    cluster.put(frozen).await?;
    let says_why = |message: String| {
        assert!(
            message.contains("larch-accepted cannot be written") && message.contains("immutable"),
            "{message}"
        );
    };
    says_why(reports(cluster, "root.team", "Active", "NotSaved").await?);
    set_max(cluster, 3).await?;
    cluster.put(queue("root.late", json!({"max": {"cpu": 1}}))).await?;
    for path in ["root.team", "root.late"] {
        says_why(reports(cluster, path, "Held", "NotSaved").await?);
    }
    cluster.create(namespace("late")).await?;
    cluster.create(pod("first").namespace("late")).await?;
    assert!(cluster.waits("late/first", "NoQueue").await?.contains("never accepted"));
    team_runs(cluster, 2, "while-unsaved").await?;

    cluster.kubectl(&["delete", "configmap/larch-accepted", "-n", NAMESPACE]).succeeds().await?;
    reports(cluster, "root.team", "Active", "InForce").await?;
    cluster.bound("late/first").await?;
    team_runs(cluster, 3, "once-saved").await
}
