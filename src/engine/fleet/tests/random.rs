//! Random nodes, pods and storage, drawn from so few values that they often collide.

use super::*;
use crate::model::{
    Operator, PodPhase,
    config::NodePolicy,
    fleet::{
        Attachment, Capacity, Claim, ClaimRef, ClaimUse, CsiDriver, CsiNode, CsiVolume, Effect, HostPort,
        NodeSelector, NodeTerm, Spread, StorageClass, Taint, Toleration, Volume, VolumeTraits,
    },
};

pub const NAMESPACES: [&str; 2] = ["default", "other"];
const INDEX: &str = "apps.kubernetes.io/pod-index";

#[derive(Clone)]
pub struct Dice {
    state: u64,
    node_count: usize,
    /// Whether pods have claims.
    pub storage: bool,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut dice = Self { state: seed, node_count: 0, storage: false };
        dice.node_count = dice.pick(&[2, 4, 8, 40]);
        dice.storage = dice.one_in(3);
        dice
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.state >> 33) as usize % bound
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Usually none; one time in `rarity`, one or two.
    fn some<T>(&mut self, rarity: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = if self.one_in(rarity) { self.pick(&[1, 1, 2]) } else { 0 };
        (0..count).map(|_| make(self)).collect()
    }

    fn name(&mut self, prefix: &str, count: usize) -> Name {
        format!("{prefix}{}", self.below(count)).into()
    }

    pub fn node_names(&self) -> Vec<Name> {
        (0..self.node_count).map(|index| format!("n{index}").into()).collect()
    }

    pub fn node_name(&mut self) -> Name {
        self.name("n", self.node_count)
    }

    pub fn node_order(&mut self) -> NodeOrder {
        let weights =
            vec![(ResourceName::Cpu, self.pick(&[1.0, 3.0])), (ResourceName::Memory, self.pick(&[0.0, 1.0]))];
        NodeOrder { policy: self.pick(&[NodePolicy::Auto, NodePolicy::Spread, NodePolicy::BinPack]), weights }
    }

    pub fn node(&mut self, name: &str) -> Node {
        let zone = self.pick(&["zone=1", "zone=1", "zone=2", "zone=3", ""]);
        let pool = self.pick(&["pool=gpu", "pool=cpu", "", "", ""]);
        let sizes = [
            "cpu=2 memory=8Gi pods=9",
            "cpu=4 memory=2Gi pods=9 x.io/gpu=1",
            "cpu=8 memory=8Gi pods=2 x.io/gpu=2",
        ];
        let effects = [Effect::NoSchedule, Effect::NoExecute, Effect::PreferNoSchedule];
        Node {
            allocatable: amounts(self.pick(&sizes)),
            taints: self.some(4, |dice| Taint {
                key: dice.name("t", 2),
                value: "".into(),
                effect: dice.pick(&effects),
            }),
            unschedulable: self.one_in(10),
            ..node(name, &format!("{zone} {pool}"))
        }
    }

    fn node_term(&mut self) -> NodeTerm {
        let zones = vec![self.name("", 4), self.name("", 4)];
        let tests =
            [Operator::In(zones.clone()), Operator::NotIn(zones), Operator::Exists, Operator::DoesNotExist];
        let operator =
            if self.one_in(4) { self.pick(&[Operator::Gt(1), Operator::Lt(3)]) } else { self.pick(&tests) };
        let name = self.some(6, |dice| {
            let names = vec![dice.node_name()];
            dice.pick(&[Operator::In(names.clone()), Operator::NotIn(names)])
        });
        NodeTerm {
            labels: Selector(vec![Requirement {
                key: self.pick(&["zone", "zone", "none"]).into(),
                operator,
            }]),
            name,
        }
    }

    pub fn pod_labels(&mut self) -> Labels {
        let index = if self.one_in(3) { format!("{INDEX}={}", self.below(2)) } else { String::new() };
        labels(&format!("{} {index}", self.pick(&["app=a", "app=a", "app=b", "app=b tier=x", ""])))
    }

    fn pod_term(&mut self) -> PodTerm {
        let not_a =
            Selector(vec![Requirement { key: "app".into(), operator: Operator::NotIn(vec!["a".into()]) }]);
        let common = selector(self.pick(&["app=a", "app=a", "app=b", "app=b tier=x"]));
        let rare = self.pick(&[None, Some(selector("")), Some(not_a), Some(selector(&format!("{INDEX}=0")))]);
        let selected =
            NamespaceScope { names: Vec::new(), selector: Some(selector(self.pick(&["", "team=x"]))) };
        PodTerm {
            selector: if self.one_in(5) { rare } else { Some(common) },
            namespaces: if self.one_in(4) { selected } else { NamespaceScope::only(&DEFAULT) },
            topology_key: self.pick(&["zone", "host"]).into(),
        }
    }

    fn spread(&mut self) -> Spread {
        let PodTerm { selector, topology_key, .. } = self.pod_term();
        Spread {
            topology_key,
            selector,
            max_skew: self.pick(&[1, 1, 2]),
            min_domains: self.pick(&[1, 1, 3]),
            required: !self.one_in(4),
            honor_affinity: !self.one_in(3),
            honor_taints: self.one_in(3),
        }
    }

    pub fn request(&mut self) -> &'static str {
        self.pick(&[
            "",
            "cpu=500m",
            "cpu=1 memory=1Gi",
            "cpu=2",
            "cpu=4",
            "memory=4Gi",
            "cpu=1 x.io/gpu=1",
            "cpu=8",
        ])
    }

    pub fn pod(&mut self) -> Arc<Pod> {
        let mut pod = Arc::unwrap_or_clone(pod(self.request(), "", |it| {
            it.nodes.selector = selector(self.pick(&["", "", "", "", "zone=1", "pool=cpu"]));
            it.nodes.required =
                Some(NodeSelector(self.some(5, Self::node_term))).filter(|any| !any.0.is_empty());
            it.nodes.preferred = self.some(6, |dice| (dice.pick(&[1, 50]), dice.node_term()));
            it.nodes.tolerations = self.some(3, |dice| Toleration {
                key: dice.pick(&["", "t0", "t1"]).into(),
                value: Operator::Exists,
                effect: dice.pick(&[None, Some(Effect::NoSchedule)]),
            });
            it.host_ports = self.some(8, |dice| HostPort {
                port: 80,
                protocol: "TCP".into(),
                address: dice.pick(&[None, Some("a".into()), Some("b".into())]),
            });
            it.affinity = self.some(6, Self::pod_term);
            it.anti_affinity = self.some(5, Self::pod_term);
            it.preferred = self.some(8, |dice| (dice.pick(&[-10, 5]), dice.pod_term()));
            it.spread = self.some(4, Self::spread);
            if self.storage {
                it.claims = self.some(2, |dice| ClaimUse { name: dice.name("c", 4), owner: None });
            }
        }));
        pod.labels = self.pod_labels();
        pod.phase = if self.one_in(8) { PodPhase::Terminating } else { PodPhase::Active };
        Arc::make_mut(&mut pod.id).namespace = NAMESPACES[usize::from(self.one_in(6))].into();
        Arc::new(pod)
    }

    pub fn storage_event(&mut self) -> StorageEvent {
        let traits = VolumeTraits {
            class: "local".into(),
            bytes: self.pick(&[1, 2]),
            access_modes: vec![self.pick(&["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"]).into()],
            ..VolumeTraits::default()
        };
        let (claim, volume, driver) = (self.name("c", 4), self.name("v", 5), Name::from("disk"));
        let (name, object) = match self.below(12) {
            0..=3 => {
                let volume = self.one_in(2).then_some(volume);
                let selected_node = self.one_in(6).then(|| self.node_name());
                let object = Claim {
                    wants: traits,
                    bind_completed: volume.is_some(),
                    volume,
                    selected_node,
                    ..Claim::default()
                };
                (claim, StorageObject::Claim(object.into()))
            }
            4..=7 => {
                let id = ObjectRef { namespace: DEFAULT.clone(), name: claim };
                let object = Volume {
                    offers: traits,
                    affinity: self.one_in(2).then(|| NodeSelector(vec![self.node_term(), self.node_term()])),
                    claim: self.one_in(3).then(|| ClaimRef { id, uid: Name::default() }),
                    available: !self.one_in(6),
                    csi: Some(CsiVolume { driver, handle: volume.clone() }),
                    ..Volume::default()
                };
                (volume, StorageObject::Volume(object.into()))
            }
            8 => {
                let class = StorageClass {
                    provisioner: self.one_in(2).then_some(driver),
                    wait_for_consumer: true,
                    allowed_topologies: None,
                };
                ("local".into(), StorageObject::Class(class.into()))
            }
            9 => (
                self.node_name(),
                StorageObject::CsiNode(CsiNode(vec![(driver, Some(self.pick(&[0, 1, 2])))]).into()),
            ),
            10 => (
                self.name("a", 2),
                StorageObject::Attachment(Attachment { node: self.node_name(), volume: Some(volume) }.into()),
            ),
            _ if self.one_in(2) => (
                driver,
                StorageObject::CsiDriver(CsiDriver {
                    reports_capacity: self.one_in(2),
                    must_be_installed: self.one_in(4),
                }),
            ),
            _ => {
                let topology = Some(selector(self.pick(&["", "zone=1"])));
                let capacity = Capacity { class: traits.class, topology, bytes: Some(traits.bytes) };
                (self.name("s", 2), StorageObject::Capacity(capacity.into()))
            }
        };
        let id = storage_id(&name, &object);
        if self.one_in(8) { StorageEvent::Remove(id, object.kind()) } else { StorageEvent::Set(id, object) }
    }
}
