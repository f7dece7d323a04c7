//! A queue's `properties` as settings. YuniKorn keeps an unknown key and takes a bad value as the default.

use std::time::Duration;

use super::{Report, schema::TextMap};
use crate::{
    model::config::{AppOrder, Preemption, PreemptionPolicy, Priority},
    yunikorn::property,
};

#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub order: Option<AppOrder>,
    pub priority: Priority,
    pub preemption: Preemption,
}

impl Settings {
    /// `quota_preemption` is the partition's switch.
    pub fn read(written: &TextMap, quota_preemption: bool, place: &str, report: &mut Report) -> Self {
        let mut settings = Self::default();
        for (key, value) in written {
            let value = value.as_deref().unwrap_or_default();
            let fault = match (key.as_str(), settings.set(key, value)) {
                (property::QUOTA_DELAY, _) if !quota_preemption => {
                    settings.preemption.quota_delay = None;
                    "is left out, because the partition does not set quotapreemptionenabled"
                }
                (_, Some(true)) => continue,
                (_, Some(false)) => "is not a value that YuniKorn knows, so the default applies",
                (key, None) if key.starts_with("application.unschedasks.backoff") => {
                    "is left out; Larch retries a pod only when something could help it"
                }
                (_, None) => "is left out; it is not a property that YuniKorn acts on",
            };
            report.warn(place, format_args!("property {key}: {value:?} {fault}"));
        }
        settings
    }

    /// Whether the value is a good one, or `None` if the key is unknown.
    fn set(&mut self, key: &str, value: &str) -> Option<bool> {
        let lower = value.to_ascii_lowercase();
        Some(match key {
            property::SORT_POLICY => {
                self.order = Some(if value == "fair" { AppOrder::Fair } else { AppOrder::Fifo });
                ["fifo", "fair"].contains(&value)
            }
            property::SORT_PRIORITY => {
                self.priority.enabled = Some(lower != "disabled");
                ["enabled", "disabled"].contains(&lower.as_str())
            }
            property::PRIORITY_POLICY => {
                self.priority.fence = lower == "fence";
                ["default", "fence"].contains(&lower.as_str())
            }
            property::PRIORITY_OFFSET => value.parse().map(|offset| self.priority.offset = offset).is_ok(),
            property::PREEMPTION_POLICY => {
                self.preemption.policy = Some(match lower.as_str() {
                    "fence" => PreemptionPolicy::Fence,
                    "disabled" => PreemptionPolicy::Disabled,
                    _ => PreemptionPolicy::Default,
                });
                ["default", "fence", "disabled"].contains(&lower.as_str())
            }
            property::PREEMPTION_DELAY => {
                self.preemption.delay = duration(value).or(Some(property::DEFAULT_PREEMPTION_DELAY));
                duration(value).is_some()
            }
            property::QUOTA_DELAY => {
                self.preemption.quota_delay = duration(value);
                duration(value).is_some()
            }
            _ => return None,
        })
    }

    /// What passes on to the queues below, when `above` is what came from the ancestors.
    pub fn passed_on(self, above: Self) -> Self {
        let policy = self.preemption.policy.or(above.preemption.policy);
        Self {
            order: self.order.or(above.order),
            priority: Priority {
                enabled: self.priority.enabled.or(above.priority.enabled),
                ..Priority::default()
            },
            preemption: Preemption {
                policy: policy.filter(|policy| *policy == PreemptionPolicy::Disabled),
                delay: self.preemption.delay.or(above.preemption.delay),
                quota_delay: self.preemption.quota_delay.or(above.preemption.quota_delay),
                force_after: None,
            },
        }
    }

    /// YuniKorn's dynamic queues inherit nothing and Larch's do, so a template spells out each default
    /// that `inherited` would replace.
    pub fn shielded_from(mut self, inherited: Self) -> Self {
        fn shield<T: PartialEq>(own: &mut Option<T>, inherited: Option<T>, default: T) {
            if own.is_none() && inherited.is_some_and(|inherited| inherited != default) {
                *own = Some(default);
            }
        }
        shield(&mut self.order, inherited.order, AppOrder::Fifo);
        shield(&mut self.priority.enabled, inherited.priority.enabled, true);
        shield(&mut self.preemption.policy, inherited.preemption.policy, PreemptionPolicy::Default);
        shield(&mut self.preemption.delay, inherited.preemption.delay, property::DEFAULT_PREEMPTION_DELAY);
        self
    }
}

/// A positive duration in Go's syntax.
fn duration(text: &str) -> Option<Duration> {
    let duration = text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative())?;
    Some(duration.into()).filter(|duration: &Duration| !duration.is_zero())
}
