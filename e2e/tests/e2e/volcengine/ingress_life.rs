//! An Ingress with a CLB of its own: edits, mistakes, console changes and deletion.

use cloud_sim::volcengine::{OTHER_ACCOUNTS_ACCESS_KEY, OTHER_ACCOUNTS_SECRET_KEY};

use super::ingress_fixture::*;

const CLASSES: &str = "/apis/networking.k8s.io/v1/ingressclasses";

#[tokio::test(start_paused = true)]
async fn hazard_21_an_ingress_outlives_edits_mistakes_and_its_class() -> Result<()> {
    let shop = Shop::with_apps(&["a", "b"]).await?;
    let class = json!({"metadata": {"name": "clb"}, "spec": {"controller": "example.com/any"}});
    shop.cluster.send("POST", CLASSES, &class).await?;
    let controller = shop.controller().start().await?;
    let mut other = manifest("other", &["protocol=http"], &["/ Prefix a"]);
    other["spec"]["ingressClassName"] = json!("alb");
    let other = shop.cluster.create(Ingress, &other).await?;

    for action in ["CreateLoadBalancer", "CreateServerGroup", "CreateListener", "CreateRules"] {
        shop.fail("POST", &format!("/clb/{action}"), 1, Mishap::LoseReply);
    }
    let settings = [
        "bandwidth=20",
        "spec=medium_1",
        "scheduler=wlc",
        "healthcheck-path=/up",
        "eip-BandwidthPackageId=bwp-1",
    ];
    let clb = shop.expose(&manifest("site", &settings, &["h.test/ Prefix a"])).await?;
    for (pointer, value) in [
        ("/LoadBalancerName", json!("k8s_shop_site")),
        ("/LoadBalancerSpec", json!("medium_1")),
        ("/Eip/Bandwidth", json!(20)),
        ("/Listeners/0/ListenerName", json!("k8s_shop_site_80")),
        ("/Listeners/0/Scheduler", json!("wlc")),
        ("/Listeners/0/HealthCheck/Uri", json!("/up")),
    ] {
        has(&clb, pointer, &value)?;
    }
    assert_eq!(
        each(&clb["ServerGroups"], "ServerGroupName"),
        "k8s_shop_site_a_80 k8s_shop_site_default"
    );
    assert_eq!(shop.all("clbs").len(), 1);
    shop.event("site", "ReconciledIngress").await?;
    let entrance = shop.ingress_entrance("site", 80).await?;
    answers(entrance, "h.test/", "a").await?;

    // The edit is refused whole, and the Service that only the old rules name is still followed.
    shop.edit("site", &["scheduler=fast"], json!({"rules": rules(&["h.test/ Prefix b"])})).await?;
    shop.ingress_says("site", "InvalidSettings", "loadbalancer-scheduler: \"fast\"").await?;
    shop.add_pod_address("10.0.9.9", "new a").await?;
    shop.set_endpoints("a", &json!([{"ip": "10.0.9.9"}])).await?;
    answers(entrance, "h.test/", "new a").await?;
    let writes = shop.writes();
    shop.edit("site", &["scheduler", "eip-BandwidthPackageId=bwp-typo"], json!({})).await?;
    shop.ingress_says("site", "InvalidSettings", "no bandwidth package bwp-typo").await?;
    assert_eq!(shop.writes(), writes);
    shop.edit("site", &["port=8080", "eip-BandwidthPackageId=bwp-2"], json!({})).await?;
    let ingress = shop.ingress_says("site", "Ready", "").await?;
    assert!(ingress["metadata"]["annotations"]["hawser/former-services"].is_null());
    let entrance = shop.ingress_entrance("site", 8080).await?;
    answers(entrance, "h.test/", "b").await?;
    let edited = shop.clb(text(&clb["LoadBalancerId"]))?;
    assert_eq!(
        (listeners(&edited), text(&edited["Eip"]["BandwidthPackageId"])),
        ("HTTP:8080".into(), "bwp-2")
    );
    assert_eq!(
        each(&edited["ServerGroups"], "ServerGroupName"),
        "k8s_shop_site_b_80 k8s_shop_site_default"
    );

    shop.edit("site", &["pass-through=false"], json!({})).await?;
    shop.ingress_says("site", "InvalidSettings", "Service b has no NodePort").await?;
    assert_eq!(fetch(entrance, "h.test/").await?, "b");
    let service = shop.set_spec("b", json!({"type": "NodePort"})).await?;
    shop.ingress_says("site", "Ready", "").await?;
    let on_nodes = shop.clb_behind("site").await?;
    // Nor does an invalid edit swap Nodes for pods.
    shop.edit("site", &["pass-through=true", "scheduler=fast"], json!({})).await?;
    shop.ingress_says("site", "InvalidSettings", "loadbalancer-scheduler").await?;
    assert_eq!(shop.clb_behind("site").await?, on_nodes);
    let port = &service["spec"]["ports"][0]["nodePort"];
    assert_eq!(
        members(&on_nodes).iter().map(|it| (text(&it["Type"]), &it["Port"])).collect::<Vec<_>>(),
        [("ecs", port); 2]
    );

    // `kubectl replace` drops the record and the finalizer, and must not pass for a takeover.
    let replacement =
        manifest("site", &["bandwidth=20"], &["h.test/ Prefix b", "h.test/later Exact c"]);
    shop.cluster.replace(Ingress, "site", &replacement).await?;
    shop.ingress_says("site", "Ready", text(&clb["LoadBalancerId"])).await?;
    assert!(shop.event("site", "BackendNotFound").await?.contains("no Service c"));
    shop.add_app("c", "10.0.9.3").await?;
    answers(shop.ingress_entrance("site", 80).await?, "h.test/later", "c").await?;

    shop.edit("site", &["address-type=private"], json!({})).await?;
    shop.ingress_says("site", "ReplacementNeeded", "hawser/allow-replace").await?;
    shop.edit("site", &[&consent(id_of(&clb)), "subnet-id=subnet-typo"], json!({})).await?;
    shop.ingress_says("site", "InvalidSettings", "no subnet subnet-typo").await?;
    assert_eq!(shop.clb_behind("site").await?["LoadBalancerId"], clb["LoadBalancerId"]);
    shop.edit("site", &["subnet-id"], json!({})).await?;
    until("the old one is gone", || shop.clb(id_of(&clb)).is_err()).await?;
    assert_eq!(shop.clb_behind("site").await?["Type"], "private");

    // Hazard 21: it serves without its class, and goes without valid settings.
    shop.cluster.send("DELETE", &format!("{CLASSES}/clb"), &Value::Null).await?;
    shop.stays_quiet(&controller).await?;
    answers(shop.ingress_entrance("site", 80).await?, "h.test/", "b").await?;
    shop.edit("site", &["id=nonsense", "port=x"], json!({})).await?;
    shop.remove(Ingress, "site").await?;
    assert_eq!(shop.all("clbs"), [] as [Value; 0]);
    assert_eq!(shop.cluster.get(Ingress, "other").await?, other);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn console_edits_of_an_ingress_are_undone_whatever_was_renamed() -> Result<()> {
    let shop = Shop::with_apps(&["a"]).await?;
    let controller = shop.controller().start().await?;
    let clb = shop.expose(&manifest("site", &[], &["h.test/app Prefix a"])).await?;
    let entrance = shop.ingress_entrance("site", 80).await?;
    controller.stop().await?;

    let (writes, lost) =
        (shop.writes(), shop.controller().env("VOLCENGINE_ACCESS_KEY", OTHER_ACCOUNTS_ACCESS_KEY));
    let lost = lost.env("VOLCENGINE_SECRET_KEY", OTHER_ACCOUNTS_SECRET_KEY).start().await?;
    shop.ingress_says("site", "ClusterNotInAccount", "").await?;
    eventually(async || {
        let count = lost.metric(&["hawser_ingresses{", "ClusterNotInAccount"]).await?;
        has(&json!(count), "", &json!(1.0))
    })
    .await?;
    lost.stop().await?;
    assert_eq!((shop.writes(), &shop.clb_behind("site").await?), (writes, &clb));

    let (listener, group) = (&clb["Listeners"][0], &clb["ServerGroups"][0]);
    let (id, empty) = (&listener["ListenerId"], &listener["ServerGroupId"]);
    for (action, params) in [
        (
            "ModifyLoadBalancerAttributes",
            json!({"LoadBalancerId": clb["LoadBalancerId"], "LoadBalancerName": "mine"}),
        ),
        (
            "ModifyListenerAttributes",
            json!({"ListenerId": id, "ListenerName": "mine", "Enabled": "off"}),
        ),
        (
            "ModifyServerGroupAttributes",
            json!({"ServerGroupId": group["ServerGroupId"], "ServerGroupName": "mine"}),
        ),
        (
            "RemoveServerGroupBackendServers",
            json!({"ServerGroupId": group["ServerGroupId"], "ServerIds": [group["Servers"][0]["ServerId"]]}),
        ),
        ("DeleteRules", json!({"ListenerId": id, "RuleIds": [listener["Rules"][0]["RuleId"]]})),
        (
            "ModifyRules",
            json!({"ListenerId": id, "Rules": [{"RuleId": listener["Rules"][1]["RuleId"], "ServerGroupId": empty}]}),
        ),
        (
            "CreateRules",
            json!({"ListenerId": id, "Rules": [{"Domain": "h.test", "Url": "/app/x", "ServerGroupId": empty}]}),
        ),
    ] {
        shop.cloud.console("clb", action, params)?;
    }
    let (tampered, reporter) =
        (shop.clb_behind("site").await?, shop.controller().flags("--drift=report").start().await?);
    shop.ingress_says("site", "DriftDetected", "remove rules h.test /app/x").await?;
    assert_eq!(shop.clb_behind("site").await?["Listeners"], tampered["Listeners"]);
    reporter.stop().await?;

    let controller = shop.controller().start().await?;
    shop.ingress_says("site", "Ready", "").await?;
    shop.event("site", "DriftRepaired").await?;
    for place in ["h.test/app", "h.test/app/x"] {
        answers(entrance, place, "a").await?;
    }
    let repaired = shop.clb_behind("site").await?;
    for pointer in [
        "/LoadBalancerName",
        "/Listeners/0/ListenerId",
        "/Listeners/0/ListenerName",
        "/ServerGroups/0/ServerGroupId",
        "/ServerGroups/0/ServerGroupName",
    ] {
        has(&repaired, pointer, clb.pointer(pointer).unwrap())?;
    }
    shop.stays_quiet(&controller).await?;

    shop.cloud.console("clb", "DeleteListener", json!({"ListenerId": id}))?;
    answers(entrance, "h.test/app", "a").await?;
    shop.cloud.console(
        "clb",
        "DeleteLoadBalancer",
        json!({"LoadBalancerId": clb["LoadBalancerId"]}),
    )?;
    shop.event("site", "LoadBalancerRecreated").await?;
    eventually(async || shop.clb_behind("site").await).await?;
    answers(shop.ingress_entrance("site", 80).await?, "h.test/app", "a").await?;

    // A twin, as a crash can leave one, is deleted.
    let (twin, tags) = (shop.clb_by_hand(None)?, shop.clb_behind("site").await?["Tags"].take());
    shop.cloud.console(
        "clb",
        "TagResources",
        json!({"ResourceType": "CLB", "ResourceIds": [twin], "Tags": tags}),
    )?;
    until("the twin is gone", || shop.clb(&twin).is_err()).await?;

    // Another class takes it, with nothing of ours left on it or in the cloud.
    shop.edit("site", &[], json!({"ingressClassName": "nginx"})).await?;
    shop.sees(Ingress, "site", "/metadata/finalizers", Value::Null).await?;
    let left = shop.cluster.get(Ingress, "site").await?;
    assert_eq!(
        (&left["metadata"]["annotations"], &left["status"]),
        (&Value::Null, &json!({"loadBalancer": {}}))
    );
    assert_eq!(shop.all("clbs"), [] as [Value; 0]);
    Ok(())
}
