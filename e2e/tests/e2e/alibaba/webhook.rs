//! The webhook with Alibaba Cloud's rules.

use e2e::webhook::BINARY;

use super::{balancers::ENI, fixture::*};

const NAMESPACE: &str = "/api/v1/namespaces/shop";

async fn start_webhook(fixture: &Fixture, flags: &str) -> Result<Controller> {
    let [address] = fixture.register_webhook(json!({"timeoutSeconds": 30})).await?;
    let launch = fixture.launch(BINARY)?.env("ACCESS_KEY_ID", "").env("ACCESS_KEY_SECRET", "");
    fixture.start_webhook(launch.flags(flags), address).await
}

fn selecting(app: &str, mut service: Value) -> Value {
    service["spec"]["selector"] = json!({"app": app});
    service
}

fn pod(name: &str) -> Value {
    let spec = json!({"containers": [{"name": "app", "image": "app"}]});
    json!({"metadata": {"name": name, "labels": {"app": "web"}}, "spec": spec})
}

/// Waits until this pod would get the gates of these Services, and no others.
async fn gets_gates(fixture: &Fixture, pod: &Value, services: &[&str]) -> Result<()> {
    eventually(async || {
        let gates = fixture.dry_run("pods", pod).await?["spec"]["readinessGates"].take();
        let found: Vec<_> = items(&gates).iter().map(|it| text(&it["conditionType"])).collect();
        ensure!(found == Vec::from_iter(services.iter().map(|it| gate(it))), "{found:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn cluster_tier_a_pod_gets_one_gate_for_each_of_our_services_that_leads_straight_to_it()
-> Result<()> {
    let fixture = Fixture::new(Behaviour::quick()).await?;
    let _webhook = start_webhook(&fixture, "--load-balancer-class=,example.com/ours").await?;
    let with = |name, key: &str, value: &str| {
        let mut service = selecting("web", service(name, &[ENI]));
        service["spec"][key] = json!(value);
        service
    };
    for manifest in [
        selecting("web", service("nodes", &[])),
        selecting("other", service("unrelated", &[ENI])),
        service("no-selector", &[ENI]),
        with("internal", "type", "ClusterIP"),
        with("theirs", "loadBalancerClass", "example.com/theirs"),
        with("classed", "loadBalancerClass", "example.com/ours"),
        selecting("web", service("clb", &[ENI])),
        selecting("web", nlb_service("nlb", &[ENI])),
    ] {
        fixture.cluster.create(Service, &manifest).await?;
    }
    let mut by_hand = pod("web");
    by_hand["spec"]["readinessGates"] = json!([{"conditionType": gate("nlb")}]);
    for label in ["hawser/readiness-gate-inject", "k8s.alibabacloud.com/pod-readiness-gate-inject"]
    {
        let set = async |value| {
            fixture
                .cluster
                .send("PATCH", NAMESPACE, &json!({"metadata": {"labels": {label: value}}}))
                .await
        };
        set("enabled").await?;
        gets_gates(&fixture, &pod("web"), &["classed", "clb", "nlb"]).await?;
        gets_gates(&fixture, &by_hand, &["nlb", "classed", "clb"]).await?;
        set("disabled").await?;
        gets_gates(&fixture, &pod("web"), &[]).await?;
    }

    let wrong = service("wrong", &["protocol-port=https:80", "scheduler=fast"]);
    let refusal = format!("{:#}", fixture.dry_run("services", &wrong).await.unwrap_err());
    assert!(
        refusal.contains(&long_key("cert-id")) && refusal.contains(&long_key("scheduler")),
        "{refusal}"
    );
    assert!(fixture.cloud.calls().is_empty() && fixture.cloud.metadata_calls().is_empty());
    Ok(())
}
