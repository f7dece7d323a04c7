//! Labels and annotations that belong to another scheduler, and that Larch does not act on.
//!
//! Every key under such a scheduler's domain draws a warning unless it is known to be read or harmless, so a
//! key from a later release of that scheduler is not passed over in silence either.

use super::{
    MOST_WARNINGS,
    Source::{self, Annotation, Label},
    Warning,
};
use crate::{
    cluster::keys,
    model::{Labels, Name},
};

/// With their subdomains.
const DOMAINS: [&str; 5] = [
    "volcano.sh",
    "yunikorn.apache.org",
    "scheduling.k8s.io",
    "scheduling.x-k8s.io",
    "scheduling.sigs.k8s.io",
];

/// Volcano's controllers write these for themselves. They ask nothing of a scheduler.
const BOOKKEEPING: [&str; 11] = [
    "volcano.sh/createdByJobFlow",
    "volcano.sh/createdByJobTemplate",
    "volcano.sh/cronjob-scheduled-timestamp",
    "volcano.sh/job-name",
    "volcano.sh/job-namespace",
    "volcano.sh/job-retry-count",
    "volcano.sh/job-type",
    "volcano.sh/job-version",
    "volcano.sh/partition-id",
    "volcano.sh/task-index",
    "volcano.sh/template-uid",
];

/// What Larch offers for the same purpose.
fn alternative(key: &str) -> Option<&'static str> {
    Some(match key.split_once('/')? {
        (_, "group-min-member" | "min-available") => keys::GANG_SIZE,
        (_, "network-topology-mode" | "network-topology-highest-tier-allowed") => keys::REQUIRED_TOPOLOGY,
        (_, "preemptable") => keys::ALLOW_PREEMPTION,
        ("scheduling.volcano.sh", "group-name") => keys::VOLCANO_GROUP,
        _ => return None,
    })
}

/// A warning for each foreign key of an object that is not among the sources that are `read`.
pub fn warnings(labels: &Labels, annotations: &Labels, read: &[&[Source]]) -> Vec<Warning> {
    let is_read = |place: &str, key: &str| {
        read.iter().copied().flatten().any(|source| match *source {
            Label(known) => (place, key) == ("label", known),
            Annotation(known) => (place, key) == ("annotation", known),
        })
    };
    let labels = labels.iter().map(|(key, _)| ("label", key));
    let all = labels.chain(annotations.iter().map(|(key, _)| ("annotation", key)));
    let unread = all.filter(|(place, key)| {
        is_foreign(key) && !BOOKKEEPING.contains(&key.as_str()) && !is_read(place, key)
    });
    let warn = |(place, key): (&str, &Name)| {
        let hint = alternative(key).map(|known| format!("; use the annotation {known} on the pods"));
        Warning::ignored(format_args!("Larch does not read the {place} {key}{}", hint.unwrap_or_default()))
    };
    unread.take(MOST_WARNINGS).map(warn).collect()
}

fn is_foreign(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else { return false };
    DOMAINS
        .iter()
        .filter_map(|known| domain.strip_suffix(known))
        .any(|rest| rest.is_empty() || rest.ends_with('.'))
}
