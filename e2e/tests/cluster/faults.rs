//! Each fault of the API server or of a replica, on its own.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use e2e::{Cluster, Fault, NAMESPACE, PodBuilder, Proxy, Replica, Signal, eventually, node, node_of, pod};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::scheduling::apply_queues;

/// A pod that needs all of the node `host`.
fn whole(name: &str, host: &str) -> PodBuilder {
    pod(name).label("host", host).cpu("4").spec(json!({"nodeSelector": {"kubernetes.io/hostname": host}}))
}

async fn charged(larch: &Replica, host: &str, millicores: u64) -> Result<()> {
    eventually(&format!("{host} to be charged {millicores}m"), async || {
        let node = larch.json(&format!("/ws/v1/partition/default/node/{host}")).await?;
        ensure!(node["allocated"]["vcore"].as_u64().unwrap_or(0) == millicores, "{node}");
        Ok(())
    })
    .await
}

/// The index of the replica that holds the Lease.
pub async fn leader(cluster: &Cluster, replicas: &[Replica]) -> Result<usize> {
    eventually("a leader", async || {
        let lease = Api::<Lease>::namespaced(cluster.client(), NAMESPACE).get("larch").await?;
        let address = lease.annotations().get("larch.dev/listen").context("the Lease is free")?;
        replicas
            .iter()
            .position(|replica| replica.url().ends_with(address))
            .context("another holds the Lease")
    })
    .await
}

#[tokio::test]
async fn no_fault_of_the_api_server_overfills_a_node_or_strands_a_pod() -> Result<()> {
    let cluster = Cluster::start().await?;
    let proxy = cluster.proxy().await?;
    let mut larch = cluster.replica().kubeconfig(proxy.kubeconfig()).without_webhook().start().await?;
    a_bind_with_a_fault_leaves_exactly_one_pod_on_the_node(&cluster, &proxy, &larch).await?;
    a_pod_that_is_always_refused_says_so_and_holds_no_room(&cluster, &proxy).await?;
    a_lost_bind_cannot_land_once_its_room_is_given_away(&cluster, &proxy).await?;
    a_node_that_comes_back_during_a_bind_is_charged_once(&cluster, &proxy, &larch).await?;
    a_relist_finds_missed_deletes_and_reused_names(&cluster, &proxy, &larch).await?;
    sigterm_finishes_the_bind_in_flight(&cluster, &proxy, &mut larch).await?;
    a_restart_keeps_the_order_and_rewrites_nothing(&cluster, &proxy, &mut larch).await
}

async fn a_bind_with_a_fault_leaves_exactly_one_pod_on_the_node(
    cluster: &Cluster,
    proxy: &Proxy,
    larch: &Replica,
) -> Result<()> {
    let faults =
        [Fault::DropReply, Fault::DropRequest, Fault::Answer(429), Fault::Answer(504), Fault::Answer(409)];
    for (index, fault) in faults.into_iter().enumerate() {
        let host = format!("fault-{index}");
        cluster.create(node(&host).cpu("4")).await?;
        proxy.fail_binds([fault]);
        for name in ["a", "b"] {
            cluster.create(whole(&format!("{host}-{name}"), &host)).await?;
        }
        assert_eq!(cluster.settled(&format!("host={host}"), 1, 1).await?, [format!("{host}-a")], "{fault:?}");
        charged(larch, &host, 4000).await?;
    }
    Ok(())
}

async fn a_pod_that_is_always_refused_says_so_and_holds_no_room(
    cluster: &Cluster,
    proxy: &Proxy,
) -> Result<()> {
    for status in [403, 500] {
        let (host, name) = (format!("refusal-{status}"), format!("refused-{status}"));
        proxy.inject(move |call| {
            (call.is_bind() && call.path.contains("/refused-")).then_some(Fault::Answer(status))
        });
        cluster.create(node(&host).cpu("4")).await?;
        cluster.create(whole(&name, &host)).await?;
        assert!(cluster.waits(&name, "SchedulerError").await?.contains(&format!("injected a {status}")));
        cluster.create(whole(&format!("welcome-{status}"), &host)).await?;
        cluster.bound(&format!("welcome-{status}")).await?;
    }
    Ok(())
}

async fn a_lost_bind_cannot_land_once_its_room_is_given_away(cluster: &Cluster, proxy: &Proxy) -> Result<()> {
    let mut first = Some(Fault::Hold);
    proxy.inject(move |call| {
        call.path.ends_with("/slow/binding").then(|| first.take().unwrap_or(Fault::Answer(403)))
    });
    cluster.create(node("late").cpu("4")).await?;
    cluster.create(whole("slow", "late")).await?;
    let mut bind = proxy.held().await?;
    cluster.create(whole("quick", "late")).await?;
    bind.answer(504);
    cluster.bound("quick").await?;
    assert_eq!(bind.forward().await?.0, 409);
    assert_eq!(node_of(&cluster.pod("slow").await?), None);
    Ok(())
}

async fn a_node_that_comes_back_during_a_bind_is_charged_once(
    cluster: &Cluster,
    proxy: &Proxy,
    larch: &Replica,
) -> Result<()> {
    proxy.fail_binds([Fault::Hold]);
    cluster.create(node("flaky").cpu("4")).await?;
    cluster.create(whole("planned", "flaky")).await?;
    let mut bind = proxy.held().await?;
    cluster.kubectl(&["delete", "node", "flaky"]).succeeds().await?;
    cluster.create(node("flaky").cpu("4")).await?;
    bind.answer(403);
    cluster.bound("planned").await?;
    charged(larch, "flaky", 4000).await?;
    cluster.delete_pod("planned").await?;
    charged(larch, "flaky", 0).await
}

async fn a_relist_finds_missed_deletes_and_reused_names(
    cluster: &Cluster,
    proxy: &Proxy,
    larch: &Replica,
) -> Result<()> {
    for name in ["reused", "missed"] {
        cluster.create(node(name).cpu("4")).await?;
        cluster.create(whole(name, name)).await?;
        cluster.bound(name).await?;
        charged(larch, name, 4000).await?;
    }
    proxy.freeze_pod_watches();
    cluster.delete_pod("reused").await?;
    cluster.delete_pod("missed").await?;
    cluster.create(whole("reused", "reused")).await?;
    proxy.expire_pod_watches();
    cluster.bound("reused").await?;
    charged(larch, "missed", 0).await?;
    charged(larch, "reused", 4000).await
}

async fn sigterm_finishes_the_bind_in_flight(
    cluster: &Cluster,
    proxy: &Proxy,
    larch: &mut Replica,
) -> Result<()> {
    let holder = async || {
        let lease = Api::<Lease>::namespaced(cluster.client(), NAMESPACE).get("larch").await?;
        anyhow::Ok(lease.spec.and_then(|spec| spec.holder_identity))
    };
    proxy.fail_binds([Fault::Hold]);
    cluster.create(pod("last")).await?;
    let bind = proxy.held().await?;
    larch.signal(Signal::Term)?;
    eventually("Larch to be unready", async || {
        ensure!(larch.get("/readyz").await?.status == 503, "it is ready");
        Ok(())
    })
    .await?;
    assert!(holder().await?.is_some());
    assert_eq!(bind.forward().await?.0, 201);
    assert!(larch.exited().await?.success());
    assert_eq!(holder().await?, None);
    larch.restart().await
}

async fn a_restart_keeps_the_order_and_rewrites_nothing(
    cluster: &Cluster,
    proxy: &Proxy,
    larch: &mut Replica,
) -> Result<()> {
    apply_queues(cluster, &[("root.line", json!({"max": {"pods": 1}}))]).await?;
    cluster.create(pod("front").queue("root.line")).await?;
    cluster.bound("front").await?;
    cluster.create_all((0..6).rev().map(|index| pod(&format!("line-{index}")).queue("root.line"))).await?;
    cluster.settled("larch.dev/queue=root.line", 1, 6).await?;
    let allocation = async |larch: &Replica| {
        let application = larch.json("/ws/v1/partition/default/queue/root.line/applications").await?;
        let mut allocations = application.as_array().into_iter().flatten().map(|app| &app["allocations"][0]);
        let found =
            allocations.find(|allocation| allocation.is_object()).context("there is no allocation")?;
        anyhow::Ok((
            found["requestTime"].as_i64(),
            found["allocationTime"].as_i64().context("it has no time")?,
        ))
    };
    let before = eventually("the allocation", async || allocation(larch).await).await?;

    larch.stop().await?;
    proxy.take_calls();
    larch.restart().await?;
    assert_eq!(eventually("the allocation", async || allocation(larch).await).await?, before);
    // Conditions are written in order, so this one comes after any that the restart caused.
    cluster.create(pod("marker").queue("root.line")).await?;
    cluster.waits("marker", "QuotaExceeded").await?;
    let rewrites: Vec<_> =
        proxy.take_calls().into_iter().filter(|call| call.path.contains("/pods/line-")).collect();
    assert!(rewrites.is_empty(), "{rewrites:?}");

    let mut line = cluster.pods("larch.dev/queue=root.line").await?;
    line.retain(|pod| node_of(pod).is_none());
    let next = line.iter().map(|pod| (pod.creation_timestamp(), pod.name_any())).min().unwrap().1;
    cluster.delete_pod("front").await?;
    assert_eq!(cluster.settled("larch.dev/queue=root.line", 1, 6).await?, [next]);
    Ok(())
}

#[tokio::test]
async fn a_new_leader_catches_up_and_the_old_one_is_fenced() -> Result<()> {
    let cluster = Cluster::start().await?;
    let proxies = [cluster.proxy().await?, cluster.proxy().await?];
    let mut replicas = Vec::new();
    for proxy in &proxies {
        replicas.push(
            cluster.replica().kubeconfig(proxy.kubeconfig()).args(&["--lease-duration=8s"]).start().await?,
        );
    }
    for (host, signal) in [("stopped", Signal::Term), ("killed", Signal::Kill)] {
        let old = leader(&cluster, &replicas).await?;
        let (seen, unseen) = (format!("{host}-seen"), format!("{host}-unseen"));
        cluster.create(whole(&seen, host)).await?;
        cluster.waits(&seen, "Unschedulable").await?;
        // To the standby, the node is empty and a pod that fits it waits.
        proxies[1 - old].freeze_pod_watches();
        cluster.create(whole(&unseen, host).on_node(host)).await?;
        cluster.create(whole(&format!("{host}-marker"), host)).await?;
        cluster.waits(&format!("{host}-marker"), "Unschedulable").await?;
        cluster.create(node(host).cpu("4")).await?;
        cluster.create(pod(&format!("{host}-last"))).await?;
        cluster.bound(&format!("{host}-last")).await?;

        let mut late = None;
        if matches!(signal, Signal::Kill) {
            proxies[old].fail_binds(std::iter::repeat(Fault::Hold));
            proxies[1 - old].inject(|call| call.path.contains("/on-its-way/").then_some(Fault::Answer(429)));
            cluster.create(pod("on-its-way")).await?;
            late = Some(proxies[old].held().await?);
        }
        replicas[old].signal(signal)?;
        replicas[old].exited().await?;
        charged(&replicas[1 - old], host, 4000).await?;
        proxies[1 - old].expire_pod_watches();
        cluster.create(pod(&format!("{host}-after"))).await?;
        cluster.bound(&format!("{host}-after")).await?;
        assert_eq!(cluster.settled(&format!("host={host}"), 1, 2).await?, [unseen]);
        if let Some(bind) = late {
            let (status, answer) = bind.forward().await?;
            assert!(status >= 400 && answer.contains("Lease term"), "{status} {answer}");
        } else {
            replicas[old].restart().await?;
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "prints timings: cargo failover"]
async fn failover_times() -> Result<()> {
    let cluster = Cluster::builder().profile(e2e::Profile::Release).start().await?;
    cluster.create_all((0..500).map(|index| node(&format!("n{index}")).cpu("16"))).await?;
    let mut replicas = vec![cluster.larch().await?];
    cluster.create_all((0..5000).map(|index| pod(&format!("p{index}")).cpu("1"))).await?;
    cluster.settled("", 5000, 0).await?;
    let mut probes = 0..;
    let mut report = async |what: &str, since: Instant| {
        let name = format!("probe-{}", probes.next().unwrap());
        cluster.create(pod(&name)).await?;
        cluster.bound(&name).await?;
        let stored = cluster.pod(&name).await?;
        let age =
            jiff::Timestamp::now().duration_since(stored.annotations()["larch.dev/allocated-at"].parse()?);
        println!("{what}: {:.2} s", since.elapsed().as_secs_f64() - age.as_secs_f64());
        anyhow::Ok(())
    };
    for _ in 0..3 {
        replicas[0].stop().await?;
        let (started, report) = (Instant::now(), &mut report);
        tokio::try_join!(
            replicas[0].restart(),
            report("from the start of a lone replica to its first bind", started)
        )?;
    }
    replicas.push(cluster.larch().await?);
    for (what, signal) in [("SIGTERM", Signal::Term), ("kill -9", Signal::Kill)].repeat(3) {
        let old = leader(&cluster, &replicas).await?;
        let signalled = Instant::now();
        replicas[old].signal(signal)?;
        eventually("the leader to stand down", async || {
            ensure!(
                !replicas[old].get("/readyz").await.is_ok_and(|ready| ready.status == 200),
                "it is ready"
            );
            Ok(())
        })
        .await?;
        report(&format!("from {what} to the standby's first bind"), signalled).await?;
        replicas[old].exited().await?;
        replicas[old].restart().await?;
    }
    Ok(())
}
