//! Watches ResourceClaims and DeviceTaintRules. Classes and slices come with the storage objects.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher,
};
use rustc_hash::FxHashMap;
use tracing::warn;

use crate::{
    cluster::{
        Mirror, Notice, ObjectId, Regarding, Stats, Update,
        decode::{SlimDeviceClaim, taint_rule},
        feed::Unlisted,
        handle::Message,
        mirror,
        volumes::StorageUpdate,
        write::Writers,
    },
    engine::Event,
    model::{
        Name, ObjectRef,
        fleet::{DeviceClaim, DeviceId, StorageEvent, StorageKind, StorageObject},
    },
};

/// A stream for each version under which rules may be served. One that is served under two taints twice.
pub fn taint_rules(client: &Client, stats: &Stats) -> [BoxStream<'static, StorageUpdate>; 3] {
    ["v1", "v1beta2", "v1alpha3"].map(|version| {
        let kind =
            ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", version, "DeviceTaintRule"));
        let id = move |name: &str| ObjectRef {
            namespace: Name::default(),
            name: format!("{version}/{name}").into(),
        };
        let convert = move |update: Update<DynamicObject>| match update {
            Update::Set(rule) => {
                let object = StorageObject::DeviceTaintRule(Arc::new(taint_rule(&rule.data["spec"])));
                StorageUpdate::Event(StorageEvent::Set(id(&rule.name_any()), object))
            }
            Update::Gone { object, .. } => {
                StorageUpdate::Event(StorageEvent::Remove(id(&object.name), StorageKind::DeviceTaintRule))
            }
            Update::Listed => StorageUpdate::Listed,
        };
        mirror(Api::all_with(client.clone(), &kind), watcher::Config::default(), stats).map(convert).boxed()
    })
}

/// Feeds the engine the claims. A new leader lists them again, to see all that earlier leaders wrote.
pub async fn watch_claims(writers: Arc<Writers>, unlisted: Unlisted) {
    let (shared, api) = (&writers.shared, Api::<SlimDeviceClaim>::all(writers.wire.client.clone()));
    let mut claims = Mirror::new(api, watcher::Config::default()).counted(&shared.stats);
    let (mut leadership, mut unlisted) = (shared.leadership.clone(), Some(unlisted));
    let (mut term, mut owners) = (None, Owners::default());
    leadership.mark_changed();
    loop {
        let update = tokio::select! {
            biased;
            Ok(()) = leadership.changed() => {
                let now = leadership.borrow().clone();
                if now.is_leader() && term.replace(now.term) != Some(now.term) {
                    claims.relist();
                }
                continue;
            }
            update = claims.next() => update,
        };
        let event = match update {
            Update::Set(stored) => {
                let (id, claim) = (stored.metadata.id(), Arc::new(stored.claim()));
                // During a list, the other claim may be one whose release is yet to be reported.
                if let Some((device, other)) = owners.set(&id, Some(&claim)).filter(|_| !claims.is_listing())
                {
                    report_clash(&writers, (&id, &claim), &device, &other);
                }
                StorageEvent::Set(id, StorageObject::DeviceClaim(claim))
            }
            Update::Gone { object, .. } => {
                owners.set(&object, None);
                StorageEvent::Remove(object, StorageKind::DeviceClaim)
            }
            Update::Listed => {
                unlisted.take().into_iter().for_each(Unlisted::listed);
                if let Some(term) = term {
                    shared.engine.post(Message::ClaimsCaughtUp(term)).await;
                }
                continue;
            }
        };
        shared.engine.send(Event::Storage(event)).await;
        writers.claims_version.send_replace(claims.version());
    }
}

/// The claim that has each device which is not shared.
#[derive(Default)]
struct Owners {
    by_device: FxHashMap<DeviceId, ObjectRef>,
    by_claim: FxHashMap<ObjectRef, Vec<DeviceId>>,
}

impl Owners {
    /// Returns a device that the claim has newly got, and that another has too.
    fn set(&mut self, id: &ObjectRef, claim: Option<&DeviceClaim>) -> Option<(DeviceId, ObjectRef)> {
        let results = claim.into_iter().flat_map(|claim| claim.results.iter());
        let new: Vec<_> =
            results.filter(|it| !it.admin_access && it.share.is_none()).map(|it| it.device.clone()).collect();
        let (old, mut clash) = (self.by_claim.remove(id).unwrap_or_default(), None);
        for device in old.iter().filter(|it| !new.contains(it)) {
            if self.by_device.get(device) == Some(id) {
                self.by_device.remove(device);
            }
        }
        for device in new.iter().filter(|it| !old.contains(it)) {
            let other = self.by_device.insert(device.clone(), id.clone()).filter(|other| other != id);
            clash = clash.or(other.map(|other| (device.clone(), other)));
        }
        self.by_claim.extend((!new.is_empty()).then(|| (id.clone(), new)));
        clash
    }
}

fn report_clash(
    writers: &Writers,
    (id, claim): (&ObjectRef, &DeviceClaim),
    device: &DeviceId,
    other: &ObjectRef,
) {
    writers.shared.stats.device_clashes.inc();
    warn!(%device, claim = %id, %other, "two claims have one device");
    writers.shared.recorder.record(Notice {
        regarding: Regarding::Object(Box::new(ObjectId {
            api_version: "resource.k8s.io/v1",
            kind: "ResourceClaim",
            namespace: Some(id.namespace.clone()),
            name: id.name.clone(),
            uid: Some(claim.uid.clone()),
        })),
        is_warning: true,
        reason: "DeviceClash",
        action: "Allocating",
        note: format!(
            "Another claim has the device {device} too. Let only one scheduler allocate each device."
        ),
    });
}
