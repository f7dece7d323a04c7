//! Waiting for a condition rather than for a time.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

/// How long anything may take. It is generous because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Repeats `check` until it succeeds. After [`PATIENCE`], its last error says what was seen instead.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, check).await
}

/// [`eventually`], with a limit of the caller's choice.
pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(10);
    loop {
        let error = match timeout(limit, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error,
            Err(_) => anyhow!("the check did not return"),
        };
        if Instant::now() >= deadline {
            return Err(error.context(format!("waited {limit:?} for {what}")));
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}
