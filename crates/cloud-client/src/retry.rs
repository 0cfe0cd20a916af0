use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use provider_sdk::{CloudError, ErrorKind};
use tokio::time::Instant;
use tower::ServiceExt;

use crate::{Call, Effect, Next, Reply, budget::LONGEST_WAIT};

/// A call that has taken this long gets no further attempt. No timeout of the stack is shorter.
const LONGEST_BLIP: Duration = Duration::from_secs(5);

/// Rides out a blip. Longer trouble goes back to the controller's queue, which holds no worker.
pub(crate) async fn retry((): (), call: Call, next: Next) -> Result<Reply, CloudError> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_factor(3.0)
        .with_max_times(2)
        .with_jitter();
    let began = Instant::now();
    (|| next.clone().oneshot(call.clone()))
        .retry(backoff)
        .sleep(tokio::time::sleep)
        .when(|error| match error.kind() {
            _ if began.elapsed() >= LONGEST_BLIP => false,
            ErrorKind::Transient => true,
            ErrorKind::OutcomeUnknown => call.effect != Effect::Create,
            ErrorKind::Throttled => error.retry_after().is_some_and(|wait| wait <= LONGEST_WAIT),
            _ => false,
        })
        .await
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_timed_out_is_not_sent_again() {
        for effect in [Effect::Read, Effect::Repeatable] {
            for (fails_after, expected) in [(0, 3), (5, 1), (30, 1)] {
                let attempts = Arc::new(AtomicUsize::new(0));
                let counter = attempts.clone();
                let next = Next::new(tower::service_fn(move |_| {
                    counter.fetch_add(1, Ordering::SeqCst);
                    async move {
                        tokio::time::sleep(Duration::from_secs(fails_after)).await;
                        Err(CloudError::new(effect.when_unanswered(), "no answer"))
                    }
                }));
                let call = Call { action: "Test", effect, request: Default::default() };
                assert!(retry((), call, next).await.is_err());
                assert_eq!(attempts.load(Ordering::SeqCst), expected, "{effect:?} {fails_after}");
            }
        }
    }
}
