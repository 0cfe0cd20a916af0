//! What is particular to a replacement on DigitalOcean. The order is in the conformance suite.

use std::time::Duration;

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn the_old_one_serves_on_while_the_new_one_cannot_be_made_or_is_taken_back() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let firewall =
        fixture.launch("firewall-controller")?.env("PUBLIC_ACCESS_FIREWALL_NAME", "nodes");
    let firewall = firewall.env("PUBLIC_ACCESS_FIREWALL_TAGS", "k8s-worker");
    let firewall = firewall.flags("--drift-period=100ms").start().await?;
    let old = fixture.serve(&service("web", &["name=shop"])).await?;
    fixture.annotate("web", &[&consent(text(&old["id"]))]).await?;
    let address = "/status/loadBalancer/ingress/0/ip";

    fixture.cloud.behave(|it| it.provisioning = Duration::from_secs(3600));
    fixture.fail("POST", BALANCERS, 2, Mishap::Refuse(422, "no more load balancers"));
    fixture.annotate("web", &["network=INTERNAL"]).await?;
    assert!(fixture.event("web", "SyncLoadBalancerFailed").await?.contains("no more"));
    until("there are two", || fixture.cloud.balancers().len() == 2).await?;
    fixture.condition("web", "Provisioning").await?;
    firewall.reconciles(3).await?;
    assert!(permissions(&fixture.cloud.firewalls()[0]).contains("tcp/80 0.0.0.0/0"));
    assert_eq!(fixture.cluster.get(Service, "web").await?.pointer(address), Some(&old["ip"]));

    fixture.annotate("web", &["network"]).await?;
    fixture.condition("web", "Ready").await?;
    assert_eq!(fixture.cloud.balancers(), std::slice::from_ref(&old));
    assert_eq!(fixture.balancer_of("web").await?, old);

    // A Service that goes in the middle takes both along, though the old one has lost its UID name.
    fixture.annotate("web", &["network=INTERNAL"]).await?;
    until("there are two", || fixture.cloud.balancers().len() == 2).await?;
    fixture.remove(Service, "web").await?;
    assert!(fixture.cloud.balancers().is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_the_id_keeps_the_address_until_there_is_consent() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let retained = fixture.serve(&service("gone", &["hawser/retain=true"])).await?;
    fixture.remove(Service, "gone").await?;
    let own = fixture.serve(&service("web", &[])).await?;
    let (address, writes) = ("/status/loadBalancer/ingress/0/ip", fixture.writes());
    fixture.annotate("web", &[&pointing_at(&retained)]).await?;
    let held = fixture.condition("web", "ReplacementNeeded").await?;
    assert_eq!((held.pointer(address), fixture.writes()), (Some(&own["ip"]), writes));

    fixture.annotate("web", &[&consent(text(&own["id"]))]).await?;
    fixture.event("web", "ReplacementEnded").await?;
    fixture.sees(Service, "web", address, retained["ip"].clone()).await?;
    assert_eq!(fixture.cloud.balancers().len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn by_default_the_old_one_serves_for_ten_minutes_across_restarts() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let lb =
        || fixture.lb().without_env("HAWSER_REPLACE_OVERLAP").flags("--drift-period=1h").start();
    let first = lb().await?;
    let old = fixture.serve(&service("web", &[])).await?;
    fixture.annotate("web", &["network=INTERNAL", &consent(text(&old["id"]))]).await?;
    eventually(async || {
        let service = fixture.condition("web", "Ready").await?;
        ensure!(message(&service).contains("serves until"), "{service}");
        Ok(())
    })
    .await?;
    let published = tokio::time::Instant::now();
    tokio::time::sleep(Duration::from_secs(300)).await;
    drop(first);
    let _lb = lb().await?;
    fixture.join([3]).await?;
    let members = || {
        fixture
            .cloud
            .balancers()
            .iter()
            .map(|it| items(&it["droplet_ids"]).len())
            .collect::<Vec<_>>()
    };
    until("both have the new Node", || members() == [3, 3]).await?;
    e2e::within(Duration::from_secs(400), async || {
        (members().len() == 1).then_some(()).context("there are two")
    })
    .await?;
    assert!((595..605).contains(&published.elapsed().as_secs()), "{:?}", published.elapsed());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn consent_that_is_withdrawn_in_time_keeps_the_address() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let old = fixture.serve(&service("web", &[])).await?;
    fixture.annotate("web", &[&consent(text(&old["id"]))]).await?;
    let address = "/status/loadBalancer/ingress/0/ip";
    fixture.cloud.behave(|it| it.provisioning = Duration::from_secs(5));
    fixture.annotate("web", &["network=INTERNAL"]).await?;
    until("there are two", || fixture.cloud.balancers().len() == 2).await?;
    // The controller cannot see the new one turn active until the consent has gone.
    fixture.fail("GET", BALANCERS, usize::MAX, Mishap::Refuse(500, "down"));
    eventually(async || {
        let service = fixture.cluster.get(Service, "web").await?;
        text(&service["metadata"]["annotations"]["hawser/applied"])
            .contains("replaces")
            .then_some(())
            .context("it is not recorded")
    })
    .await?;
    fixture.annotate("web", &["hawser/allow-replace"]).await?;
    fixture.cloud.heal();
    let held = fixture.condition("web", "ReplacementNeeded").await?;
    assert!(message(&held).contains("withdrawn"), "{}", message(&held));
    assert_eq!((held.pointer(address), fixture.cloud.balancers().len()), (Some(&old["ip"]), 2));

    fixture.annotate("web", &["network"]).await?;
    fixture.condition("web", "Ready").await?;
    assert_eq!(fixture.cloud.balancers(), [old]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_successor_gets_its_lasting_name_also_where_drift_is_only_reported() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().flags("--drift=report").start().await?;
    let old = fixture.serve(&service("web", &["name=shop"])).await?;
    fixture.annotate("web", &["network=INTERNAL", &consent(text(&old["id"]))]).await?;
    fixture.event("web", "ReplacementEnded").await?;
    until("it is renamed", || fixture.cloud.balancers()[0]["name"] == "shop").await?;
    fixture.condition("web", "Ready").await?;
    let warnings = fixture.warnings().await?;
    assert!(!warnings.iter().any(|it| it.starts_with("Drift")), "{warnings:?}");
    Ok(())
}
