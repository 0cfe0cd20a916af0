//! The webhook and the readiness gates, for Ingresses.

use e2e::{assets::Assets, manifests, web};

use super::ingress_fixture::*;

const GATE: &str = "target-health.ingress.hawser/site";

async fn gate_says(shop: &Shop, ip: &str, status: &str, reason: &str) -> Result<()> {
    eventually(async || {
        let pod = shop.cluster.get(Pod, &pod_name("a", ip)).await?;
        let gate = items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == GATE);
        ensure!(
            gate.is_some_and(|it| it["status"] == status && it["reason"] == reason),
            "{gate:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn cluster_tier_pods_behind_an_ingress_get_gates_and_a_drain_and_mistakes_are_denied()
-> Result<()> {
    let shop = Shop::with_apps(&["a", "b"]).await?;
    let [address] =
        shop.register_webhook(json!({"failurePolicy": "Fail", "timeoutSeconds": 30})).await?;
    let launch = shop
        .launch(e2e::webhook::BINARY)?
        .env("VOLCENGINE_ACCESS_KEY", "")
        .env("VOLCENGINE_SECRET_KEY", "");
    let _webhook = shop.start_webhook(launch, address).await?;
    let label = json!({"metadata": {"labels": {"hawser/readiness-gate-inject": "enabled"}}});
    shop.cluster.send("PATCH", "/api/v1/namespaces/shop", &label).await?;
    let _controller = shop.controller().flags("--drift-period=1h").start().await?;

    let mut bad = manifest("bad", &["scheduler=fast"], &["h.test/~me Prefix a"]);
    let (is_admitted, said) = shop.kubectl_apply(&bad).await?;
    assert!(
        !is_admitted && said.contains("2 problems") && said.contains("use wrr, wlc or sh"),
        "{said}"
    );
    bad["spec"]["ingressClassName"] = json!("alb");
    shop.cluster.create(Ingress, &bad).await?;
    let site =
        manifest("site", &["hawser/drain-seconds=15", "shceduler=sh"], &["h.test/ Prefix a"]);
    let (is_admitted, said) = shop.kubectl_apply(&site).await?;
    assert!(
        is_admitted
            && said.contains("did you mean ingress.vke.volcengine.com/loadbalancer-scheduler"),
        "{said}"
    );
    shop.ingress_says("site", "Ready", "").await?;
    shop.event("site", "ReconciledIngress").await?;
    let denial =
        format!("{:#}", shop.edit("site", &["address-type=private"], json!({})).await.unwrap_err());
    assert!(denial.contains("hawser/allow-replace"), "{denial}");

    shop.cluster
        .create(Ingress, &manifest("on-nodes", &["pass-through=false"], &["/ Prefix a"]))
        .await?;
    let pod = |app: &str| json!({"metadata": {"name": "p", "labels": {"app": app}}, "spec": {"containers": [{"name": "c", "image": "c"}]}});
    eventually(async || {
        let spec = shop.dry_run("pods", &pod("a")).await?["spec"].take();
        has(&spec, "/readinessGates", &json!([{"conditionType": GATE}]))?;
        has(&spec, "/containers/0/lifecycle/preStop/sleep/seconds", &json!(15))
    })
    .await?;
    let unrelated = shop.dry_run("pods", &pod("b")).await?["spec"].take();
    assert!(
        unrelated["readinessGates"].is_null() && unrelated["containers"][0]["lifecycle"].is_null()
    );

    // These pods get their gate from the webhook. Nothing answers at their addresses yet.
    let (service, [late, never]) =
        (shop.cluster.get(Service, "a").await?, ["10.0.9.8", "10.0.9.9"]);
    shop.cloud.add_pod_interface(text(&shop.all("instances")[0]["InstanceId"]), &[late, never]);
    let waiting = [late, never].map(|ip| json!({"ip": ip, "ready": false, "pod": {}}));
    shop.cluster.set_endpoints(&service, &json!(waiting), GATE).await?;
    gate_says(&shop, late, "False", "HealthCheckFailing").await?;
    shop.cloud.traffic().wire(late.parse()?, None, web::serve_page("late".into()).await?);
    gate_says(&shop, late, "True", "ServerRegistered").await?;
    gate_says(&shop, never, "False", "HealthCheckFailing").await?;
    assert_eq!(fetch(shop.ingress_entrance("site", 80).await?, "h.test/").await?, "late");

    shop.remove(Ingress, "site").await?;
    gate_says(&shop, never, "True", "IngressGone").await?;

    // What else ingress-controller may do: read a Secret, and count an Event that comes again.
    for (is_direct, reason) in [(true, "InvalidCertificate"), (false, "InvalidSettings")].repeat(2)
    {
        let settings = ["protocol=https", &format!("pass-through={is_direct}")];
        shop.edit("on-nodes", &settings, json!({"tls": [{"secretName": "none"}]})).await?;
        shop.ingress_says("on-nodes", reason, "Secret none").await?;
    }
    let shipped = manifests::every_controller_on(Assets::shared()?, "volcengine")?;
    eventually(async || {
        let mut unused = shop.cluster.unused_permissions(&shipped);
        unused.retain(|it| it.contains("ingress") && !it.ends_with("leases"));
        // It does not run here.
        unused.retain(|it| !it.starts_with("hawser-firewall-controller "));
        ensure!(unused.is_empty(), "granted and not used: {unused:#?}");
        Ok(())
    })
    .await
}
