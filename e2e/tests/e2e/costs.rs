//! The call counts of the benchmark's scenarios. Times and memory stay in the benchmark.

use anyhow::{Result, ensure};
use cloud_sim::{alibaba::Alibaba, digitalocean::DigitalOcean};
use e2e::{
    Kind, Testbed,
    bench::{Arena, Contender, Sample, Venue},
    eventually,
};
use serde_json::json;
use tokio::time::Instant;

use crate::checked::Checked;

/// Polls are paced by the clock. So a slow machine, which takes longer than `usual_seconds`, may
/// make `each_second` more calls for each second more.
#[track_caller]
fn costs_at_most(sample: &Sample, calls: usize, usual_seconds: f64, each_second: f64) {
    let overtime = (sample.seconds.unwrap() - usual_seconds).max(0.0);
    assert!(sample.calls() <= calls + (overtime * each_second).ceil() as usize, "{sample:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn digitalocean_is_called_no_more_than_the_benchmark_allows() -> Result<()> {
    let testbed = Checked::<DigitalOcean>::new(DigitalOcean::behaviour(false)).await?;
    let nodes = testbed.cloud.buy(1..=204);
    let mut arena = Arena::without_sweeps(&testbed).await?;
    costs_at_most(&arena.join(&nodes[..200]).await?, 10, 10.0, 0.2);
    // The firewall is read, checked against the load balancers and written after each pause.
    costs_at_most(&arena.serve(50).await?, 65, 3.5, 6.0);
    costs_at_most(&arena.one_more_node(201).await?, 55, 0.2, 4.0);
    let restart = arena.restart().await?;
    assert!(restart.reads <= 10 && restart.writes + restart.kubernetes_writes == 0, "{restart:#?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_digitalocean_is_called_no_more_than_the_benchmark_allows() -> Result<()> {
    // Each period is a tenth of its default, and the quota is raised so that none is stretched.
    const HASTY: &str =
        "--node-monitor-period=500ms --node-status-update-frequency=30s --drift-period=6s";
    const THREE_MINUTES: f64 = 18.0;
    let testbed = Checked::<DigitalOcean>::new(DigitalOcean::behaviour(true)).await?;
    let nodes = testbed.cloud.buy(1..=204);
    let arena = Arena::enter(&testbed, Contender::Hawser).await?;
    arena.join(&nodes[..200]).await?;
    arena.serve(50).await?;
    arena.leave().await?;

    let mut crew = Vec::new();
    for name in DigitalOcean::CONTROLLERS {
        crew.push(DigitalOcean::hawser(&testbed, name)?.flags(HASTY).start().await?);
    }
    let (began, known) = (Instant::now(), testbed.cloud.calls().len());
    for number in 1..=20 {
        testbed.set_ready(&format!("node-{number}"), "False").await?;
    }
    eventually(async || {
        let reconciles = crew[1].metric(&["hawser_reconciles_total"]).await?;
        ensure!(
            reconciles >= 4.0 * 50.0,
            "lb-controller has not swept three times since its start"
        );
        Ok(())
    })
    .await?;
    let calls = testbed.cloud.calls_after(known);
    let allowed = 40.0 * (began.elapsed().as_secs_f64() / THREE_MINUTES).max(1.0);
    assert!(calls.len() as f64 <= allowed && !calls.iter().any(|it| it.is_write()), "{calls:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn alibaba_is_called_no_more_than_the_benchmark_allows() -> Result<()> {
    let testbed = Checked::<Alibaba>::new(Alibaba::behaviour(false)).await?;
    testbed.cloud.behave(|it| it.takes_vendors_sizes = false);
    let nodes = testbed.cloud.buy(1..=200);
    let mut arena = Arena::without_sweeps(&testbed).await?;
    costs_at_most(&arena.join(&nodes).await?, 230, 1.5, 10.0);
    // An instance, a group, five batches of backends, a listener and its start.
    assert_eq!(arena.serve_pods(10, 100).await?.writes, 10 * 9);
    let change = arena.one_more_pod(1, 100).await?;
    assert!(change.reads <= 3 && change.writes == 1, "{change:#?}");
    // Three for each CLB, and lists.
    let restart = arena.restart().await?;
    assert!(restart.reads <= 10 * 4 + 12 && restart.writes == 0, "{restart:#?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn heartbeats_cause_no_reconcile() -> Result<()> {
    let testbed = Checked::<Alibaba>::new(Alibaba::behaviour(false)).await?;
    let arena = Arena::without_sweeps(&testbed).await?;
    arena.join(&testbed.cloud.buy(1..=5)).await?;
    arena.serve(2).await?;
    let before = arena.metric("hawser_reconciles_total").await?;
    for second in 0..40 {
        beat(&testbed, second % 5 + 1, second).await?;
    }
    // Watches keep their order, so once this has had its reconciles, the heartbeats have been seen.
    // It concerns lb-controller alone, which looks at both Services.
    let label = json!({"metadata": {"labels": {"example.com/pool": "blue"}}});
    testbed.cluster.patch(Kind::Node, "node-1", label).await?;
    let after = eventually(async || {
        let now = arena.metric("hawser_reconciles_total").await?;
        ensure!(now >= before + 2.0, "the label has not been seen");
        Ok(now)
    });
    assert_eq!(after.await?, before + 2.0);
    Ok(())
}

async fn beat(testbed: &Testbed<Alibaba>, node: u8, second: u8) -> Result<()> {
    let mut node = testbed.cluster.get(Kind::Node, &format!("node-{node}")).await?;
    for condition in node["status"]["conditions"].as_array_mut().unwrap() {
        condition["lastHeartbeatTime"] = json!(format!("2030-01-01T00:00:{second:02}Z"));
    }
    node["status"]["images"] = json!([{"names": [format!("image-{second}")]}]);
    let status = format!("{}/status", node["metadata"]["name"].as_str().unwrap());
    testbed.cluster.replace(Kind::Node, &status, &node).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_services_leaves_the_other_controllers_their_share_of_the_real_limit()
-> Result<()> {
    let testbed = Checked::<DigitalOcean>::new(Default::default()).await?;
    let arena = Arena::enter(&testbed, Contender::Hawser).await?;
    arena.join(&testbed.cloud.buy(1..=3)).await?;
    // More than the account may call in a minute.
    let ports = json!([{"port": 80}]);
    let service = |number| json!({"metadata": {"name": format!("web-{number}")}, "spec": {"type": "LoadBalancer", "ports": ports}});
    testbed.cluster.create_all(Kind::Service, &Vec::from_iter((1..=260).map(service))).await?;
    eventually(async || {
        ensure!(arena.metric("by=\"budget\"").await? > 0.0, "no share is used up yet");
        Ok(())
    })
    .await?;

    testbed.cluster.create_all(Kind::Node, &testbed.cloud.buy(4..=4)).await?;
    testbed.sees(Kind::Node, "node-4", "/spec/providerID", json!("digitalocean://4")).await?;
    assert!(testbed.cloud.balancers().len() < 260, "the Node waited for the whole burst");
    let refused =
        Vec::from_iter(testbed.cloud.calls().into_iter().filter(|call| call.status == 429));
    assert!(refused.is_empty(), "{refused:?}");
    Ok(())
}
