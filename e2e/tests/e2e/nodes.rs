use std::time::Duration;

use tokio::time::Instant;

use crate::fixture::*;

const HASTY: &str = "--node-deletion-grace=300ms --node-monitor-period=100ms";

fn node_controller(fixture: &Fixture, flags: &str) -> Launch {
    fixture.launch("node-controller").unwrap().flags(flags)
}

async fn count_nodes(fixture: &Fixture) -> Result<usize> {
    Ok(fixture.cluster.list(Node).await?.len())
}

#[tokio::test(start_paused = true)]
async fn two_hundred_joining_nodes_cost_at_most_ten_calls() -> Result<()> {
    let fixture = Fixture::new(Behaviour::default()).await?;
    let droplets: Vec<_> = (1..=204).map(|id| droplet(id, &format!("node-{id}"))).collect();
    droplets.iter().for_each(|droplet| fixture.cloud.put_droplet(droplet.clone()));
    let _controller = node_controller(&fixture, "").start().await?;
    let nodes: Vec<_> = droplets.iter().take(200).map(node_of).collect();
    for group in nodes.chunks(8) {
        futures::future::try_join_all(group.iter().map(|node| fixture.cluster.create(Node, node)))
            .await?;
    }
    eventually(async || {
        let nodes = fixture.cluster.list(Node).await?;
        let untainted: Vec<_> =
            nodes.iter().filter(|node| node["spec"]["taints"].is_null()).collect();
        for node in &untainted {
            let is_whole = node["spec"]["providerID"].is_string()
                && items(&node["status"]["addresses"]).len() == 3;
            assert!(
                is_whole && node["metadata"]["labels"].is_object(),
                "the taint went first: {node}"
            );
        }
        ensure!(untainted.len() == 200, "{} are initialised", untainted.len());
        Ok(())
    })
    .await?;
    println!("calls: {}", fixture.cloud.calls().len());
    assert!(fixture.cloud.calls().len() <= 10);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn finds_a_droplet_that_appears_late_and_one_with_a_gpu() -> Result<()> {
    let fixture = Fixture::new(quick()).await?;
    let (late, mut gpu) = (droplet(1, "late"), droplet(2, "gpu"));
    gpu["size_slug"] = json!("gpu-h100x1-80gb");
    fixture.cloud.put_droplet(gpu.clone());
    let controller = node_controller(&fixture, "").start().await?;
    fixture.cluster.create(Node, &node_of(&late)).await?;
    fixture.cluster.create(Node, &node_of(&gpu)).await?;
    fixture.sees(Node, "gpu", "/spec/providerID", json!("digitalocean://2")).await?;
    assert_eq!(
        fixture.event("late", "InstanceNotFound").await?,
        "no droplet has the name or address late"
    );
    assert_eq!(controller.metric(&["hawser_nodes_uninitialized"]).await?, 1.0);
    fixture.cloud.put_droplet(late);
    fixture.event("late", "Synced").await?;
    fixture.sees(Node, "late", "/spec/taints", Value::Null).await
}

#[tokio::test(start_paused = true)]
async fn follows_a_droplet_that_is_switched_off_and_on_and_gets_a_new_address() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _controller = node_controller(&fixture, HASTY)
        .flags("--node-status-update-frequency=500ms")
        .start()
        .await?;
    fixture.set_ready("node-1", "Unknown").await?;
    let mut stopped = droplet(1, "node-1");
    stopped["status"] = json!("off");
    fixture.cloud.put_droplet(stopped);
    fixture
        .sees(
            Node,
            "node-1",
            "/spec/taints/0/key",
            json!("node.cloudprovider.kubernetes.io/shutdown"),
        )
        .await?;

    let mut moved = droplet(1, "node-1");
    moved["networks"]["v4"][1]["ip_address"] = json!("198.18.9.9");
    fixture.cloud.put_droplet(moved);
    fixture.set_ready("node-1", "True").await?;
    fixture.sees(Node, "node-1", "/spec/taints", Value::Null).await?;
    fixture.sees(Node, "node-1", "/status/addresses/2/address", json!("198.18.9.9")).await
}

#[tokio::test(start_paused = true)]
async fn deletes_a_node_only_after_the_grace_period_and_a_read_by_id() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _controller =
        node_controller(&fixture, "--node-deletion-grace=3s --node-monitor-period=100ms")
            .start()
            .await?;
    fixture.set_ready("node-1", "False").await?;
    let destroyed_at = Instant::now();
    fixture.cloud.destroy_droplet(1);
    fixture.gone(Node, "node-1").await?;
    assert!(destroyed_at.elapsed() >= Duration::from_secs(3));
    assert_eq!(fixture.cloud.calls().last().unwrap().to_string(), "GET /v2/droplets/1 -> 404");
    assert!(fixture.event("node-1", "DeletingNode").await?.contains("digitalocean://1"));
    assert_eq!(count_nodes(&fixture).await?, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_error_or_the_wrong_account_deletes_nothing() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    for node in ["node-1", "node-2"] {
        fixture.set_ready(node, "Unknown").await?;
    }
    for status in [401, 429, 500] {
        fixture.fail("", "/", usize::MAX, Mishap::Refuse(status, "no"));
        node_controller(&fixture, HASTY).spawn()?.reconciles(4).await?;
        fixture.cloud.heal();
    }
    let token = fixture.cluster.folder().join("token");
    std::fs::write(&token, OTHER_ACCOUNTS_TOKEN)?;
    let controller =
        node_controller(&fixture, HASTY).env("DO_ACCESS_TOKEN_FILE", &token).start().await?;
    for node in ["node-1", "node-2"] {
        assert!(fixture.event(node, "NodeDeletionHeldBack").await?.contains("right account"));
    }
    assert_eq!(controller.metric(&["hawser_node_deletions_held_back"]).await?, 2.0);

    std::fs::write(&token, TOKEN)?;
    eventually(async || {
        (controller.metric(&["deletions_held_back"]).await? == 0.0).then_some(()).context("held")
    })
    .await?;
    assert_eq!(count_nodes(&fixture).await?, 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_large_reclaim_is_no_reason_to_hold_back() -> Result<()> {
    let fixture = Fixture::new(Behaviour::default()).await?;
    fixture.join(1..=25).await?;
    for id in 2..=25 {
        fixture.cloud.destroy_droplet(id);
        fixture.set_ready(&format!("node-{id}"), "Unknown").await?;
    }
    let _controller = node_controller(&fixture, "--node-deletion-grace=1s").start().await?;
    eventually(async || {
        (count_nodes(&fixture).await? == 1).then_some(()).context("Nodes are left")
    })
    .await?;
    assert_eq!(fixture.cloud.calls().iter().filter(|call| call.status == 404).count(), 24);
    assert!(fixture.warnings().await?.is_empty());
    Ok(())
}
