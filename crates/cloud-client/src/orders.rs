use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use provider_sdk::{CloudError, ErrorKind};
use ring::digest::{SHA256, digest};
use serde_json::Value;
use tokio::time::Instant;

use crate::parameters::{encode, flatten};

/// How long a resource that was certainly ordered may stay out of sight.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same for one whose order got no answer, and so may not exist.
const AFTER_SILENCE: Duration = Duration::from_secs(15);

/// Until when each resource that is ordered and not yet seen may appear, by its owner's UID.
#[derive(Default)]
pub struct Orders(Mutex<HashMap<String, Instant>>);

impl Orders {
    /// The idempotency token of an order, for an owner's
    /// [occasion](provider_sdk::Record::occasion). Nothing in it is lost in a crash, so the next
    /// leader gets the same resource even while no list shows it. The parameters count, since a
    /// cloud refuses a token that comes back with others.
    pub fn token(occasion: &str, parameters: &Value) -> String {
        let order = format!("{occasion}?{}", encode(&flatten(parameters)));
        hex::encode(digest(&SHA256, order.as_bytes())).chars().take(32).collect()
    }

    pub fn accepted(&self, uid: &str) {
        self.0.lock().insert(uid.to_owned(), Instant::now() + PATIENCE);
    }

    /// The token does not help an owner that is edited or deleted before the order is sent again.
    pub fn failed(&self, uid: &str, error: &CloudError) {
        if error.kind() == ErrorKind::OutcomeUnknown {
            self.0.lock().insert(uid.to_owned(), Instant::now() + AFTER_SILENCE);
        }
    }

    pub fn may_still_appear(&self, uid: &str) -> bool {
        let mut orders = self.0.lock();
        orders.retain(|_, deadline| *deadline > Instant::now());
        orders.contains_key(uid)
    }

    pub fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}
