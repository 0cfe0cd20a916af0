//! Time, which a test may have paused.

use std::{pin::pin, time::Duration};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

/// Far more than an exchange between tasks of one thread takes.
const YIELDS: usize = 100;

/// The time of day, which moves with the runtime's clock when that is paused.
pub(crate) fn now() -> Timestamp {
    let (runtime, real) = (Instant::now().into_std(), std::time::Instant::now());
    let wall = Timestamp::now();
    let signed = |it| SignedDuration::try_from(it).unwrap_or_default();
    let lead = signed(runtime.saturating_duration_since(real))
        - signed(real.saturating_duration_since(runtime));
    wall.checked_add(lead).unwrap_or(wall)
}

/// A wait of no time does not need the clock to move, as even the shortest sleep can.
pub(crate) async fn pass(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

/// Runs an exchange over loopback sockets. A paused clock jumps ahead whenever every task waits,
/// also for a socket, so this keeps the runtime busy until the exchange is over or is stuck.
pub async fn at_once<T>(exchange: impl Future<Output = T>) -> T {
    let mut exchange = pin!(exchange);
    for _ in 0..YIELDS {
        tokio::select! {
            biased;
            result = &mut exchange => return result,
            () = tokio::task::yield_now() => {}
        }
    }
    exchange.await
}
