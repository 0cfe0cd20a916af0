use std::time::Duration;

use anyhow::Result;
use cloud_sim::digitalocean::DigitalOcean;
use e2e::{Kind, text};
use serde_json::{Value, json};

use super::{Machine, Product, Swept};

const REGIONAL: Product = Product {
    name: "regional",
    kind: Kind::Service,
    class: None,
    prefix: "service.beta.kubernetes.io/do-loadbalancer-",
    always: &[],
    settings: [
        &["name=$NAME-one", "size-unit=1", "healthcheck-healthy-threshold=3"],
        &["name=$NAME-two", "size-unit=2", "healthcheck-healthy-threshold=4"],
    ],
    fixed: [&["type=REGIONAL"], &["type=REGIONAL_NETWORK"]],
    backends: [&[], &[]],
    invalid: "network=nonsense",
    reusing: &["kubernetes.digitalocean.com/load-balancer-id=$REUSED"],
    has_source_ranges: true,
    is_protected: false,
};

impl Swept for DigitalOcean {
    const CONTROLLERS: &[&str] = &["node-controller", "lb-controller", "firewall-controller"];
    const PRODUCTS: &[Product] = &[REGIONAL];
    const GENERATED: &[(&str, &[&str])] =
        &[("id", &["name"]), ("ip", &["name"]), ("ipv6", &["name"])];
    const THROTTLED: (u16, &str) = (429, "the rate limit is used up");

    fn furnish(&self, _: &[Machine]) -> Result<String> {
        let rule = json!({"entry_protocol": "tcp", "entry_port": 22, "target_protocol": "tcp", "target_port": 22});
        let body = json!({"name": "by-hand", "region": "fra1", "droplet_ids": [1], "forwarding_rules": [rule]});
        Ok(text(&crate::fixture::build(self, body)?["id"]).into())
    }

    fn state(&self) -> Value {
        json!({"balancers": self.balancers(), "firewalls": self.firewalls()})
    }

    fn calls_from(&self, index: usize) -> Vec<cloud_sim::Call> {
        self.calls_after(index)
    }

    fn heal(&self) {
        self.heal();
    }

    fn lag(&self, time: Duration) {
        self.behave(|it| it.new_stays_hidden = time);
    }
}
