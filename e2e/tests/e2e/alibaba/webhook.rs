//! The webhook with Alibaba Cloud's rules.

use e2e::webhook::BINARY;

use super::{balancers::ENI, scene::*};

const NAMESPACE: &str = "/api/v1/namespaces/shop";

async fn start_webhook(scene: &Scene, flags: &str) -> Result<Controller> {
    let [address] = scene.register_webhook(json!({"timeoutSeconds": 30})).await?;
    let launch = scene.launch(BINARY)?.env("ACCESS_KEY_ID", "").env("ACCESS_KEY_SECRET", "");
    scene.start_webhook(launch.flags(flags), address).await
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
async fn gets_gates(scene: &Scene, pod: &Value, services: &[&str]) -> Result<()> {
    eventually(async || {
        let gates = scene.dry_run("pods", pod).await?["spec"]["readinessGates"].take();
        let found: Vec<_> = items(&gates).iter().map(|it| text(&it["conditionType"])).collect();
        ensure!(found == Vec::from_iter(services.iter().map(|it| gate(it))), "{found:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pod_gets_one_gate_for_each_of_our_services_that_leads_straight_to_it() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    let _webhook = start_webhook(&scene, "--load-balancer-class=,example.com/ours").await?;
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
        scene.cluster.create(Service, &manifest).await?;
    }
    let mut by_hand = pod("web");
    by_hand["spec"]["readinessGates"] = json!([{"conditionType": gate("nlb")}]);
    for label in ["hawser/readiness-gate-inject", "k8s.alibabacloud.com/pod-readiness-gate-inject"]
    {
        let set = async |value| {
            scene
                .cluster
                .send("PATCH", NAMESPACE, &json!({"metadata": {"labels": {label: value}}}))
                .await
        };
        set("enabled").await?;
        gets_gates(&scene, &pod("web"), &["classed", "clb", "nlb"]).await?;
        gets_gates(&scene, &by_hand, &["nlb", "classed", "clb"]).await?;
        set("disabled").await?;
        gets_gates(&scene, &pod("web"), &[]).await?;
    }

    let wrong = service("wrong", &["protocol-port=https:80", "scheduler=fast"]);
    let refusal = format!("{:#}", scene.dry_run("services", &wrong).await.unwrap_err());
    assert!(
        refusal.contains(&long_key("cert-id")) && refusal.contains(&long_key("scheduler")),
        "{refusal}"
    );
    assert!(scene.cloud.calls().is_empty() && scene.cloud.metadata_calls().is_empty());
    Ok(())
}
