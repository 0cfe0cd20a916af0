//! CLBs and server groups that are the user's.

use cloud_sim::volcengine::OTHER_SUBNET_ID;

use super::scene::*;

#[tokio::test]
async fn services_share_a_busy_clb_one_change_at_a_time_and_leave_it_as_it_was() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let id = scene.clb_by_hand(None)?;
    scene.listener_by_hand(&id, 22, &scene.all("instances"), 22)?;
    let (before, pair) = (scene.clb(&id)?, format!("id={id}"));
    scene.cloud.behave(|it| it.busy_for = Duration::from_millis(40));
    let names: Vec<_> = (7001..=7008).map(|port| (format!("game-{port}"), port)).collect();
    for (name, port) in &names {
        scene.cluster.create(Service, &service(name, *port, &[&pair])).await?;
    }
    let _lb = scene.launch("lb-controller")?.start().await?;
    for (name, _) in &names {
        assert_eq!(scene.condition(name, "Ready").await?["metadata"]["labels"][ID_LABEL], id);
    }
    assert_eq!((scene.writes().len(), scene.warnings().await?), (3 * names.len(), BTreeSet::new()));

    // A change that outlasts our patience is waited for in the queue.
    scene.cloud.behave(|it| it.busy_for = Duration::from_millis(2200));
    scene.cluster.create(Service, &service("slow", 9000, &[&pair])).await?;
    until("the slow change has begun", || scene.writes().len() > 3 * names.len()).await?;
    scene.cloud.behave(|it| it.busy_for = Duration::from_millis(40));
    scene.condition("slow", "Ready").await?;

    scene.cluster.create(Service, &service("rival", 7001, &[&pair])).await?;
    scene.says("rival", "PortConflict", "service/shop/game-7001").await?;
    scene.remove(Service, "rival").await?;
    assert!(listeners(&scene.clb(&id)?).contains("TCP:7001"));

    for name in names.iter().map(|(name, _)| name.as_str()).chain(["slow"]) {
        scene.cluster.delete(Service, name).await?;
    }
    eventually(async || has(&scene.clb(&id)?, "", &before)).await?;
    scene.check_nothing_was_refused()
}

#[tokio::test]
async fn refuses_what_it_may_not_borrow_each_with_its_reason() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let made = scene.serve(&service("owner", 80, &[])).await?;
    let [managed, api, plain] = [(); 3].map(|()| scene.clb_by_hand(None).unwrap());
    scene.cloud.amend(&managed, json!({"ServiceManaged": true}));
    scene.listener_by_hand(&api, 6443, &[], 6443)?;
    let [listener, group] = scene.listener_by_hand(&plain, 81, &scene.all("instances"), 22)?;
    let cases = [
        ("elsewhere", scene.clb_by_hand(Some(OTHER_SUBNET_ID))?, "LoadBalancerInOtherVpc"),
        ("made", text(&made["LoadBalancerId"]).into(), "HeldByAnotherService"),
        ("managed", managed, "LoadBalancerFrontsApiServer"),
        ("api", api, "LoadBalancerFrontsApiServer"),
        ("taken", plain.clone(), "PortConflict"),
        ("unknown", "clb-none".into(), "InvalidSettings"),
    ];
    let writes = scene.writes();
    for (name, id, reason) in &cases {
        scene.cluster.create(Service, &service(name, 81, &[&format!("id={id}")])).await?;
        let refused = scene.condition(name, reason).await?;
        assert!(
            refused["metadata"]["labels"].is_null()
                && refused["status"]["loadBalancer"] == json!({})
        );
    }
    for (name, ..) in cases.iter().filter(|(name, ..)| *name != "taken") {
        scene.remove(Service, name).await?;
    }
    assert_eq!(scene.writes(), writes);

    // A copy of the manifest, with the label and VKE's note, gets a CLB of its own.
    let mut copy = service("copy", 80, &[]);
    let original = scene.cluster.get(Service, "owner").await?;
    for field in ["labels", "annotations"] {
        copy["metadata"][field] = original["metadata"][field].clone();
    }
    assert_ne!(scene.serve(&copy).await?["LoadBalancerId"], made["LoadBalancerId"]);
    scene.remove(Service, "copy").await?;
    assert_eq!(scene.clb_of("owner").await?, made);

    // The message says how to hand the listener over.
    let told = scene.condition("taken", "PortConflict").await?;
    let (key, value) = message(&told).rsplit(' ').next().unwrap().split_once('=').unwrap();
    let tag = json!({"ResourceType": "listener", "ResourceIds": [listener], "Tags": [{"Key": key, "Value": value}]});
    scene.cloud.console("clb", "TagResources", tag)?;
    scene.condition("taken", "Ready").await?;
    scene.remove(Service, "taken").await?;
    let left = scene.clb(&plain)?;
    assert_eq!(
        (&left["ServerGroups"][0]["ServerGroupId"], members(&left).len()),
        (&json!(group), 2)
    );
    Ok(())
}

#[tokio::test]
async fn joins_a_users_group_and_takes_out_only_its_own_members() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let id = scene.clb_by_hand(None)?;
    let [_, group] =
        scene.listener_by_hand(&id, 80, &[scene.cloud.add_instance("outsider")], 80)?;
    let before = scene.clb(&id)?;
    let _lb = scene.lb().start().await?;
    let weighs = async |wanted: &[u64]| {
        eventually(async || {
            let weights = members(&scene.clb(&id)?).iter().map(|it| it["Weight"].clone()).collect();
            has(&weights, "", &json!(wanted))
        })
        .await
    };
    scene
        .serve(&service(
            "web",
            80,
            &[&format!("id={id}"), &format!("server-group-id={group}:80"), "weight=10"],
        ))
        .await?;
    weighs(&[100, 10, 10]).await?;
    scene.annotate("web", &["weight=20"]).await?;
    weighs(&[100, 20, 20]).await?;
    scene.annotate("web", &["weight=heavy"]).await?;
    scene.condition("web", "InvalidSettings").await?;
    scene.add_node("node-c").await?;
    weighs(&[100, 20, 20, 20]).await?;
    scene.annotate("web", &["server-group-id=nonsense"]).await?;
    scene.says("web", "InvalidSettings", "nonsense").await?;
    scene.add_node("node-d").await?;
    weighs(&[100, 20, 20, 20, 20]).await?;
    scene.remove(Service, "web").await?;
    assert_eq!(scene.clb(&id)?, before);
    Ok(())
}
