//! A reservation that has gained nothing for its partition's `maxIdle` lapses. Its room is then left to
//! others for a moment, and the job's next reservation may idle for twice as long, so that any wait ends.

use std::{collections::BTreeSet, time::Duration};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    engine::{keys::AppKey, pacing::later},
    model::{Name, Timestamp},
};

/// How long nobody may reserve the room of a reservation that lapsed.
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    /// When it lapses or, once it has, when the pause ends.
    due: Timestamp,
    pods_in_the_way: usize,
    lapses: u32,
    /// The nodes that it had, during the pause.
    lapsed_on: Option<Vec<Name>>,
}

#[derive(Clone, Default)]
pub struct Expiries {
    by_app: FxHashMap<AppKey, Expiry>,
    due: BTreeSet<(Timestamp, AppKey)>,
    paused: BTreeSet<AppKey>,
}

impl Expiries {
    pub fn all(&self) -> impl Iterator<Item = (AppKey, &Expiry)> {
        self.by_app.iter().map(|(app, expiry)| (*app, expiry))
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.due.first().map(|(due, _)| *due)
    }

    pub fn is_paused(&self, app: AppKey) -> bool {
        self.paused.contains(&app)
    }

    /// The nodes that nobody may reserve, for as long as the job whose reservation lapsed there waits.
    pub fn paused_nodes(&self, waits: impl Fn(AppKey) -> bool) -> impl Iterator<Item = &Name> {
        self.paused
            .iter()
            .filter(move |app| waits(**app))
            .filter_map(|app| self.by_app[app].lapsed_on.as_ref())
            .flatten()
    }

    pub fn remove(&mut self, app: AppKey) -> Option<Expiry> {
        let expiry = self.by_app.remove(&app)?;
        self.due.remove(&(expiry.due, app));
        self.paused.remove(&app);
        Some(expiry)
    }

    pub fn insert(&mut self, app: AppKey, expiry: Expiry) {
        self.remove(app);
        self.due.extend((expiry.due < Timestamp::MAX).then_some((expiry.due, app)));
        self.paused.extend(expiry.lapsed_on.is_some().then_some(app));
        self.by_app.insert(app, expiry);
    }

    /// Notes how a reservation stands. It has gained if fewer pods are in its way than before.
    pub fn observe(&mut self, app: AppKey, pods_in_the_way: usize, now: Timestamp, max_idle: Duration) {
        match self.by_app.get_mut(&app) {
            Some(known) if known.pods_in_the_way <= pods_in_the_way => {
                known.pods_in_the_way = pods_in_the_way
            }
            known => {
                let lapses = known.map_or(0, |known| known.lapses);
                let due = later(now, max_idle.saturating_mul(1 << lapses.min(16)));
                self.insert(app, Expiry { due, pods_in_the_way, lapses, lapsed_on: None });
            }
        }
    }

    /// Lets the next reservation that is due lapse, or ends its pause. Returns its application. `nodes_of`
    /// gives the nodes that an application has reserved, or `None` if it no longer waits.
    pub fn advance(
        &mut self,
        now: Timestamp,
        nodes_of: impl Fn(AppKey) -> Option<Vec<Name>>,
    ) -> Option<AppKey> {
        let &(_, app) = self.due.first().filter(|(due, _)| *due <= now)?;
        let expiry = self.remove(app)?;
        if let Some(nodes) = nodes_of(app) {
            let (due, lapses, lapsed_on) = match expiry.lapsed_on {
                None => (later(now, PAUSE), expiry.lapses.saturating_add(1), Some(nodes)),
                Some(_) => (Timestamp::MAX, expiry.lapses, None),
            };
            self.insert(app, Expiry { due, pods_in_the_way: usize::MAX, lapses, lapsed_on });
        }
        Some(app)
    }
}
