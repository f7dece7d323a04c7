//! The search for the devices of all of a pod's requests on one node.
//!
//! It goes depth first: requests, then their alternatives, then sets of devices. The searches that take long
//! are those with no answer. So before each choice, the requests that remain are matched with the devices that
//! remain, and a choice is made only if that succeeds. Without constraints, counters and shares this test is
//! exact, and nothing is ever taken back. With them, the search gives up after a number of steps.

use smallvec::SmallVec;

use super::pool::{PoolDevice, Share};
use crate::model::{
    ResourceName,
    fleet::{Attribute, DeviceClaim, DeviceConstraint, DeviceRequest},
};

/// A device that some request could take.
pub struct Slot<'a> {
    pub device: &'a PoolDevice,
    /// Where the counters of its pool begin among those of the problem.
    pub first_counter: usize,
    /// Its counters are spent already.
    pub is_in_use: bool,
    pub capacity_left: Vec<i128>,
}

pub struct Candidate {
    pub slot: usize,
    pub share: Share,
    /// In thousandths of the device.
    pub charge: i128,
}

pub struct Alternative<'a> {
    pub request: &'a DeviceRequest,
    /// The index of its claim.
    pub claim: usize,
    pub count: usize,
    /// The best first. With fewer than `count`, it cannot be met.
    pub candidates: Vec<Candidate>,
    /// Indexes of the problem's constraints.
    pub constraints: SmallVec<[usize; 2]>,
}

#[derive(Default)]
pub struct Problem<'a> {
    pub slots: Vec<Slot<'a>>,
    pub counters_left: Vec<i128>,
    pub requests: Vec<Vec<Alternative<'a>>>,
    pub constraints: Vec<&'a DeviceConstraint>,
    /// How much more may be charged under some names.
    pub quota_left: Vec<(&'a ResourceName, i128)>,
}

/// One device for one request.
#[derive(Clone, Copy)]
pub struct Pick<'p, 'a> {
    pub alternative: &'p Alternative<'a>,
    /// The place of the alternative among those of its request.
    pub rank: usize,
    pub candidate: &'p Candidate,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    NoAnswer,
    GaveUp,
}

/// Each step tests one device for one request, and is taken from `steps`.
pub fn solve<'p, 'a>(problem: &'p Problem<'a>, steps: &mut usize) -> Result<Vec<Pick<'p, 'a>>, Failure> {
    let mut search = Search {
        problem,
        picks: Vec::new(),
        takers: vec![SmallVec::new(); problem.slots.len()],
        capacity_left: problem.slots.iter().map(|slot| slot.capacity_left.clone()).collect(),
        counters_left: problem.counters_left.clone(),
        quota_left: problem.quota_left.iter().map(|(_, left)| *left).collect(),
        values: vec![Vec::new(); problem.constraints.len()],
        steps,
    };
    match search.start(0) {
        true => Ok(search.picks),
        false if *search.steps == 0 => Err(Failure::GaveUp),
        false => Err(Failure::NoAnswer),
    }
}

struct Search<'s, 'p, 'a> {
    problem: &'p Problem<'a>,
    picks: Vec<Pick<'p, 'a>>,
    /// For each slot, the claims that have picked it.
    takers: Vec<SmallVec<[usize; 2]>>,
    capacity_left: Vec<Vec<i128>>,
    counters_left: Vec<i128>,
    quota_left: Vec<i128>,
    /// For each constraint, the attribute of each device that was picked under it.
    values: Vec<Vec<&'a Attribute>>,
    steps: &'s mut usize,
}

/// How many devices a request still needs, and the slots that it could take.
type Need = (usize, Vec<usize>);

impl<'p, 'a> Search<'_, 'p, 'a> {
    /// Meets the requests from this one on, or leaves everything as it was.
    fn start(&mut self, request: usize) -> bool {
        let Some(alternatives) = self.problem.requests.get(request) else { return true };
        alternatives.iter().enumerate().any(|(rank, alternative)| {
            let of_claim =
                self.picks.iter().filter(|pick| pick.alternative.claim == alternative.claim).count();
            of_claim + alternative.count <= DeviceClaim::MAX_DEVICES
                && self.pick(request, rank, 0, alternative.count)
        })
    }

    /// Picks `wanted` more devices for an alternative, among its candidates from `first` on.
    fn pick(&mut self, request: usize, rank: usize, first: usize, wanted: usize) -> bool {
        if wanted == 0 {
            return self.start(request + 1);
        }
        let alternative = &self.problem.requests[request][rank];
        let is_last = wanted == 1 && request + 1 == self.problem.requests.len();
        if !is_last && !self.could_finish(request, alternative, first, wanted) {
            return false;
        }
        for (index, candidate) in alternative.candidates.iter().enumerate().skip(first) {
            if self.allows(alternative, candidate) {
                let pick = Pick { alternative, rank, candidate };
                self.count(pick, 1);
                if self.pick(request, rank, index + 1, wanted - 1) {
                    return true;
                }
                self.count(pick, -1);
            }
        }
        false
    }

    fn allows(
        &mut self,
        alternative: &Alternative<'_>,
        Candidate { slot, share, charge }: &Candidate,
    ) -> bool {
        let Some(steps) = self.steps.checked_sub(1) else { return false };
        *self.steps = steps;
        let (Slot { device, first_counter, is_in_use, .. }, takers) =
            (&self.problem.slots[*slot], &self.takers[*slot]);
        let is_free = match (device.spec.is_shared, alternative.request.admin_access) {
            (true, _) => {
                self.capacity_left[*slot].iter().zip(share).all(|(left, (_, amount))| amount <= left)
            }
            (false, true) => !takers.contains(&alternative.claim),
            (false, false) => takers.is_empty(),
        };
        let has_counter =
            |(counter, amount): &(usize, i128)| *amount <= self.counters_left[first_counter + counter];
        let mut quotas = self.problem.quota_left.iter().zip(&self.quota_left);
        let meets = |&constraint: &usize| {
            let (rule, values) = (self.problem.constraints[constraint], &self.values[constraint]);
            device.spec.attributes.get(&rule.attribute).is_some_and(|value| {
                if rule.is_distinct {
                    !values.contains(&value)
                } else {
                    values.first().is_none_or(|it| *it == value)
                }
            })
        };
        is_free
            && (*is_in_use || !takers.is_empty() || device.counters.iter().all(has_counter))
            && quotas
                .all(|((name, _), left)| *charge == 0 || charge <= left || !device.resources.contains(name))
            && alternative.constraints.iter().all(meets)
    }

    /// Makes a pick, or with a `sign` of -1 takes back the last.
    fn count(&mut self, pick: Pick<'p, 'a>, sign: i128) {
        let (Candidate { slot, share, charge }, alternative) = (pick.candidate, pick.alternative);
        let Slot { device, first_counter, is_in_use, .. } = &self.problem.slots[*slot];
        if sign < 0 {
            self.picks.pop();
            self.takers[*slot].pop();
        }
        if !is_in_use && self.takers[*slot].is_empty() {
            device
                .counters
                .iter()
                .for_each(|(it, amount)| self.counters_left[first_counter + it] -= sign * amount);
        }
        if sign > 0 {
            self.picks.push(pick);
            self.takers[*slot].push(alternative.claim);
        }
        self.capacity_left[*slot]
            .iter_mut()
            .zip(share)
            .for_each(|(left, (_, amount))| *left -= sign * amount);
        for ((name, _), left) in self.problem.quota_left.iter().zip(&mut self.quota_left) {
            *left -= if device.resources.contains(name) { sign * charge } else { 0 };
        }
        for &constraint in &alternative.constraints {
            match device.spec.attributes.get(&self.problem.constraints[constraint].attribute) {
                Some(value) if sign > 0 => self.values[constraint].push(value),
                _ => drop(self.values[constraint].pop()),
            }
        }
    }

    /// False only if this alternative and the later requests cannot all be met.
    fn could_finish(
        &mut self,
        request: usize,
        current: &Alternative<'_>,
        first: usize,
        wanted: usize,
    ) -> bool {
        let Some(own) = self.need(current, first, wanted) else { return false };
        let mut needs = vec![own];
        for alternatives in &self.problem.requests[request + 1..] {
            // Whichever alternative is taken, it needs no less than the least, from among the slots of all.
            let possible = alternatives.iter().filter_map(|it| self.need(it, 0, it.count));
            let Some(need) = possible.reduce(|one, other| (one.0.min(other.0), [one.1, other.1].concat()))
            else {
                return false;
            };
            needs.push(need);
        }
        let mut owners = vec![None; self.problem.slots.len()];
        needs.len() == 1
            || needs.iter().enumerate().all(|(index, (count, _))| {
                (0..*count).all(|_| self.augment(&needs, index, &mut owners, &mut vec![false; needs.len()]))
            })
    }

    /// What an alternative needs of the devices that only one request can have. `None` if it cannot be met even alone.
    fn need(&mut self, alternative: &Alternative<'_>, first: usize, wanted: usize) -> Option<Need> {
        let (problem, candidates) = (self.problem, alternative.candidates.iter().skip(first));
        let open: Vec<&Candidate> = candidates.filter(|it| self.allows(alternative, it)).collect();
        let device = |candidate: &Candidate| problem.slots[candidate.slot].device;
        let has_values = |&constraint: &usize| {
            let rule = problem.constraints[constraint];
            let mut values: Vec<_> =
                open.iter().map(|it| device(it).spec.attributes.get(&rule.attribute)).collect();
            values.sort_unstable();
            let mut groups = values.chunk_by(|a, b| a == b);
            if rule.is_distinct {
                groups.count() >= wanted
            } else {
                groups.any(|group| group.len() >= wanted)
            }
        };
        let has_quota = |((name, _), left): (&(&ResourceName, i128), &i128)| {
            let charges =
                open.iter().map(|it| if device(it).resources.contains(name) { it.charge } else { 0 });
            let mut charges: Vec<i128> = charges.collect();
            charges.sort_unstable();
            charges.iter().take(wanted).sum::<i128>() <= (*left).max(0)
        };
        let is_possible = open.len() >= wanted
            && alternative.constraints.iter().all(has_values)
            && problem.quota_left.iter().zip(&self.quota_left).all(has_quota);
        let is_contested = |it: &&&Candidate| !device(it).spec.is_shared && !alternative.request.admin_access;
        let slots: Vec<usize> = open.iter().filter(is_contested).map(|it| it.slot).collect();
        is_possible.then(|| (wanted.saturating_sub(open.len() - slots.len()), slots))
    }

    /// Gives a need one more slot, moving others on if it must: one step of a bipartite matching.
    fn augment(
        &mut self,
        needs: &[Need],
        index: usize,
        owners: &mut [Option<usize>],
        seen: &mut [bool],
    ) -> bool {
        seen[index] = true;
        *self.steps = self.steps.saturating_sub(1);
        let slots = &needs[index].1;
        let slot = slots.iter().find(|slot| owners[**slot].is_none()).or_else(|| {
            slots.iter().find(|slot| {
                owners[**slot].is_some_and(|it| !seen[it] && self.augment(needs, it, owners, seen))
            })
        });
        slot.inspect(|slot| owners[**slot] = Some(index)).is_some()
    }
}
