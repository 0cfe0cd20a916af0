//! Readiness gates that are written by hand, as lb-controller keeps them.

use std::collections::BTreeSet;

use super::{
    balancers::{ENI, NO_SWEEP, actions_since, has_members, ready},
    scene::*,
};

/// An endpoint whose pod waits only for its gate.
fn waiting(ip: &str) -> Value {
    json!({"ip": ip, "node": "node-a", "ready": false, "port": 8080, "pod": {"gate": true}})
}

/// Waits until the pod's gate for the Service is like `True/Reason`. Returns its message.
pub(super) async fn shows(scene: &Scene, pod: &str, service: &str, wanted: &str) -> Result<String> {
    eventually(async || {
        let conditions = scene.cluster.get(Pod, pod).await?["status"]["conditions"].take();
        let own = items(&conditions).iter().find(|it| it["type"] == gate(service));
        let own = own.with_context(|| format!("the gate of {pod} is not set"))?;
        let shown = format!("{}/{}", text(&own["status"]), text(&own["reason"]));
        ensure!(shown == wanted, "the gate of {pod} should be {wanted}: {own}");
        Ok(text(&own["message"]).to_owned())
    })
    .await
}

async fn gate_of(scene: &Scene, service: &str, ip: &str, wanted: &str) -> Result<String> {
    shows(scene, &pod_name(service, ip), service, wanted).await
}

/// Lets the pod at this address answer on one port, or on all.
pub(super) async fn answer(scene: &Scene, ip: &str, port: Option<u16>) -> Result<()> {
    scene.cloud.traffic().wire(ip.parse()?, port, e2e::web::serve_page(ip.into()).await?);
    Ok(())
}

#[tokio::test]
async fn a_gate_opens_on_health_at_one_call_per_listener_in_a_group_of_any_size() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let crowd: Vec<_> = (1..=130).map(|number| format!("10.0.7.{number}")).collect();
    scene.cloud.seed(&json!({"pod_enis": {"eni-crowd": crowd}}));
    answer(&scene, "10.0.7.1", None).await?;
    let _lb = scene.lb().flags(NO_SWEEP).start().await?;
    for (manifest, action, ip) in [
        (service("clb", &[ENI]), "DescribeHealthStatus", "10.0.8.1"),
        (nlb_service("nlb", &[ENI]), "GetListenerHealthStatus", "10.0.8.2"),
    ] {
        let name = text(&manifest["metadata"]["name"]);
        scene.serve(&manifest).await?;
        let mut endpoints = items(&ready(&crowd)).to_vec();
        endpoints.push(waiting(ip));
        scene.set_endpoints(name, &json!(endpoints)).await?;
        let why = gate_of(&scene, name, ip, "False/HealthCheckFailing").await?;
        assert!(why.to_lowercase().contains("listener tcp:80"), "{why}");

        let start = scene.cloud.calls().len();
        until("it has looked twice more", || actions_since(&scene, start).len() >= 2).await?;
        assert_eq!(BTreeSet::from_iter(actions_since(&scene, start)), [action.into()].into());

        answer(&scene, ip, None).await?;
        assert!(gate_of(&scene, name, ip, "True/ServerRegistered").await?.contains("passes"));
    }
    assert_eq!(scene.warnings().await?, BTreeSet::new());
    Ok(())
}

#[tokio::test]
async fn a_closed_gate_says_why_and_an_unchecked_pod_needs_only_to_be_registered() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().flags(NO_SWEEP).start().await?;
    let mut members = Vec::new();
    for (manifest, ip) in [
        (service("off", &[ENI, "health-check-switch=off"]), "10.0.8.1"),
        (service("http", &[ENI, "protocol-port=http:80"]), "10.0.8.2"),
        (nlb_service("nlb", &[ENI, "health-check-flag=off"]), "10.0.8.3"),
    ] {
        let name = text(&manifest["metadata"]["name"]);
        scene.serve(&manifest).await?;
        scene.set_endpoints(name, &json!([waiting(ip)])).await?;
        assert!(gate_of(&scene, name, ip, "True/ServerRegistered").await?.contains("no running"));
        members.push(ip);
    }
    assert!(!actions_since(&scene, 0).iter().any(|it| it.contains("HealthStatus")));

    scene.cluster.create(Service, &service("web", &[ENI, "scheduler=none"])).await?;
    scene.set_endpoints("web", &json!([waiting("10.0.8.4")])).await?;
    gate_of(&scene, "web", "10.0.8.4", "False/LoadBalancerNotReady").await?;
    scene.annotate("web", &["scheduler"]).await?;
    gate_of(&scene, "web", "10.0.8.4", "False/HealthCheckPending").await?;

    // Backends follow although health cannot be read.
    scene.fail("GET", "/slb/DescribeHealthStatus", usize::MAX, Mishap::Refuse(400, "Unheard"));
    scene.set_endpoints("web", &json!([waiting("10.0.8.4"), waiting("10.0.8.5")])).await?;
    gate_of(&scene, "web", "10.0.8.5", "False/HealthUnknown").await?;
    has_members(&scene, &[&members[..], &["10.0.8.4", "10.0.8.5"]].concat()).await?;
    assert!(!scene.warnings().await?.contains("UpdateLoadBalancerFailed"));

    // A RAM policy that suits the vendor's CCM must not stall every rollout.
    scene.cloud.heal();
    scene.cloud.seed(&json!({"failing_actions": {"DescribeHealthStatus": "Forbidden.RAM"}}));
    gate_of(&scene, "web", "10.0.8.5", "True/ServerRegistered").await?;
    assert!(scene.event("web", "HealthUnknown").await?.contains("DescribeHealthStatus"));
    Ok(())
}

#[tokio::test]
async fn an_edit_that_is_invalid_or_keeps_failing_holds_no_gate_shut() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().flags(NO_SWEEP).start().await?;
    scene.serve(&service("web", &[ENI])).await?;
    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}, {"name": "more", "port": 81, "targetPort": 8081}]);
    let edit = json!({"metadata": {"annotations": annotations(&["scheduler=none"])}, "spec": {"ports": ports}});
    scene.cluster.patch(Service, "web", edit).await?;
    scene.condition("web", "InvalidSettings").await?;
    answer(&scene, "10.0.8.1", None).await?;
    scene.set_endpoints("web", &json!([waiting("10.0.8.1")])).await?;
    gate_of(&scene, "web", "10.0.8.1", "True/ServerRegistered").await?;

    scene.serve(&service("shop", &[ENI])).await?;
    scene.fail("POST", "/slb/SetLoadBalancerName", usize::MAX, Mishap::Refuse(400, "Unheard"));
    scene.annotate("shop", &["name=other"]).await?;
    scene.set_endpoints("shop", &json!([waiting("10.0.8.2")])).await?;
    gate_of(&scene, "shop", "10.0.8.2", "False/HealthCheckFailing").await?;
    answer(&scene, "10.0.8.2", None).await?;
    gate_of(&scene, "shop", "10.0.8.2", "True/ServerRegistered").await?;
    scene.condition("shop", "SyncFailed").await.map(drop)
}
