//! Watches that break, expire, lag or fall silent.

use anyhow::Result;
use cloud_sim::{digitalocean::DigitalOcean, volcengine::Volcengine};
use e2e::{
    Kind::*,
    proxy::{Proxy, Symptom},
    until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::fleet::{BRIEF_LEASE, Batch, Fleet, HASTY_NODES, node};
use crate::{checked::Checked, conformance::Subject};

#[tokio::test]
async fn what_happens_during_a_restart_or_behind_an_expired_watch_is_caught_up() -> Result<()> {
    let testbed = Checked::<Volcengine>::new(Volcengine::quick()).await?;
    let proxy = Proxy::start(&testbed.cluster).await?;
    let (stays, second) = (Batch::create(&testbed, 1).await?, Batch::create(&testbed, 2).await?);
    let fleet = Fleet::start(&testbed, &format!("{BRIEF_LEASE} {}", proxy.flag())).await?;
    stays.is_served(&testbed).await?;
    second.is_served(&testbed).await?;

    proxy.show(Symptom::Lagging);
    second.delete(&testbed).await?;
    let third = Batch::create(&testbed, 3).await?;
    proxy.expire_watches();
    fleet.all_say("the proxy says 410").await?;
    proxy.show(Symptom::None);
    second.is_gone(&testbed).await?;
    third.is_served(&testbed).await?;

    // A server that starts is not ready at first, and then knows no earlier version.
    proxy.show(Symptom::Down);
    third.delete(&testbed).await?;
    fleet.all_say("cannot renew the Lease").await?;
    proxy.show(Symptom::Refusing(503));
    fleet.all_say("the proxy says 503").await?;
    proxy.expire_watches();
    proxy.show(Symptom::None);
    third.is_gone(&testbed).await?;
    stays.is_served(&testbed).await?;
    assert_eq!(testbed.cloud.balancers().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_stale_cache_undoes_nothing_that_another_leader_did() -> Result<()> {
    let testbed = Checked::<Volcengine>::new(Volcengine::quick()).await?;
    let proxy = Proxy::start(&testbed.cluster).await?;
    let (stays, goes) = (Batch::create(&testbed, 1).await?, Batch::create(&testbed, 2).await?);
    let other = Fleet::start(&testbed, "").await?;
    stays.is_served(&testbed).await?;
    goes.is_served(&testbed).await?;
    testbed.set_ready(&goes.machine.name, "Unknown").await?;
    let mut stale = Fleet::start(&testbed, &proxy.flag()).await?;
    stale.reconciles(2).await?;
    proxy.show(Symptom::Lagging);
    stale.signal(Signal::STOP)?;

    // One Node comes back under its name on a new instance, and the old instance goes.
    goes.delete(&testbed).await?;
    goes.is_gone(&testbed).await?;
    let mut reborn = testbed.cloud.buy(4);
    reborn.name.clone_from(&goes.machine.name);
    testbed.cluster.create(Node, &node(&reborn, 4)).await?;
    testbed.cloud.destroy(&goes.machine);
    let port = json!({"spec": {"ports": [{"name": "b", "port": 81}]}});
    testbed.cluster.patch(Service, &stays.name("web"), port).await?;
    Batch::create(&testbed, 3).await?.is_served(&testbed).await?;
    until("the edit and the new route are in the cloud", || {
        testbed.cloud.balancers().iter().any(|it| it.ports == [81].into())
            && testbed
                .cloud
                .routes()
                .is_some_and(|all| all.iter().any(|it| it.ends_with(&reborn.id)))
    })
    .await?;
    testbed.condition(&stays.name("web"), "Ready").await?;
    other.reconciles(3).await?;
    drop(other);

    let (writes, skipped) = (testbed.writes(), proxy.requests().len());
    stale.signal(Signal::CONT)?;
    let would_write_for = [
        "/api/v1/nodes".to_owned(),
        format!("/nodes/{}", reborn.name),
        "/api/v1/services".to_owned(),
        format!("/services/{}", stays.name("web")),
        format!("/services/{}", goes.name("web")),
        format!("/ingresses/{}", goes.name("site")),
    ];
    until("each controller has checked its cache's word, or has acted on it", || {
        let sent = proxy.requests().split_off(skipped);
        let was_read = |end| sent.iter().any(|it| !it.is_watch && it.path.ends_with(end));
        testbed.writes() != writes || would_write_for.iter().all(was_read)
    })
    .await?;
    stale.reconciles(5).await?;
    assert_eq!(testbed.writes(), writes);
    assert!(proxy.requests().iter().all(|it| it.method != "DELETE"));
    Ok(())
}

/// With no Lease to tell it, a controller has only the deadlines. That of a watch is 65 s.
#[tokio::test]
async fn hazard_29_calls_time_out_and_watches_reconnect_by_themselves() -> Result<()> {
    let testbed = Checked::<DigitalOcean>::new(DigitalOcean::quick()).await?;
    let proxy = Proxy::start(&testbed.cluster).await?;
    let [stays, goes, joins] = [1, 2, 3].map(|number| testbed.cloud.buy(number));
    let launch = testbed.launch("node-controller")?.flags(HASTY_NODES).flags(&proxy.flag());
    let controller = launch.start().await?;
    for (machine, number) in [(&stays, 1), (&goes, 2)] {
        testbed.cluster.create(Node, &node(machine, number)).await?;
        testbed.sees(Node, &machine.name, "/spec/taints", Value::Null).await?;
    }
    // Its shutdown taint shows that the controller knows the Node is not Ready.
    let mut stopped = cloud_sim::digitalocean::droplet(2, &goes.name);
    stopped["status"] = json!("off");
    testbed.cloud.put_droplet(stopped);
    testbed.set_ready(&goes.name, "Unknown").await?;
    testbed.sees(Node, &goes.name, "/spec/taints/0/effect", json!("NoSchedule")).await?;
    controller.reconciles(4).await?;

    proxy.show(Symptom::Silent);
    testbed.cloud.destroy(&goes);
    testbed.cluster.create(Node, &node(&joins, 3)).await?;
    controller.says("the Kubernetes API call failed").await?;
    proxy.show(Symptom::None);
    testbed.gone(Node, &goes.name).await?;
    testbed.sees(Node, &joins.name, "/spec/taints", Value::Null).await
}
