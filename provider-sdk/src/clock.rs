use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

/// The time of day. It is the system's, except on a runtime with a paused clock, where it moves
/// with [`tokio::time::Instant`]. Use it wherever a decision depends on the time of day.
pub fn now() -> Timestamp {
    let (runtime, real) = (Instant::now().into_std(), std::time::Instant::now());
    let wall = Timestamp::now();
    let signed = |it| SignedDuration::try_from(it).unwrap_or_default();
    let lead = signed(runtime.saturating_duration_since(real))
        - signed(real.saturating_duration_since(runtime));
    wall.checked_add(lead).unwrap_or(wall)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn moves_with_a_paused_clock() {
        let began = now();
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert!((3590..3610).contains(&now().duration_since(began).as_secs()));
    }
}
