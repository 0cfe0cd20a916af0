use std::{collections::BTreeSet, time::Duration};

use cloud_sim::{Traffic, digitalocean::DigitalOcean};
use e2e::Testbed;

use super::{Balancer, Machine, Subject};
use crate::fixture::*;

impl Subject for DigitalOcean {
    const NAME_KEY: &str = "service.beta.kubernetes.io/do-loadbalancer-name";
    const CHOICE_KEY: &str = "service.beta.kubernetes.io/do-loadbalancer-network";
    const FIXED_EDIT: &str = "type=REGIONAL";
    const FIXED_DEFAULT: &str = "REGIONAL_NETWORK";
    const HAS_TOKENS: bool = false;
    const SHOWS_TAGS: bool = false;

    fn quick() -> Behaviour {
        quick()
    }

    fn launch(testbed: &Testbed<Self>, controller: &str) -> Result<Launch> {
        let named = testbed.launch(controller)?.env("PUBLIC_ACCESS_FIREWALL_NAME", "nodes");
        Ok(named.env("PUBLIC_ACCESS_FIREWALL_TAGS", "k8s-worker"))
    }

    fn launch_as_other_cluster(testbed: &Testbed<Self>) -> Result<Launch> {
        Ok(testbed.launch("lb-controller")?.env("DO_CLUSTER_ID", "other"))
    }

    fn claim(id: &str) -> Vec<String> {
        vec![format!("{ID}={id}")]
    }

    fn other_account() -> Vec<(&'static str, &'static str)> {
        vec![("DO_ACCESS_TOKEN", OTHER_ACCOUNTS_TOKEN)]
    }

    fn traffic(&self) -> &Traffic {
        self.traffic()
    }

    fn hide_new(&self, time: Duration) {
        self.behave(|it| it.new_stays_hidden = time);
    }

    fn buy(&self, number: u8) -> Machine {
        let name = format!("node-{number}");
        let droplet = droplet(number.into(), &name);
        let interfaces = items(&droplet["networks"]["v4"]).iter();
        let addresses = interfaces.map(|it| text(&it["ip_address"]).parse().unwrap()).collect();
        self.put_droplet(droplet);
        Machine {
            name,
            id: number.to_string(),
            provider_id: format!("digitalocean://{number}"),
            addresses,
        }
    }

    fn destroy(&self, machine: &Machine) {
        self.destroy_droplet(machine.id.parse().unwrap());
    }

    fn balancers(&self) -> Vec<Balancer> {
        let balancer = |it: &Value| Balancer {
            id: text(&it["id"]).into(),
            name: text(&it["name"]).into(),
            address: text(&it["ip"]).into(),
            ports: items(&it["forwarding_rules"])
                .iter()
                .filter_map(|it| it["entry_port"].as_u64())
                .collect(),
            backends: items(&it["droplet_ids"]).iter().map(Value::to_string).collect(),
        };
        self.balancers().iter().map(balancer).collect()
    }

    fn has_retained(&self) -> bool {
        self.balancers().iter().any(|it| text(&it["name"]).starts_with("retained-"))
    }

    fn remove_listener(&self, balancer: &Balancer, port: u16) -> Result<()> {
        Ok(self.edit_balancer(&balancer.id, |it| {
            it["forwarding_rules"]
                .as_array_mut()
                .unwrap()
                .retain(|rule| rule["entry_port"] != port);
        })?)
    }

    fn delete_balancer(&self, balancer: &Balancer) -> Result<()> {
        Ok(self
            .console("DELETE", &format!("{BALANCERS}/{}", balancer.id), Value::Null)
            .map(drop)?)
    }

    fn open_ports(&self) -> BTreeSet<u16> {
        let port = |it: String| it.strip_prefix("tcp/")?.strip_suffix(" 0.0.0.0/0")?.parse().ok();
        self.firewalls().iter().flat_map(permissions).filter_map(port).collect()
    }

    fn close_port(&self, port: u16) -> Result<()> {
        let mut firewall = self.firewalls().remove(0);
        let rules = firewall["inbound_rules"].as_array_mut().unwrap();
        rules.retain(|rule| text(&rule["ports"]) != port.to_string());
        let fields = ["name", "tags", "inbound_rules", "outbound_rules"];
        let body = fields.into_iter().map(|it| (it, firewall[it].clone())).collect();
        Ok(self
            .console("PUT", &format!("/v2/firewalls/{}", text(&firewall["id"])), body)
            .map(drop)?)
    }
}
