//! `AdmissionReview` of `admission.k8s.io/v1`, as far as it is read and written here.

use base64::{Engine, prelude::BASE64_STANDARD};
use provider_sdk::Problem;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the body is not an {KIND}: {0}")]
    Body(serde_json::Error),
    #[error("apiVersion and kind must be {API_VERSION} and {KIND}")]
    Version,
    #[error("request.{0} is not of the kind that request.kind names: {1}")]
    Object(&'static str, serde_json::Error),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review {
    api_version: String,
    kind: String,
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub kind: GroupKind,
    pub operation: Operation,
    /// A new object may not name its own.
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
}

#[derive(Deserialize)]
pub struct GroupKind {
    #[serde(default)]
    pub group: String,
    pub kind: String,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    #[serde(other)]
    Other,
}

/// The default admits the object as it is.
#[derive(Debug, Default)]
pub struct Verdict {
    /// With any, the object is refused.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// JSON Patch operations.
    pub patch: Vec<Value>,
}

impl Request {
    pub fn parse(body: &[u8]) -> Result<Self, Malformed> {
        let review: Review = serde_json::from_slice(body).map_err(Malformed::Body)?;
        let is_known = review.api_version == API_VERSION && review.kind == KIND;
        is_known.then_some(review.request).ok_or(Malformed::Version)
    }

    pub fn object<T: DeserializeOwned>(&self) -> Result<T, Malformed> {
        T::deserialize(&self.object).map_err(|error| Malformed::Object("object", error))
    }

    /// `None` at creation.
    pub fn old_object<T: DeserializeOwned>(&self) -> Result<Option<T>, Malformed> {
        let old = (self.operation == Operation::Update).then(|| T::deserialize(&self.old_object));
        old.transpose().map_err(|error| Malformed::Object("oldObject", error))
    }
}

impl Verdict {
    pub fn of(problems: &[Problem]) -> Self {
        let lines = |is_error| {
            problems.iter().filter(|it| it.is_error() == is_error).map(Problem::to_string).collect()
        };
        Self { errors: lines(true), warnings: lines(false), patch: Vec::new() }
    }

    /// Sets the value at a JSON pointer, whose parent must exist.
    pub fn add(&mut self, path: &str, value: Value) {
        self.patch.push(json!({"op": "add", "path": path, "value": value}));
    }

    pub fn outcome(&self) -> &'static str {
        match (self.errors.is_empty(), self.patch.is_empty(), self.warnings.is_empty()) {
            (false, ..) => "denied",
            (_, false, _) => "patched",
            (.., false) => "warned",
            _ => "allowed",
        }
    }

    pub fn reply(self, uid: &str) -> Value {
        let message = match self.errors.as_slice() {
            [] => None,
            [only] => Some(only.clone()),
            many => Some(format!("{} problems:\n- {}", many.len(), many.join("\n- "))),
        };
        let patch = (!self.patch.is_empty())
            .then(|| BASE64_STANDARD.encode(Value::Array(self.patch).to_string()));
        let response = json!({
            "uid": uid,
            "allowed": message.is_none(),
            "status": message.map(|message| json!({"code": 400, "message": message})),
            "warnings": self.warnings,
            "patchType": patch.as_ref().map(|_| "JSONPatch"),
            "patch": patch,
        });
        json!({"apiVersion": API_VERSION, "kind": KIND, "response": response})
    }
}
