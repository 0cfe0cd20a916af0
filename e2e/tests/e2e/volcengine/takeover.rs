//! Services as VKE leaves them.

use super::scene::*;

/// On a listener that leads to its NodePort. Returns the ID of that listener's group.
async fn left_by_vke(
    scene: &Scene,
    name: &str,
    clb: &str,
    port: u16,
    pair: &str,
) -> Result<String> {
    let (mut manifest, node_port) =
        (service(name, port, &[pair, "health-check-flag=off"]), 30_000 + port);
    manifest["spec"]["ports"][0]["nodePort"] = json!(node_port);
    manifest["metadata"]["labels"] = json!({ID_LABEL: clb});
    manifest["metadata"]["finalizers"] = json!([crate::scene::FINALIZER]);
    scene.cluster.create(Service, &manifest).await?;
    let [_, group] = scene.listener_by_hand(clb, port, &scene.all("instances"), node_port)?;
    let status =
        json!({"status": {"loadBalancer": {"ingress": [{"ip": scene.clb(clb)?["EipAddress"]}]}}});
    scene.cluster.patch(Service, &format!("{name}/status"), status).await?;
    Ok(group)
}

#[tokio::test]
async fn takes_over_from_vke_with_no_write_and_tags_with_the_first_edit() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let [own, shared, lent, unnamed, joined, mixed] =
        [(); 6].map(|()| scene.clb_by_hand(None).unwrap());
    left_by_vke(&scene, "own", &own, 80, &format!("{CREATED}={own}")).await?;
    left_by_vke(&scene, "maker", &shared, 81, &format!("{CREATED}={shared}")).await?;
    left_by_vke(&scene, "guest", &shared, 82, &format!("id={shared}")).await?;
    left_by_vke(&scene, "lent", &lent, 83, &format!("id={lent}")).await?;
    scene.annotate("lent", &["scheduler=sh"]).await?;
    left_by_vke(&scene, "unnamed", &unnamed, 84, "scheduler=wrr").await?;
    scene.cluster.patch(Service, "unnamed", json!({"metadata": {"labels": null}})).await?;
    let group = left_by_vke(&scene, "joined", &joined, 85, &format!("id={joined}")).await?;
    scene.annotate("joined", &[&format!("server-group-id={group}:85"), "weight=100"]).await?;

    // These lead to groups that are the user's: by name, by a listener's rule, and by a listener.
    let on_mixed =
        async |name, port| left_by_vke(&scene, name, &mixed, port, &format!("id={mixed}")).await;
    let renamed =
        json!({"ServerGroupId": on_mixed("renamed", 86).await?, "ServerGroupName": "mine"});
    scene.cloud.console("clb", "ModifyServerGroupAttributes", renamed)?;
    let rule =
        json!({"Domain": "h.test", "Url": "/", "ServerGroupId": on_mixed("ruled", 87).await?});
    let web = json!({"LoadBalancerId": mixed, "Protocol": "HTTP", "Port": 8080, "ServerGroupId": on_mixed("default", 88).await?});
    let web = scene.by_hand("CreateListener", web, "ListenerId")?;
    scene.cloud.console("clb", "CreateRules", json!({"ListenerId": web, "Rules": [rule]}))?;
    let users_groups = scene.clb(&mixed)?["ServerGroups"].take();

    let lb = scene.lb().start().await?;
    for name in ["own", "maker", "guest", "joined"] {
        scene.condition(name, "Ready").await?;
    }
    for name in ["renamed", "ruled", "default"] {
        scene.says(name, "ChangesHeld", "create server group").await?;
    }
    scene.says("lent", "ChangesHeld", "Scheduler: wrr -> sh").await?;
    scene.says("unnamed", "ReplacementNeeded", "names no CLB that has it").await?;

    // What was taken over stays the Service's through a `kubectl replace`, which drops the record.
    eventually(async || {
        let mut bare = scene.cluster.get(Service, "own").await?;
        bare["metadata"]["annotations"] = annotations(&["health-check-flag=off"]);
        scene.cluster.replace(Service, "own", &bare).await
    })
    .await?;
    scene
        .sees(
            Service,
            "own",
            &format!("/metadata/annotations/{}", CREATED.replace('/', "~1")),
            json!(own),
        )
        .await?;
    lb.reconciles(20).await?;
    assert_eq!(scene.writes(), [""; 0]);

    scene.add_node("node-c").await?;
    for (clb, count) in [(&own, 3), (&shared, 6), (&lent, 3), (&joined, 3)] {
        until("the backends follow", || members(&scene.clb(clb).unwrap()).len() == count).await?;
    }
    assert!(scene.writes().iter().all(|it| it.contains("AddServerGroupBackendServers")));

    scene.set_spec("lent", json!({"ports": [{"port": 93}]})).await?;
    scene.condition("lent", "Ready").await?;
    assert_eq!(listeners(&scene.clb(&lent)?), "TCP:93");
    scene.annotate("guest", &["scheduler=sh"]).await?;
    scene.cloud_sees("guest", "/Listeners/1/Scheduler", json!("sh")).await?;
    let tagged = scene.clb(&shared)?;
    for kind in ["Listeners", "ServerGroups"] {
        assert_eq!(
            [0, 1].map(|at| tagged[kind][at]["Tags"].to_string().contains("hawser/owner")),
            [false, true]
        );
    }

    for name in ["own", "maker", "lent", "unnamed", "joined", "renamed", "ruled", "default"] {
        scene.remove(Service, name).await?;
    }
    assert!(scene.event("maker", "LoadBalancerKept").await?.contains("service/shop/guest"));
    let summary = |it: &Value| format!("{} with {}", listeners(it), members(it).len());
    let left: Vec<_> = scene.all("clbs").iter().map(summary).collect();
    assert_eq!(
        left,
        ["TCP:82 with 3", " with 0", "TCP:84 with 2", "TCP:85 with 0", "HTTP:8080 with 6"]
    );
    assert_eq!(scene.clb(&mixed)?["ServerGroups"], users_groups);
    Ok(())
}
