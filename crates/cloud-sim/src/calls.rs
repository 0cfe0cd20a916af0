use std::{collections::BTreeMap, fmt};

use serde_json::Value;

/// One request that reached the API, and what became of it.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    /// Null when there was none.
    pub body: Value,
    pub status: u16,
    pub reply: Value,
    /// The reply was put there by a fault, and is not the API's own.
    pub is_injected: bool,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> {}", self.method, self.path, self.status)
    }
}
