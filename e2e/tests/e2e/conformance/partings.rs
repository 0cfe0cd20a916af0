//! How a Service leaves a load balancer on every cloud: by a replacement, or by retaining it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use cloud_sim::Mishap;
use e2e::{Kind::*, World, eventually, text};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Balancer, Subject, life_cycles::join};
use crate::{checked::Checked, scene::annotations};

pub(super) async fn annotate<C: Subject>(world: &World<C>, pairs: &[&str]) -> Result<Value> {
    let patch = json!({"metadata": {"annotations": annotations(pairs)}});
    world.cluster.patch(Service, "web", patch).await
}

async fn serve<C: Subject>(world: &World<C>, pairs: &[&str]) -> Result<Balancer> {
    world.cluster.create(Service, &crate::scene::service("web", pairs)).await?;
    world.condition("web", "Ready").await?;
    published(world).await
}

/// The load balancer at the Service's address, which must be whole.
pub(super) async fn published<C: Subject>(world: &World<C>) -> Result<Balancer> {
    let status = world.cluster.get(Service, "web").await?["status"].take();
    let (address, all) =
        (text(&status["loadBalancer"]["ingress"][0]["ip"]), world.cloud.balancers());
    let found = all.iter().find(|it| it.address == address && !address.is_empty());
    let whole = found.filter(|it| it.ports == [80].into() && !it.backends.is_empty());
    whole.cloned().with_context(|| format!("{address:?} does not serve; there are {all:?}"))
}

pub(super) async fn is_settled<C: Subject>(world: &World<C>) -> Result<bool> {
    let service = world.cluster.get(Service, "web").await?;
    let record = text(&service["metadata"]["annotations"]["hawser/applied"]);
    let is_ready = service["status"]["conditions"][0]["reason"] == "Ready";
    Ok(is_ready && record.contains("fingerprint") && !record.contains("replaces"))
}

pub(super) async fn replacement_and_retention<C: Subject>() -> Result<()> {
    let world = Checked::<C>::new(C::quick()).await?;
    let lb = || anyhow::Ok(C::launch(&world, "lb-controller")?.flags("--drift-period=200ms"));
    let node_controller = C::launch(&world, "node-controller")?.start().await?;
    join(&world, 1).await?;
    node_controller.stop().await?;
    let controller = lb()?.start().await?;
    let old = serve(&world, C::UNPROTECTED).await?;
    eventually(async || is_settled(&world).await?.then_some(()).context("not applied")).await?;
    controller.stop().await?;

    // Every write lands and gets no answer, and the controller is killed after each.
    let replies = CancellationToken::new();
    for method in ["POST", "PUT", "DELETE"] {
        world.fail(method, "/", usize::MAX, Mishap::HoldReply(replies.clone()));
    }
    annotate(&world, &[C::FIXED_EDIT, "hawser/allow-replace=true"]).await?;
    let (mut seen, mut crashes) = (BTreeSet::new(), 0);
    loop {
        let (writes, doomed) = (world.writes().len(), lb()?.spawn()?);
        let is_done = eventually(async || {
            let is_done = published(&world).await?.id != old.id && is_settled(&world).await?;
            ensure!(is_done || world.writes().len() > writes, "it is stuck: {:?}", world.writes());
            Ok(is_done)
        })
        .await?;
        drop(doomed);
        published(&world).await.with_context(|| format!("after {:?}", world.writes()))?;
        seen.extend(world.cloud.balancers().into_iter().map(|it| it.id));
        if is_done {
            break;
        }
        crashes += 1;
        ensure!(crashes < 30, "it does not end: {:?}", world.writes());
    }
    replies.cancel();
    let new = published(&world).await?;
    assert!(crashes >= 2, "{:?}", world.writes());
    assert_eq!(seen, [old.id, new.id.clone()].into());
    assert_eq!(world.cloud.balancers(), [Balancer { name: old.name, ..new.clone() }]);

    // The tag comes with the annotation, since a Service can go without its finalizer.
    let controller = lb()?.start().await?;
    for (pair, is_tagged) in [("hawser/retain=true", true), ("hawser/retain", false)] {
        annotate(&world, &[pair]).await?;
        e2e::until(pair, || world.cloud.has_retained() == is_tagged).await?;
    }
    annotate(&world, &["hawser/retain=ture"]).await?;
    world.condition("web", "InvalidSettings").await?;
    e2e::until("an invalid Service has the tag too", || world.cloud.has_retained()).await?;
    world.remove(Service, "web").await?;
    assert!(world.event("web", "LoadBalancerRetained").await?.contains(&new.id));
    let [kept] = &world.cloud.balancers()[..] else { anyhow::bail!("{:?}", world.writes()) };
    assert_eq!((&kept.address, kept.backends.len()), (&new.address, 0));
    assert!(world.cloud.has_retained());
    controller.stop().await?;

    let _elsewhere = C::launch_as_other_cluster(&world)?.start().await?;
    let claim = C::claim(&new.id);
    let pairs: Vec<_> = claim.iter().map(String::as_str).chain([C::FIXED_EDIT]).collect();
    assert_eq!(serve(&world, &pairs).await?.address, new.address);
    assert_eq!(world.cloud.balancers().len(), 1);
    Ok(())
}
