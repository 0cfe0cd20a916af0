//! Services and load balancers that the vendor's CCM left behind.

use crate::fixture::*;

/// Leaves `web` as the vendor's CCM would, with `console` merged into its load balancer.
async fn leave_behind(fixture: &Fixture, pairs: &[&str], console: Value) -> Result<Value> {
    let mut web = service("web", &[&["type=REGIONAL"], pairs].concat());
    (web["metadata"]["finalizers"], web["spec"]["ports"][0]["nodePort"]) =
        (json!([FINALIZER]), json!(30080));
    let created = fixture.cluster.create(Service, &web).await?;
    let mut recorded = e2e::departures::recorded("digitalocean", "services")?
        .into_iter()
        .find(|it| it["name"] == "regional")
        .unwrap();
    let body = &mut recorded["expect"]["create"];
    (body["name"], body["droplet_ids"]) = (json!(default_name(&created)), json!([1, 2]));
    body["forwarding_rules"][0]["target_port"] = json!(30080);
    json_patch::merge(body, &console);
    let balancer = build(&fixture.cloud, body.take())?;
    fixture.annotate("web", &[&pointing_at(&balancer)]).await?;
    let ingress = json!([{"ip": balancer["ip"]}, {"ip": balancer["ipv6"]}]);
    fixture
        .cluster
        .patch(Service, "web/status", json!({"status": {"loadBalancer": {"ingress": ingress}}}))
        .await?;
    Ok(balancer)
}

#[tokio::test(start_paused = true)]
async fn one_that_matches_is_taken_over_without_a_write_and_then_guarded() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let balancer = leave_behind(
        &fixture,
        &["enable-proxy-protocol=true"],
        json!({"enable_proxy_protocol": true}),
    )
    .await?;
    let addresses = fixture.cluster.get(Service, "web").await?["status"]["loadBalancer"].take();
    fixture.lb().start().await?.reconciles(3).await?;
    assert_eq!(fixture.condition("web", "Ready").await?["status"]["loadBalancer"], addresses);
    assert_eq!((fixture.writes().len(), fixture.warnings().await?.len()), (0, 0));

    // An edit made while no controller runs is drift all the same.
    fixture
        .cloud
        .edit_balancer(text(&balancer["id"]), |it| it["enable_proxy_protocol"] = json!(false))?;
    let _lb = fixture.lb().start().await?;
    fixture.event("web", "DriftRepaired").await?;
    fixture.cloud_sees("web", "", balancer).await
}

#[tokio::test(start_paused = true)]
async fn one_that_differs_gets_its_backends_at_once_and_the_rest_with_the_next_edit() -> Result<()>
{
    let fixture = Fixture::with_nodes().await?;
    let ranges = "service.beta.kubernetes.io/load-balancer-source-ranges=192.0.2.0/24";
    let mut expected = leave_behind(
        &fixture,
        &[ranges],
        json!({"droplet_ids": [1], "http_idle_timeout_seconds": 300}),
    )
    .await?;
    expected["droplet_ids"] = json!([2, 1]);
    for _restart in 0..2 {
        let lb = fixture.lb().start().await?;
        let told = fixture.event("web", "ChangesHeld").await?;
        assert!(
            told.contains("http_idle_timeout_seconds: 300 -> 60")
                && told.contains("cidr:192.0.2.0/24"),
            "{told}"
        );
        lb.reconciles(3).await?;
        assert_eq!(
            fixture.condition("web", "ChangesHeld").await?["status"]["conditions"][0]["status"],
            "True"
        );
        assert_eq!(fixture.balancer_of("web").await?, expected);
    }
    fixture.annotate("web", &["example.com/touched=1"]).await?;
    let lb = fixture.lb().start().await?;
    lb.reconciles(3).await?;
    assert_eq!(fixture.balancer_of("web").await?, expected, "another tool's annotation is no edit");
    fixture.annotate("web", &["size-unit=2"]).await?;
    fixture.condition("web", "Ready").await?;
    fixture.cloud_sees("web", "/firewall/allow", json!(["cidr:192.0.2.0/24"])).await
}

#[tokio::test(start_paused = true)]
async fn removing_the_record_releases_held_changes() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    leave_behind(&fixture, &[], json!({"http_idle_timeout_seconds": 300})).await?;
    let _lb = fixture.lb().flags("--drift-period=1h").start().await?;
    fixture.condition("web", "ChangesHeld").await?;
    fixture.annotate("web", &["hawser/applied"]).await?;
    fixture.cloud_sees("web", "/http_idle_timeout_seconds", json!(60)).await
}

#[tokio::test(start_paused = true)]
async fn a_missing_type_annotation_is_read_from_the_load_balancer() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    leave_behind(&fixture, &["protocol=http"], json!({"forwarding_rules": [
        {"entry_protocol": "http", "entry_port": 80, "target_protocol": "http", "target_port": 30080},
    ]}))
    .await?;
    fixture.annotate("web", &["type"]).await?;
    let _lb = fixture.lb().start().await?;
    assert_eq!(
        fixture.condition("web", "Ready").await?["metadata"]["annotations"][long_key("type")],
        "REGIONAL"
    );
    assert_eq!((fixture.writes().len(), fixture.warnings().await?.len()), (0, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_address_proves_ownership_only_together_with_the_clusters_droplets() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let balancer =
        leave_behind(&fixture, &["name=shop"], json!({"name": "shop", "droplet_ids": []})).await?;
    fixture.annotate("web", &[ID]).await?;
    let _lb = fixture.lb().start().await?;
    assert!(
        message(&fixture.condition("web", "OwnershipUnproven").await?)
            .contains(text(&balancer["id"]))
    );
    assert!(fixture.writes().is_empty());

    fixture.cloud.edit_balancer(text(&balancer["id"]), |it| it["droplet_ids"] = json!([1]))?;
    fixture.has_backends("web", &[1, 2]).await?;
    assert_eq!(fixture.cloud.balancers().len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_service_that_changed_type_during_the_switch_is_cleaned_up_if_the_name_proves_it()
-> Result<()> {
    for (pairs, console, left) in
        [(&[][..], json!({}), 0), (&["name=shop"], json!({"name": "shop"}), 1)]
    {
        let fixture = Fixture::with_nodes().await?;
        let balancer = leave_behind(&fixture, pairs, console).await?;
        // This wipes the status, and all else on the Service can be written by any tenant.
        fixture.cluster.patch(Service, "web", json!({"spec": {"type": "ClusterIP"}})).await?;
        let _lb = fixture.lb().start().await?;
        fixture.sees(Service, "web", "/metadata/finalizers", Value::Null).await?;
        assert_eq!(fixture.cloud.balancers().len(), left);
        if left > 0 {
            assert!(
                fixture.event("web", "LoadBalancerKept").await?.contains(text(&balancer["id"]))
            );
        }
    }
    Ok(())
}
