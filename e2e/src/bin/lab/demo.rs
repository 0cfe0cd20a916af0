//! The controllers at work, from joining Nodes to a page fetched through a load balancer.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use cloud_sim::{
    Transport,
    digitalocean::{Behaviour, TOKEN, droplet},
};
use e2e::{Kind, World, assets::Sources, eventually, items, node_of, text, until, web};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::progress::Stage;

const NODES: u16 = 3;

pub(crate) fn run(keep: bool) -> Result<()> {
    let stage = Stage::begin("Finding etcd and kube-apiserver");
    let assets = Sources::from_environment()?.resolve(&|step| stage.note(step))?;
    stage.end("");
    tokio::runtime::Runtime::new()?.block_on(async {
        let [mut interrupt, mut terminate, mut hangup] = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        // Dropping the demo ends its processes and deletes its files.
        let result = tokio::select! {
            biased;
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => return Ok(()),
            result = demo(&assets, keep) => result,
        };
        println!("Stopped everything, and deleted its files.");
        result
    })
}

async fn demo(assets: &e2e::assets::Assets, keep: bool) -> Result<()> {
    let stage = Stage::begin("Starting the API server and a simulated DigitalOcean");
    let behaviour = Behaviour { health_second: Duration::from_millis(100), ..Behaviour::default() };
    let world: World = World::start_with(assets, behaviour).await?;
    stage.end("");

    let stage = Stage::begin("Starting node-controller, lb-controller and firewall-controller");
    let droplets: Vec<_> = (1..=NODES).map(|id| droplet(id, &format!("worker-{id}"))).collect();
    droplets.iter().for_each(|droplet| world.cloud.put_droplet(droplet.clone()));
    let mut controllers = Vec::new();
    for (name, period) in
        [("node-controller", "60s"), ("lb-controller", "5s"), ("firewall-controller", "60s")]
    {
        let launch = world.launch(name)?.flags(&format!("--leader-elect --drift-period={period}"));
        let launch = launch
            .env("PUBLIC_ACCESS_FIREWALL_NAME", "demo")
            .env("PUBLIC_ACCESS_FIREWALL_TAGS", "k8s-worker");
        controllers.push(launch.start().await?);
    }
    stage.end("");

    let story = async {
        Stage::run("Joining three Nodes", join(&world, &droplets)).await?;
        Stage::run("Applying a Service of type LoadBalancer", apply(&world)).await?;
        Stage::run("Fetching a page through the load balancer", fetch(&world)).await?;
        Stage::run("Moving its listener to port 8080 in the cloud's console", tamper(&world))
            .await?;
        if keep {
            return stay(&world).await;
        }
        Stage::run("Deleting the Service", delete(&world)).await
    };
    story.await.inspect_err(|_| eprintln!("{}", world.last_words()))
}

async fn join(world: &World, droplets: &[Value]) -> Result<String> {
    for droplet in droplets {
        world.run_pods_on(droplet).await?;
        world.cluster.create(Kind::Node, &node_of(droplet)).await?;
    }
    eventually(async || {
        let nodes = world.cluster.list(Kind::Node).await?;
        ensure!(
            nodes.iter().all(|node| items(&node["spec"]["taints"]).is_empty()),
            "a Node is still tainted"
        );
        let line = |node: &Value| {
            let addresses: Vec<_> =
                items(&node["status"]["addresses"]).iter().map(|it| text(&it["address"])).collect();
            format!("{} is {}\n", addresses.join(", "), text(&node["spec"]["providerID"]))
        };
        Ok(nodes.iter().map(line).collect())
    })
    .await
}

async fn apply(world: &World) -> Result<String> {
    let service = json!({"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
    world.cluster.create(Kind::Service, &service).await?;
    let service = world.condition("web", "Ready").await?;
    until("the firewall opens port 80", || open_ports(world).contains("80")).await?;
    let address = text(&service["status"]["loadBalancer"]["ingress"][0]["ip"]);
    let ports = Vec::from_iter(open_ports(world)).join(" and ");
    Ok(format!("web has the address {address}\nthe firewall has opened ports {ports}"))
}

async fn fetch(world: &World) -> Result<String> {
    let entrance = entrance(world, &world.balancer_of("web").await?, Transport::Tcp, 80).await?;
    let mut pages = BTreeSet::new();
    eventually(async || {
        pages.insert(web::get(entrance, "/").await?.1);
        ensure!(pages.len() == usize::from(NODES), "only {} Nodes have answered", pages.len());
        Ok(())
    })
    .await?;
    Ok(pages.into_iter().collect())
}

async fn tamper(world: &World) -> Result<String> {
    let id = world.balancer_of("web").await?["id"].take();
    world
        .cloud
        .edit_balancer(text(&id), |it| it["forwarding_rules"][0]["entry_port"] = json!(8080))?;
    let event = world.event("web", "DriftRepaired").await?;
    fetch(world).await?;
    Ok(format!("Event on web: {event}\nport 80 serves again"))
}

async fn delete(world: &World) -> Result<String> {
    world.cluster.delete(Kind::Service, "web").await?;
    until("the load balancer and its ports are gone", || {
        world.cloud.balancers().is_empty() && open_ports(world).is_empty()
    })
    .await?;
    Ok(format!(
        "its load balancer is gone and its ports are closed\nall this took {} calls to the cloud",
        world.cloud.calls().len()
    ))
}

/// Prints where each listener can be reached, as it appears.
async fn stay(world: &World) -> Result<()> {
    println!("\nEverything keeps running until Ctrl-C. In another terminal:\n");
    println!("export KUBECONFIG={}", world.cluster.kubeconfig().display());
    println!("kubectl create service loadbalancer mine --tcp=443");
    println!("curl -H 'Authorization: Bearer {TOKEN}' {}v2/load_balancers", world.cloud.url());
    println!(
        "\nLogs are in {}. No pods run: each Node answers on every TCP port.\n",
        world.cluster.folder().display()
    );
    let mut announced = BTreeSet::new();
    loop {
        for balancer in world.cloud.balancers().iter().filter(|it| it["status"] == "active") {
            let is_forwarded =
                |rule: &&Value| rule["entry_protocol"] != "udp" && rule["certificate_id"] == "";
            for rule in items(&balancer["forwarding_rules"]).iter().filter(is_forwarded) {
                let port = u16::try_from(rule["entry_port"].as_u64().unwrap_or_default())?;
                let address = format!("{}:{port}", text(&balancer["ip"]));
                if announced.insert(address.clone()) {
                    println!(
                        "{address} is at http://{}/",
                        entrance(world, balancer, Transport::Tcp, port).await?
                    );
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn entrance(
    world: &World,
    balancer: &Value,
    transport: Transport,
    port: u16,
) -> Result<SocketAddr> {
    let address = text(&balancer["ip"]).parse().context("the load balancer has no address")?;
    Ok(world.cloud.traffic().entrance(address, transport, port).await?)
}

fn open_ports(world: &World) -> BTreeSet<String> {
    let firewalls = world.cloud.firewalls();
    firewalls
        .iter()
        .flat_map(|it| items(&it["inbound_rules"]))
        .map(|rule| text(&rule["ports"]).to_owned())
        .collect()
}
