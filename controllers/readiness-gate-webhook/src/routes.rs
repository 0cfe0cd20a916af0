//! `/mutate` and `/validate`.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    response::{IntoResponse, Response},
    routing::post,
};
use http::{StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    admission::{Admission, Stage},
    metrics::Metrics,
    review::{Malformed, Request},
};

/// The API server takes objects of up to 3 MiB, and the review of an update holds two.
const LARGEST_MIB: usize = 7;
const LARGEST: usize = LARGEST_MIB << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

type Refusal = (StatusCode, String);

pub(crate) fn router(admission: Arc<Admission>) -> Router {
    let metrics = Arc::new(Metrics::new());
    let route = |stage| {
        let (admission, metrics) = (admission.clone(), metrics.clone());
        post(async move |body: Body| answer(&admission, &metrics, stage, body).await)
    };
    Router::new().route("/mutate", route(Stage::Mutate)).route("/validate", route(Stage::Validate))
}

async fn answer(admission: &Admission, metrics: &Metrics, stage: Stage, body: Body) -> Response {
    let began = Instant::now();
    let reviewed = read(body).await.and_then(|body| {
        review(admission, stage, &body).map_err(|why| (StatusCode::BAD_REQUEST, why.to_string()))
    });
    let (outcome, response) = match reviewed {
        Ok((outcome, reply)) => {
            (outcome, ([(CONTENT_TYPE, "application/json")], reply.to_string()).into_response())
        }
        Err((status, why)) => {
            // The reason can quote the object, and a pod's variables can be secret.
            tracing::warn!(%status, "a call to {} is not a review that can be read", stage.name());
            ("bad_request", (status, format!("{why}\n")).into_response())
        }
    };
    metrics.reviewed(stage.name(), outcome, began.elapsed());
    response
}

fn review(
    admission: &Admission,
    stage: Stage,
    body: &[u8],
) -> Result<(&'static str, Value), Malformed> {
    let request = Request::parse(body)?;
    let verdict = admission.review(stage, &request)?;
    let (outcome, kind, namespace) = (verdict.outcome(), &request.kind.kind, &request.namespace);
    match (verdict.errors.first(), verdict.warnings.first()) {
        (Some(first), _) => tracing::info!(kind, namespace, first, "denied"),
        // A pod's warnings go to the controller that made it, so no person sees them there.
        (_, Some(first)) => tracing::info!(kind, namespace, first, "admitted with warnings"),
        _ => tracing::debug!(kind, namespace, "{outcome}"),
    }
    Ok((outcome, verdict.reply(&request.uid)))
}

/// A body that announces its length is refused before any of it is read.
async fn read(body: Body) -> Result<Bytes, Refusal> {
    let too_large =
        || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have up to {LARGEST_MIB} MiB"));
    if body.size_hint().lower() > LARGEST as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, LARGEST).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, format!("the body broke off: {error}"))),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into())),
    }
}
