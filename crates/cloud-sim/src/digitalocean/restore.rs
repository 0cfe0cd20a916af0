//! Fills a fresh account from a stored sample.

use std::{io, time::Duration};

use serde_json::{Value, json};

use super::{
    Behaviour, DigitalOcean, REGION,
    account::{items, text},
    droplets,
};
use crate::Call;

/// More addresses than a sample holds, so that none of its own is handed out again.
const USED: u32 = 100;

impl DigitalOcean {
    /// Adds the sample's `droplets`, `tags` and `load_balancers`. Each is active at once.
    pub fn restore(&self, sample: &Value) -> io::Result<()> {
        let account = &mut self.cloud.lock().ours;
        items(&sample["droplets"]).iter().for_each(|it| droplets::put(account, it.clone()));
        account.tags.extend(items(&sample["tags"]).iter().map(|it| text(it).to_owned()));
        account.addresses += USED;

        // A load balancer is created as usual, and then given the stored fields.
        let rule = json!({"entry_protocol": "tcp", "entry_port": 1, "target_protocol": "tcp", "target_port": 1});
        let body = json!({"name": "restored", "region": REGION, "forwarding_rules": [rule]});
        let create = Call {
            method: "POST".into(),
            path: "/v2/load_balancers".into(),
            body,
            ..Call::default()
        };
        let at_once = Behaviour { provisioning: Duration::ZERO, ..Behaviour::default() };
        for stored in items(&sample["load_balancers"]) {
            account.answer(&create, &at_once).map_err(|it| io::Error::other(it.message))?;
            if let Some(balancer) = account.balancers.last_mut() {
                balancer.fields = stored.clone();
                let members = items(&stored["droplet_ids"]).iter().filter_map(Value::as_u64);
                balancer.set_droplets(members.collect());
            }
        }
        Ok(())
    }
}
