use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

/// The time of day, which moves with the runtime's clock when that is paused.
pub(crate) fn now() -> Timestamp {
    let (runtime, real) = (Instant::now().into_std(), std::time::Instant::now());
    let wall = Timestamp::now();
    let signed = |it| SignedDuration::try_from(it).unwrap_or_default();
    let lead = signed(runtime.saturating_duration_since(real))
        - signed(real.saturating_duration_since(runtime));
    wall.checked_add(lead).unwrap_or(wall)
}
