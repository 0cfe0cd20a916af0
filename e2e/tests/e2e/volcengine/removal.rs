//! What an object's leaving takes away, and what it must not.

use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use super::ingress_fixture::*;

#[tokio::test(start_paused = true)]
async fn an_own_clb_keeps_what_somebody_else_added_when_it_is_replaced_or_its_owner_goes()
-> Result<()> {
    for kind in [Service, Ingress] {
        let shop = Shop::with_apps(&["a"]).await?;
        let (_controller, first) = shop.start_with(kind, &[]).await?;
        shop.listener_by_hand(id_of(&first), 22, &shop.all("instances"), 22)?;
        shop.set(kind, &["address-type=private", &consent(id_of(&first))]).await?;
        shop.event("web", "ReplacementEnded").await?;
        assert!(shop.event("web", "LoadBalancerKept").await?.contains("listener TCP 22"));

        shop.listener_by_hand(id_of(&shop.all("clbs")[1]), 23, &shop.all("instances"), 22)?;
        shop.remove(kind, "web").await?;
        shop.has_listeners(&["TCP:22", "TCP:23"]).await?;
        for clb in shop.all("clbs") {
            assert_eq!((items(&clb["ServerGroups"]).len(), members(&clb).len()), (1, 2));
            assert!(!clb["Tags"].to_string().contains("hawser/owner"), "{clb}");
        }
        shop.check_nothing_was_refused()?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_refused_takeover_is_backed_out_by_changing_the_class() -> Result<()> {
    let shop = Shop::with_apps(&["a"]).await?;
    let id = shop.clb_by_hand(None)?;
    shop.listener_by_hand(&id, 80, &[], 80)?;
    let status = json!({"loadBalancer": {"ingress": [{"ip": shop.clb(&id)?["EipAddress"]}]}});
    let named = format!("id={id}");
    let cases = [("unnamed", "id=", "OwnershipUnproven"), ("taken", &named, "PortConflict")];
    for (name, pair, _) in cases {
        shop.cluster.create(Ingress, &manifest(name, &[pair], &["/ Prefix a"])).await?;
        shop.cluster.patch(Ingress, &format!("{name}/status"), json!({"status": status})).await?;
    }
    let _controller = shop.controller().start().await?;
    for (name, _, reason) in cases {
        shop.ingress_says(name, reason, "").await?;
        shop.edit(name, &[], json!({"ingressClassName": "other"})).await?;
        shop.sees(Ingress, name, "/metadata/finalizers", Value::Null).await?;
        let left = shop.cluster.get(Ingress, name).await?;
        assert!(!left["metadata"]["annotations"].to_string().contains("hawser/"), "{left}");
    }
    assert_eq!(shop.writes(), [""; 0]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_the_cloud_accepts_and_ignores_backs_off_and_warns() -> Result<()> {
    for (kind, controller, object) in [
        (Service, "lb-controller", service("web", 80, &[])),
        (Ingress, "ingress-controller", manifest("web", &[], &["/ Prefix a"])),
    ] {
        let behaviour = Behaviour { keeps_deleted_clbs: true, ..Behaviour::quick() };
        let testbed = crate::checked::Checked::<Volcengine>::new(behaviour).await?;
        // This cloud accepts the write and ignores it.
        testbed.cluster.excuse(e2e::invariants::Invariant::Quiet, "POST /clb/DeleteLoadBalancer");
        testbed.add_node("node-a").await?;
        let _controller = testbed.launch(controller)?.flags("--drift-period=1h").start().await?;
        testbed.cluster.create(kind, &object).await?;
        until("it has a listener", || {
            testbed.writes().iter().any(|it| it.contains("CreateListener"))
        })
        .await?;
        testbed.cluster.delete(kind, "web").await?;
        testbed.event("web", "DeleteLoadBalancerFailed").await?;
        tokio::time::sleep(Duration::from_secs(120)).await;
        let start = testbed.writes().len();
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert!(testbed.writes().len() - start <= 2, "{:?}", &testbed.writes()[start..]);
        testbed.cluster.get(kind, "web").await?;
        testbed.cloud.behave(|it| it.keeps_deleted_clbs = false);
        e2e::within(Duration::from_secs(900), async || testbed.gone(kind, "web").await).await?;
        assert_eq!(testbed.cloud.state()["clbs"], json!([]));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn our_own_deletion_is_not_blamed_on_others_after_a_crash() -> Result<()> {
    for (kind, field, [away, back]) in [
        (Service, "type", ["NodePort", "LoadBalancer"]),
        (Ingress, "ingressClassName", ["other", "clb"]),
    ] {
        let shop = Shop::with_apps(&["a"]).await?;
        let (mut doomed, _) = shop.start_with(kind, &[]).await?;
        let held = CancellationToken::new();
        shop.fail("POST", "/clb/DeleteLoadBalancer", 1, Mishap::HoldReply(held.clone()));
        shop.cluster.patch(kind, "web", json!({"spec": {field: away}})).await?;
        shop.has_listeners(&[]).await?;
        doomed.signal(Signal::KILL)?;
        doomed.exit().await?;
        held.cancel();
        shop.cluster.patch(kind, "web", json!({"spec": {field: back}})).await?;
        let _controller = shop.controller_of(kind).start().await?;
        until("there is a new one", || shop.all("clbs").len() == 1).await?;
        shop.is_served_by(kind, &shop.all("clbs")[0]).await?;
        assert_eq!(shop.warnings().await?, BTreeSet::new());
    }
    Ok(())
}
