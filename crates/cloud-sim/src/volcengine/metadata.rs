//! The metadata service, as far as the official SDK uses it: the instance's IAM role.

use std::collections::HashSet;

use axum::http::{Method, StatusCode, request::Parts};
use jiff::Timestamp;
use serde_json::json;

use super::{Cloud, ROLE};
use crate::Call;

const CREDENTIALS: &str = "/volcstack/latest/iam/security_credentials";

#[derive(Default)]
pub(super) struct Metadata {
    tokens: HashSet<String>,
    pub(super) calls: Vec<Call>,
}

pub(super) fn serve(cloud: &mut Cloud, head: &Parts) -> (StatusCode, String) {
    let (status, body) = answer(cloud, head)
        .map_or_else(|status| (status, String::new()), |it| (StatusCode::OK, it));
    cloud.metadata.calls.push(Call {
        method: head.method.to_string(),
        path: head.uri.path().into(),
        status: status.into(),
        ..Call::default()
    });
    (status, body)
}

fn answer(cloud: &mut Cloud, head: &Parts) -> Result<String, StatusCode> {
    let header = |name| head.headers.get(name).and_then(|it| it.to_str().ok());
    let serial = cloud.metadata.calls.len();
    if cloud.behaviour.metadata_is_down {
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    }
    if (&head.method, head.uri.path()) == (&Method::PUT, "/latest/api/token") {
        header("x-volc-ecs-metadata-token-ttl-seconds").ok_or(StatusCode::BAD_REQUEST)?;
        let token = format!("sim-token-of-metadata-{serial}");
        cloud.metadata.tokens.insert(token.clone());
        return Ok(token);
    }
    if !header("x-volc-ecs-metadata-token").is_some_and(|it| cloud.metadata.tokens.contains(it)) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let role = head.uri.path().strip_prefix(CREDENTIALS).map(|it| it.trim_start_matches('/'));
    match (role, cloud.behaviour.role_lifetime) {
        (Some(""), lifetime) => Ok(json!(Vec::from_iter(lifetime.map(|_| ROLE))).to_string()),
        (Some(ROLE), Some(lifetime)) => {
            let end = crate::clock::now().checked_add(lifetime).unwrap_or(Timestamp::MAX);
            let [id, secret, token] = ["id-of-the-role", "secret", "of+the/session="]
                .map(|it| format!("sim-token-{it}-{serial}"));
            cloud.keys.add(&id, &secret, Some(&token), Some(end));
            let credentials = json!({
                "AccessKeyId": id, "SecretAccessKey": secret, "SessionToken": token,
                "ExpiredTime": format!("{end:.0}"),
            });
            Ok(credentials.to_string())
        }
        _ => Err(StatusCode::NOT_FOUND),
    }
}
