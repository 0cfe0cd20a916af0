use ring::digest::{SHA256, digest};
use serde_json::Value;

use crate::parameters::{encode, flatten};

/// The token of a create, from the target's [`token`](provider_sdk::Target::token). Nothing in it is
/// lost in a crash, so the next leader gets the same resource even while no list shows it. The
/// parameters count, since a cloud refuses a token that comes back with others.
pub fn idempotency_token(need: &str, parameters: &Value) -> String {
    let request = format!("{need}?{}", encode(&flatten(parameters)));
    hex::encode(digest(&SHA256, request.as_bytes())).chars().take(32).collect()
}
