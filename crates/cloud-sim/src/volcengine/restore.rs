//! Fills a fresh account from a stored sample.

use serde_json::Value;

use super::Volcengine;
use crate::rpc::document::{items, text};

/// More IDs and addresses than a sample holds, so that none of its own is handed out again.
const USED: usize = 100;

impl Volcengine {
    /// Adds the sample's `instances`, `interfaces`, `clbs`, `listeners` and `server_groups`.
    pub fn restore(&self, sample: &Value) {
        let account = &mut self.cloud.lock().ours;
        for (list, id, table) in [
            ("instances", "InstanceId", &mut account.instances),
            ("interfaces", "NetworkInterfaceId", &mut account.interfaces),
            ("clbs", "LoadBalancerId", &mut account.clbs),
            ("listeners", "ListenerId", &mut account.listeners),
            ("server_groups", "ServerGroupId", &mut account.groups),
        ] {
            table.extend(items(&sample[list]).iter().map(|it| (text(&it[id]).into(), it.clone())));
        }
        for _ in 0..USED {
            account.new_id("");
        }
    }
}
