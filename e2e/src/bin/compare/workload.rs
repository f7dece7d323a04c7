//! The nodes and pods that every contestant is given, and a check of where the pods ended up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use e2e::{NodeBuilder, PodBuilder, node, node_of, pod};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

/// Matches the pods of a workload, and not the one that warms a scheduler up.
pub const SELECTOR: &str = "measured";

const ZONES: usize = 5;
const APPLICATION_SIZE: usize = 50;
const PODS_PER_NODE: usize = 110;
const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kind {
    /// Equal pods that request only CPU and memory
    Plain,
    /// Applications of 50 pods, each with anti-affinity by host and a hard spread by zone
    Constrained,
    /// Every pod is its own application, with its own request, toleration and node affinity
    Distinct,
}

#[derive(Clone, Copy)]
pub struct Workload {
    kind: Kind,
    nodes: usize,
    pub pods: usize,
}

fn node_name(index: usize) -> String {
    format!("node-{index}")
}

fn zone_of(node: usize) -> String {
    format!("zone-{}", node % ZONES)
}

pub fn pod_name(index: usize) -> String {
    format!("pod-{index}")
}

/// The index in the name of a pod or a node.
pub fn index_of(name: &str) -> Option<usize> {
    name.rsplit('-').next()?.parse().ok()
}

impl Workload {
    pub fn new(kind: Kind, nodes: usize, pods: usize) -> Result<Self> {
        let fewest = if kind == Kind::Constrained { APPLICATION_SIZE } else { 2 * ZONES };
        ensure!(
            nodes >= fewest && nodes.is_multiple_of(ZONES),
            "--nodes must be a multiple of {ZONES}, from {fewest}"
        );
        ensure!((2..=nodes.saturating_mul(50)).contains(&pods), "--pods must be from 2 to 50 for each node");
        Ok(Self { kind, nodes, pods })
    }

    pub fn nodes(self) -> impl Iterator<Item = NodeBuilder> {
        (0..self.nodes).map(|index| node(&node_name(index)).cpu("32").memory("128Gi").zone(&zone_of(index)))
    }

    /// A node on which the pod may run. All pods can run on theirs at once.
    pub fn legal_node(self, pod: usize) -> String {
        node_name(pod % self.nodes)
    }

    /// The node in its own zone that a `Distinct` pod refuses.
    fn avoided_node(self, pod: usize) -> usize {
        (pod + ZONES) % self.nodes
    }

    pub fn pod(self, index: usize, scheduler: &str) -> PodBuilder {
        let pod =
            pod(&pod_name(index)).scheduler(scheduler).label(SELECTOR, "true").cpu("100m").memory("128Mi");
        match self.kind {
            Kind::Plain => pod,
            Kind::Constrained => {
                let application = format!("app-{}", index / APPLICATION_SIZE);
                let peers = json!({"matchLabels": {"app": application}});
                pod.application(&application).label("app", &application).spec(json!({
                    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
                        {"topologyKey": HOST, "labelSelector": peers},
                    ]}},
                    "topologySpreadConstraints": [
                        {"topologyKey": ZONE, "labelSelector": peers, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"},
                    ],
                }))
            }
            Kind::Distinct => {
                let own = format!("app-{index}");
                pod.application(&own).memory(&format!("{}Ki", 131_072 + index)).spec(json!({
                    "tolerations": [{"key": own, "operator": "Exists"}],
                    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
                        "nodeSelectorTerms": [{"matchExpressions": [
                            {"key": ZONE, "operator": "In", "values": [zone_of(index)]},
                            {"key": HOST, "operator": "NotIn", "values": [node_name(self.avoided_node(index))]},
                        ]}],
                    }}},
                }))
            }
        }
    }

    /// What is wrong with where the pods are, judged from the API objects alone.
    pub fn faults(self, pods: &[Pod]) -> Vec<String> {
        let placed = |pod: &Pod| Some((index_of(&pod.name_any())?, index_of(node_of(pod)?)?));
        self.faults_of(&pods.iter().filter_map(placed).collect::<Vec<_>>())
    }

    fn faults_of(self, placements: &[(usize, usize)]) -> Vec<String> {
        let mut faults = Vec::new();
        if placements.len() != self.pods {
            faults.push(format!("{} of {} pods are bound", placements.len(), self.pods));
        }
        let (mut load, mut hosts) = (BTreeMap::<_, usize>::new(), BTreeSet::new());
        let mut spread = BTreeMap::<_, [usize; ZONES]>::new();
        for &(pod, node) in placements {
            *load.entry(node).or_default() += 1;
            let allowed = match self.kind {
                Kind::Plain => true,
                Kind::Constrained => {
                    spread.entry(pod / APPLICATION_SIZE).or_default()[node % ZONES] += 1;
                    hosts.insert((pod / APPLICATION_SIZE, node))
                }
                Kind::Distinct => zone_of(node) == zone_of(pod) && node != self.avoided_node(pod),
            };
            if !allowed {
                faults.push(format!("pod-{pod} may not run on node-{node}"));
            }
        }
        load.retain(|_, pods| *pods > PODS_PER_NODE);
        faults.extend(load.iter().map(|(node, pods)| format!("node-{node} has {pods} pods")));
        spread.retain(|_, zones| zones.iter().any(|high| zones.iter().any(|low| *high > low + 1)));
        faults.extend(
            spread.iter().map(|(application, zones)| format!("app-{application} is spread as {zones:?}")),
        );
        faults.truncate(10);
        faults
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = format!("{:?}", self.kind).to_lowercase();
        write!(formatter, "{} {kind} pods on {} nodes", self.pods, self.nodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ceiling_places_legally_and_a_heap_on_one_node_is_found_out() {
        for kind in [Kind::Plain, Kind::Constrained, Kind::Distinct] {
            let workload = Workload::new(kind, 55, 500).unwrap();
            let legal: Vec<_> =
                (0..500).map(|pod| (pod, index_of(&workload.legal_node(pod)).unwrap())).collect();
            assert_eq!(workload.faults_of(&legal), [""; 0]);
            assert_eq!(workload.faults_of(&legal[..499]), ["499 of 500 pods are bound"]);
            let heap: Vec<_> = (0..500).map(|pod| (pod, 0)).collect();
            let expected =
                if kind == Kind::Plain { "node-0 has 500 pods" } else { "pod-1 may not run on node-0" };
            assert_eq!(workload.faults_of(&heap)[0], expected);
        }
    }
}
