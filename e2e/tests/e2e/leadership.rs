//! One writer at a time, through stops, crashes and freezes.

use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use crate::fixture::*;

const LEASE: &str = "hawser-lb-controller";
/// Longer than any test waits, so a takeover proves a release. The standby polls just as rarely,
/// so it also proves the watch.
const ENDLESS: &str = "--leader-elect --leader-elect-lease-duration=2h --leader-elect-renew-deadline=1h --leader-elect-retry-period=30m";
const BRIEF: &str = "--leader-elect --leader-elect-lease-duration=4s --leader-elect-renew-deadline=3s --leader-elect-retry-period=200ms";

async fn pair(fixture: &Fixture, flags: &str) -> Result<(Controller, Controller)> {
    let leader = fixture.lb().flags(flags).start().await?;
    leader.says("leading").await?;
    let standby = fixture.lb().flags(flags).start().await?;
    standby.says("standing by").await?;
    Ok((leader, standby))
}

async fn writes_of(controller: &Controller) -> Result<f64> {
    controller.metric(&["hawser_cloud_calls_total", "access=\"write\""]).await
}

#[tokio::test]
async fn each_controller_has_a_lease_of_its_own() -> Result<()> {
    let fixture = Fixture::new(quick()).await?;
    let mut running = Vec::new();
    for name in ["node-controller", "lb-controller", "firewall-controller"] {
        let controller = fixture.launch(name)?.flags("--leader-elect=true").start().await?;
        controller.says("leading").await?;
        fixture
            .sees(Lease, &format!("hawser-{name}"), "/spec/leaseDurationSeconds", json!(15))
            .await?;
        running.push(controller);
    }
    Ok(())
}

#[tokio::test]
async fn sigterm_finishes_the_write_under_way_and_then_hands_over() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let (mut leader, standby) = pair(&fixture, ENDLESS).await?;
    let holder = fixture.cluster.get(Lease, LEASE).await?["spec"]["holderIdentity"].take();
    let reply = CancellationToken::new();
    fixture.fail("POST", BALANCERS, 1, Mishap::HoldReply(reply.clone()));
    fixture.cluster.create(Service, &service("web", &[])).await?;
    until("the create has arrived", || !fixture.writes().is_empty()).await?;

    leader.signal(Signal::TERM)?;
    leader.says("stopping").await?;
    assert_eq!(fixture.cluster.get(Lease, LEASE).await?["spec"]["holderIdentity"], holder);
    assert_eq!(standby.metric(&["leader_election_master_status"]).await?, 0.0);
    reply.cancel();
    assert!(leader.exit().await?.success());
    assert!(leader.log().contains("done: create"));

    standby.says("leading").await?;
    fixture.condition("web", "Ready").await?;
    assert_eq!(standby.metric(&["leader_election_master_status"]).await?, 1.0);
    assert_eq!((fixture.writes().len(), writes_of(&standby).await?), (1, 0.0));
    Ok(())
}

#[tokio::test]
async fn a_standby_takes_over_from_a_leader_that_crashed() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let (mut leader, _standby) = pair(&fixture, BRIEF).await?;
    leader.signal(Signal::KILL)?;
    fixture.serve(&service("web", &[])).await?;
    fixture.sees(Lease, LEASE, "/spec/leaseTransitions", json!(1)).await
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_lease_writes_nothing_and_stands_by() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let (mut frozen, standby) = pair(&fixture, BRIEF).await?;
    // It is frozen between the read and the create that would follow it.
    let reply = CancellationToken::new();
    fixture.fail("GET", "/v2/droplets", 1, Mishap::HoldReply(reply.clone()));
    fixture.cluster.create(Service, &service("web", &[])).await?;
    until("the read has arrived", || {
        fixture.cloud.calls().iter().any(|it| it.path == "/v2/droplets")
    })
    .await?;
    frozen.signal(Signal::STOP)?;
    reply.cancel();
    fixture.condition("web", "Ready").await?;

    frozen.signal(Signal::CONT)?;
    frozen.says("lost the Lease").await?;
    frozen.says("standing by").await?;
    assert_eq!((writes_of(&frozen).await?, fixture.cloud.balancers().len()), (0.0, 1));

    standby.stop().await?;
    fixture.serve(&service("after", &[])).await?;
    assert_eq!(writes_of(&frozen).await?, 1.0);
    Ok(())
}
