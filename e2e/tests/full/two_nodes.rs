//! The Alibaba Cloud overlay, from the first boot to an upgrade that goes wrong.

use std::{collections::BTreeSet, fs, time::Duration};

use cloud_sim::alibaba::{ACCESS_KEY_ID, Alibaba, Behaviour};

use crate::fixture::*;

const ON_BOTH: [&str; 2] = ["node-a shipped", "node-b shipped"];

#[test]
fn a_cluster_boots_on_the_overlay_and_carries_traffic_through_an_upgrade() -> Result<()> {
    isolated(async |isolation| {
        let behaviour =
            Behaviour { health_second: Duration::from_millis(200), ..Behaviour::default() };
        let full = Full::<Alibaba>::boot(isolation, behaviour, &ECS).await?;
        full.run(async |full| {
            the_taints_clear_and_pods_start(full).await.context("booting")?;
            traffic_arrives_without_route_controller(full).await.context("serving")?;
            pods_meet_only_over_routes(full).await.context("routing")?;
            keys_rotate(full).await.context("rotating")?;
            print_usage()?;
            the_others_carry_on_through_an_upgrade(full).await.context("upgrading")?;
            nothing_has_restarted(full).await
        })
        .await
    })
}

async fn the_taints_clear_and_pods_start(full: &Full<Alibaba>) -> Result<()> {
    for node in &ECS {
        web_pod(full, &format!("on-{}", node.name), node.name).await?;
        ensure!(is_uninitialised(full, node).await?);
    }
    prepare_alibaba(full).await?;
    full.install(&json!({
        "resources": ["manifests/overlays/alibaba"],
        "replicas": [{"name": "hawser-route-controller", "count": 0}],
    }))?;
    for controller in ["node-controller", "lb-controller", "firewall-controller"] {
        runs(full, controller, &ON_BOTH).await?;
    }
    for node in &ECS {
        // Only the want of a pod network is left.
        eventually(async || {
            let taints = taints(full, node).await?;
            ensure!(
                !taints.is_empty() && taints.iter().all(|it| it.ends_with("/not-ready")),
                "{taints:?}"
            );
            Ok(())
        })
        .await?;
    }
    full.add_pod_network().await?;
    for pod in ["on-node-a", "on-node-b"] {
        full.sees(Pod, pod, "/status/phase", json!("Running")).await?;
    }
    Ok(())
}

/// With the Local policy no packet has to cross to another Node's pods.
async fn traffic_arrives_without_route_controller(full: &Full<Alibaba>) -> Result<()> {
    for (name, kind) in [("web", "LoadBalancer"), ("node-port", "NodePort")] {
        let mut service = service(name, kind, json!({}));
        service["spec"]["externalTrafficPolicy"] = json!("Local");
        full.cluster.create(Service, &service).await?;
    }
    the_load_balancer_reaches_both_pods(full).await?;
    the_firewall_closes_and_opens(full, &ECS[0]).await
}

async fn the_load_balancer_reaches_both_pods(full: &Full<Alibaba>) -> Result<()> {
    let (frontend, mut seen) = (frontend_of(full, "web").await?, BTreeSet::new());
    eventually(async || {
        seen.insert(full.fetch(OUTSIDE, frontend, "/").await?);
        ensure!(seen.iter().eq(["on-node-a\n", "on-node-b\n"]), "only {seen:?} answered");
        Ok(())
    })
    .await
}

async fn pods_meet_only_over_routes(full: &Full<Alibaba>) -> Result<()> {
    let address = full.cluster.get(Pod, "on-node-b").await?["status"]["podIP"].take();
    let ask = |pod: &str| {
        full.kubectl(&format!(
            "exec {pod} -- /busybox timeout 3 /busybox wget -qO- http://{}:8080",
            text(&address)
        ))
    };
    // So the failure below is the network's, and not the server's or kubectl's.
    ensure!(eventually(async || ask("on-node-b")).await? == "on-node-b\n");
    let refusal = ask("on-node-a").err().context("a pod was reached without a route")?;
    ensure!(refusal.to_string().contains("command terminated with exit code"), "{refusal}");

    full.install(&json!({"resources": ["manifests/overlays/alibaba"]}))?;
    ensure!(eventually(async || ask("on-node-a")).await? == "on-node-b\n");
    ensure!(items(&full.cloud.state()["routes"]).len() == 2);
    runs(full, "route-controller", &ON_BOTH).await?;
    // It is on the pod network, so it too has waited for the routes.
    runs(full, "readiness-gate-webhook", &ON_BOTH).await
}

async fn keys_rotate(full: &Full<Alibaba>) -> Result<()> {
    full.cloud.add_key("sim-token-next-id", "sim-token-next-secret", None);
    put_cloud_config(full, "sim-token-next-id", "sim-token-next-secret")?;
    full.cloud.revoke_key(ACCESS_KEY_ID);
    the_firewall_closes_and_opens(full, &ECS[1]).await
}

async fn the_others_carry_on_through_an_upgrade(full: &Full<Alibaba>) -> Result<()> {
    let others = async || {
        let mut leaders = Vec::new();
        for controller in ["node", "route", "firewall"] {
            let lease = full.cluster.get(Lease, &format!("hawser-{controller}-controller")).await?;
            leaders.push(lease["spec"]["holderIdentity"].clone());
        }
        anyhow::Ok(leaders)
    };
    let before = others().await?;
    upgrade(full, "lb-controller", "next")?;
    the_firewall_closes_and_opens(full, &ECS[0]).await?;
    runs(full, "lb-controller", &["node-a next", "node-b next"]).await?;

    // An image that cannot be pulled stops the rollout, and the replica that is left still works.
    upgrade(full, "lb-controller", "missing")?;
    eventually(async || {
        let pods = json!(pods(full, "app.kubernetes.io/name=lb-controller").await?).to_string();
        pods.contains("ErrImagePull").then_some(()).context("no pull has failed")
    })
    .await?;
    full.cluster.create(Service, &service("second", "LoadBalancer", json!({}))).await?;
    let frontend = frontend_of(full, "second").await?;
    eventually(async || full.fetch(OUTSIDE, frontend, "/").await).await?;

    full.kubectl("-n kube-system rollout undo deployment/hawser-lb-controller --to-revision=1")?;
    the_firewall_closes_and_opens(full, &ECS[1]).await?;
    runs(full, "lb-controller", &ON_BOTH).await?;
    the_load_balancer_reaches_both_pods(full).await?;
    ensure!(others().await? == before, "another controller changed its leader");
    Ok(())
}

/// The figures behind the manifests' resource requests. The kubelet's own leave out a binary's
/// pages when they were cached by its import.
fn print_usage() -> Result<()> {
    let controllers = e2e::manifests::folders_in("controllers")?;
    for process in fs::read_dir("/proc")? {
        let process = process?.path();
        let read = |file: &str| fs::read_to_string(process.join(file)).unwrap_or_default();
        let (command, status, stat) = (read("cmdline"), read("status"), read("stat"));
        if let Some(name) = controllers.iter().find(|it| command.starts_with(&format!("/{it}\0"))) {
            let peak = status.lines().find_map(|it| it.strip_prefix("VmHWM:")).unwrap_or_default();
            let ticks: u64 = stat.split(' ').skip(13).take(2).flat_map(str::parse::<u64>).sum();
            println!("{name}: peak {} resident, {} ms of CPU", peak.trim(), ticks * 10);
        }
    }
    Ok(())
}
