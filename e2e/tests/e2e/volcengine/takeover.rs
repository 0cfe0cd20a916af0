//! Services as VKE leaves them.

use super::fixture::*;

/// On a listener that leads to its NodePort. Returns the ID of that listener's group.
async fn left_by_vke(
    fixture: &Fixture,
    name: &str,
    clb: &str,
    port: u16,
    pair: &str,
) -> Result<String> {
    let (mut manifest, node_port) =
        (service(name, port, &[pair, "health-check-flag=off"]), 30_000 + port);
    manifest["spec"]["ports"][0]["nodePort"] = json!(node_port);
    manifest["metadata"]["labels"] = json!({ID_LABEL: clb});
    manifest["metadata"]["finalizers"] = json!([crate::fixture::FINALIZER]);
    fixture.cluster.create(Service, &manifest).await?;
    let [_, group] = fixture.listener_by_hand(clb, port, &fixture.all("instances"), node_port)?;
    let status =
        json!({"status": {"loadBalancer": {"ingress": [{"ip": fixture.clb(clb)?["EipAddress"]}]}}});
    fixture.cluster.patch(Service, &format!("{name}/status"), status).await?;
    Ok(group)
}

#[tokio::test(start_paused = true)]
async fn takes_over_from_vke_with_no_write_and_tags_with_the_first_edit() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let [own, shared, reused, unnamed, joined, mixed] =
        [(); 6].map(|()| fixture.clb_by_hand(None).unwrap());
    left_by_vke(&fixture, "own", &own, 80, &format!("{CREATED}={own}")).await?;
    left_by_vke(&fixture, "maker", &shared, 81, &format!("{CREATED}={shared}")).await?;
    left_by_vke(&fixture, "guest", &shared, 82, &format!("id={shared}")).await?;
    left_by_vke(&fixture, "reused", &reused, 83, &format!("id={reused}")).await?;
    fixture.annotate("reused", &["scheduler=sh"]).await?;
    left_by_vke(&fixture, "unnamed", &unnamed, 84, "scheduler=wrr").await?;
    fixture.cluster.patch(Service, "unnamed", json!({"metadata": {"labels": null}})).await?;
    let group = left_by_vke(&fixture, "joined", &joined, 85, &format!("id={joined}")).await?;
    fixture.annotate("joined", &[&format!("server-group-id={group}:85"), "weight=100"]).await?;

    // These lead to groups that are the user's: by name, by a listener's rule, and by a listener.
    let on_mixed =
        async |name, port| left_by_vke(&fixture, name, &mixed, port, &format!("id={mixed}")).await;
    let renamed =
        json!({"ServerGroupId": on_mixed("renamed", 86).await?, "ServerGroupName": "mine"});
    fixture.cloud.console("clb", "ModifyServerGroupAttributes", renamed)?;
    let rule =
        json!({"Domain": "h.test", "Url": "/", "ServerGroupId": on_mixed("ruled", 87).await?});
    let web = json!({"LoadBalancerId": mixed, "Protocol": "HTTP", "Port": 8080, "ServerGroupId": on_mixed("default", 88).await?});
    let web = fixture.by_hand("CreateListener", web, "ListenerId")?;
    fixture.cloud.console("clb", "CreateRules", json!({"ListenerId": web, "Rules": [rule]}))?;
    let users_groups = fixture.clb(&mixed)?["ServerGroups"].take();

    let lb = fixture.lb().start().await?;
    for name in ["own", "maker", "guest", "joined"] {
        fixture.condition(name, "Ready").await?;
    }
    for name in ["renamed", "ruled", "default"] {
        fixture.says(name, "ChangesHeld", "create server group").await?;
    }
    fixture.says("reused", "ChangesHeld", "Scheduler: wrr -> sh").await?;
    fixture.says("unnamed", "OwnershipUnproven", "set this key to its ID").await?;

    // What was taken over stays the Service's through a `kubectl replace`, which drops the record.
    eventually(async || {
        let mut bare = fixture.cluster.get(Service, "own").await?;
        bare["metadata"]["annotations"] = annotations(&["health-check-flag=off"]);
        fixture.cluster.replace(Service, "own", &bare).await
    })
    .await?;
    fixture
        .sees(
            Service,
            "own",
            &format!("/metadata/annotations/{}", CREATED.replace('/', "~1")),
            json!(own),
        )
        .await?;
    lb.reconciles(20).await?;
    assert_eq!(fixture.writes(), [""; 0]);

    fixture.add_node("node-c").await?;
    for (clb, count) in [(&own, 3), (&shared, 6), (&reused, 3), (&joined, 3)] {
        until("the backends follow", || members(&fixture.clb(clb).unwrap()).len() == count).await?;
    }
    assert!(fixture.writes().iter().all(|it| it.contains("AddServerGroupBackendServers")));

    fixture.set_spec("reused", json!({"ports": [{"port": 93}]})).await?;
    fixture.condition("reused", "Ready").await?;
    assert_eq!(listeners(&fixture.clb(&reused)?), "TCP:93");
    fixture.annotate("guest", &["scheduler=sh"]).await?;
    fixture.cloud_sees("guest", "/Listeners/1/Scheduler", json!("sh")).await?;
    let tagged = fixture.clb(&shared)?;
    for kind in ["Listeners", "ServerGroups"] {
        assert_eq!(
            [0, 1].map(|at| tagged[kind][at]["Tags"].to_string().contains("hawser/owner")),
            [false, true]
        );
    }

    for name in ["own", "maker", "reused", "unnamed", "joined", "renamed", "ruled", "default"] {
        fixture.remove(Service, name).await?;
    }
    assert!(fixture.event("maker", "LoadBalancerKept").await?.contains("Service shop/guest"));
    let summary = |it: &Value| format!("{} with {}", listeners(it), members(it).len());
    let left: Vec<_> = fixture.all("clbs").iter().map(summary).collect();
    assert_eq!(
        left,
        ["TCP:82 with 3", " with 0", "TCP:84 with 2", "TCP:85 with 0", "HTTP:8080 with 6"]
    );
    assert_eq!(fixture.clb(&mixed)?["ServerGroups"], users_groups);
    Ok(())
}
