//! Working out what a gang's minimum still lacks: waiting pods, and stand-ins for members yet to come.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Attempt;
use crate::{
    engine::{
        Engine, PodState,
        party::{Domain, Party},
        records::{AppKey, PodKey, PodRecord},
    },
    model::{
        Gang, Labels, Name, Pod, PodId, ResourceName, Resources, TaskGroup, Workload, fleet::Constraints,
    },
};

/// The most stand-ins into which a declared total is cut.
const MOST_GUESSES: i128 = 1000;

pub(super) fn task_group(pod: &Pod) -> Option<&Name> {
    pod.workload.as_ref()?.task_group.as_ref()
}

/// The members of a gang that need no more room, and those chosen to get it.
#[derive(Default)]
struct Roll {
    members: u32,
    by_group: BTreeMap<Option<Name>, u32>,
    request: Resources,
}

impl Roll {
    fn add(&mut self, pod: &Pod, exists: bool) {
        self.members += u32::from(exists);
        *self.by_group.entry(task_group(pod).cloned()).or_default() += 1;
        self.request += &pod.request;
    }

    fn missing(&self, group: &TaskGroup) -> u32 {
        group.min_members.saturating_sub(self.by_group.get(&Some(group.name.clone())).copied().unwrap_or(0))
    }

    /// What the declared total still lacks. Pod slots alone are not worth a reservation.
    fn lack(&self, gang: &Gang) -> Resources {
        let mut lack = gang.min_resources.saturating_sub(&self.request);
        lack.set(&ResourceName::Pods, 0);
        lack
    }
}

/// Cuts room whose members are not described into pieces that are no larger than a member that exists.
/// They add up to it exactly: what does not divide evenly, such as a few GPUs, goes to the first pieces.
fn guess_members(lack: &Resources, like: &Pod) -> Vec<TaskGroup> {
    let pieces = |(name, amount): (&ResourceName, i128)| match like.request.get(name) {
        0 if matches!(name, ResourceName::Other(name) if name.contains('/')) => amount,
        0 => 1,
        each => (amount + each - 1) / each,
    };
    let Some(count) = lack.iter().map(pieces).max().map(|count| count.min(MOST_GUESSES)) else {
        return Vec::new();
    };
    let constraints =
        Arc::new(Constraints { nodes: like.constraints.nodes.clone(), ..Constraints::default() });
    let cuts: BTreeSet<i128> = lack.iter().map(|(_, amount)| amount % count).chain([0, count]).collect();
    let equal_pieces = |(&first, &end): (&i128, &i128)| {
        let share = |amount: i128| amount / count + i128::from(first < amount % count);
        let request =
            TaskGroup::reservation(lack.iter().map(|(name, amount)| (name.clone(), share(amount))).collect());
        let (min_members, constraints) = ((end - first) as u32, constraints.clone());
        TaskGroup { name: Name::default(), min_members, request, labels: Labels::default(), constraints }
    };
    cuts.iter().zip(cuts.iter().skip(1)).map(equal_pieces).collect()
}

impl Engine {
    /// The pods and stand-ins that would complete a gang's minimum. `None` if it lacks nothing, or if
    /// too few pods can be tried now.
    pub(in crate::engine) fn muster(&mut self, key: AppKey) -> Option<Party> {
        let app = &self.apps[key];
        let spec = app.gang.as_ref()?.spec.clone();
        let oldest = self.pods[*app.pods.values().next()?].pod.clone();
        let mut roll = Roll::default();
        let records = app.pods.values().copied().chain(self.stand_ins(key)).map(|pod| &self.pods[pod]);
        for record in records.filter(|record| record.seat.is_some() && !record.is_leaving()) {
            roll.add(&record.pod, !record.stand_in);
        }
        self.finished.succeeded(app.id(), app.submitted_at).for_each(|pod| roll.add(pod, true));
        let partly_placed = roll.members > 0;

        let mut waiting: Vec<PodKey> =
            app.pods.values().copied().filter(|&pod| self.pods[pod].line.is_some()).collect();
        waiting.sort_by_key(|&pod| Reverse(self.pods[pod].pod.priority));
        let mut chosen = Vec::new();
        let mut choose = |roll: &mut Roll, wanted: &dyn Fn(&Roll, &Pod) -> bool| {
            waiting.retain(|&key| {
                let take = wanted(roll, &self.pods[key].pod);
                if take {
                    roll.add(&self.pods[key].pod, true);
                    chosen.push(key);
                }
                !take
            });
        };
        let group_of = |pod: &Pod| spec.task_groups.iter().find(|group| Some(&group.name) == task_group(pod));
        choose(&mut roll, &|roll, pod| group_of(pod).is_some_and(|group| roll.missing(group) > 0));
        choose(&mut roll, &|roll, _| roll.members < spec.min_members.max(1) || !roll.lack(&spec).is_zero());
        if roll.members < spec.min_members && (!partly_placed || chosen.is_empty()) {
            return None;
        }

        let short = spec
            .task_groups
            .iter()
            .map(|group| TaskGroup { min_members: roll.missing(group), ..group.clone() });
        let mut absent: Vec<TaskGroup> = short.filter(|group| group.min_members > 0).collect();
        absent.extend(guess_members(&roll.lack(&spec), &oldest));
        let members = chosen.iter().copied().collect();
        let mut without_node = Resources::default();
        absent.retain(|group| {
            let added = self.add_stand_ins(key, &oldest, group, &mut chosen);
            without_node += &group.request.times(if added { 0 } else { group.min_members });
            added
        });
        if chosen.is_empty() {
            return None;
        }
        let mut party = self.party(key, chosen, true, self.domains(key, &spec))?;
        // The guess about their nodes was wrong, but the queue must still have room for them.
        party.request += &without_node;
        self.apps[key].gang.as_mut()?.last_try = Attempt { request: party.request.clone(), members, absent };
        Some(party)
    }

    /// Returns false, having added none, for a guess that no node could ever meet.
    fn add_stand_ins(&mut self, app: AppKey, oldest: &Pod, group: &TaskGroup, to: &mut Vec<PodKey>) -> bool {
        let guessed = group.name.is_empty();
        let pod = Arc::new(Pod {
            id: Arc::new(PodId {
                name: group.name.clone(),
                uid: Name::default(),
                ..PodId::clone(&oldest.id)
            }),
            labels: group.labels.clone(),
            request: group.request.clone(),
            constraints: group.constraints.clone(),
            priority: oldest.priority,
            workload: Some(Workload {
                task_group: (!guessed).then(|| group.name.clone()),
                ..Workload::default()
            }),
            ..Pod::default()
        });
        if guessed {
            let partition = self.apps[app].path.as_ref().map(|path| Name::new(path.partition()));
            let shape = self.fleet.acquire_shape(partition.as_ref(), &pod);
            let hopeless = self.fleet.candidates(shape).is_empty();
            self.fleet.release_shape(shape);
            if hopeless {
                return false;
            }
        }
        to.extend((0..group.min_members).map(|_| self.new_stand_in(app, pod.clone())));
        true
    }

    pub(in crate::engine) fn new_stand_in(&mut self, app: AppKey, pod: Arc<Pod>) -> PodKey {
        self.pods.insert(PodRecord {
            app: Some(app),
            stand_in: true,
            state: PodState::Waiting,
            ..PodRecord::new(pod, self.now)
        })
    }

    fn domains(&self, key: AppKey, spec: &Gang) -> Vec<Domain> {
        let (Some(topology), Some(path)) = (&spec.topology, &self.apps[key].path) else { return vec![None] };
        let mut domains: Vec<Domain> = match self.gang_domain(key, &topology.key) {
            Some(domain) => vec![Some(domain)],
            None => {
                let values = self.fleet.label_values(path.partition(), &topology.key);
                values.into_iter().map(|value| Some((topology.key.clone(), value))).collect()
            }
        };
        if !topology.required {
            domains.push(None);
        }
        domains
    }
}
