//! Lost replies, crashes and a cloud in trouble.

use std::time::Duration;

use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_create_whose_reply_is_lost_or_whose_result_is_hidden_is_sent_once() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    fixture.cloud.behave(|it| it.new_stays_hidden = Duration::from_secs(3));
    let _lb = fixture.lb().start().await?;
    fixture.fail("POST", BALANCERS, 1, Mishap::LoseReply);
    for name in ["lost", "hidden"] {
        fixture.serve(&service(name, &[])).await?;
    }
    assert_eq!(fixture.writes().len(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_crash_between_the_create_and_its_record_leaves_one_load_balancer() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    for (name, is_deleted_meanwhile) in [("deleted", true), ("kept", false)] {
        let mut lb = fixture.lb().start().await?;
        fixture.fail("POST", BALANCERS, 1, Mishap::HoldReply(CancellationToken::new()));
        fixture.cluster.create(Service, &service(name, &["name=shop"])).await?;
        until("the create has landed", || fixture.cloud.balancers().len() == 1).await?;
        lb.signal(Signal::KILL)?;
        lb.exit().await?;
        if is_deleted_meanwhile {
            fixture.cluster.delete(Service, name).await?;
            let _lb = fixture.lb().start().await?;
            fixture.gone(Service, name).await?;
            assert!(fixture.cloud.balancers().is_empty());
        }
    }
    let _lb = fixture.lb().start().await?;
    fixture.cloud_sees("kept", "/name", json!("shop")).await?;
    assert_eq!(fixture.cloud.balancers().len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_twin_from_a_create_that_landed_twice_is_deleted_even_after_the_rename() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let balancer = fixture.serve(&service("web", &["name=shop"])).await?;
    let name = default_name(&fixture.cluster.get(Service, "web").await?);
    for name in [format!("{name}-next"), name] {
        fixture.build_by_hand(json!({"name": name}))?;
    }
    until("only the one in use is left", || {
        fixture.cloud.balancers() == std::slice::from_ref(&balancer)
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn a_busy_or_throttling_cloud_is_waited_for_without_a_warning() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    fixture.fail("POST", BALANCERS, 4, Mishap::Refuse(429, "slow down"));
    fixture.fail("PUT", BALANCERS, 1, Mishap::Refuse(403, "it processes previous actions"));
    assert_eq!(fixture.serve(&service("web", &["name=shop"])).await?["name"], "shop");
    assert!(fixture.warnings().await?.is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_for_one_service_delays_no_other() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let stuck = fixture.serve(&service("stuck", &[])).await?;
    fixture.fail("PUT", &path_of(&stuck), 1, Mishap::HoldReply(CancellationToken::new()));
    fixture.annotate("stuck", &["name=slow"]).await?;
    until("the update has arrived", || fixture.writes().len() == 2).await?;
    fixture.serve(&service("free", &[])).await?;
    assert_eq!(fixture.writes().len(), 3, "the update has not timed out yet");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_new_service_gets_its_address_while_writes_to_all_others_hang() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let lb = fixture.lb().flags("--drift-period=1h --concurrent-service-syncs=2").start().await?;
    let names = ["a", "b", "c", "d"];
    for name in names {
        fixture.serve(&service(name, &["type=REGIONAL"])).await?;
    }
    let (replies, before) = (tokio_util::sync::CancellationToken::new(), fixture.writes().len());
    fixture.fail("PUT", BALANCERS, usize::MAX, Mishap::HoldReply(replies.clone()));
    for name in names {
        fixture.annotate(name, &["http-idle-timeout-seconds=90"]).await?;
    }
    until("every edit hangs", || fixture.writes().len() >= before + names.len()).await?;
    fixture.serve(&service("new", &[])).await?;
    let timed_out = lb.metric(&["hawser_cloud_calls_total", "outcome_unknown"]).await?;
    replies.cancel();
    assert_eq!(timed_out, 0.0, "it waited for a call to time out");
    Ok(())
}
