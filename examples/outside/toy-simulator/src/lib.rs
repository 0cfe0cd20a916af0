//! The toy cloud's API, in memory. It keeps plain JSON and shares no type with the provider, so a
//! misspelt field cannot agree with itself.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

/// The name is reserved, so nothing but [`Simulator::router`] can ever answer it.
pub const URL: &str = "http://api.toy.invalid";
const TOKEN: &str = "token-of-the-cluster";

type Answer = Result<Value, (StatusCode, &'static str)>;

const NOT_FOUND: (StatusCode, &str) = (StatusCode::NOT_FOUND, "no such load balancer");
const INVALID: (StatusCode, &str) = (StatusCode::BAD_REQUEST, "the request is not valid");

/// Clones are the same account.
#[derive(Clone, Default)]
pub struct Simulator(Arc<Mutex<Account>>);

#[derive(Default)]
struct Account {
    machines: Vec<String>,
    balancers: BTreeMap<String, Value>,
    records: Map<String, Value>,
    created: u16,
}

impl Simulator {
    /// What a controller needs to reach the account.
    pub fn variables(&self) -> Vec<(String, String)> {
        vec![("TOY_URL".into(), URL.into()), ("TOY_TOKEN".into(), TOKEN.into())]
    }

    pub fn router(&self) -> Router {
        let this = self.clone();
        Router::new().fallback(
            async move |method: Method, uri: Uri, head: HeaderMap, body: Bytes| {
                let body = serde_json::from_slice(&body).unwrap_or_default();
                let answer = match head.get("authorization").is_some_and(|it| it == TOKEN) {
                    true => this.0.lock().answer(method.as_str(), uri.path(), body),
                    false => Err((StatusCode::UNAUTHORIZED, "the token is unknown")),
                };
                match answer {
                    Ok(reply) => (StatusCode::OK, reply.to_string()),
                    Err((status, message)) => (status, json!(message).to_string()),
                }
            },
        )
    }

    /// A call from the console.
    pub fn console(&self, method: &str, path: &str, body: Value) -> std::io::Result<Value> {
        self.0.lock().answer(method, path, body).map_err(|(_, it)| std::io::Error::other(it))
    }

    pub fn add_machine(&self, id: &str) {
        self.0.lock().machines.push(id.to_owned());
    }
}

impl Account {
    fn answer(&mut self, method: &str, path: &str, body: Value) -> Answer {
        let fields = body.as_object().cloned().unwrap_or_default();
        match (method, path, path.strip_prefix("/balancers/")) {
            ("GET", "/machines", _) => Ok(json!(self.machines)),
            ("GET", "/records", _) => Ok(json!(self.records)),
            ("PATCH", "/records", _) => {
                self.records.extend(fields);
                self.records.retain(|_, address| !address.is_null());
                Ok(Value::Null)
            }
            ("GET", "/balancers", _) => Ok(self.balancers.values().cloned().collect()),
            ("POST", "/balancers", _) => self.create(fields),
            ("GET", _, Some(id)) => self.balancers.get(id).cloned().ok_or(NOT_FOUND),
            ("PATCH", _, Some(id)) => {
                let balancer = self.balancers.get_mut(id).ok_or(NOT_FOUND)?;
                *balancer = edited(balancer.clone(), fields)?;
                Ok(Value::Null)
            }
            ("DELETE", _, Some(id)) => {
                self.balancers.remove(id).map(|_| Value::Null).ok_or(NOT_FOUND)
            }
            _ => Err(INVALID),
        }
    }

    fn create(&mut self, mut fields: Map<String, Value>) -> Answer {
        self.created += 1;
        let (id, [high, low]) = (format!("lb-{:05}", self.created), self.created.to_be_bytes());
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let defaults = json!({
            "id": id, "address": format!("198.18.{high}.{low}"), "created": now,
            "network": fields.remove("network").unwrap_or(json!("public")),
            "owner": "", "retained": false, "algorithm": "round-robin", "listeners": {}, "members": [],
        });
        let balancer = edited(defaults, fields)?;
        self.balancers.insert(id, balancer.clone());
        Ok(balancer)
    }
}

/// The network cannot change.
fn edited(mut balancer: Value, fields: Map<String, Value>) -> Answer {
    for (field, value) in fields {
        match field.as_str() {
            "owner" | "retained" | "algorithm" | "listeners" | "members" => balancer[field] = value,
            "add" | "remove" => {
                let members = balancer["members"].as_array_mut().ok_or(INVALID)?;
                members.retain(|it| *it != value);
                members.extend((field == "add").then_some(value));
            }
            _ => return Err(INVALID),
        }
    }
    Ok(balancer)
}
