use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use cloud_sim::{
    Traffic,
    alibaba::{Alibaba, Behaviour, REGION},
};
use e2e::{Controller, Kind, Testbed, eventually, items, node_of, text, until, web};
use serde_json::{Value, json};

use super::{NODES, Story, initialised, socket};

const SECURITY_GROUP: &str = "sg-workers";

impl Story for Alibaba {
    const STARTING_CLOUD: &str = "Starting the API server and a simulated Alibaba Cloud";
    const STARTING_CONTROLLERS: &str = "Starting the node, route, lb and firewall controllers";
    const TAMPERING: &str = "Deleting its listener in the cloud's console";

    fn behaviour() -> Behaviour {
        Behaviour { health_second: Duration::from_millis(100), ..Behaviour::default() }
    }

    async fn start_controllers(testbed: &Testbed<Self>) -> Result<Vec<Controller>> {
        testbed.cloud.seed(&json!({"security_groups": [{"SecurityGroupId": SECURITY_GROUP}]}));
        let mut controllers = Vec::new();
        for (name, flags) in [
            ("node-controller", "--configure-cloud-routes"),
            ("route-controller", "--cluster-cidr=172.20.0.0/16"),
            ("lb-controller", "--drift-period=5s"),
            ("firewall-controller", &format!("--firewall={SECURITY_GROUP}")),
        ] {
            controllers
                .push(testbed.launch(name)?.flags("--leader-elect").flags(flags).start().await?);
        }
        Ok(controllers)
    }

    async fn join(testbed: &Testbed<Self>) -> Result<String> {
        let state = testbed.cloud.state();
        for (number, instance) in (1..=NODES).zip(items(&state["instances"])) {
            let id = text(&instance["InstanceId"]);
            let name = id.trim_start_matches("i-");
            let pods = web::serve_page(format!("hello from {name}\n")).await?;
            testbed.cloud.traffic().wire(text(&instance["PrivateIp"]).parse()?, None, pods);
            let mut node = node_of(&json!({"name": name}));
            node["spec"]["providerID"] = json!(format!("{REGION}.{id}"));
            node["spec"]["podCIDR"] = json!(format!("172.20.{number}.0/24"));
            testbed.cluster.create(Kind::Node, &node).await?;
        }
        Ok(initialised(testbed).await? + &routed(testbed).await?)
    }

    async fn served(testbed: &Testbed<Self>) -> Result<String> {
        let balancer = testbed.cloud.state()["clbs"][0].take();
        let group = &balancer["VServerGroups"][0];
        Ok(format!(
            "the CLB {} sends port 80 to the {} backends of {}",
            text(&balancer["LoadBalancerId"]),
            items(&group["BackendServers"]).len(),
            text(&group["VServerGroupName"]),
        ))
    }

    async fn tamper(testbed: &Testbed<Self>) -> Result<()> {
        let id = testbed.cloud.state()["clbs"][0]["LoadBalancerId"].take();
        let listener =
            json!({"LoadBalancerId": id, "ListenerPort": "80", "ListenerProtocol": "tcp"});
        testbed.cloud.console("slb", "DeleteLoadBalancerListener", listener)?;
        Ok(())
    }

    async fn emptied(testbed: &Testbed<Self>) -> Result<String> {
        until("the CLB is gone", || items(&testbed.cloud.state()["clbs"]).is_empty()).await?;
        Ok("its CLB is gone".into())
    }

    fn traffic(&self) -> &Traffic {
        self.traffic()
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        let is_forwarded = |listener: &&Value| {
            listener["Status"] == "running"
                && ["tcp", "http"].contains(&text(&listener["ListenerProtocol"]))
        };
        let mut found = Vec::new();
        for balancer in items(&self.state()["clbs"]) {
            let listeners = items(&balancer["Listeners"]).iter().filter(is_forwarded);
            found.extend(
                listeners.filter_map(|it| socket(&balancer["Address"], &it["ListenerPort"])),
            );
        }
        found
    }
}

/// Waits until every Node says that it has its route, and lists the routes.
async fn routed(testbed: &Testbed<Alibaba>) -> Result<String> {
    let has_route = |node: &Value| {
        items(&node["status"]["conditions"]).iter().any(|it| it["reason"] == "RouteCreated")
    };
    eventually(async || {
        ensure!(
            testbed.cluster.list(Kind::Node).await?.iter().all(has_route),
            "a Node has no route"
        );
        Ok(())
    })
    .await?;
    let line = |route: &Value| {
        let [table, pods, hop] = ["table", "cidr", "next_hop"].map(|it| text(&route[it]));
        format!("{table} routes {pods} to {hop}\n")
    };
    Ok(items(&testbed.cloud.state()["routes"]).iter().map(line).collect())
}
