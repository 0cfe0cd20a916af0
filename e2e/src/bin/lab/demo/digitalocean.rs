use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use anyhow::Result;
use cloud_sim::{
    Traffic,
    digitalocean::{Behaviour, DigitalOcean, TOKEN, droplet},
};
use e2e::{Controller, Kind, Testbed, items, node_of, text, until};
use serde_json::{Value, json};

use super::{NODES, SERVICE, Story, initialised, socket};

impl Story for DigitalOcean {
    const STARTING_CLOUD: &str = "Starting the API server and a simulated DigitalOcean";
    const STARTING_CONTROLLERS: &str =
        "Starting node-controller, lb-controller and firewall-controller";
    const TAMPERING: &str = "Moving its listener to port 8080 in the cloud's console";

    fn behaviour() -> Behaviour {
        Behaviour { health_second: Duration::from_millis(100), ..Behaviour::default() }
    }

    async fn start_controllers(testbed: &Testbed) -> Result<Vec<Controller>> {
        droplets().for_each(|droplet| testbed.cloud.put_droplet(droplet));
        let mut controllers = Vec::new();
        for (name, period) in
            [("node-controller", "60s"), ("lb-controller", "5s"), ("firewall-controller", "60s")]
        {
            let launch = testbed
                .launch(name)?
                .flags(&format!("--leader-elect --drift-period={period}"))
                .env("PUBLIC_ACCESS_FIREWALL_NAME", "demo")
                .env("PUBLIC_ACCESS_FIREWALL_TAGS", "k8s-worker");
            controllers.push(launch.start().await?);
        }
        Ok(controllers)
    }

    async fn join(testbed: &Testbed) -> Result<String> {
        for droplet in droplets() {
            testbed.run_pods_on(&droplet).await?;
            testbed.cluster.create(Kind::Node, &node_of(&droplet)).await?;
        }
        initialised(testbed).await
    }

    async fn served(testbed: &Testbed) -> Result<String> {
        until("the firewall opens port 80", || open_ports(testbed).contains("80")).await?;
        let ports = Vec::from_iter(open_ports(testbed)).join(" and ");
        Ok(format!("the firewall has opened ports {ports}"))
    }

    async fn tamper(testbed: &Testbed) -> Result<()> {
        let id = testbed.balancer_of(SERVICE).await?["id"].take();
        testbed
            .cloud
            .edit_balancer(text(&id), |it| it["forwarding_rules"][0]["entry_port"] = json!(8080))?;
        Ok(())
    }

    async fn emptied(testbed: &Testbed) -> Result<String> {
        until("the load balancer and its ports are gone", || {
            testbed.cloud.balancers().is_empty() && open_ports(testbed).is_empty()
        })
        .await?;
        Ok("its load balancer is gone and its ports are closed".into())
    }

    fn traffic(&self) -> &Traffic {
        self.traffic()
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        let is_forwarded =
            |rule: &&Value| rule["entry_protocol"] != "udp" && rule["certificate_id"] == "";
        let mut found = Vec::new();
        for balancer in self.balancers().iter().filter(|it| it["status"] == "active") {
            let rules = items(&balancer["forwarding_rules"]).iter().filter(is_forwarded);
            found.extend(rules.filter_map(|rule| socket(&balancer["ip"], &rule["entry_port"])));
        }
        found
    }

    fn look_inside(&self) -> Option<String> {
        Some(format!("curl -H 'Authorization: Bearer {TOKEN}' {}v2/load_balancers", self.url()))
    }
}

fn droplets() -> impl Iterator<Item = Value> {
    (1..=NODES).map(|id| droplet(id, &format!("worker-{id}")))
}

fn open_ports(testbed: &Testbed) -> BTreeSet<String> {
    let firewalls = testbed.cloud.firewalls();
    firewalls
        .iter()
        .flat_map(|it| items(&it["inbound_rules"]))
        .map(|rule| text(&rule["ports"]).to_owned())
        .collect()
}
