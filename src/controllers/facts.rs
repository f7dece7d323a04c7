//! What each object's status should say, gathered from the compile step and the engine.
//!
//! A ruling, and whether an object is in use, are passed on at once. Figures move with every bind, so they
//! are sampled, and less often the more of them move.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures::{Stream, StreamExt};
use kube::runtime::reflector::ObjectRef;
use tokio::{sync::watch, time::Instant};

use super::{
    compiler::{Published, Verdict},
    status::Reported,
};
use crate::{api::Object, cluster::Shared, model::config::ObjectName, policy::State};

const SAMPLE_PERIOD: Duration = Duration::from_secs(1);
/// Holds writes that only update figures to 50 a second.
const PAUSE_PER_WRITE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Facts<K: Reported> {
    pub verdict: Verdict,
    pub is_in_use: bool,
    pub view: Option<K::View>,
}

/// Empty on a replica that does not lead.
pub type Board<K> = Arc<ArcSwap<BTreeMap<ObjectName, Arc<Facts<K>>>>>;

/// The latest facts, and a stream of the objects whose facts have changed. Polling it keeps them fresh.
pub fn track<K: Reported>(
    shared: &Shared,
    rulings: watch::Receiver<Published>,
) -> (Board<K>, impl Stream<Item = ObjectRef<Object<K>>> + Send + use<K>) {
    let board = Board::<K>::default();
    let tracker = Tracker {
        board: board.clone(),
        rulings,
        views: K::views(shared),
        next_sample: Instant::now(),
        is_stale: false,
    };
    let news = futures::stream::unfold(tracker, |mut tracker| async {
        tokio::select! {
            Ok(()) = tracker.rulings.changed() => {}
            Ok(()) = tracker.views.changed() => {}
            () = tokio::time::sleep_until(tracker.next_sample), if tracker.is_stale => {}
            else => return None,
        }
        Some((futures::stream::iter(tracker.refresh()), tracker))
    });
    (board, news.flatten())
}

struct Tracker<K: Reported> {
    board: Board<K>,
    rulings: watch::Receiver<Published>,
    views: watch::Receiver<K::Views>,
    next_sample: Instant,
    /// Some figures on the board are out of date.
    is_stale: bool,
}

impl<K: Reported> Tracker<K> {
    fn refresh(&mut self) -> Vec<ObjectRef<Object<K>>> {
        let rulings = self.rulings.borrow_and_update().clone().unwrap_or_default();
        let (old, views, now) = (self.board.load_full(), self.views.borrow_and_update(), Instant::now());
        let (mut board, mut news, mut sampled) = (Vec::with_capacity(old.len()), Vec::new(), 0);
        self.is_stale = false;
        for (object, verdict) in rulings.iter().filter(|(object, _)| object.kind() == K::KIND) {
            let view = K::view(&views, object);
            // The engine is about to report on it, and one write is cheaper than two.
            if view.is_none() && matches!(verdict.ruling.state, State::Active { .. }) {
                continue;
            }
            let is_in_use = view.is_some_and(K::is_in_use);
            let known = old.get(object).filter(|known| {
                (&known.verdict, known.is_in_use, known.view.is_some())
                    == (verdict, is_in_use, view.is_some())
            });
            let has_moved = known.is_some_and(|known| known.view.as_ref() != view);
            let facts = match known {
                Some(known) if !has_moved || now < self.next_sample => {
                    self.is_stale |= has_moved;
                    known.clone()
                }
                _ => {
                    sampled += u32::from(has_moved);
                    news.push(ObjectRef::new(object.name()));
                    Arc::new(Facts { verdict: verdict.clone(), is_in_use, view: view.cloned() })
                }
            };
            board.push((object.clone(), facts));
        }
        if sampled > 0 {
            self.next_sample = now + SAMPLE_PERIOD.max(PAUSE_PER_WRITE * sampled);
        }
        self.board.store(Arc::new(board.into_iter().collect()));
        news
    }
}
