//! Has the members of a gang wait for each other, so that all their claims are written before the first Binding.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::lock;
use crate::model::Name;

/// How many members are not ready yet. `None` once one has failed.
type Progress = watch::Sender<Option<usize>>;

/// The gang whose binds are being started, and how many of them are still to come. They come in a row.
#[derive(Default)]
pub struct Gangs(Mutex<Option<(Progress, Failures, usize)>>);

/// The members whose binds failed, by UID. The engine is told of them at once, or it would take those that are
/// still being undone for running members, and start the rest beside them.
#[derive(Clone, Default)]
pub struct Failures(Arc<Mutex<Vec<(Name, String)>>>);

impl Failures {
    /// Each member calls this when it is done, and the last gets them all.
    pub fn add(self, failure: Option<(Name, String)>) -> Option<Vec<(Name, String)>> {
        lock(&self.0).extend(failure);
        Arc::into_inner(self.0)?.into_inner().ok().filter(|all| !all.is_empty())
    }
}

/// One member's place. Dropping it before it is ready fails the others.
pub struct Member {
    progress: Progress,
    is_ready: bool,
}

impl Gangs {
    /// `None` for a pod that waits for nobody.
    pub fn join(&self, members: usize) -> Option<(Member, Failures)> {
        let mut current = (members > 1).then(|| lock(&self.0))?;
        let first = || (watch::Sender::new(Some(members)), Failures::default(), members);
        let (progress, failures, to_come) = current.take().unwrap_or_else(first);
        *current = (to_come > 1).then(|| (progress.clone(), failures.clone(), to_come - 1));
        Some((Member { progress, is_ready: false }, failures))
    }
}

impl Member {
    /// Ends once some member has failed.
    pub fn failure(&self) -> impl Future<Output = ()> + use<> {
        let mut progress = self.progress.subscribe();
        async move {
            if progress.wait_for(Option::is_none).await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Ends once all are ready.
    pub async fn ready(mut self) {
        self.is_ready = true;
        self.progress.send_if_modified(|left| {
            *left = left.map(|left| left - 1);
            *left == Some(0)
        });
        self.progress.subscribe().wait_for(|left| *left == Some(0)).await.ok();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.progress.send_if_modified(|left| left.take_if(|left| !self.is_ready || *left > 0).is_some());
    }
}
