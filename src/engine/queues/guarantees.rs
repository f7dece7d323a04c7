//! The guarantees of dynamic queues, which together must not exceed what their parent can promise.

use super::queue::Queue;
use crate::model::{Quota, Resources};

/// Gives the guarantee of each dynamic child: shrunk, in proportion, to what the parent can still promise after its
/// declared children.
pub fn scaling<'a>(parent: &'a Queue, children: impl Iterator<Item = &'a Queue>) -> impl Fn(&Queue) -> Quota {
    let (mut declared, mut wanted) = (Resources::default(), Resources::default());
    for child in children {
        let guaranteed = child.policy.guaranteed.iter().map(|(name, amount)| (name.clone(), amount));
        *(if child.is_dynamic() { &mut wanted } else { &mut declared }) += &guaranteed.collect();
    }
    move |child: &Queue| -> Quota {
        let share = |(name, amount)| {
            let promise = parent.guaranteed.get(name).or_else(|| parent.policy.max.get(name));
            let left = promise.map_or(i128::MAX, |promise| (promise - declared.get(name)).max(0));
            let all = wanted.get(name);
            (name.clone(), if all > left { left.saturating_mul(amount) / all } else { amount })
        };
        child.policy.guaranteed.iter().map(share).collect()
    }
}
