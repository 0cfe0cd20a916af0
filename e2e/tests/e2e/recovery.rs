//! Lost replies, crashes and a cloud in trouble.

use std::time::Duration;

use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use crate::scene::*;

#[tokio::test]
async fn a_create_whose_reply_is_lost_or_whose_result_is_hidden_is_sent_once() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    scene.cloud.behave(|it| it.new_stays_hidden = Duration::from_secs(3));
    let _lb = scene.lb().start().await?;
    scene.fail("POST", BALANCERS, 1, Mishap::LoseReply);
    for name in ["lost", "hidden"] {
        scene.serve(&service(name, &[])).await?;
    }
    assert_eq!(scene.writes().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_crash_between_the_create_and_its_record_leaves_one_load_balancer() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    for (name, is_deleted_meanwhile) in [("deleted", true), ("kept", false)] {
        let mut lb = scene.lb().start().await?;
        scene.fail("POST", BALANCERS, 1, Mishap::HoldReply(CancellationToken::new()));
        scene.cluster.create(Service, &service(name, &["name=shop"])).await?;
        until("the create has landed", || scene.cloud.balancers().len() == 1).await?;
        lb.signal(Signal::KILL)?;
        lb.exit().await?;
        if is_deleted_meanwhile {
            scene.cluster.delete(Service, name).await?;
            let _lb = scene.lb().start().await?;
            scene.gone(Service, name).await?;
            assert!(scene.cloud.balancers().is_empty());
        }
    }
    let _lb = scene.lb().start().await?;
    scene.cloud_sees("kept", "/name", json!("shop")).await?;
    assert_eq!(scene.cloud.balancers().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_twin_from_a_create_that_landed_twice_is_deleted_even_after_the_rename() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let balancer = scene.serve(&service("web", &["name=shop"])).await?;
    let name = default_name(&scene.cluster.get(Service, "web").await?);
    for name in [format!("{name}-next"), name] {
        scene.build_by_hand(json!({"name": name}))?;
    }
    until("only the one in use is left", || {
        scene.cloud.balancers() == std::slice::from_ref(&balancer)
    })
    .await
}

#[tokio::test]
async fn a_busy_or_throttling_cloud_is_waited_for_without_a_warning() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    scene.fail("POST", BALANCERS, 4, Mishap::Refuse(429, "slow down"));
    scene.fail("PUT", BALANCERS, 1, Mishap::Refuse(403, "it processes previous actions"));
    assert_eq!(scene.serve(&service("web", &["name=shop"])).await?["name"], "shop");
    assert!(scene.warnings().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_call_that_hangs_for_one_service_delays_no_other() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let stuck = scene.serve(&service("stuck", &[])).await?;
    scene.fail("PUT", &path_of(&stuck), 1, Mishap::HoldReply(CancellationToken::new()));
    scene.annotate("stuck", &["name=slow"]).await?;
    until("the update has arrived", || scene.writes().len() == 2).await?;
    scene.serve(&service("free", &[])).await?;
    assert_eq!(scene.writes().len(), 3, "the update has not timed out yet");
    Ok(())
}
