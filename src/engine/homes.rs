//! Which queue each application is in, and entering its pods in that queue's accounts and lines.
//!
//! An application's queue is a function of its pods and the tree. A new tree, like the first, is applied by
//! working that out afresh for every application, so start-up and change are one path. If only some sizes
//! changed, it is done for the applications below those queues alone.

use std::sync::Arc;

use super::{
    Engine, PodState,
    ledger::Entry,
    membership::own_account,
    records::{AppKey, ByPointer, Charge, Home, Pin, PodKey, PodRecord, QueueKey, Seniority},
};
use crate::{
    model::{
        GangSource, Identity, Namespace, ObjectRef, PodPhase, QueuePath, Reason, Timestamp, config::QueueType,
    },
    policy::Applicant,
};

/// What an application's pods and the tree make of it.
struct Verdict {
    identity: Arc<Identity>,
    submitted_at: Timestamp,
    queue: Result<QueuePath, String>,
}

impl Engine {
    pub(super) fn note_unassessed(&mut self, key: AppKey) {
        if !std::mem::replace(&mut self.apps[key].unassessed, true) {
            self.unassessed.push(key);
        }
    }

    pub(super) fn assess_apps(&mut self) {
        for path in std::mem::take(&mut self.resized) {
            if !self.tree_outdated {
                self.resize_queue(&path);
            }
        }
        while self.tree_outdated || !self.unassessed.is_empty() {
            if std::mem::take(&mut self.tree_outdated) {
                self.rebuild_queues();
            }
            for key in std::mem::take(&mut self.unassessed) {
                if self.apps.contains_key(key) {
                    let verdict = self.judge(key);
                    self.assess(key, verdict);
                }
            }
        }
    }

    fn resize_queue(&mut self, path: &QueuePath) {
        let Some((key, policy)) = self.queues.find(path).zip(self.tree.queue(path).cloned()) else { return };
        let below = self.queues.subtree(key);
        let apps: Vec<AppKey> =
            below.into_iter().flat_map(|queue| &self.queues[queue].apps).copied().collect();
        let really_relieved = self.relieved.len();
        for app in apps {
            self.detach(app);
            self.note_unassessed(app);
        }
        // The charges are about to come back, so no room was freed that a line could hold.
        self.relieved.split_off(really_relieved).into_iter().for_each(|queue| self.unpark_queue(queue));
        self.queues.resize(key, policy, self.fleet.capacity(path.partition()));
        self.reasons.outdate();
        self.preemption.recheck_plans();
        self.groups.outdate_phases();
    }

    fn rebuild_queues(&mut self) {
        self.drop_node_holds();
        let apps: Vec<AppKey> = self.apps.keys().collect();
        apps.iter().for_each(|&key| self.detach(key));
        self.queues.clear();
        for policy in self.tree.queues() {
            self.queues.add(policy.clone(), self.fleet.capacity(policy.path.partition()));
        }
        // Parents first: a dynamic queue that is both asked for and passed through is a Leaf.
        let mut verdicts: Vec<_> = apps.into_iter().map(|key| (key, self.judge(key))).collect();
        verdicts.sort_by_cached_key(|(_, verdict)| {
            verdict.as_ref().and_then(|v| Some(v.queue.as_ref().ok()?.as_str().len()))
        });
        self.unassessed.clear();
        verdicts.into_iter().for_each(|(key, verdict)| self.assess(key, verdict));
        self.tree_outdated = false;
        self.reasons.outdate();
        self.groups.outdate_phases();
    }

    /// The oldest pod that is not being deleted, if there is one: a workload that is made again under its
    /// old name does not inherit the queue of pods that are on their way out.
    fn spokesman(&self, key: AppKey) -> Option<&PodRecord> {
        let app = &self.apps[key];
        // An unstamped pod that fills a place in a user's gang does not speak for that user.
        let may_speak = |record: &&PodRecord| app.identity.is_anonymous() || !record.is_unstamped();
        let records = || app.pods.values().map(|&pod| &self.pods[pod]).filter(may_speak);
        records().find(|record| record.pod.phase == PodPhase::Active).or_else(|| records().next())
    }

    /// Calls `ask` with an application's oldest pod as the placement rules see it.
    pub(super) fn as_applicant<T>(&self, key: AppKey, ask: impl FnOnce(&Applicant<'_>) -> T) -> Option<T> {
        let oldest = self.spokesman(key)?;
        let (id, workload) = (&oldest.pod.id, oldest.pod.workload.as_ref()?);
        let unseen = Namespace { name: id.namespace.clone(), ..self.bare_namespace.clone() };
        let of_group = || match &workload.gang {
            Some(GangSource::PodGroup(name)) => self
                .groups
                .get(&ObjectRef { namespace: id.namespace.clone(), name: name.clone() })?
                .queue
                .as_deref(),
            _ => None,
        };
        Some(ask(&Applicant {
            identity: own_account(oldest, workload).1,
            namespace: self.namespaces.get(&id.namespace).map_or(&unseen, |known| known),
            pod_labels: &oldest.pod.labels,
            requested: workload.requested_queue.as_deref().or_else(of_group),
        }))
    }

    /// What the application's bound pods, or those that finished just before, have fixed.
    fn pin(&self, key: AppKey) -> Option<Pin> {
        let app = &self.apps[key];
        app.pins.first().map(|(pin, _)| pin.clone()).or_else(|| {
            let oldest = self.spokesman(key);
            let leaving = oldest.and_then(|record| Pin::of(record.assignment.as_ref()?));
            leaving.or_else(|| {
                self.finished.pin_at(app.id(), oldest.map_or(self.now, |record| record.pod.id.created))
            })
        })
    }

    /// The queue that an application keeps whatever the rules say.
    pub(super) fn fixed_queue(&self, key: AppKey) -> Option<QueuePath> {
        let app = &self.apps[key];
        let bound = app.pins.iter().find_map(|(pin, _)| self.successor(&pin.queue, pin.dynamic));
        bound
            .or_else(|| self.pin(key).and_then(|pin| self.successor(&pin.queue, pin.dynamic)))
            .or_else(|| self.successor(self.tree.configuration().holdovers.get(app.id())?, true))
    }

    /// Where the work of a queue goes on under the present tree; `None` if the queue is gone.
    fn successor(&self, path: &QueuePath, dynamic: bool) -> Option<QueuePath> {
        match self.tree.queue(path) {
            Some(policy) if policy.kind == QueueType::Leaf => Some(path.clone()),
            Some(_) => Some(path.reserved_child(QueuePath::DRAINING)),
            None if path.last_segment() == QueuePath::DRAINING => self.successor(&path.parent()?, true),
            None if path.is_reserved() || path.is_root() => None,
            None => (dynamic && self.tree.partition(path.partition()).is_some()).then(|| path.clone()),
        }
    }

    fn judge(&self, key: AppKey) -> Option<Verdict> {
        let oldest = self.spokesman(key)?;
        let identity = own_account(oldest, oldest.pod.workload.as_ref()?).1.clone();
        let submitted_at = self.pin(key).map_or(oldest.requested_at, |pin| pin.submitted_at);
        let queue = match self.fixed_queue(key) {
            Some(path) => Ok(path),
            // Namespaces come on a watch of their own, and one that lags may hold a partition or a quota.
            None if !self.namespaces.is_empty()
                && !self.namespaces.contains_key(&oldest.pod.id.namespace) =>
            {
                Err(format!("namespace {} has not been seen yet", oldest.pod.id.namespace))
            }
            None => self.as_applicant(key, |applicant| self.tree.place(applicant))?,
        };
        Some(Verdict { identity, submitted_at, queue })
    }

    fn assess(&mut self, key: AppKey, verdict: Option<Verdict>) {
        self.apps[key].unassessed = false;
        match verdict {
            Some(verdict) => self.settle_in(key, verdict),
            None => {
                self.dissolve_gang(key);
                self.detach(key);
                if let Some(pin) = self.pin(key) {
                    self.apps[key].submitted_at = self.apps[key].submitted_at.min(pin.submitted_at);
                }
            }
        }
        self.report_finished(key);
        self.note_app(key);
        self.advance_state(key);
    }

    fn settle_in(&mut self, key: AppKey, Verdict { identity, submitted_at, queue }: Verdict) {
        let app = &self.apps[key];
        let shelter = queue.is_err();
        let holds_room = || app.pods.values().any(|&pod| self.pods[pod].seat.is_some());
        let path = queue.clone().ok().or_else(|| holds_room().then(|| self.recovery_queue(None)));
        let present = app.home.as_ref().map(|home| (&self.queues[home.queue].policy.path, home.shelter));
        let unchanged = present == path.as_ref().map(|path| (path, shelter))
            && app.identity == identity
            && app.seniority.second == submitted_at.as_second();
        if !unchanged {
            self.detach(key);
            let app = &mut self.apps[key];
            if app.seniority.second != submitted_at.as_second() {
                app.seniority =
                    ByPointer(Arc::new(Seniority { second: submitted_at.as_second(), id: app.id().clone() }));
            }
            app.identity = identity;
        }
        let app = &mut self.apps[key];
        app.submitted_at =
            if app.state_log.is_empty() { submitted_at } else { app.submitted_at.min(submitted_at) };
        let rejection = queue.err().map(|text| Arc::new(Reason::NoQueue(text)));
        if app.rejection != rejection {
            app.rejection = rejection;
            self.reasons.stalled_apps.insert(key);
            self.reasons.outdate();
        }
        if app.home.is_none() {
            self.attach(key, path, shelter);
        }
        let mut newcomers = std::mem::take(&mut self.apps[key].newcomers);
        newcomers.retain(|&pod| self.pods.get(pod).is_some_and(|record| record.app == Some(key)));
        newcomers.iter().for_each(|&pod| self.enter_accounts(pod));
        self.rank_app(key);
        self.assess_gang(key);
        self.recount_app(key);
        newcomers.retain(|&pod| self.pods[pod].state == PodState::Waiting);
        self.sort_oldest_first(&mut newcomers);
        newcomers.into_iter().for_each(|pod| self.join_line(pod));
    }

    /// The first pod of an application needs a slot under `maxApplications`, and later ones do not.
    pub(super) fn recount_app(&mut self, key: AppKey) {
        let app = &self.apps[key];
        let starts_app = app.charges == 0 && app.home.as_ref().is_some_and(|home| home.counted);
        if app.lines.first().is_some_and(|&line| self.lines[line].id.starts_app != starts_app) {
            self.rejoin_lines(key);
        }
    }

    fn attach(&mut self, key: AppKey, path: Option<QueuePath>, shelter: bool) {
        let app = &self.apps[key];
        let pods: Vec<PodKey> = app.pods.values().copied().chain(self.stand_ins(key)).collect();
        if app.path != path {
            let partition = |path: &Option<QueuePath>| path.as_ref().map(|path| path.partition().to_owned());
            let moved = partition(&app.path) != partition(&path);
            for &pod in &pods {
                self.note_pod(pod);
                if moved {
                    self.drop_shape(pod);
                }
            }
        }
        let home = path.as_ref().map(|path| {
            let queue = self.ensure_queue(path, QueueType::Leaf);
            self.queues[queue].apps.insert(key);
            self.queues.update_path(queue, |queue| queue.attached_apps += 1);
            let app = &self.apps[key];
            let allowances = self.queues.allowances(queue, &app.identity, &app.id().namespace);
            Home { queue, counted: self.queues.counts_apps(queue, &allowances), allowances, shelter }
        });
        let app = &mut self.apps[key];
        (app.home, app.path, app.newcomers) = (home, path, pods);
    }

    fn detach(&mut self, key: AppKey) {
        if self.apps[key].home.is_none() {
            return;
        }
        let pods: Vec<PodKey> = self.apps[key].pods.values().copied().chain(self.stand_ins(key)).collect();
        pods.into_iter().for_each(|pod| self.leave_accounts(pod));
        let app = &mut self.apps[key];
        app.share = 0;
        let Some(Home { queue, .. }) = app.home.take() else { return };
        self.queues.update_path(queue, |queue| queue.attached_apps -= 1);
        self.prunable.push(queue);
        let queue = &mut self.queues[queue];
        queue.apps.remove(&key);
        // A dynamic Leaf that only has children now is a Parent.
        self.tree_outdated |= queue.is_dynamic() && queue.apps.is_empty() && !queue.children.is_empty();
    }

    fn enter_accounts(&mut self, key: PodKey) {
        let record = &self.pods[key];
        let Some(app_key) = record.app.filter(|_| record.charge.is_none()) else { return };
        let Some(home) = self.apps[app_key].home.clone() else { return };
        if record.state == PodState::Waiting {
            if !home.shelter {
                self.book_pending(key, Entry::Add);
            }
            return;
        }
        let elsewhere = record
            .assignment
            .as_deref()
            .and_then(Pin::of)
            .filter(|pin| pin.queue != self.queues[home.queue].policy.path);
        let charge = match elsewhere {
            None => Charge { queue: home.queue, allowances: home.allowances },
            Some(pin) => {
                let path = self.successor(&pin.queue, pin.dynamic);
                let queue = self.ensure_queue(
                    &path.unwrap_or_else(|| self.recovery_queue(Some(&pin.queue))),
                    QueueType::Leaf,
                );
                let app = &self.apps[app_key];
                Charge {
                    queue,
                    allowances: self.queues.allowances(queue, &app.identity, &app.id().namespace),
                }
            }
        };
        self.note_unranked(charge.queue);
        self.reasons.outdate();
        self.pods[key].charge = Some(charge);
        self.book(key, Entry::Add);
        self.note_pod(key);
    }

    pub(super) fn leave_accounts(&mut self, key: PodKey) {
        self.leave_line(key);
        self.book_pending(key, Entry::Remove);
        self.discharge(key);
    }

    fn recovery_queue(&self, lost: Option<&QueuePath>) -> QueuePath {
        let partition = lost.map(QueuePath::partition).filter(|name| self.tree.partition(name).is_some());
        QueuePath::root_of(partition.unwrap_or(QueuePath::DEFAULT_PARTITION))
            .reserved_child(QueuePath::RECOVERY)
    }

    /// The queue of this path, made dynamically, with its missing ancestors, if there is none.
    fn ensure_queue(&mut self, path: &QueuePath, kind: QueueType) -> QueueKey {
        if let Some(key) = self.queues.find(path) {
            let queue = &self.queues[key];
            self.tree_outdated |= queue.is_dynamic() && kind == QueueType::Leaf && queue.policy.kind != kind;
            return key;
        }
        if let Some(parent) = path.parent() {
            self.ensure_queue(&parent, QueueType::Parent);
        }
        // Only a namespace's own queue follows its annotations. In a queue that several namespaces share,
        // the limits would depend on which of them came first.
        let namespace = self.namespaces.get(path.last_segment()).filter(|_| kind == QueueType::Leaf);
        let policy = self.tree.dynamic_queue(path, kind, namespace.map(|namespace| &**namespace));
        self.queues.add(Arc::new(policy), self.fleet.capacity(path.partition()))
    }
}
