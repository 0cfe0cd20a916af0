//! Ways of waiting that let many objects share one cloud call.

use std::{sync::LazyLock, time::Duration};

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, timeout_at},
};

/// A burst is over once it has been quiet for this long, or has gone on for the longest wait.
const QUIET: Duration = Duration::from_millis(100);
const LONGEST_BURST: Duration = Duration::from_secs(2);

/// The time until the next multiple of `period`. Objects that wait this long wake together.
pub fn until_tick(period: Duration) -> Duration {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let into_period = EPOCH.elapsed().as_nanos().checked_rem(period.as_nanos()).unwrap_or(0);
    period.saturating_sub(Duration::from_nanos_u128(into_period))
}

/// Waits for a burst of changes that `matters` accepts to end, and returns when it began.
pub async fn burst<T>(
    changes: &mut UnboundedReceiver<T>,
    mut matters: impl FnMut(&T) -> bool,
) -> Instant {
    let mut next = async || loop {
        match changes.recv().await {
            Some(change) if matters(&change) => return,
            Some(_) => {}
            None => std::future::pending().await,
        }
    };
    next().await;
    let began = Instant::now();
    let end = began + LONGEST_BURST;
    while Instant::now() < end && timeout_at(end.min(Instant::now() + QUIET), next()).await.is_ok()
    {
    }
    began
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_ends_when_it_falls_quiet_or_has_gone_on_too_long() {
        for (changes, lasts) in [(1, 100), (5, 300), (500, 2000)] {
            let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
            tokio::spawn(async move {
                for _ in 0..changes {
                    let _ = sender.send(());
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            });
            let began = burst(&mut receiver, |()| true).await;
            assert_eq!(began.elapsed(), Duration::from_millis(lasts));
        }
    }
}
