//! Planning volumes for pods that are not bound yet.

use super::*;
use crate::model::fleet::{
    Claim, ClaimUse, CsiDriver, CsiNode, NodeSelector, NodeTerm, StorageClass, Volume, VolumeTraits,
};

fn on_host(host: &str) -> Option<NodeSelector> {
    Some(NodeSelector(vec![NodeTerm { labels: selector(&format!("host={host}")), name: Vec::new() }]))
}

fn sized(bytes: i128) -> VolumeTraits {
    VolumeTraits { class: "local".into(), bytes, ..VolumeTraits::default() }
}

fn local_volume(host: &str, bytes: i128) -> StorageObject {
    StorageObject::Volume(
        Volume { offers: sized(bytes), affinity: on_host(host), available: true, ..Volume::default() }.into(),
    )
}

fn mounting(claim: &str) -> Arc<Pod> {
    pod("cpu=1", "", |it| it.claims = vec![ClaimUse { name: claim.into(), owner: None }])
}

/// Two nodes, and the claims `first` and `second` of a class that waits for a consumer.
fn with_claims(provisioner: Option<&str>) -> Fleet {
    let mut fleet = Fleet::of([node("a", ""), node("b", "")]);
    let class = StorageClass {
        provisioner: provisioner.map(Name::from),
        wait_for_consumer: true,
        allowed_topologies: None,
    };
    fleet.store("local", StorageObject::Class(class.into()));
    for name in ["first", "second"] {
        fleet.store(name, StorageObject::Claim(Claim { wants: sized(10), ..Claim::default() }.into()));
    }
    fleet
}

#[test]
fn an_allocation_takes_the_smallest_volume_that_suits_and_keeps_it_from_others() {
    let mut fleet = with_claims(None);
    for (name, bytes) in [("large", 30), ("right", 20), ("small", 9)] {
        fleet.store(name, local_volume("b", bytes));
    }
    assert_eq!(fleet.choice(&mounting("first")), "b");
    let allocations = ["first", "second"].map(|claim| fleet.put("b", &mounting(claim)));
    assert_eq!(
        allocations.map(|allocation| fleet.prerequisites(allocation).bind[0].1.clone()),
        ["right", "large"]
    );
}

#[test]
fn a_volume_that_a_failed_bind_gives_back_wakes_the_next_pod() {
    let mut fleet = with_claims(None);
    fleet.store("only", local_volume("b", 10));
    let allocation = fleet.put("b", &mounting("first"));
    let waiting = fleet.blocked_class(&mounting("second"));
    assert_eq!(
        fleet.diagnose(waiting).to_string(),
        "0/2 nodes are available: 2 node(s) didn't find available persistent volumes to bind."
    );
    assert_eq!(fleet.take_openings().classes, []);
    fleet.release(allocation);
    assert_eq!(fleet.take_openings().classes, [waiting]);
}

#[test]
fn a_claim_that_is_mounted_twice_takes_one_volume() {
    let mut fleet = with_claims(None);
    fleet.store("only", local_volume("b", 10));
    let twice = pod("", "", |it| it.claims = vec![ClaimUse { name: "first".into(), owner: None }; 2]);
    assert_eq!(fleet.choice(&twice), "b");
    let allocation = fleet.put("b", &twice);
    assert_eq!(fleet.prerequisites(allocation).bind.len(), 1);
}

#[test]
fn pods_that_share_an_unprovisioned_claim_go_to_one_node() {
    let mut fleet = with_claims(Some("disk"));
    assert_eq!(fleet.fill(&mounting("first"), 3), "a a a");
    assert_eq!(fleet.choice(&mounting("second")), "b");
}

#[test]
fn a_driver_that_must_be_installed_keeps_pods_off_a_node_until_it_is() {
    let mut fleet = with_claims(Some("disk"));
    fleet.store(
        "disk",
        StorageObject::CsiDriver(CsiDriver { must_be_installed: true, ..CsiDriver::default() }),
    );
    let waiting = fleet.blocked_class(&mounting("first"));
    fleet.store("b", StorageObject::CsiNode(CsiNode(vec![("disk".into(), Some(1))]).into()));
    assert_eq!(fleet.take_openings().classes, [waiting]);
    assert_eq!(fleet.fill(&mounting("first"), 1), "b");
    assert_eq!(
        fleet.choice(&mounting("second")),
        "0/2 nodes are available: 1 node(s) didn't have CSI driver disk, 1 node(s) exceed max volume count."
    );
}
