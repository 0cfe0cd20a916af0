//! CLBs and server groups that are the user's.

use cloud_sim::volcengine::OTHER_SUBNET_ID;

use super::fixture::*;

#[tokio::test(start_paused = true)]
async fn services_share_a_busy_clb_one_change_at_a_time_and_leave_it_as_it_was() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let id = fixture.clb_by_hand(None)?;
    fixture.listener_by_hand(&id, 22, &fixture.all("instances"), 22)?;
    let (before, pair) = (fixture.clb(&id)?, format!("id={id}"));
    fixture.cloud.behave(|it| it.busy_for = Duration::from_millis(40));
    let names: Vec<_> = (7001..=7008).map(|port| (format!("game-{port}"), port)).collect();
    for (name, port) in &names {
        fixture.cluster.create(Service, &service(name, *port, &[&pair])).await?;
    }
    let _lb = fixture.launch("lb-controller")?.start().await?;
    for (name, _) in &names {
        assert_eq!(fixture.condition(name, "Ready").await?["metadata"]["labels"][ID_LABEL], id);
    }
    assert_eq!(
        (fixture.writes().len(), fixture.warnings().await?),
        (3 * names.len(), BTreeSet::new())
    );

    // A change that outlasts our patience is waited for in the queue.
    fixture.cloud.behave(|it| it.busy_for = Duration::from_millis(2200));
    fixture.cluster.create(Service, &service("slow", 9000, &[&pair])).await?;
    until("the slow change has begun", || fixture.writes().len() > 3 * names.len()).await?;
    fixture.cloud.behave(|it| it.busy_for = Duration::from_millis(40));
    fixture.condition("slow", "Ready").await?;

    fixture.cluster.create(Service, &service("second", 7001, &[&pair])).await?;
    fixture.says("second", "PortConflict", "service/shop/game-7001").await?;
    fixture.remove(Service, "second").await?;
    assert!(listeners(&fixture.clb(&id)?).contains("TCP:7001"));

    for name in names.iter().map(|(name, _)| name.as_str()).chain(["slow"]) {
        fixture.cluster.delete(Service, name).await?;
    }
    eventually(async || has(&fixture.clb(&id)?, "", &before)).await?;
    fixture.check_nothing_was_refused()
}

#[tokio::test(start_paused = true)]
async fn refuses_what_it_may_not_reuse_each_with_its_reason() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let made = fixture.serve(&service("owner", 80, &[])).await?;
    let [managed, api, plain] = [(); 3].map(|()| fixture.clb_by_hand(None).unwrap());
    fixture.cloud.amend(&managed, json!({"ServiceManaged": true}));
    fixture.listener_by_hand(&api, 6443, &[], 6443)?;
    let [listener, group] = fixture.listener_by_hand(&plain, 81, &fixture.all("instances"), 22)?;
    let cases = [
        ("elsewhere", fixture.clb_by_hand(Some(OTHER_SUBNET_ID))?, "LoadBalancerInOtherVpc"),
        ("made", text(&made["LoadBalancerId"]).into(), "HeldByAnotherService"),
        ("managed", managed, "LoadBalancerFrontsApiServer"),
        ("api", api, "LoadBalancerFrontsApiServer"),
        ("taken", plain.clone(), "PortConflict"),
        ("unknown", "clb-none".into(), "InvalidSettings"),
    ];
    let writes = fixture.writes();
    for (name, id, reason) in &cases {
        fixture.cluster.create(Service, &service(name, 81, &[&format!("id={id}")])).await?;
        let refused = fixture.condition(name, reason).await?;
        assert!(
            refused["metadata"]["labels"].is_null()
                && refused["status"]["loadBalancer"] == json!({})
        );
    }
    for (name, ..) in cases.iter().filter(|(name, ..)| *name != "taken") {
        fixture.remove(Service, name).await?;
    }
    assert_eq!(fixture.writes(), writes);

    // A copy of the manifest, with the label and VKE's note, gets a CLB of its own.
    let mut copy = service("copy", 80, &[]);
    let original = fixture.cluster.get(Service, "owner").await?;
    for field in ["labels", "annotations"] {
        copy["metadata"][field] = original["metadata"][field].clone();
    }
    assert_ne!(fixture.serve(&copy).await?["LoadBalancerId"], made["LoadBalancerId"]);
    fixture.remove(Service, "copy").await?;
    assert_eq!(fixture.clb_of("owner").await?, made);

    // The message says how to hand the listener over.
    let told = fixture.condition("taken", "PortConflict").await?;
    let (key, value) = message(&told).rsplit(' ').next().unwrap().split_once('=').unwrap();
    let tag = json!({"ResourceType": "listener", "ResourceIds": [listener], "Tags": [{"Key": key, "Value": value}]});
    fixture.cloud.console("clb", "TagResources", tag)?;
    fixture.condition("taken", "Ready").await?;
    fixture.remove(Service, "taken").await?;
    let left = fixture.clb(&plain)?;
    assert_eq!(
        (&left["ServerGroups"][0]["ServerGroupId"], members(&left).len()),
        (&json!(group), 2)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn joins_a_users_group_and_takes_out_only_its_own_members() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let id = fixture.clb_by_hand(None)?;
    let [_, group] =
        fixture.listener_by_hand(&id, 80, &[fixture.cloud.add_instance("outsider")], 80)?;
    let before = fixture.clb(&id)?;
    let _lb = fixture.lb().start().await?;
    let weighs = async |wanted: &[u64]| {
        eventually(async || {
            let weights =
                members(&fixture.clb(&id)?).iter().map(|it| it["Weight"].clone()).collect();
            has(&weights, "", &json!(wanted))
        })
        .await
    };
    fixture
        .serve(&service(
            "web",
            80,
            &[&format!("id={id}"), &format!("server-group-id={group}:80"), "weight=10"],
        ))
        .await?;
    weighs(&[100, 10, 10]).await?;
    fixture.annotate("web", &["weight=20"]).await?;
    weighs(&[100, 20, 20]).await?;
    fixture.annotate("web", &["weight=heavy"]).await?;
    fixture.condition("web", "InvalidSettings").await?;
    fixture.add_node("node-c").await?;
    weighs(&[100, 20, 20, 20]).await?;
    fixture.annotate("web", &["server-group-id=nonsense"]).await?;
    fixture.says("web", "InvalidSettings", "nonsense").await?;
    fixture.add_node("node-d").await?;
    weighs(&[100, 20, 20, 20, 20]).await?;
    fixture.remove(Service, "web").await?;
    assert_eq!(fixture.clb(&id)?, before);
    Ok(())
}
