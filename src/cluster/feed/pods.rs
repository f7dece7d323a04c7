//! Feeds the engine its pods, with the PodGroups and PriorityClasses that their meaning depends on, and
//! tells it when a new leader has caught up.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
    runtime::watcher,
};
use tokio::time::Instant;
use tracing::info;

use super::{Unlisted, groups::Groups, mirror_all};
use crate::{
    cluster::{
        Mirror, Shared, Update,
        decode::SlimPod,
        dialect::{self, Dialects, GroupDialect},
        handle::Message,
        mirror,
        write::{Condition, Wanted, Writers, placeholder_set},
    },
    engine::Event,
    model::{GangSource, Name, ObjectRef, Pod, PodPhase},
};

/// How long a new leader gives its watch to reach the old leader's last bind before it lists instead.
const HANDOVER_WAIT: Duration = Duration::from_millis(500);

type Class = PartialObjectMeta<PriorityClass>;

pub struct PodFeed {
    writers: Arc<Writers>,
    pods: Mirror<SlimPod>,
    dialects: Dialects,
    groups: Groups,
    /// The latest term in which this replica has led, and how it catches up for that term.
    term: Option<i32>,
    catch_up: CatchUp,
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
        let pods = mirror_all(&writers.wire.client, &writers.shared);
        Self {
            writers,
            pods,
            dialects: Dialects::default(),
            groups: Groups::default(),
            term: None,
            catch_up: CatchUp::Done,
        }
    }

    pub async fn run(mut self, unlisted: Unlisted) {
        let shared = self.writers.shared.clone();
        let mut leadership = shared.leadership.clone();
        let client = &self.writers.wire.client;
        let (mut classes, mut groups) = (mirror_all::<Class>(client, &shared), pod_groups(client, &shared));
        // These come first, so that no pod is ever read without them.
        while self.see_class(classes.next().await) {}
        for stream in &mut groups {
            while let Some(update) =
                stream.next().await.filter(|(_, update)| !matches!(update, Update::Listed))
            {
                self.see_group(update).await;
            }
        }
        let (mut groups, mut unlisted) = (futures::stream::select_all(groups), Some(unlisted));
        leadership.mark_changed();
        loop {
            let patience = match self.catch_up {
                CatchUp::Watch { until, .. } => Some(until),
                _ => None,
            };
            tokio::select! {
                biased;
                Ok(()) = leadership.changed() => self.see_leadership(),
                update = classes.next() => drop(self.see_class(update)),
                Some(update) = groups.next() => self.see_group(update).await,
                Some(()) = async { tokio::time::sleep_until(patience?).await; Some(()) } => self.catch_up_by_list(),
                update = self.pods.next() => match update {
                    Update::Set(pod) => self.see_pod(&pod).await,
                    Update::Gone { uid, .. } => self.forget_pod(uid).await,
                    Update::Listed => {
                        unlisted.take().into_iter().for_each(Unlisted::listed);
                        if matches!(self.catch_up, CatchUp::List) {
                            self.report_caught_up().await;
                        }
                    }
                },
            }
            if matches!(self.catch_up, CatchUp::Watch { version, .. } if !self.pods.is_listing() && self.pods.version() >= version)
            {
                self.report_caught_up().await;
            }
        }
    }

    fn see_leadership(&mut self) {
        let now = self.writers.shared.leadership.borrow().clone();
        if now.is_leader() && self.term.replace(now.term) != Some(now.term) {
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
    fn see_class(&mut self, update: Update<Class>) -> bool {
        let classes = &mut self.dialects.sparing_classes;
        let has_changed = match update {
            Update::Set(class) => match dialect::allows_preemption(&class.annotations().iter().collect()) {
                Some(false) => classes.insert(class.name_any().into()),
                _ => classes.remove(class.name_any().as_str()),
            },
            Update::Gone { object, .. } => classes.remove(&object.name),
            Update::Listed => return false,
        };
        if has_changed {
            self.pods.replay();
        }
        true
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

    async fn see_pod(&mut self, slim: &SlimPod) {
        let Writers { shared, conditions, placeholders, phases, pods_version, .. } = &*self.writers;
        pods_version.store(self.pods.version(), Ordering::Release);
        let Some(pod) = self.dialects.pod(slim, &shared.scheduler_names).map(Arc::new) else { return };
        let uid = &pod.id.uid;
        if pod.node.is_none() && pod.phase == PodPhase::Active {
            conditions.observe(
                &pod.id,
                slim.resource_version().unwrap_or_default().into(),
                shown_condition(slim),
            );
        } else {
            conditions.forget(uid);
        }
        if let Some(set) = placeholder_set(slim).filter(|_| pod.workload.is_some()) {
            placeholders.observe(set, &pod.id);
            if pod.node.is_none() {
                return conditions.want(uid, Wanted::Placeholder);
            }
        }
        let named =
            pod_group_of(&pod).map(|id| (id, dialect::topology(&slim.metadata.annotations).ok().flatten()));
        for event in self.groups.set_member(uid, named, phases) {
            shared.engine.send(event).await;
        }
        shared.engine.send(Event::Pod(pod)).await;
    }

    async fn forget_pod(&mut self, uid: Name) {
        let Writers { shared, conditions, placeholders, phases, .. } = &*self.writers;
        conditions.forget(&uid);
        placeholders.forget(&uid);
        shared.engine.send(Event::PodGone(uid.clone())).await;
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
