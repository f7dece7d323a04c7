//! The routes about what users and groups hold, as a tree of the queues that they use.

use std::collections::BTreeMap;

use super::{Call, Refusal, Store, partition, texts};
use crate::{
    engine::AppView,
    model::{Name, QueuePath, Resources, Subject},
    policy::Allowance,
    yunikorn::{
        amounts,
        rest::{GroupUsage, UsageInfo, UserUsage},
    },
};

pub fn users(store: &Store, call: &Call) -> Result<Vec<UserUsage>, Refusal> {
    let root = QueuePath::root_of(&partition(store, call)?.name);
    let user_of = |app: &AppView| {
        call.optional("user").is_none_or(|user| app.identity.user == user).then(|| app.identity.user.clone())
    };
    let usage = |(user, apps): (Name, Vec<&AppView>)| UserUsage {
        user_name: user.to_string(),
        groups: apps
            .iter()
            .filter_map(|app| Some((app.id.name.to_string(), group_of(store, app)?.into())))
            .collect(),
        queues: subtree(store, &root, &apps, &Subject::User(user)),
    };
    Ok(running_by(store, &root, user_of).into_iter().map(usage).collect())
}

pub fn user(store: &Store, call: &Call) -> Result<UserUsage, Refusal> {
    users(store, call)?.pop().ok_or_else(|| Refusal::not_found("User not found"))
}

pub fn groups(store: &Store, call: &Call) -> Result<Vec<GroupUsage>, Refusal> {
    let root = QueuePath::root_of(&partition(store, call)?.name);
    let wanted = |group: &Name| call.optional("group").is_none_or(|wanted| group == wanted);
    let usage = |(group, apps): (Name, Vec<&AppView>)| GroupUsage {
        group_name: group.to_string(),
        applications: texts(apps.iter().map(|app| &app.id.name)),
        queues: subtree(store, &root, &apps, &Subject::Group(group)),
    };
    Ok(running_by(store, &root, |app| group_of(store, app).filter(wanted)).into_iter().map(usage).collect())
}

pub fn group(store: &Store, call: &Call) -> Result<GroupUsage, Refusal> {
    groups(store, call)?.pop().ok_or_else(|| Refusal::not_found("Group not found"))
}

/// The applications that hold room below `root`, grouped by `key`.
fn running_by<'a>(
    store: &'a Store,
    root: &QueuePath,
    key: impl Fn(&AppView) -> Option<Name>,
) -> BTreeMap<Name, Vec<&'a AppView>> {
    let mut grouped = BTreeMap::<_, Vec<_>>::new();
    for app in store.applications.values().map(|record| &*record.view) {
        if !app.allocated.is_zero()
            && app.queue.as_ref().is_some_and(|queue| queue.is_within(root))
            && let Some(key) = key(app)
        {
            grouped.entry(key).or_default().push(app);
        }
    }
    grouped
}

fn allowances(store: &Store, path: &QueuePath, app: &AppView) -> Vec<Allowance> {
    store
        .queue(path)
        .map(|queue| queue.policy.allowances(&app.identity, &app.id.namespace))
        .unwrap_or_default()
}

/// The group whose limit, nearest to its queue, the application draws on.
fn group_of(store: &Store, app: &AppView) -> Option<Name> {
    let queue = app.queue.as_ref()?;
    let upwards = std::iter::once(queue.clone()).chain(queue.ancestors());
    upwards.flat_map(|path| allowances(store, &path, app)).find_map(|allowance| match allowance.subject {
        Subject::Group(name) => Some(name),
        _ => None,
    })
}

/// `apps` are all within `path`.
fn subtree(store: &Store, path: &QueuePath, apps: &[&AppView], subject: &Subject) -> UsageInfo {
    let depth = path.segments().count();
    let mut held = Resources::default();
    let mut by_child = BTreeMap::<QueuePath, Vec<&AppView>>::new();
    for &app in apps {
        held += &app.allocated;
        let upwards =
            app.queue.iter().flat_map(|queue| std::iter::once(queue.clone()).chain(queue.ancestors()));
        if let Some(child) = upwards.take_while(|queue| queue.segments().count() > depth).last() {
            by_child.entry(child).or_default().push(app);
        }
    }
    let limit = apps.iter().flat_map(|app| allowances(store, path, app)).find(|it| it.subject == *subject);
    UsageInfo {
        queue_path: path.to_string(),
        resource_usage: amounts(held.iter()),
        running_applications: texts(apps.iter().map(|app| &app.id.name)),
        max_resources: amounts(limit.iter().flat_map(|limit| limit.max.iter())),
        max_applications: limit.and_then(|limit| limit.max_applications),
        children: by_child.iter().map(|(child, apps)| subtree(store, child, apps, subject)).collect(),
    }
}
