//! Feeds the engine its pods, with the PodGroups, PriorityClasses, DaemonSets and Jobs that their meaning
//! depends on, and tells it when a new leader has caught up.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::{apps::v1::DaemonSet, batch::v1::Job, scheduling::v1::PriorityClass};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
    runtime::watcher,
};
use rustc_hash::FxHashMap;
use tokio::{sync::mpsc, time::Instant};
use tracing::info;

use super::{Offer, Unlisted, groups::Groups, job_queues::JobQueues, mirror_all, warnings::Warnings};
use crate::{
    cluster::{
        Mirror, Regarding, Shared, Update,
        decode::SlimPod,
        dialect::{self, Dialects, GroupDialect},
        handle::Message,
        keys, mirror,
        write::{Condition, Revision, Wanted, Writers, placeholder_set},
    },
    engine::Event,
    model::{GangSource, Labels, Name, ObjectRef, Pod, PodPhase, Timestamp},
};

/// How long a new leader gives its watch to reach the old leader's last bind before it lists instead.
const HANDOVER_WAIT: Duration = Duration::from_millis(500);

/// How often to look for events on controllers that were put off.
const REMINDER_PERIOD: Duration = Duration::from_secs(2);

pub struct PodFeed {
    writers: Arc<Writers>,
    pods: Mirror<SlimPod>,
    dialects: Dialects,
    groups: Groups,
    job_queues: JobQueues,
    warnings: Warnings,
    /// By UID, the few pods that are read again when a DaemonSet, a setting or the nodes' resources change.
    dependents: FxHashMap<Name, SlimPod>,
    /// The latest term in which this replica has led, and how it catches up for that term.
    term: Option<i32>,
    catch_up: CatchUp,
    has_listed: bool,
}

enum CatchUp {
    Done,
    /// By a list that began after the Lease was taken.
    List,
    /// By watching up to the version that the old leader left in the Lease.
    Watch {
        version: u64,
        until: Instant,
    },
}

impl PodFeed {
    pub fn new(writers: Arc<Writers>) -> Self {
        let pods = Mirror::in_protobuf(writers.wire.client.clone()).counted(&writers.shared.stats);
        Self {
            writers,
            pods,
            dialects: Dialects::default(),
            groups: Groups::default(),
            job_queues: JobQueues::default(),
            warnings: Warnings::default(),
            dependents: FxHashMap::default(),
            term: None,
            catch_up: CatchUp::Done,
            has_listed: false,
        }
    }

    pub async fn run(mut self, unlisted: Unlisted, mut offers: mpsc::Receiver<Offer>) {
        let shared = self.writers.shared.clone();
        let (mut leadership, mut settings) = (shared.leadership.clone(), shared.settings.clone());
        let client = &self.writers.wire.client;
        let (mut classes, mut groups) = (mirror_all(client, &shared), pod_groups(client, &shared));
        let mut daemon_sets = mirror_all(client, &shared);
        let labelled = watcher::Config::default().labels(keys::QUEUE);
        let mut jobs = Mirror::new(Api::all(client.clone()), labelled).counted(&shared.stats);
        // These come first, so that no pod is ever read without them.
        while self.see_class(classes.next().await).await {}
        while self.see_daemon_set(daemon_sets.next().await).await {}
        while self.see_job(jobs.next().await).await {}
        for stream in &mut groups {
            while let Some(update) =
                stream.next().await.filter(|(_, update)| !matches!(update, Update::Listed))
            {
                self.see_group(update).await;
            }
        }
        let (mut groups, mut unlisted) = (futures::stream::select_all(groups), Some(unlisted));
        let mut reminders = tokio::time::interval(REMINDER_PERIOD);
        leadership.mark_changed();
        settings.mark_changed();
        loop {
            let patience = match self.catch_up {
                CatchUp::Watch { until, .. } => Some(until),
                _ => None,
            };
            tokio::select! {
                biased;
                Ok(()) = leadership.changed() => self.see_leadership(),
                update = classes.next() => drop(self.see_class(update).await),
                update = daemon_sets.next() => drop(self.see_daemon_set(update).await),
                update = jobs.next() => drop(self.see_job(update).await),
                Ok(()) = settings.changed() => self.see_settings().await,
                Some(offer) = offers.recv() => self.see_offer(offer).await,
                Some(update) = groups.next() => self.see_group(update).await,
                Some(()) = async { tokio::time::sleep_until(patience?).await; Some(()) } => self.catch_up_by_list(),
                _ = reminders.tick(), if self.has_listed => {
                    let due = self.writers.owners.take_due(Timestamp::now());
                    due.into_iter().for_each(|notice| shared.recorder.record(notice));
                }
                update = self.pods.next() => match update {
                    Update::Set(pod) => self.see_pod(pod).await,
                    Update::Gone { uid, since, .. } => self.forget_pod(uid, since).await,
                    Update::Listed => {
                        if !std::mem::replace(&mut self.has_listed, true) {
                            // These too were told by an earlier leader.
                            self.writers.owners.take_due(Timestamp::MAX);
                        }
                        unlisted.take().into_iter().for_each(Unlisted::listed);
                        if matches!(self.catch_up, CatchUp::List) {
                            self.report_caught_up().await;
                        }
                    }
                },
            }
            self.warnings.raise_if_leading(&shared);
            self.groups.warnings.raise_if_leading(&shared);
            if matches!(self.catch_up, CatchUp::Watch { version, .. } if !self.pods.is_listing() && self.pods.version() >= version)
            {
                self.report_caught_up().await;
            }
        }
    }

    fn see_leadership(&mut self) {
        let now = self.writers.shared.leadership.borrow().clone();
        if now.is_leader() && !now.awaits_fence && self.term.replace(now.term) != Some(now.term) {
            match now.handover.filter(|_| !self.pods.is_listing()) {
                Some(version) => {
                    self.catch_up = CatchUp::Watch { version, until: Instant::now() + HANDOVER_WAIT }
                }
                None => self.catch_up_by_list(),
            }
        }
    }

    fn catch_up_by_list(&mut self) {
        self.pods.relist();
        self.catch_up = CatchUp::List;
    }

    async fn report_caught_up(&mut self) {
        let by_list = matches!(std::mem::replace(&mut self.catch_up, CatchUp::Done), CatchUp::List);
        if let Some(term) = self.term {
            info!(term, by_list, "caught up with earlier leaders");
            self.writers.pods_version.store(self.pods.version(), Ordering::Release);
            self.writers.shared.engine.post(Message::CaughtUp(term)).await;
        }
    }

    /// False at the end of a list.
    async fn see_class(&mut self, update: Update<PriorityClass>) -> bool {
        let (name, class): (Name, _) = match update {
            Update::Set(class) => (class.name_any().into(), Some(class)),
            Update::Gone { object, .. } => (object.name, None),
            Update::Listed => return false,
        };
        let annotations = class.iter().flat_map(|class| class.annotations()).collect();
        let sparing = &mut self.dialects.sparing_classes;
        let has_changed = match dialect::allows_preemption(&Labels::default(), &annotations, &mut Vec::new())
        {
            Some(false) => sparing.insert(name.clone()),
            _ => sparing.remove(&name),
        };
        if has_changed {
            self.pods.replay();
        }
        for event in self.groups.set_priority(&name, class.map(|class| class.value), &self.writers.phases) {
            self.writers.shared.engine.send(event).await;
        }
        true
    }

    /// False at the end of a list.
    async fn see_daemon_set(&mut self, update: Update<PartialObjectMeta<DaemonSet>>) -> bool {
        let (id, uid, exists) = match update {
            Update::Set(set) => {
                let (namespace, name) = (set.namespace().unwrap_or_default().into(), set.name_any().into());
                (ObjectRef { namespace, name }, set.uid().unwrap_or_default().into(), true)
            }
            Update::Gone { object, uid, .. } => (object, uid, false),
            Update::Listed => return false,
        };
        if self.dialects.daemon_sets.set_exists(id, uid.clone(), exists) {
            self.read_again(|pod| pod.daemon_set().is_some_and(|owner| owner.uid == uid)).await;
        }
        true
    }

    /// False at the end of a list.
    async fn see_job(&mut self, update: Update<PartialObjectMeta<Job>>) -> bool {
        let is_news = !matches!(update, Update::Listed);
        for pod in self.job_queues.follow(update) {
            self.writers.shared.engine.send(Event::Pod(pod)).await;
        }
        is_news
    }

    async fn see_settings(&mut self) {
        let settings = self.writers.shared.settings.borrow().clone();
        if self.dialects.daemon_sets.set_namespaces(&settings.daemon_set_namespaces) {
            self.read_again(|pod| pod.daemon_set().is_some()).await;
        }
    }

    async fn see_offer(&mut self, (resources, done): Offer) {
        self.dialects.offered = resources;
        self.read_again(SlimPod::has_too_many_resources).await;
        done.send(()).ok();
    }

    async fn read_again(&mut self, is_affected: impl Fn(&SlimPod) -> bool) {
        let affected: Vec<_> = self.dependents.extract_if(|_, pod| is_affected(pod)).collect();
        for (_, pod) in affected {
            self.see_pod(pod).await;
        }
    }

    async fn see_group(&mut self, (dialect, update): (GroupDialect, Update<DynamicObject>)) {
        let event = match update {
            Update::Set(object) => self.groups.set(dialect, &object, &self.writers.phases),
            Update::Gone { object, .. } => self.groups.remove(dialect, &object, &self.writers.phases),
            Update::Listed => None,
        };
        if let Some(event) = event {
            self.writers.shared.engine.send(event).await;
        }
    }

    async fn see_pod(&mut self, slim: SlimPod) {
        let Writers { shared, conditions, owners, placeholders, phases, pods_version, .. } = &*self.writers;
        pods_version.store(self.pods.version(), Ordering::Release);
        shared.gated_pods.set(&slim.metadata.uid, self.dialects.gated_pod(&slim, &shared.scheduler_names));
        let Some((pod, mut warnings)) = self.dialects.pod(&slim, &shared.scheduler_names) else { return };
        let (pod, uid) = (self.job_queues.resolve(&slim, pod), &slim.metadata.uid);
        if pod.node.is_none() && pod.phase == PodPhase::Active {
            conditions.observe(&pod.id, Revision::of(&slim.metadata), shown_condition(&slim));
        } else {
            conditions.forget(uid);
        }
        if let Some(set) = placeholder_set(&slim).filter(|_| pod.workload.is_some()) {
            placeholders.observe(set, &pod.id);
            if pod.node.is_none() {
                return conditions.want(uid, Wanted::Placeholder);
            }
        }
        // What the first list shows was told by an earlier leader.
        if let Some(notice) = owners.observe(&slim, &pod, Timestamp::now()).filter(|_| self.has_listed) {
            shared.recorder.record(notice);
        }
        let named =
            pod_group_of(&pod).map(|id| (id, dialect::topology(&slim.metadata.annotations).ok().flatten()));
        for event in self.groups.set_member(uid, named, phases) {
            shared.engine.send(event).await;
        }
        // A pod that Larch bound was warned while it waited, perhaps by an earlier leader.
        warnings.retain(|_| {
            pod.phase == PodPhase::Active && pod.assignment().is_none_or(|it| it.queue.is_none())
        });
        self.warnings.set(uid, || Regarding::Pod(pod.id.clone()), warnings);
        if pod.workload.is_some() && slim.daemon_set().is_some() || slim.has_too_many_resources() {
            self.dependents.insert(uid.clone(), slim);
        } else {
            self.dependents.remove(uid);
        }
        // A pod that does not say when it finished is charged only for as long as it is known to have run.
        let gap_start = self.pods.gap_start().filter(|_| pod.phase == PodPhase::Finished(None));
        let pod = gap_start
            .map_or(pod.clone(), |at| Pod { phase: PodPhase::Finished(Some(at)), ..Pod::clone(&pod) }.into());
        shared.engine.send(Event::Pod(pod)).await;
    }

    async fn forget_pod(&mut self, uid: Name, since: Option<Timestamp>) {
        let Writers { shared, conditions, owners, placeholders, phases, .. } = &*self.writers;
        self.job_queues.forget(&uid);
        owners.forget(&uid);
        shared.gated_pods.set(&uid, None);
        self.dependents.remove(&uid);
        self.warnings.forget(&uid);
        conditions.forget(&uid);
        placeholders.forget(&uid);
        shared
            .engine
            .send(since.map_or(Event::PodGone(uid.clone()), |at| Event::PodGoneSince(uid.clone(), at)))
            .await;
        for event in self.groups.set_member(&uid, None, phases) {
            shared.engine.send(event).await;
        }
    }
}

fn pod_groups(
    client: &Client,
    shared: &Shared,
) -> [BoxStream<'static, (GroupDialect, Update<DynamicObject>)>; 2] {
    [GroupDialect::Volcano, GroupDialect::Coscheduling].map(|dialect| {
        let api = Api::all_with(client.clone(), &dialect.resource());
        mirror(api, watcher::Config::default(), &shared.stats).map(move |update| (dialect, update)).boxed()
    })
}

fn pod_group_of(pod: &Pod) -> Option<ObjectRef> {
    match pod.workload.as_ref()?.gang.as_ref()? {
        GangSource::PodGroup(name) => {
            Some(ObjectRef { namespace: pod.id.namespace.clone(), name: name.clone() })
        }
        _ => None,
    }
}

fn shown_condition(pod: &SlimPod) -> Option<Condition> {
    let condition = pod.condition("PodScheduled").filter(|condition| condition.status == "False")?;
    Some(Condition {
        reason: condition.reason.clone(),
        message: condition.message.clone(),
        nominated: pod.status.nominated_node_name.clone().filter(|node| !node.is_empty()),
    })
}
