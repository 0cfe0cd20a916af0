use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, Histogram},
};
use provider_sdk::{CloudError, ErrorKind, error_chain};
use tokio::time::Instant;
use tower::ServiceExt;
use tracing::Instrument;

use crate::{Call, Effect, Next, Reply};

pub(crate) struct Metrics {
    calls: Counter<u64>,
    duration: Histogram<f64>,
    pub(crate) throttled: Counter<u64>,
    pub(crate) quota_remaining: Gauge<u64>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let meter = global::meter("hawser");
        let throttled = meter
            .u64_counter("hawser_cloud_throttled_total")
            .with_description("Calls refused by the cloud's rate limit, or held by our own budget")
            .build();
        for by in ["cloud", "budget"] {
            throttled.add(0, &[KeyValue::new("by", by)]);
        }
        Self {
            calls: meter
                .u64_counter("hawser_cloud_calls_total")
                .with_description("Requests to the cloud, retries included")
                .build(),
            duration: meter
                .f64_histogram("hawser_cloud_call_duration_seconds")
                .with_description("Time from sending a request to the end of its reply")
                .with_boundaries(vec![0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0])
                .build(),
            throttled,
            quota_remaining: meter
                .u64_gauge("hawser_cloud_quota_remaining")
                .with_description("Calls left in the account's rate limit, as the cloud last said")
                .build(),
        }
    }
}

pub(crate) async fn in_span((): (), call: Call, next: Next) -> Result<Reply, CloudError> {
    let span = tracing::info_span!("cloud_call", action = call.action);
    next.oneshot(call).instrument(span).await
}

/// One request on the wire. Each is counted, since each spends quota.
pub(crate) struct Attempt {
    action: &'static str,
    writes: bool,
    began: Instant,
}

impl Attempt {
    pub(crate) fn begin(call: &Call) -> Self {
        Self { action: call.action, writes: call.effect != Effect::Read, began: Instant::now() }
    }

    pub(crate) fn end(self, metrics: &Metrics, result: &Result<Reply, CloudError>) {
        let elapsed = self.began.elapsed();
        let outcome = match result {
            Ok(_) => {
                tracing::debug!(?elapsed, "the cloud answered");
                "ok"
            }
            Err(error) if error.kind() == ErrorKind::Fenced => return,
            Err(error) => {
                tracing::debug!(?elapsed, error = error_chain(error), "the call failed");
                error.kind().as_str()
            }
        };
        let action = KeyValue::new("action", self.action);
        let access = KeyValue::new("access", if self.writes { "write" } else { "read" });
        metrics.calls.add(1, &[action.clone(), access, KeyValue::new("outcome", outcome)]);
        metrics.duration.record(elapsed.as_secs_f64(), &[action]);
    }
}
