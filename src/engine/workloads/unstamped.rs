//! Gang members that have no identity, because they were created while Larch was down.
//!
//! Nothing proves who created such a pod. So it joins another user's application only to take a place that
//! the gang declares and lacks, and it never decides that application's user or queue.

use std::sync::Arc;

use super::{
    applications::name_of,
    gang::declaration,
    ledger::Ledger,
    membership::{join_as, leave},
    placement::{as_applicant, fixed_queue},
};
use crate::{
    engine::{
        effect::Effect,
        keys::{AppKey, PodKey},
        view::PodState,
    },
    model::{GangSource, Identity, ObjectRef},
};

/// Moves each waiting, unstamped pod that has an application's name into the gang that lacks it, or else out of any.
pub fn regroup_unstamped(ledger: &mut Ledger<'_>, key: AppKey) {
    let (apps, pods) = (&ledger.workloads.apps, &ledger.workloads.pods);
    let name = name_of(apps[key].id());
    let (anonymous, owned): (Vec<_>, Vec<_>) =
        apps.named(&name).iter().partition(|&&app| apps[app].identity.is_anonymous());
    if owned.is_empty() {
        return;
    }
    let all = owned.iter().chain(&anonymous).flat_map(|&app: &AppKey| apps[app].pods.values().copied());
    let is_ownerless =
        |&key: &PodKey| pods[key].is_unstamped() || pods[key].app.is_some_and(|app| anonymous.contains(&app));
    let mut ownerless: Vec<PodKey> = all.filter(is_ownerless).collect();
    if ownerless.is_empty() {
        return;
    }
    ownerless.sort_by_key(|&key| &pods[key].pod.id);
    let mut offers = owned.iter().filter_map(|&app| Some((app, vacancy_fillers(ledger, app, &ownerless)?)));
    // If the gangs of two users could take them, there is no telling whose they are.
    let offer = offers.next().filter(|_| offers.next().is_none());
    let (owner, fillers) = offer.map(|(app, pods)| (apps[app].identity.clone(), pods)).unwrap_or_default();
    for key in ownerless {
        let (apps, pods) = (&ledger.workloads.apps, &ledger.workloads.pods);
        let record = &pods[key];
        let is_filler = fillers.binary_search_by_key(&&record.pod.id, |&pod| &pods[pod].pod.id).is_ok();
        let identity = if is_filler { owner.clone() } else { Arc::default() };
        let is_misplaced = record.app.is_some_and(|app| apps[app].id().user != identity.user);
        if is_misplaced && record.is_unstamped() && record.state == PodState::Waiting {
            leave(ledger, key);
            join_as(ledger, key, name.clone(), &identity);
            ledger.emit(Effect::PodChanged(key));
        }
    }
}

/// The oldest of `ownerless` that the application's gang has places for. `None` if it may take none.
fn vacancy_fillers(ledger: &Ledger<'_>, key: AppKey, ownerless: &[PodKey]) -> Option<Vec<PodKey>> {
    let workloads = &*ledger.workloads;
    let own = || workloads.pods_of(key).filter(|record| !record.is_unstamped());
    let source = own().find_map(|record| record.workload()?.gang.as_ref())?;
    let group = match source {
        GangSource::PodGroup(name) => {
            Some(ObjectRef { namespace: workloads.apps[key].id().namespace.clone(), name: name.clone() })
        }
        _ => None,
    };
    let gang = declaration(workloads, source.clone(), group.as_ref()).ok()?;
    let is_member = |pod: &PodKey| {
        workloads.pods[*pod].workload().is_some_and(|workload| match &workload.gang {
            Some(declared) => declared == source,
            None => gang.task_groups.iter().any(|group| Some(&group.name) == workload.task_group.as_ref()),
        })
    };
    let mut members: Vec<PodKey> = ownerless.iter().copied().filter(is_member).collect();
    let size = gang.size() as usize;
    // Enough for a gang of their own are one, which a pod of the same name must not be able to capture.
    if members.len() >= size || !may_take_unstamped(ledger, key) {
        return None;
    }
    members.retain(|&pod| workloads.pods[pod].is_unstamped());
    members.truncate(size.saturating_sub(own().filter(|record| !record.is_leaving()).count()));
    Some(members).filter(|members| !members.is_empty())
}

/// A person's name does not let an unknown pod into a queue that it could not enter alone. A service
/// account is not personal: it makes pods for whoever may use it in the namespace.
fn may_take_unstamped(ledger: &Ledger<'_>, key: AppKey) -> bool {
    let (workloads, tree) = (&*ledger.workloads, ledger.queues.tree());
    let app = &workloads.apps[key];
    let placed = || as_applicant(workloads, ledger.queues, key, |applicant| tree.place(applicant).ok())?;
    let queue = || fixed_queue(workloads, tree, key, ledger.now).or_else(placed);
    app.identity.is_service_account()
        || queue().is_some_and(|queue| tree.admits(&queue, &Identity::anonymous(), &app.id().namespace))
}
