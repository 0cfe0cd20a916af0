//! Stands between the controller and the simulator. It notes each write, and can make one go wrong.

use std::{future::pending, io, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    response::{IntoResponse, Response},
};
use http::{Request, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::ServiceExt;

/// Longer than the client's own retries, so that the reconcile sees the failure.
const OUTAGE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The write lands, and the controller dies before it hears of that.
    Crash,
    /// The write is refused, and for a moment so is every other.
    Failure,
    /// The write lands, and the connection breaks.
    LostReply,
}

#[derive(Clone, Default)]
pub(super) struct Gateway(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    writes: Vec<String>,
    /// The fault, and the index in `writes` that it is meant for.
    planned: Option<(Fault, usize)>,
    refuses_until: Option<Instant>,
    has_crashed: bool,
}

impl Gateway {
    /// The URL and the body of each write so far.
    pub(super) fn writes(&self) -> Vec<String> {
        self.0.lock().writes.clone()
    }

    /// Lets `skipped` more writes pass, and strikes the next.
    pub(super) fn plan(&self, fault: Fault, skipped: usize) {
        let mut state = self.0.lock();
        state.planned = Some((fault, state.writes.len() + skipped));
    }

    /// Drops the planned fault. Says whether it has struck.
    pub(super) fn disarm(&self) -> bool {
        self.0.lock().planned.take().is_none()
    }

    /// After a crash no request passes, until a new controller gets its [router](Self::before).
    pub(super) fn has_crashed(&self) -> bool {
        self.0.lock().has_crashed
    }

    pub(super) fn before(&self, cloud: Router, is_write: fn(&Request<Bytes>) -> bool) -> Router {
        self.0.lock().has_crashed = false;
        let gateway = self.clone();
        Router::new().fallback(async move |request: Request<Body>| {
            let (head, body) = request.into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
            let request = Request::from_parts(head, body);
            if gateway.has_crashed() {
                return pending().await;
            }
            let fault = is_write(&request).then(|| gateway.note(&request)).flatten();
            forward(cloud, request, fault).await
        })
    }

    fn note(&self, write: &Request<Bytes>) -> Option<Fault> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let (index, body) = (state.writes.len(), String::from_utf8_lossy(write.body()));
        state.writes.push(format!("{} {} {body}", write.method(), write.uri()));
        let fault = state.planned.take_if(|(_, at)| *at == index).map(|(fault, _)| fault);
        match fault {
            Some(Fault::Crash) => state.has_crashed = true,
            Some(Fault::Failure) => state.refuses_until = Some(now + OUTAGE),
            Some(Fault::LostReply) | None => {}
        }
        fault.or(state.refuses_until.filter(|it| now < *it).map(|_| Fault::Failure))
    }
}

async fn forward(cloud: Router, request: Request<Bytes>, fault: Option<Fault>) -> Response {
    if fault == Some(Fault::Failure) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    let Ok(reply) = cloud.oneshot(request.map(Body::from)).await;
    let broken = [Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionReset))];
    match fault {
        Some(Fault::Crash) => pending().await,
        Some(_) => reply.map(|_| Body::from_stream(futures::stream::iter(broken))),
        None => reply,
    }
}
