use std::{collections::BTreeMap, ops::RangeInclusive};

use anyhow::Result;
use cloud_sim::{
    Call,
    digitalocean::{Behaviour, DigitalOcean, REGION, TOKEN, droplet},
};
use serde_json::{Value, json};

use super::{Venue, arena::LATENCY};
use crate::{CLUSTER_ID, Launch, Testbed, departures, items, node_of, text};

const TUNED: &str = "--concurrent-node-syncs=10 --concurrent-service-syncs=10 \
    --kube-api-qps=200 --kube-api-burst=300";
const VPC: &str = "6b1f3c52-7d0e-4a89-9c41-2e5d8f7a0b13";

impl Venue for DigitalOcean {
    const TITLE: &str = "DigitalOcean";
    const MODULE: &str = "github.com/digitalocean/digitalocean-cloud-controller-manager";
    const VENDORS_LEASE: &str = "cloud-controller-manager";
    const CONTROLLERS: &[&str] = &["node-controller", "lb-controller", "firewall-controller"];

    /// The limit for a minute would stall the vendor's CCM, so it is lifted. Hawser still paces
    /// itself for it, since replies name the real limit for an hour.
    fn behaviour(is_raised: bool) -> Behaviour {
        let usual = Behaviour::default();
        let calls_per_hour = usual.calls_per_hour * if is_raised { 100 } else { 1 };
        Behaviour { latency: LATENCY, calls_per_minute: usize::MAX, calls_per_hour, ..usual }
    }

    fn call_count(&self) -> usize {
        self.call_count()
    }

    fn calls_after(&self, known: usize) -> Vec<Call> {
        self.calls_after(known)
    }

    fn buy(&self, numbers: RangeInclusive<u16>) -> Vec<Value> {
        let buy = |number| {
            let droplet = droplet(number, &format!("node-{number}"));
            self.put_droplet(droplet.clone());
            node_of(&droplet)
        };
        numbers.map(buy).collect()
    }

    fn routed(&self) -> Option<usize> {
        None
    }

    fn ports() -> Value {
        json!([{"name": "http", "port": 80}, {"name": "https", "port": 443}])
    }

    /// The vendor's CCM runs without its firewall, as in the baseline. Ours manages one, and its
    /// calls count.
    fn hawser(testbed: &Testbed<Self>, name: &str) -> Result<Launch> {
        let launch = testbed.launch(name)?.env("DO_CLUSTER_VPC_ID", VPC);
        let launch = launch.env("PUBLIC_ACCESS_FIREWALL_NAME", "nodes");
        Ok(launch.env("PUBLIC_ACCESS_FIREWALL_TAGS", "k8s-worker"))
    }

    /// With `REGION` set it never asks the metadata service, whose address it cannot be told.
    fn vendor(_: &Testbed<Self>, launch: Launch, is_tuned: bool) -> Result<Launch> {
        Ok(launch
            .flags("--secure-port=0 --webhook-secure-port=0 --bind-address=127.0.0.1")
            .flags(if is_tuned { TUNED } else { "" })
            .env("REGION", REGION)
            .env("DO_ACCESS_TOKEN", TOKEN)
            .env("DO_CLUSTER_ID", CLUSTER_ID)
            .env("DO_CLUSTER_VPC_ID", VPC))
    }

    fn recorded(&self) -> Result<Vec<Value>> {
        let recorded = departures::environment("digitalocean")?;
        items(&recorded["droplets"]).iter().for_each(|it| self.put_droplet(it.clone()));
        items(&recorded["certificates"]).iter().for_each(|it| self.add_certificate(it.clone()));
        departures::recorded("digitalocean", "services")
    }

    fn resources(&self) -> BTreeMap<String, Value> {
        self.balancers().into_iter().map(|it| (text(&it["id"]).to_owned(), it)).collect()
    }
}
