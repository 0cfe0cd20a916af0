//! The DigitalOcean overlay on one Node.

use std::{net::Ipv4Addr, time::Duration};

use cloud_sim::digitalocean::{Behaviour, DigitalOcean, TOKEN, droplet};

use crate::fixture::*;

const ONLY: Machine =
    Machine { name: "only", address: Ipv4Addr::new(10, 0, 1, 1), provider_id: None };
const CONTROLLERS: [&str; 3] = ["node-controller", "lb-controller", "firewall-controller"];

#[test]
fn one_node_boots_on_the_vendors_secret_and_upgrades_without_a_deadlock() -> Result<()> {
    isolated(async |isolation| {
        let behaviour =
            Behaviour { health_second: Duration::from_millis(100), ..Behaviour::default() };
        let full = Full::<DigitalOcean>::boot(isolation, behaviour, &[ONLY]).await?;
        full.run(async |full| {
            it_boots_once_the_token_is_right(full).await.context("booting")?;
            for controller in CONTROLLERS {
                upgrade(full, controller, "next")?;
            }
            for controller in CONTROLLERS {
                runs(full, controller, &["only next"]).await?;
            }
            it_serves(full).await.context("serving after the upgrade")?;
            nothing_has_restarted(full).await
        })
        .await
    })
}

async fn it_boots_once_the_token_is_right(full: &Full<DigitalOcean>) -> Result<()> {
    let mut droplet = droplet(1, ONLY.name);
    droplet["networks"]["v4"][0]["ip_address"] = json!(ONLY.address);
    full.cloud.put_droplet(droplet);
    full.cloud.forward()?;
    let firewall = json!({"PUBLIC_ACCESS_FIREWALL_NAME": "nodes", "PUBLIC_ACCESS_FIREWALL_TAGS": "k8s-worker"});
    full.configure(full.cloud.url(), firewall).await?;
    full.put_secret("digitalocean", "access-token", "sim-token-that-was-revoked")?;
    full.install(&json!({"resources": ["manifests/overlays/digitalocean"]}))?;
    full.event(ONLY.name, "NodeNotInitialized").await?;
    ensure!(is_uninitialised(full, &ONLY).await?);

    full.put_secret("digitalocean", "access-token", TOKEN)?;
    full.sees(Node, ONLY.name, "/spec/providerID", json!("digitalocean://1")).await?;
    for controller in CONTROLLERS {
        runs(full, controller, &["only shipped"]).await?;
    }
    nothing_has_restarted(full).await?;
    full.add_pod_network().await?;
    web_pod(full, "web", ONLY.name).await
}

async fn it_serves(full: &Full<DigitalOcean>) -> Result<()> {
    let regional = json!({"service.beta.kubernetes.io/do-loadbalancer-type": "REGIONAL"});
    full.cluster.create(Service, &service("web", "LoadBalancer", regional)).await?;
    full.cluster.create(Service, &service("node-port", "NodePort", json!({}))).await?;
    let frontend = frontend_of(full, "web").await?;
    ensure!(eventually(async || full.fetch(OUTSIDE, frontend, "/").await).await? == "web\n");
    the_firewall_closes_and_opens(full, &ONLY).await?;
    // Each new pod has taken over the address that it waited for.
    for port in [10271, 10273, 10274] {
        eventually(async || full.fetch(GATEWAY, (ONLY.address, port).into(), "/readyz").await)
            .await?;
    }
    Ok(())
}
