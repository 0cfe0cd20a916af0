use std::{io, net::SocketAddr, time::Duration};

use anyhow::Result;
use cloud_sim::{
    Traffic, Transport,
    volcengine::{Behaviour, SECURITY_GROUP_ID, Volcengine},
};
use e2e::{Controller, Kind, Testbed, ingress, items, node_of, text, until, web};
use serde_json::json;

use super::{NODES, Story, initialised, socket};
use crate::progress::Stage;

const INGRESS: &str = "site";
const APPS: [(&str, &str); 2] = [("shop", "10.0.9.1"), ("blog", "10.0.9.2")];

impl Story for Volcengine {
    const STARTING_CLOUD: &str = "Starting the API server and a simulated Volcengine";
    const STARTING_CONTROLLERS: &str = "Starting the node, lb, firewall and ingress controllers";
    const TAMPERING: &str = "Deleting the Service's listener in the console";

    fn behaviour() -> Behaviour {
        Behaviour { health_second: Duration::from_millis(100), ..Behaviour::default() }
    }

    async fn start_controllers(testbed: &Testbed<Self>) -> Result<Vec<Controller>> {
        let firewall = format!("--firewall={SECURITY_GROUP_ID}");
        let start = async |name, flags| {
            testbed.launch(name)?.flags("--leader-elect").flags(flags).start().await
        };
        Ok(vec![
            start("node-controller", "").await?,
            start("lb-controller", "--drift-period=5s").await?,
            start("firewall-controller", &firewall).await?,
            start("ingress-controller", "--drift-period=5s").await?,
        ])
    }

    async fn join(testbed: &Testbed<Self>) -> Result<String> {
        for name in (1..=NODES).map(|number| format!("node-{number}")) {
            let instance = testbed.cloud.add_instance(&name);
            let address = text(&instance["NetworkInterfaces"][0]["PrimaryIpAddress"]).parse()?;
            let page = web::serve_page(format!("hello from {name}\n")).await?;
            testbed.cloud.traffic().wire(address, None, page);
            testbed.cluster.create(Kind::Node, &node_of(&json!({"name": name}))).await?;
        }
        initialised(testbed).await
    }

    async fn served(testbed: &Testbed<Self>) -> Result<String> {
        let clb = testbed.cloud.state()["clbs"][0].take();
        let backends = items(&clb["ServerGroups"][0]["Servers"]).len();
        Ok(format!("the CLB {} sends port 80 to {backends} Nodes", text(&clb["LoadBalancerId"])))
    }

    async fn tamper(testbed: &Testbed<Self>) -> Result<()> {
        let id = testbed.cloud.state()["clbs"][0]["Listeners"][0]["ListenerId"].take();
        Ok(testbed.cloud.console("clb", "DeleteListener", json!({"ListenerId": id})).map(drop)?)
    }

    async fn show_more(testbed: &Testbed<Self>) -> Result<()> {
        Stage::run("Applying an Ingress with two hosts", apply_ingress(testbed)).await?;
        Stage::run("Fetching each host's page from its pod", fetch_hosts(testbed)).await
    }

    async fn emptied(testbed: &Testbed<Self>) -> Result<String> {
        testbed.remove(Kind::Ingress, INGRESS).await?;
        until("the CLBs are gone", || items(&testbed.cloud.state()["clbs"]).is_empty()).await?;
        Ok("deleted the Ingress too, and both CLBs are gone".into())
    }

    fn traffic(&self) -> &Traffic {
        self.traffic()
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        listeners(self, &["TCP", "HTTP"])
    }

    async fn entrance(&self, at: SocketAddr) -> io::Result<SocketAddr> {
        match listeners(self, &["HTTP"]).contains(&at) {
            true => self.web_entrance(at.ip(), at.port()).await,
            false => self.traffic().entrance(at.ip(), Transport::Tcp, at.port()).await,
        }
    }

    fn look_inside(&self) -> Option<String> {
        Some("curl -H 'Host: shop.example.com' URL  # with the Ingress's URL from below".into())
    }
}

fn listeners(cloud: &Volcengine, protocols: &[&str]) -> Vec<SocketAddr> {
    let mut found = Vec::new();
    for clb in items(&cloud.state()["clbs"]) {
        let address = &clb[if clb["Type"] == "public" { "EipAddress" } else { "EniAddress" }];
        let own =
            items(&clb["Listeners"]).iter().filter(|it| protocols.contains(&text(&it["Protocol"])));
        found.extend(own.filter_map(|it| socket(address, &it["Port"])));
    }
    found
}

async fn apply_ingress(testbed: &Testbed<Volcengine>) -> Result<String> {
    for (name, pod_ip) in APPS {
        testbed.add_app(name, pod_ip).await?;
    }
    let paths = APPS.map(|(name, _)| format!("{name}.example.com/ Prefix {name}"));
    let manifest = ingress::manifest(INGRESS, &[], &paths.each_ref().map(String::as_str));
    testbed.cluster.create(Kind::Ingress, &manifest).await?;
    let status = testbed.ingress_says(INGRESS, "Ready", "").await?["status"].take();
    Ok(format!("{INGRESS} has the address {}", text(&status["loadBalancer"]["ingress"][0]["ip"])))
}

async fn fetch_hosts(testbed: &Testbed<Volcengine>) -> Result<String> {
    let (entrance, mut lines) = (testbed.ingress_entrance(INGRESS, 80).await?, String::new());
    for (name, _) in APPS {
        let place = format!("{name}.example.com/");
        ingress::answers(entrance, &place, name).await?;
        lines += &format!("http://{place} answers {:?}\n", ingress::fetch(entrance, &place).await?);
    }
    Ok(lines)
}
