use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use provider_sdk::{CloudError, ErrorKind};
use tower::ServiceExt;

use crate::{Call, Effect, Next, Reply, budget::LONGEST_WAIT};

/// Rides out a blip. Longer trouble goes back to the controller's queue, which holds no worker.
pub(crate) async fn retry((): (), call: Call, next: Next) -> Result<Reply, CloudError> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_factor(3.0)
        .with_max_times(2)
        .with_jitter();
    (|| next.clone().oneshot(call.clone()))
        .retry(backoff)
        .sleep(tokio::time::sleep)
        .when(|error| match error.kind() {
            ErrorKind::Transient => true,
            ErrorKind::OutcomeUnknown => call.effect != Effect::Create,
            ErrorKind::Throttled => error.retry_after().is_some_and(|wait| wait <= LONGEST_WAIT),
            _ => false,
        })
        .await
}
