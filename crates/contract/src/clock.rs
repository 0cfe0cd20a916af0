//! Waiting for conditions, on a paused clock or on the real one.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;

/// Generous, since it only bounds how long a failure takes to show.
const DEADLINE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(50);

/// Runs `test` on a runtime of its own, as `#[tokio::test(start_paused = true)]` does.
pub fn on_paused_time<T>(test: impl Future<Output = Result<T>>) -> Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().start_paused(true).build()?.block_on(test)
}

/// Whether the current runtime's clock is paused.
pub fn is_paused() -> bool {
    let (before, real) = (Instant::now(), std::time::Instant::now());
    while real.elapsed().is_zero() {}
    Instant::now() == before
}

/// Tries `attempt` until it succeeds. After 90 s its last error says what was seen instead.
pub async fn eventually<T>(attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    within(DEADLINE, attempt).await
}

/// The same with another deadline. The attempts move apart, so that an hour takes about 400.
pub async fn within<T>(
    deadline: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > deadline => {
                bail!("still, after {deadline:?}: {error:#}")
            }
            Err(_) => tokio::time::sleep(POLL.max(began.elapsed() / 50)).await,
        }
    }
}

/// Waits for a condition that `what` describes.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    eventually(async || if holds() { Ok(()) } else { bail!("waiting until {what}") }).await
}
