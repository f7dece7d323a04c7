//! The pods that have to be placed together: the first of a line, or a gang's minimum with its stand-ins.

use std::cmp::Reverse;

use super::{
    Engine,
    fleet::{NodeId, ShapeId},
    ledger::Trial,
    lines::Need,
    quota::Ask,
    records::{AppKey, Home, LineKey, PodKey, QueueKey},
};
use crate::model::{Name, ResourceName, Resources};

/// The label and value that a party's nodes must have; `None` for any node.
pub(super) type Domain = Option<(Name, Name)>;

/// Stand-ins exist only for the party's sake, so a party ends in [`Engine::dismiss`].
pub(super) struct Party {
    pub app: AppKey,
    pub home: Home,
    /// The hardest to place come first.
    pub members: Vec<(PodKey, ShapeId)>,
    pub request: Resources,
    pub starts_app: bool,
    pub gang: bool,
    /// To be tried in this order.
    pub domains: Vec<Domain>,
}

impl Party {
    pub fn ask(&self) -> Ask<'_> {
        let Self { home, request, starts_app, gang, .. } = self;
        Ask { queue: home.queue, allowances: &home.allowances, request, starts_app: *starts_app, gang: *gang }
    }
}

pub(super) fn as_filter(domain: &Domain) -> Option<(&Name, &Name)> {
    domain.as_ref().map(|(key, value)| (key, value))
}

impl Engine {
    pub(super) fn party_of_line(&mut self, key: LineKey) -> Option<Party> {
        let line = &self.lines[key];
        match self.demands[line.id.demand].id.need.clone() {
            Need::Gang(app) => self.muster(app),
            Need::Pod { within, .. } => {
                let first = line.first()?;
                self.party(self.pods[first].app?, vec![first], false, vec![within])
            }
        }
    }

    pub(super) fn party(
        &mut self,
        app: AppKey,
        pods: Vec<PodKey>,
        gang: bool,
        domains: Vec<Domain>,
    ) -> Option<Party> {
        let home = self.apps[app].home.clone()?;
        let mut request = Resources::default();
        pods.iter().for_each(|&key| request += &self.pods[key].pod.request);
        let mut members: Vec<_> = pods.into_iter().map(|key| (key, self.shape_of(key, home.queue))).collect();
        members.sort_by_key(|(key, _)| {
            let request = &self.pods[*key].pod.request;
            Reverse((request.iter().any(|(name, _)| matches!(name, ResourceName::Other(_))), request))
        });
        let starts_app = home.counted && self.apps[app].charges == 0;
        Some(Party { app, home, members, request, starts_app, gang, domains })
    }

    /// Drops the stand-ins that were given no room.
    pub(super) fn dismiss(&mut self, party: Party) {
        for (key, _) in party.members {
            if self.pods.get(key).is_some_and(|record| record.stand_in && record.seat.is_none()) {
                self.drop_shape(key);
                self.pods.remove(key);
            }
        }
    }

    /// Seats those of `members` that fit now, and leaves the rest in it.
    pub(super) fn seat_those_that_fit(
        &mut self,
        trial: &mut Trial,
        members: &mut Vec<(PodKey, ShapeId)>,
        domain: &Domain,
    ) {
        // A member may need another beside it, so those that failed are tried again while any succeeds.
        loop {
            let (before, mut failed) = (members.len(), None);
            members.retain(|&(key, shape)| {
                let node =
                    if failed == Some(shape) { None } else { self.fleet.find(shape, as_filter(domain)) };
                match node {
                    Some(node) => self.try_seat(trial, key, node),
                    None => failed = Some(shape),
                }
                node.is_none()
            });
            if members.is_empty() || members.len() == before {
                return;
            }
        }
    }

    /// Seats those of `members` that fit on one node, and leaves the rest in it. Returns whether any did.
    pub(super) fn seat_on(
        &mut self,
        trial: &mut Trial,
        members: &mut Vec<(PodKey, ShapeId)>,
        node: NodeId,
    ) -> bool {
        let (before, mut failed) = (members.len(), None);
        members.retain(|&(key, shape)| {
            let fits = failed != Some(shape) && self.fleet.fits(shape, node);
            if fits {
                self.try_seat(trial, key, node);
            } else {
                failed = Some(shape);
            }
            !fits
        });
        members.len() < before
    }

    pub(super) fn is_in_domain(&self, node: NodeId, domain: &Domain) -> bool {
        let labels = self.fleet.node(node).map(|node| &node.labels);
        domain.as_ref().is_none_or(|(key, value)| labels.and_then(|labels| labels.get(key)) == Some(value))
    }

    pub(super) fn tenants(&self, node: NodeId) -> impl Iterator<Item = PodKey> {
        let seated = self.fleet.seats_on(node).filter_map(|seat| {
            let key = *self.pod_keys.get(&self.fleet.pod(seat).id.uid)?;
            (self.pods[key].seat == Some(seat)).then_some(key)
        });
        seated.filter(|&key| self.pods[key].is_tenant())
    }

    /// The pods, but not the stand-ins, that hold room in a queue's subtree.
    pub(super) fn charged_under(&self, top: QueueKey) -> impl Iterator<Item = PodKey> {
        let apps = self.queues.subtree(top).into_iter().flat_map(|queue| &self.queues[queue].apps);
        apps.flat_map(|&app| self.apps[app].pods.values().copied()).filter(move |&key| {
            self.pods[key].charge.as_ref().is_some_and(|charge| self.queues[charge.queue].path.contains(&top))
        })
    }
}
