//! It writes only to what it can prove is its own.

use crate::scene::*;

const OTHER_CLUSTER: &str = "k8s:ffffffff-0000-4000-8000-000000000000";

#[tokio::test]
async fn a_name_adopts_nothing() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let theirs = scene.build_by_hand(json!({"name": "shop", "tags": [OTHER_CLUSTER]}))?;
    let _lb = scene.lb().start().await?;
    let first = scene.serve(&service("first", &["name=shop"])).await?;
    scene.serve(&service("second", &["name=shop"])).await?;
    assert!(scene.event("first", "NameInUse").await?.contains(text(&theirs["id"])));
    scene.remove(Service, "second").await?;
    assert_eq!(scene.cloud.balancers(), [theirs, first]);
    Ok(())
}

#[tokio::test]
async fn the_id_annotation_adopts_and_the_other_cluster_then_keeps_off() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let theirs = scene.build_by_hand(json!({"tags": [OTHER_CLUSTER, "billing"]}))?;
    let lb = scene.lb().start().await?;
    let adopted = scene.serve(&service("web", &[&pointing_at(&theirs)])).await?;
    assert_eq!((&adopted["ip"], &adopted["name"]), (&theirs["ip"], &theirs["name"]));
    assert_eq!(
        (&adopted["tags"], &adopted["forwarding_rules"][0]["entry_port"]),
        (&json!(["billing", mark()]), &json!(80))
    );

    // Now the other cluster adopts it back, and this one is the one that must keep off.
    scene.cloud.edit_balancer(text(&theirs["id"]), |it| {
        (it["tags"], it["droplet_ids"]) = (json!([OTHER_CLUSTER]), json!([2]))
    })?;
    let writes = scene.writes();
    scene.condition("web", "HeldByAnotherCluster").await?;
    lb.reconciles(2).await?;
    scene.remove(Service, "web").await?;
    scene.event("web", "LoadBalancerKept").await?;
    assert_eq!(scene.writes(), writes);
    Ok(())
}

#[tokio::test]
async fn an_invalid_service_neither_adopts_nor_deletes() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let by_hand = scene.build_by_hand(json!({}))?;
    let _lb = scene.lb().start().await?;
    for (name, fault, reason) in [
        ("bad", "size-unit=two", "InvalidSettings"),
        ("unfit", "network=INTERNAL", "ReplacementNeeded"),
    ] {
        scene
            .cluster
            .create(
                Service,
                &service(name, &[&pointing_at(&by_hand), fault, "hawser/allow-replace=true"]),
            )
            .await?;
        scene.condition(name, reason).await?;
        scene.remove(Service, name).await?;
    }
    scene.cluster.create(Service, &service("path", &[&format!("{ID}=../droplets/1")])).await?;
    assert!(message(&scene.condition("path", "InvalidSettings").await?).starts_with(ID));
    assert_eq!((scene.writes().len(), scene.cloud.balancers()), (0, vec![by_hand]));
    Ok(())
}

#[tokio::test]
async fn hazard_02_a_second_service_is_refused_and_inherits_when_the_first_goes() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().flags("--drift-period=1h").start().await?;
    let balancer = scene.serve(&service("first", &[])).await?;
    // A copy of the live manifest, record and all.
    let mut copy = service("copy", &[]);
    copy["metadata"]["annotations"] =
        scene.cluster.get(Service, "first").await?["metadata"]["annotations"].take();
    copy["spec"]["ports"][0]["port"] = json!(81);
    scene.cluster.create(Service, &copy).await?;
    assert!(
        message(&scene.condition("copy", "HeldByAnotherService").await?).contains("default/first")
    );
    scene.remove(Service, "copy").await?;
    assert_eq!(scene.cloud.balancers(), std::slice::from_ref(&balancer));
    scene
        .sees(Service, "first", "/status/loadBalancer/ingress/0/ip", balancer["ip"].clone())
        .await?;

    scene.cluster.create(Service, &copy).await?;
    scene.condition("copy", "HeldByAnotherService").await?;
    scene.remove(Service, "first").await?;
    assert_eq!(
        scene.condition("copy", "Ready").await?["status"]["loadBalancer"]["ingress"][0]["ip"],
        balancer["ip"]
    );
    scene.remove(Service, "copy").await?;
    assert!(scene.cloud.balancers().is_empty());
    Ok(())
}

#[tokio::test]
async fn keeps_the_address_when_the_id_annotation_is_lost_or_wrong() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let own = scene.serve(&service("web", &["name=shop"])).await?;
    let other = scene.serve(&service("other", &[])).await?;
    let mistyped = format!("{ID}=00000000-0000-4000-8000-000000000000");
    for edit in [&[ID][..], &[ID, "hawser/applied", "type"], &[&mistyped]] {
        scene.annotate("web", edit).await?;
        scene.cloud_sees("web", "/id", own["id"].clone()).await?;
    }
    // While it points at one that it cannot have, its own keeps following the cluster.
    scene.annotate("web", &[&pointing_at(&other)]).await?;
    scene.condition("web", "HeldByAnotherService").await?;
    scene.join([3]).await?;
    until("both have the new Node", || {
        scene.cloud.balancers().iter().all(|it| items(&it["droplet_ids"]).len() == 3)
    })
    .await?;
    scene.remove(Service, "web").await?;
    assert_eq!(scene.cloud.balancers(), [scene.balancer_of("other").await?]);
    Ok(())
}

#[tokio::test]
async fn a_disowned_load_balancer_is_left_alone_and_can_move_to_another_service() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let lb = scene.lb().start().await?;
    let balancer = scene.serve(&service("old", &[])).await?;
    scene.annotate("old", &[&format!("{DISOWN}=true"), "name=ignored"]).await?;
    let disowned = scene.condition("old", "Disowned").await?;
    assert_eq!(disowned["status"]["loadBalancer"]["ingress"][0]["ip"], balancer["ip"]);
    scene.join([3]).await?;
    lb.reconciles(3).await?;
    assert_eq!(scene.writes().len(), 1);

    assert_eq!(
        scene.serve(&service("new", &[&pointing_at(&balancer)])).await?["ip"],
        balancer["ip"]
    );
    scene.remove(Service, "old").await?;
    // A value that may have been meant as true neither deletes it nor blocks the Service's deletion.
    scene.annotate("new", &[&format!("{DISOWN}=yes")]).await?;
    scene.remove(Service, "new").await?;
    assert_eq!(scene.cloud.balancers().len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_wrong_account_recreates_nothing_and_releases_nothing() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let lb = scene.lb().start().await?;
    let balancer = scene.serve(&service("kept", &[])).await?;
    scene.serve(&service("leaving", &[])).await?;
    lb.stop().await?;

    let lb = scene.lb().env("DO_ACCESS_TOKEN", OTHER_ACCOUNTS_TOKEN).start().await?;
    scene.cluster.delete(Service, "leaving").await?;
    scene.event("leaving", "DeleteLoadBalancerFailed").await?;
    let kept = scene.condition("kept", "ClusterNotInAccount").await?;
    assert_eq!(kept["status"]["loadBalancer"]["ingress"][0]["ip"], balancer["ip"]);
    assert_eq!(scene.writes().len(), 2);
    lb.stop().await?;

    let _lb = scene.lb().start().await?;
    scene.gone(Service, "leaving").await?;
    scene.condition("kept", "Ready").await?;
    assert_eq!(scene.cloud.balancers(), [balancer]);
    Ok(())
}

#[tokio::test]
async fn a_replace_that_drops_every_annotation_neither_doubles_nor_leaks() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let balancer = scene.serve(&service("web", &["hostname=shop.example.com", "name=one"])).await?;
    let mut manifest = service("web", &["hostname=shop.example.com", "name=two"]);
    scene.cluster.replace(Service, "web", &manifest).await?;
    scene.cloud_sees("web", "/name", json!("two")).await?;
    assert_eq!(scene.balancer_of("web").await?["id"], balancer["id"]);

    manifest["spec"]["type"] = json!("ClusterIP");
    scene.cluster.replace(Service, "web", &manifest).await?;
    scene.sees(Service, "web", "/status/conditions", Value::Null).await?;
    assert!(scene.cloud.balancers().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_holder_and_a_refused_service_that_go_together_leave_nothing() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    for (holder, second, fault) in [("a", "b", "size-unit=1"), ("c", "d", "size-unit=two")] {
        let balancer = scene.serve(&service(holder, &[])).await?;
        scene.cluster.create(Service, &service(second, &[&pointing_at(&balancer), fault])).await?;
        scene.event(second, "SyncLoadBalancerFailed").await?;
        scene.cluster.delete(Service, holder).await?;
        scene.remove(Service, second).await?;
        scene.gone(Service, holder).await?;
        assert!(scene.cloud.balancers().is_empty(), "{holder}");
    }
    Ok(())
}

#[tokio::test]
async fn no_service_can_give_its_load_balancer_anothers_uid_name() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let old = scene.serve(&service("old", &[])).await?;
    let new = scene.serve(&service("new", &[&format!("name={}", text(&old["name"]))])).await?;
    assert_ne!(new["name"], old["name"]);
    assert!(scene.event("new", "IgnoredSetting").await?.contains(ID));
    Ok(())
}

#[tokio::test]
async fn neither_a_copied_manifest_nor_an_id_from_another_region_adopts() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let far = scene.build_by_hand(json!({"region": "ams3", "droplet_ids": []}))?;
    let production = scene.build_by_hand(json!({"tags": [OTHER_CLUSTER]}))?;
    let _lb = scene.lb().start().await?;
    let record = r#"hawser/applied={"uid":"of-the-original"}"#;
    for (name, pairs, reason) in [
        ("far", [&*pointing_at(&far), "type=REGIONAL"], "InvalidSettings"),
        ("copy", [&*pointing_at(&production), record], "HeldByAnotherCluster"),
    ] {
        scene.cluster.create(Service, &service(name, &pairs)).await?;
        scene.condition(name, reason).await?;
        scene.remove(Service, name).await?;
    }
    assert_eq!((scene.writes().len(), scene.cloud.balancers()), (0, vec![far, production]));
    Ok(())
}
