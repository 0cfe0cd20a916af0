use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;

/// Generous, since it only bounds how long a failure takes to show.
const DEADLINE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(50);

/// Tries `attempt` until it succeeds. Past the deadline its last error says what was seen instead.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > DEADLINE => {
                bail!("still, after {DEADLINE:?}: {error:#}")
            }
            Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}

/// Waits for a condition that `what` describes.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    eventually(async || if holds() { Ok(()) } else { bail!("waiting until {what}") }).await
}
