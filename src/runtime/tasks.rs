//! The tasks that must run for as long as the process does.

use std::error::Error;

use futures::FutureExt;
use rustc_hash::FxHashMap;
use tokio::{
    runtime::Handle,
    task::{Id, JoinSet},
};

use crate::cluster::describe;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// Named tasks. Dropping the set aborts them.
#[derive(Default)]
pub struct Tasks {
    running: JoinSet<Outcome>,
    names: FxHashMap<Id, &'static str>,
}

#[derive(Debug, thiserror::Error)]
#[error("{task} stopped: {cause}")]
pub struct TaskEnded {
    task: &'static str,
    cause: String,
}

impl Tasks {
    /// Starts a task that cannot fail.
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_on(&Handle::current(), name, task);
    }

    pub fn spawn_on(
        &mut self,
        runtime: &Handle,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let id = self.running.spawn_on(task.map(Ok), runtime).id();
        self.names.insert(id, name);
    }

    pub fn try_spawn<E: Into<Box<dyn Error + Send + Sync>>>(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let id = self.running.spawn(async { task.await.map_err(Into::into) }).id();
        self.names.insert(id, name);
    }

    /// Starts a task that computes for long stretches, on a thread of its own.
    pub fn spawn_on_thread(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let runtime = Handle::current();
        let thread = self.running.spawn_blocking(move || {
            runtime.block_on(task);
            Ok(())
        });
        self.names.insert(thread.id(), name);
    }

    /// Waits until a task fails or panics. One that returns is a failure too, unless `may_end` says otherwise.
    pub async fn failure(&mut self, may_end: impl Fn() -> bool) -> TaskEnded {
        loop {
            let (id, cause) = match self.running.join_next_with_id().await {
                None => std::future::pending().await,
                Some(Ok((_, Ok(())))) if may_end() => continue,
                Some(Ok((id, Ok(())))) => (id, "it ended unexpectedly".to_owned()),
                Some(Ok((id, Err(error)))) => (id, describe(error.as_ref())),
                Some(Err(panic)) => (panic.id(), panic.to_string()),
            };
            return TaskEnded { task: self.names[&id], cause };
        }
    }

    /// Waits until every task has ended, however it did.
    pub async fn ended(&mut self) {
        while self.running.join_next().await.is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_fails_panics_or_returns_is_named() {
        let mut tasks = Tasks::default();
        tasks.spawn("the clock", std::future::pending());
        tasks.try_spawn("the webhook", async { Err("the port is taken") });
        assert_eq!(tasks.failure(|| false).await.to_string(), "the webhook stopped: the port is taken");

        tasks.spawn_on_thread("the engine", async { panic!("a seat is lost") });
        let text = tasks.failure(|| true).await.to_string();
        assert!(text.starts_with("the engine stopped") && text.contains("a seat is lost"), "{text}");

        tasks.spawn("the binder", async {});
        assert_eq!(tasks.failure(|| false).await.to_string(), "the binder stopped: it ended unexpectedly");
    }
}
