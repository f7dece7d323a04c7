//! Shapes: waiting pods that every node treats alike share one.

use std::sync::Arc;

use super::{
    Fleet,
    classes::{ClassId, ClassKey},
    room::Room,
    tallies::{Role, TallyId, TallyKey, carried_terms},
    waking::Parking,
};
use crate::model::{
    Labels, Name, Operator, Pod, Requirement, ResourceName, Resources,
    fleet::{Constraints, NamespaceScope, NodeRules, Spread, Toleration},
};

slotmap::new_key_type! {
    /// Pods that are interchangeable in the choice of a node.
    pub struct ShapeId;
}

/// Labels that controllers make different on each pod. They are left out of shapes until a term reads them.
const PER_POD_LABELS: [&str; 6] = [
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
    "statefulset.kubernetes.io/pod-name",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "spark-exec-id",
];

/// Some of [`PER_POD_LABELS`].
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Hidden(u8);

impl Hidden {
    pub fn of_key(key: &str) -> Self {
        Self(PER_POD_LABELS.iter().position(|known| *known == key).map_or(0, |index| 1 << index))
    }

    fn of_keys<'a>(keys: impl Iterator<Item = &'a Name>) -> Self {
        Self(keys.fold(0, |bits, key| bits | Self::of_key(key).0))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn hides(self, key: &str) -> bool {
        !self.is_empty() && self.0 & Self::of_key(key).0 != 0
    }
}

/// A pod or a shape, as a selector sees it.
#[derive(Clone, Copy)]
pub struct Persona<'a> {
    pub namespace: &'a Name,
    pub labels: &'a Labels,
    pub hidden: Hidden,
}

impl<'a> From<&'a Pod> for Persona<'a> {
    fn from(pod: &'a Pod) -> Self {
        Self { namespace: &pod.id.namespace, labels: &pod.labels, hidden: Hidden::default() }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct ShapeKey {
    pub partition: Option<Name>,
    pub namespace: Name,
    labels: Labels,
    hidden: Hidden,
    pub request: Resources,
    pub constraints: Arc<Constraints>,
    /// Only for a pod with resource claims, which are reserved by UID.
    pub uid: Option<Name>,
}

impl ShapeKey {
    pub fn persona(&self) -> Persona<'_> {
        Persona { namespace: &self.namespace, labels: &self.labels, hidden: self.hidden }
    }
}

pub struct Shape {
    pub class: ClassId,
    pub need: Room,
    /// One for each term of `affinity`, `anti_affinity`, `preferred` and `spread`, in that order.
    pub tallies: Vec<TallyId>,
    /// The classes of nodes that its spread constraints count.
    scopes: Vec<ClassId>,
    pub parking: Parking,
}

impl Fleet {
    /// The shape of a pod that is to run in a partition, or with `None` on any node. Each call needs its
    /// [`Self::release_shape`].
    pub fn acquire_shape(&mut self, partition: Option<&Name>, pod: &Arc<Pod>) -> ShapeId {
        self.reveal_labels(&pod.constraints);
        let hidden = Hidden(Hidden::of_keys(pod.labels.iter().map(|(key, _)| key)).0 & !self.revealed.0);
        let shown = pod.labels.iter().filter(|(key, _)| !hidden.hides(key));
        let key = ShapeKey {
            partition: partition.cloned(),
            namespace: pod.id.namespace.clone(),
            labels: if hidden.is_empty() {
                pod.labels.clone()
            } else {
                shown.map(|(key, value)| (key.clone(), value.clone())).collect()
            },
            hidden,
            request: pod.request.clone(),
            constraints: pod.constraints.clone(),
            uid: (!pod.constraints.device_claims.is_empty()).then(|| pod.id.uid.clone()),
        };
        self.shapes.share(&key).unwrap_or_else(|| {
            self.ever_hidden.0 |= hidden.0;
            let shape = self.make_shape(&key);
            self.shapes.insert(key, shape)
        })
    }

    pub fn release_shape(&mut self, id: ShapeId) {
        let Some(entry) = self.shapes.release(id) else { return };
        let mut shape = entry.value;
        self.waking.unpark(id, &mut shape);
        shape.tallies.into_iter().for_each(|tally| self.tallies.release(tally));
        shape.scopes.into_iter().chain([shape.class]).for_each(|class| self.classes.release(class));
    }

    /// Stops hiding the labels that these constraints read.
    pub(super) fn reveal_labels(&mut self, constraints: &Constraints) {
        let terms = carried_terms(constraints).map(|(_, term)| &term.selector);
        let selectors = terms.chain(constraints.spread.iter().map(|spread| &spread.selector)).flatten();
        let read = Hidden::of_keys(selectors.flat_map(|selector| &selector.0).map(|test| &test.key));
        self.waking.regroup |= read.0 & !self.revealed.0 & self.ever_hidden.0 != 0;
        self.revealed.0 |= read.0;
    }

    fn make_shape(&mut self, key: &ShapeKey) -> Shape {
        let constraints = &*key.constraints;
        for (name, _) in key.request.iter().filter(|(name, _)| matches!(name, ResourceName::Other(_))) {
            if self.nodes.offer(name) && self.order.lanes.assign(name) {
                self.order.invalidate();
            }
        }
        let scopes: Vec<_> =
            constraints.spread.iter().map(|it| self.classes.acquire(scope_of(key, it))).collect();

        let all_terms = &constraints.affinity;
        let affinity =
            all_terms.iter().map(|term| TallyKey::new(Role::Selected, all_terms, &term.topology_key));
        let single =
            constraints.anti_affinity.iter().chain(constraints.preferred.iter().map(|(_, term)| term));
        let spread = constraints.spread.iter().zip(&scopes).map(|(spread, scope)| {
            // Unlike everywhere else in Kubernetes, an empty selector counts nothing here.
            let selector = spread.selector.iter().filter(|selector| !selector.0.is_empty());
            TallyKey {
                role: Role::Spread(*scope),
                tests: selector.map(|it| (NamespaceScope::only(&key.namespace), it.clone())).collect(),
                topology_key: spread.topology_key.clone(),
            }
        });
        let keys = affinity.chain(single.map(|term| TallyKey::of_term(Role::Selected, term))).chain(spread);
        let rules = constraints.nodes.clone();
        Shape {
            class: self.classes.acquire(ClassKey {
                partition: key.partition.clone(),
                rules,
                heeds_cordons: true,
            }),
            need: self.order.lanes.of(&key.request),
            tallies: keys.map(|tally| self.tallies.acquire(tally, &mut self.seats)).collect(),
            scopes,
            parking: Parking::default(),
        }
    }
}

/// The nodes whose domains and pods a spread constraint counts. A pod can never leave its partition, so
/// the nodes of others are left out whatever its policies say.
fn scope_of(shape: &ShapeKey, spread: &Spread) -> ClassKey {
    let own = &shape.constraints.nodes;
    let mut rules = NodeRules::default();
    if spread.honor_affinity {
        (rules.selector, rules.required) = (own.selector.clone(), own.required.clone());
    }
    rules.tolerations = if spread.honor_taints {
        own.tolerations.clone()
    } else {
        vec![Toleration { key: Name::default(), value: Operator::Exists, effect: None }]
    };
    let siblings = shape.constraints.spread.iter().filter(|other| other.required == spread.required);
    let labelled =
        siblings.map(|other| Requirement { key: other.topology_key.clone(), operator: Operator::Exists });
    rules.selector.0.extend(labelled);
    ClassKey { partition: shape.partition.clone(), rules, heeds_cordons: false }
}
