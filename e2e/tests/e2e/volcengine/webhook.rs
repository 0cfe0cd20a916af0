//! The webhook with Volcengine's rules.

use e2e::webhook::BINARY;

use super::fixture::*;

#[tokio::test]
async fn cluster_tier_validates_and_injects_gates_with_no_variable_set() -> Result<()> {
    let fixture = Fixture::new(Behaviour::quick()).await?;
    let names = ["ACCESS_KEY", "SECRET_KEY", "REGION", "VPC_ID", "CLUSTER_ID"];
    let unset = |launch: Launch, name| launch.env(&format!("VOLCENGINE_{name}"), "");
    let [address] = fixture.register_webhook(json!({"timeoutSeconds": 30})).await?;
    let _webhook = fixture
        .start_webhook(names.into_iter().fold(fixture.launch(BINARY)?, unset), address)
        .await?;
    let refusal = fixture
        .cluster
        .create(Service, &service("web", 80, &["scheduler=best"]))
        .await
        .unwrap_err();
    assert!(format!("{refusal:#}").contains("use wrr, wlc or sh"), "{refusal:#}");

    let asked = json!({"metadata": {"labels": {"hawser/readiness-gate-inject": "enabled"}}});
    fixture.cluster.send("PATCH", "/api/v1/namespaces/shop", &asked).await?;
    for (name, pair) in [("nodes", "pass-through=false"), ("pods", "pass-through=true")] {
        let mut manifest = service(name, 80, &[pair]);
        manifest["spec"]["selector"] = json!({"app": "web"});
        fixture.cluster.create(Service, &manifest).await?;
    }
    let pod = json!({
        "metadata": {"name": "web", "labels": {"app": "web"}},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    });
    let gates = json!([{"conditionType": gate("pods")}]);
    eventually(async || has(&fixture.dry_run("pods", &pod).await?, "/spec/readinessGates", &gates))
        .await?;
    assert!(fixture.cloud.calls().is_empty() && fixture.cloud.metadata_calls().is_empty());
    Ok(())
}
