//! The live settings in the ConfigMap `larch`.

use std::{collections::BTreeMap, time::Duration};

use jiff::SignedDuration;

use crate::model::{Name, Reason};

/// The name of the ConfigMap, and of the Lease.
pub const OBJECT_NAME: &str = "larch";

/// Why a pod waits while [`Settings::paused`] is set, whatever else is in its way.
pub fn reason_while_paused() -> Reason {
    Reason::SchedulerError("scheduling is paused by the setting `paused` in the ConfigMap larch".to_owned())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Nothing is bound or evicted.
    pub paused: bool,
    /// How long a pod keeps its room while its volumes are bound or provisioned.
    pub volume_bind_timeout: Duration,
    pub dump_enabled: bool,
    pub dump_frequency: Duration,
    pub dump_count: usize,
    /// Each usage report is also logged.
    pub log_usage_reports: bool,
    /// The `rmID` of usage reports.
    pub rm_id: Name,
    /// The node label that holds its instance type.
    pub instance_type_label: Name,
    /// Users who may pass an identity on, beside the built-in controllers. A trailing `*` marks a prefix.
    pub trusted_controllers: Vec<String>,
    /// Further kinds whose pod templates are stamped, as `resource.group`.
    pub workloads: Vec<super::WorkloadKind>,
    /// Namespaces whose pods are given to Larch at admission, or `*`.
    pub takeover_namespaces: Vec<String>,
    /// Larch's new Jobs are treated as if they had the annotation `larch.dev/survive-preemption`.
    pub jobs_survive_preemption: bool,
    /// Volcano runs in this cluster too, so a PodGroup is not Larch's until one of Larch's pods names it.
    pub shares_pod_groups: bool,
    /// Namespaces whose DaemonSets may pass partitions and evict for their pods, or `*`.
    pub daemon_set_namespaces: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            paused: false,
            volume_bind_timeout: Duration::from_secs(600),
            dump_enabled: false,
            dump_frequency: Duration::from_secs(15 * 60),
            dump_count: 10,
            log_usage_reports: false,
            rm_id: Name::new_static("mycluster"),
            instance_type_label: Name::new_static(crate::engine::DEFAULT_INSTANCE_TYPE_LABEL),
            trusted_controllers: Vec::new(),
            workloads: Vec::new(),
            takeover_namespaces: Vec::new(),
            jobs_survive_preemption: false,
            shares_pod_groups: false,
            daemon_set_namespaces: vec!["kube-system".to_owned()],
        }
    }
}

impl Settings {
    /// What holds until the ConfigMap has been read. So a `paused` that was never readable pauses.
    pub fn unread() -> Self {
        Self { paused: true, ..Self::default() }
    }

    /// The settings that `data` gives, and its faults. A bad value keeps the one in `self`.
    pub fn updated(&self, data: &BTreeMap<String, String>) -> (Self, Vec<String>) {
        let mut reader = Reader { unread: data.clone(), faults: Vec::new(), last: self };
        let settings = Self {
            paused: reader.read("paused", |s| &s.paused, switch),
            volume_bind_timeout: reader.read(
                "volumeBindTimeout",
                |s| &s.volume_bind_timeout,
                |text| duration(text, 1),
            ),
            dump_enabled: reader.read("periodicStateDump.enabled", |s| &s.dump_enabled, switch),
            dump_frequency: reader.read(
                "periodicStateDump.frequency",
                |s| &s.dump_frequency,
                |text| duration(text, 60),
            ),
            dump_count: reader.read("periodicStateDump.count", |s| &s.dump_count, count),
            log_usage_reports: reader.read("usageReport.log", |s| &s.log_usage_reports, switch),
            rm_id: reader.read("usageReport.rmID", |s| &s.rm_id, word),
            instance_type_label: reader.read(
                "usageReport.instanceTypeLabel",
                |s| &s.instance_type_label,
                word,
            ),
            trusted_controllers: reader.read("identity.trustedControllers", |s| &s.trusted_controllers, list),
            workloads: reader.read("identity.workloads", |s| &s.workloads, super::WorkloadKind::parse_list),
            takeover_namespaces: reader.read("takeover.namespaces", |s| &s.takeover_namespaces, list),
            jobs_survive_preemption: reader.read(
                "jobs.survivePreemption",
                |s| &s.jobs_survive_preemption,
                switch,
            ),
            shares_pod_groups: reader.read("podGroups.shared", |s| &s.shares_pod_groups, switch),
            daemon_set_namespaces: reader.read("daemonSets.namespaces", |s| &s.daemon_set_namespaces, list),
        };
        let Reader { unread, mut faults, .. } = reader;
        faults.extend(unread.keys().map(|key| format!("{key} is not a setting of Larch")));
        (settings, faults)
    }
}

struct Reader<'a> {
    unread: BTreeMap<String, String>,
    faults: Vec<String>,
    last: &'a Settings,
}

impl Reader<'_> {
    fn read<T: Clone>(
        &mut self,
        key: &str,
        field: fn(&Settings) -> &T,
        parse: fn(&str) -> Result<T, String>,
    ) -> T {
        let Some(text) = self.unread.remove(key) else { return field(&Settings::default()).clone() };
        parse(text.trim()).unwrap_or_else(|fault| {
            let shown: String = text.chars().take(60).collect();
            self.faults.push(format!("{key}: {shown:?} {fault}; the last good value stays in force"));
            field(self.last).clone()
        })
    }
}

fn switch(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "is neither true nor false".to_owned())
}

fn count(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| "is not a whole number above 0".to_owned())
}

fn word(text: &str) -> Result<Name, String> {
    let is_word = (1..=317).contains(&text.len()) && !text.contains(char::is_control);
    is_word.then(|| text.into()).ok_or_else(|| "is not one line of 1 to 317 characters".to_owned())
}

/// Names that commas or white space separate.
fn list(text: &str) -> Result<Vec<String>, String> {
    let items = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty());
    let items: Vec<String> = items.map(str::to_owned).collect();
    let is_name = |item: &String| item != "-" && !item.contains(['"', '\'', '[', ']', '\\']);
    if items.len() > 1000 {
        Err("lists more than 1000 names".to_owned())
    } else if items.iter().all(is_name) {
        Ok(items)
    } else {
        Err("is not a list of bare names, separated by commas or lines".to_owned())
    }
}

fn duration(text: &str, least_seconds: i64) -> Result<Duration, String> {
    let parsed: SignedDuration = text.parse().map_err(|_| "is not a duration such as 15m or 1h30m")?;
    let (least, most) = (SignedDuration::from_secs(least_seconds), SignedDuration::from_hours(24 * 365));
    (least..=most)
        .contains(&parsed)
        .then(|| parsed.unsigned_abs())
        .ok_or_else(|| format!("is not from {least:#} to {most:#}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(last: &Settings, data: &[(&str, &str)]) -> (Settings, Vec<String>) {
        last.updated(&data.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    #[test]
    fn a_bad_value_keeps_the_last_good_one_and_a_missing_one_takes_its_default() {
        let good = [("periodicStateDump.frequency", "1h30m\n"), ("paused", " True")];
        let (first, faults) = update(&Settings::default(), &good);
        assert_eq!((first.dump_frequency.as_secs(), first.paused, faults.len()), (5400, true, 0));
        for bad in ["59s", "-5m", "15", "", "9999999h"] {
            let (second, faults) = update(&first, &[("periodicStateDump.frequency", bad)]);
            assert_eq!((second.dump_frequency, second.paused), (first.dump_frequency, false));
            assert!(faults[0].starts_with("periodicStateDump.frequency: "), "{faults:?}");
        }
    }

    #[test]
    fn an_unknown_key_is_reported() {
        let (settings, faults) = update(&Settings::unread(), &[("pause", "true")]);
        assert_eq!(settings, Settings::default());
        assert_eq!(faults, ["pause is not a setting of Larch"]);
    }

    #[test]
    fn a_pause_that_was_never_readable_pauses() {
        assert!(update(&Settings::unread(), &[("paused", "ture")]).0.paused);
    }
}
