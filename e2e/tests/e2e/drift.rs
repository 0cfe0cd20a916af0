//! Edits made in the cloud's console.

use tokio_util::sync::CancellationToken;

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn undoes_console_edits_and_keeps_what_it_does_not_manage() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let lb = fixture.lb().start().await?;
    let mut expected =
        fixture.serve(&service("web", &["type=REGIONAL", "allow-rules=ip:192.0.2.1"])).await?;
    let id = text(&expected["id"]).to_owned();
    let unmanaged = json!({
        "name": "renamed", "project_id": "11111111-2222-4333-8444-555555555555",
        "tls_cipher_policy": "STRONG", "size_unit": 4,
    });
    fixture.cloud.edit_balancer(&id, |it| json_patch::merge(it, &unmanaged))?;
    json_patch::merge(&mut expected, &unmanaged);
    lb.reconciles(3).await?;
    assert_eq!(fixture.writes().len(), 1);

    fixture.cloud.edit_balancer(&id, |it| {
        it["forwarding_rules"][0]["entry_port"] = json!(8080);
        it["firewall"]["allow"] = json!([]);
    })?;
    let told = fixture.event("web", "DriftRepaired").await?;
    assert!(
        told.contains("forwarding_rules: [tcp:8080 to")
            && told.contains("firewall.allow: [] -> [ip:192.0.2.1]"),
        "{told}"
    );
    assert_eq!(fixture.balancer_of("web").await?, expected);

    for edit in [json!({"droplet_ids": [2]}), json!({"droplet_ids": null, "tag": "k8s-worker"})] {
        fixture.cloud.edit_balancer(&id, |it| json_patch::merge(it, &edit))?;
        fixture.cloud_sees("web", "", expected.clone()).await?;
    }
    lb.reconciles(2).await?;
    assert_eq!(lb.metric(&["hawser_drift_repairs_total"]).await?, 3.0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_is_undone_before_the_next_sweep_is_made_again() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let balancer = fixture.serve(&service("web", &[])).await?;
    let (id, release) = (text(&balancer["id"]), CancellationToken::new());
    let change = || fixture.cloud.edit_balancer(id, |it| it["health_check"]["port"] = json!(1234));
    let is_repaired = || fixture.cloud_sees("web", "/health_check/port", json!(10256));
    fixture.fail("PUT", BALANCERS, 1, Mishap::HoldReply(release.clone()));
    change()?;
    is_repaired().await?;
    change()?;
    release.cancel();
    is_repaired().await
}

#[tokio::test(start_paused = true)]
async fn a_console_rename_is_undone_when_the_service_gives_the_name() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let balancer = fixture.serve(&service("web", &["name=shop"])).await?;
    fixture.cloud.edit_balancer(text(&balancer["id"]), |it| it["name"] = json!("other"))?;
    assert!(fixture.event("web", "DriftRepaired").await?.contains("name: other -> shop"));
    fixture.cloud_sees("web", "/name", json!("shop")).await
}

#[tokio::test(start_paused = true)]
async fn report_mode_tells_and_waits_while_the_cluster_is_still_followed() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let lb = fixture.lb().flags("--drift=report").start().await?;
    let balancer = fixture.serve(&service("web", &[])).await?;
    fixture.cloud.edit_balancer(text(&balancer["id"]), |it| {
        (it["health_check"]["port"], it["droplet_ids"]) = (json!(1234), json!([1]));
    })?;
    let told = fixture.event("web", "DriftDetected").await?;
    assert!(told.contains("add droplet 2") && told.contains("http:1234"), "{told}");
    lb.reconciles(3).await?;
    assert_eq!(fixture.writes().len(), 1);

    fixture.join([3]).await?;
    fixture.has_backends("web", &[1, 2, 3]).await?;
    lb.reconciles(2).await?;
    fixture.cloud_sees("web", "/health_check/port", json!(1234)).await?;

    fixture.cloud.console("DELETE", &path_of(&balancer), Value::Null)?;
    assert_eq!(
        fixture.condition("web", "LoadBalancerLost").await?["status"]["loadBalancer"],
        json!({})
    );
    assert!(fixture.cloud.balancers().is_empty());
    fixture.annotate("web", &["size-unit=2"]).await?;
    fixture.condition("web", "Ready").await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn sweeps_stretch_when_the_accounts_quota_is_nearly_spent() -> Result<()> {
    let fixture =
        Fixture::new(Behaviour { calls_per_minute: 10_000, ..Behaviour::default() }).await?;
    fixture.join([1]).await?;
    let address =
        fixture.cloud.url().trim_start_matches("http://").trim_end_matches('/').parse()?;
    for _ in 0..4950 {
        e2e::web::exchange(
            address,
            &format!("GET /v2/regions HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"),
        )
        .await?;
    }
    let lb = fixture.lb().flags("--v=4").start().await?;
    fixture.serve(&service("web", &[])).await?;
    lb.says("stretching the sweep to fit the budget").await?;
    // What a user waits for still goes through.
    fixture.serve(&service("next", &[])).await?;
    assert!(fixture.cloud.calls().iter().all(|call| call.status != 429));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn taking_back_a_half_applied_edit_is_an_edit_and_not_drift() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    fixture.cloud.behave(|it| it.resize_lock = std::time::Duration::from_secs(3600));
    let _lb = fixture.lb().flags("--drift=report").start().await?;
    fixture.serve(&service("web", &["allow-rules=ip:192.0.2.1"])).await?;
    fixture.annotate("web", &["allow-rules", "size-unit=2"]).await?;
    fixture.condition("web", "SyncFailed").await?;
    fixture.annotate("web", &["allow-rules=ip:192.0.2.1", "size-unit"]).await?;
    fixture.condition("web", "Ready").await?;
    fixture.cloud_sees("web", "/firewall/allow", json!(["ip:192.0.2.1"])).await
}
