//! `/healthz`, `/readyz` and `/metrics`. None of them calls the cloud or the cluster.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{Router, response::IntoResponse, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// A standby is ready too. None becomes unready again: an outage elsewhere is no reason to stall
/// a rollout or to drop this pod's metrics.
#[derive(Default)]
pub(crate) struct Readiness {
    pub(crate) caches_synced: AtomicBool,
    pub(crate) cloud_reached: AtomicBool,
    pub(crate) awaits_other_lease: AtomicBool,
    /// A replica that is leaving must not answer the probes of the one that waits for its address.
    pub(crate) stop: CancellationToken,
}

pub(crate) async fn serve(
    listener: impl Future<Output = TcpListener>,
    readiness: Arc<Readiness>,
    registry: Registry,
) -> std::io::Result<()> {
    let listener = listener.await;
    tracing::info!(address = %listener.local_addr()?, "serving /healthz, /readyz and /metrics");
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness.answer()))
        .route("/metrics", get(async move || metrics(&registry)));
    axum::serve(listener, routes).await
}

impl Readiness {
    fn answer(&self) -> (StatusCode, &'static str) {
        if self.stop.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
        } else if self.awaits_other_lease.load(Ordering::Relaxed) {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the Lease of --yield-to-lease has not been read yet\n",
            )
        } else if !self.caches_synced.load(Ordering::Relaxed) {
            (StatusCode::SERVICE_UNAVAILABLE, "the cluster has not been read yet\n")
        } else if !self.cloud_reached.load(Ordering::Relaxed) {
            (StatusCode::SERVICE_UNAVAILABLE, "the cloud has not accepted the credentials yet\n")
        } else {
            (StatusCode::OK, "ok\n")
        }
    }
}

fn metrics(registry: &Registry) -> axum::response::Response {
    match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(text) => ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
