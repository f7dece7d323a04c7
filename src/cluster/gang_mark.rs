//! The condition by which one member of a gang records that the whole gang is being evicted.
//!
//! It is in the pod's status, which tenants cannot write.

use serde_json::{Value, json};

use super::decode::SlimPod;
use crate::model::GangEviction;

pub const CONDITION: &str = "larch.dev/GangEviction";

/// The message holds the time between these words, because a condition's own times are whole seconds. Members
/// and their replacements can be bound within one.
const BEFORE_TIME: &str = "Members bound by ";
const AFTER_TIME: &str = " are evicted. ";
/// What an event can hold of the cause.
const LONGEST_CAUSE: usize = 1024;

pub fn condition(GangEviction { since, message }: &GangEviction) -> Value {
    json!({
        "type": CONDITION,
        "status": "True",
        "reason": "Preempted",
        "message": format!("{BEFORE_TIME}{since}{AFTER_TIME}{message}"),
        "lastTransitionTime": since,
    })
}

pub fn read(pod: &SlimPod) -> Option<GangEviction> {
    pod.node()?;
    let condition = pod.condition(CONDITION).filter(|condition| condition.status == "True")?;
    let (since, cause) = condition.message.strip_prefix(BEFORE_TIME)?.split_once(AFTER_TIME)?;
    let message = cause[..cause.floor_char_boundary(LONGEST_CAUSE)].into();
    Some(GangEviction { since: since.parse().ok()?, message })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_comes_back_to_the_nanosecond_and_only_from_a_bound_pod() {
        let since = "2030-01-01T10:00:00.000000001Z".parse().unwrap();
        let mark = GangEviction { since, message: "Preempted for pod a/b".into() };
        let read_on = |node: &str, condition: &Value| {
            let pod = json!({"spec": {"nodeName": node}, "status": {"conditions": [condition]}});
            read(&serde_json::from_value(pod).unwrap())
        };
        assert_eq!(read_on("", &condition(&mark)), None);
        assert_eq!(read_on("n1", &json!({"type": CONDITION, "status": "True", "message": "soon"})), None);
        assert_eq!(read_on("n1", &condition(&mark)), Some(mark));
    }
}
