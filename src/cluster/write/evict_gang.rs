//! Evicts members of a gang that must all go, in such a way that the next leader can finish.
//!
//! The last member is marked before any is evicted, and is evicted after all the others. So for as long as
//! part of the gang is left, a pod in the cluster says that it has to go.

use serde_json::json;
use tracing::warn;

use super::{
    Writers,
    bound_pod::{BoundPod, Written},
    call::Fault,
    evict::{Outcome, report_refusal, try_evict},
};
use crate::{
    cluster::gang_mark,
    engine::{Eviction, EvictionCause},
    model::{GangEviction, Timestamp},
};

pub async fn evict_gang(writers: &Writers, term: i32, mut members: Vec<Eviction>) {
    let outcomes = loop {
        let Some((last, others)) = members.split_last() else { return };
        let pod = BoundPod::new(writers, term, &last.pod);
        let outcomes = match mark(pod, &last.cause).await {
            Ok(Written::Yes) => evict_in_turn(writers, term, others, last).await,
            // A pod that is gone cannot hold the mark, so the one before it does.
            Ok(Written::Perhaps | Written::PodIsGone) => {
                members.pop();
                continue;
            }
            Err(fault) => {
                warn!(pod = %last.pod, error = %fault, "cannot mark a gang for eviction");
                vec![Outcome::Refused; members.len()]
            }
        };
        // This comes before the refusals, or the engine would take the mark for an eviction to finish.
        let is_abandoned = outcomes.contains(&Outcome::Refused) && !outcomes.contains(&Outcome::Evicted);
        if is_abandoned
            && !is_unfinished(&last.cause)
            && let Err(fault) = unmark(pod.even_if_paused()).await
        {
            warn!(pod = %last.pod, error = %fault, "cannot take back a gang's eviction, so it will go ahead");
        }
        break outcomes;
    };
    for (member, outcome) in members.iter().zip(outcomes) {
        if outcome == Outcome::Refused {
            report_refusal(writers, &member.pod).await;
        }
    }
}

/// One outcome for each of `others`, and then that of `last`.
async fn evict_in_turn(writers: &Writers, term: i32, others: &[Eviction], last: &Eviction) -> Vec<Outcome> {
    let evictions = others.iter().map(|member| try_evict(writers, term, member));
    let mut outcomes = futures::future::join_all(evictions).await;
    let others_stay = outcomes.contains(&Outcome::Refused);
    outcomes.push(if others_stay { Outcome::Refused } else { try_evict(writers, term, last).await });
    outcomes
}

async fn mark(pod: BoundPod<'_>, cause: &EvictionCause) -> Result<Written, Fault> {
    let Some(stored) = pod.read().await? else { return Ok(Written::PodIsGone) };
    // A later time would take in the replacements of the members that have gone.
    if is_unfinished(cause) && gang_mark::read(&stored).is_some() {
        return Ok(Written::Yes);
    }
    let mark = GangEviction { since: Timestamp::now(), message: cause.to_string().into() };
    pod.patch_condition(gang_mark::condition(&mark)).await
}

async fn unmark(pod: BoundPod<'_>) -> Result<(), Fault> {
    if pod.read().await?.is_some_and(|stored| gang_mark::read(&stored).is_some()) {
        pod.patch_condition(json!({"type": gang_mark::CONDITION, "$patch": "delete"})).await?;
    }
    Ok(())
}

fn is_unfinished(cause: &EvictionCause) -> bool {
    matches!(cause, EvictionCause::Unfinished { .. })
}
