//! A Service's own CLB: its settings, its allow list, its replacement, and trouble on the way.

use cloud_sim::volcengine::SUBNET_ID;
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use super::scene::*;

fn listener(clb: &Value, port: u16) -> &Value {
    items(&clb["Listeners"]).iter().find(|it| it["Port"] == port).unwrap()
}

fn contains(whole: &Value, part: Value) -> bool {
    let mut merged = whole.clone();
    json_patch::merge(&mut merged, &part);
    merged == *whole
}

#[tokio::test]
async fn annotations_reach_the_cloud_and_a_bad_certificate_costs_no_listener() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let lb = scene.lb().env("VOLCENGINE_SUBNET_ID", "").start().await?;
    let pairs = [
        "name=shop",
        "spec=medium_1",
        "bandwidth=300",
        "eip-billing-type=2",
        "display-internal-ip=true",
        "additional-resource-tags=team=web",
        "protocol-port=HTTP:80",
        "scheduler=wlc",
        "send-timeout=9",
        "persistence-timeout=60",
        "proxy-protocol=standard",
        "connection-drain=on",
        "connection-drain-timeout=30",
        "health-check-flag=on",
        "health-check-uri=/healthz",
        "unhealthy-threshold=5",
        "health-check-http-code=http_3xx,http_2xx",
    ];
    let mut manifest = service("web", 80, &pairs);
    manifest["spec"]["ports"] = json!([{"name": "a", "port": 80}, {"name": "b", "port": 53, "protocol": "UDP"}, {"name": "c", "port": 53}]);
    let clb = scene.serve(&manifest).await?;
    let instance = json!({
        "LoadBalancerName": "shop", "LoadBalancerSpec": "medium_1", "SubnetId": SUBNET_ID,
        "ModificationProtectionStatus": "ConsoleProtection", "Eip": {"Bandwidth": 300, "EipBillingType": 2},
    });
    assert!(contains(&clb, instance), "{clb}");
    assert!(items(&clb["Tags"]).contains(&json!({"Key": "team", "Value": "web"})));
    assert_eq!((&*listeners(&clb), members(&clb).len()), ("HTTP:80 TCP:53 UDP:53", 6));
    let web = json!({"Scheduler": "wlc", "SendTimeout": 9, "HealthCheck": {"Uri": "/healthz", "UnHealthyThreshold": 5}});
    assert!(contains(listener(&clb, 80), web), "{clb}");
    let plain = json!({"PersistenceType": "source_ip", "ProxyProtocolType": "standard", "ConnectionDrainTimeout": 30});
    assert!(contains(listener(&clb, 53), plain), "{clb}");
    let shown = scene.cluster.get(Service, "web").await?;
    let addresses =
        ["EipAddress", "EniAddress"].map(|it| json!({"ip": clb[it], "ipMode": "Proxy"}));
    assert_eq!(shown["status"]["loadBalancer"]["ingress"], json!(addresses));
    assert_eq!(shown["metadata"]["annotations"][CREATED], clb["LoadBalancerId"]);
    let writes = scene.writes();
    lb.reconciles(3).await?;
    assert_eq!((scene.writes(), scene.warnings().await?), (writes.clone(), BTreeSet::new()));

    scene.annotate("web", &["protocol-port=https:80", "cert-id=cert-none"]).await?;
    scene.says("web", "InvalidSettings", "there is no \"cert-none\"").await?;
    assert_eq!(scene.writes(), writes);
    scene.annotate("web", &["cert-source=cert_center"]).await?;
    scene.says("web", "ReplacementNeeded", "if cert-none is wrong").await?;
    let list = scene.by_hand("CreateAcl", json!({}), "AclId")?;
    let guard = json!({"ListenerId": listener(&clb, 80)["ListenerId"], "AclStatus": "on", "AclIds": [list]});
    scene.cloud.console("clb", "ModifyListenerAttributes", guard)?;
    scene.annotate("web", &["cert-source", "cert-id", "protocol-port"]).await?;
    scene.says("web", "InvalidSettings", &format!("lose its access list {list}")).await?;
    assert_eq!(scene.writes(), writes);
    let key = rcgen::generate_simple_self_signed(["example.com".into()])?;
    let upload =
        json!({"PublicKey": key.cert.pem(), "PrivateKey": key.signing_key.serialize_pem()});
    let certificate = scene.by_hand("UploadCertificate", upload, "CertificateId")?;
    scene
        .annotate(
            "web",
            &[
                &format!("cert-id={certificate}"),
                "protocol-port=https:80",
                "acl-status=off",
                "spec=large_1",
                "proxy-protocol",
                "send-timeout",
            ],
        )
        .await?;
    scene.condition("web", "Ready").await?;
    assert!(scene.event("web", "IgnoredSetting").await?.contains("sync-fields"));
    let clb = scene.clb_of("web").await?;
    assert_eq!(
        (&*listeners(&clb), text(&clb["LoadBalancerSpec"])),
        ("HTTPS:80 TCP:53 UDP:53", "medium_1")
    );
    assert_eq!(listener(&clb, 53)["ProxyProtocolType"], "off");
    scene.annotate("web", &["sync-fields=spec"]).await?;
    scene.cloud_sees("web", "/LoadBalancerSpec", json!("large_1")).await?;
    scene.cloud.amend(text(&clb["LoadBalancerId"]), json!({"Status": "Inactive"}));
    scene.event("web", "LoadBalancerInactive").await?;
    scene.cloud.amend(text(&clb["LoadBalancerId"]), json!({"Status": "Active"}));

    // While an edit is invalid, every group follows the Nodes, whatever ports and backends it asks for.
    scene.annotate("web", &["scheduler=fast", "pass-through=true"]).await?;
    scene
        .set_spec("web", json!({"ports": [{"name": "a", "port": 81}, {"name": "c", "port": 53}]}))
        .await?;
    scene.says("web", "InvalidSettings", "scheduler").await?;
    scene.add_node("node-c").await?;
    eventually(async || {
        let clb = scene.clb_of("web").await?;
        has(
            &members(&clb).iter().map(|it| it["Type"].clone()).collect(),
            "",
            &json!(vec!["ecs"; 9]),
        )
    })
    .await?;
    scene.check_nothing_was_refused()
}

#[tokio::test]
async fn source_ranges_guard_a_listener_from_its_first_moment_and_leave_no_list_behind()
-> Result<()> {
    let scene = Scene::with_nodes().await?;
    scene.cloud.behave(|it| it.busy_for = Duration::from_millis(30));
    let _lb = scene.lb().start().await?;
    let allows = async |wanted: &[String]| {
        eventually(async || {
            let lists = scene.all("acls");
            let entries =
                lists.iter().flat_map(|it| items(&it["AclEntries"])).map(|it| text(&it["Entry"]));
            let entries = BTreeSet::from_iter(entries);
            ensure!(entries == wanted.iter().map(String::as_str).collect(), "{entries:?}");
            ensure!(lists.len() == wanted.len().min(1), "{lists:?}");
            Ok(())
        })
        .await
    };
    let many: Vec<_> = (1..=60).map(|number| format!("192.0.2.{number}/32")).collect();
    let mut manifest = service("web", 80, &[]);
    manifest["spec"]["loadBalancerSourceRanges"] = json!(many);
    scene.serve(&manifest).await?;
    allows(&many).await?;
    let list = scene.all("acls")[0]["AclId"].clone();
    let made = scene.cloud.calls().into_iter().find(|it| it.path == "/clb/CreateListener").unwrap();
    assert!(
        contains(&made.body, json!({"AclStatus": "on", "AclType": "white", "AclIds": [list]})),
        "{made:?}"
    );

    let id = scene.clb_of("web").await?["Listeners"][0]["ListenerId"].take();
    scene.cloud.console(
        "clb",
        "ModifyListenerAttributes",
        json!({"ListenerId": id, "AclStatus": "off", "Enabled": "off"}),
    )?;
    scene.cloud_sees("web", "/Listeners/0/AclStatus", json!("on")).await?;

    scene.cloud_sees("web", "/Listeners/0/Enabled", json!("on")).await?;

    scene.set_spec("web", json!({"loadBalancerSourceRanges": ["0.0.0.0/1"]})).await?;
    scene.says("web", "InvalidSettings", "starts at 0.0.0.0").await?;
    allows(&many).await?;
    scene.set_spec("web", json!({"loadBalancerSourceRanges": ["198.51.100.9/24"]})).await?;
    allows(&["198.51.100.0/24".into()]).await?;

    scene.set_spec("web", json!({"loadBalancerSourceRanges": null})).await?;
    allows(&[]).await?;
    scene.cloud_sees("web", "/Listeners/0/AclStatus", json!("off")).await?;
    scene.set_spec("web", json!({"loadBalancerSourceRanges": ["198.51.100.0/24"]})).await?;
    scene.cloud_sees("web", "/Listeners/0/AclStatus", json!("on")).await?;
    scene.remove(Service, "web").await?;
    allows(&[]).await
}

#[tokio::test]
async fn hazard_06_a_fixed_setting_waits_for_consent_and_for_a_successor_that_can_exist()
-> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let old = scene.serve(&service("web", 80, &[])).await?;
    scene.annotate("web", &["address-type=PRIVATE"]).await?;
    scene.says("web", "ReplacementNeeded", "was made with public").await?;
    scene.annotate("web", &["subnet-id=subnet-none", "hawser/allow-replace=true"]).await?;
    scene.says("web", "InvalidSettings", "has no subnet subnet-none").await?;
    scene.annotate("web", &["subnet-id", "id=clb-none"]).await?;
    scene.says("web", "InvalidSettings", "there is no CLB clb-none").await?;
    scene
        .sees(Service, "web", "/status/loadBalancer/ingress/0/ip", old["EipAddress"].clone())
        .await?;
    assert_eq!(scene.all("clbs"), [old]);

    scene.annotate("web", &["id"]).await?;
    scene.cloud_sees("web", "/Type", json!("private")).await?;
    scene.event("web", "ReplacingLoadBalancer").await?;
    let address = "/status/loadBalancer/ingress/0/ip";
    scene.sees(Service, "web", address, scene.clb_of("web").await?["EniAddress"].take()).await?;
    scene.condition("web", "Ready").await?;
    assert_eq!(scene.all("clbs").len(), 1);

    let lent = scene.clb_by_hand(None)?;
    scene.annotate("web", &[&format!("id={lent}")]).await?;
    scene.sees(Service, "web", address, scene.clb(&lent)?["EipAddress"].take()).await?;
    scene.condition("web", "Ready").await?;
    assert_eq!(scene.all("clbs").len(), 1);

    scene.annotate("web", &["id"]).await?;
    scene.cloud_sees("web", "/Type", json!("private")).await?;
    until("it has left the lent one", || listeners(&scene.clb(&lent).unwrap()).is_empty()).await?;
    scene.condition("web", "Ready").await?;

    // A twin, as a crash can leave one, is reported and goes with the Service.
    let (twin, tags) = (scene.clb_by_hand(None)?, scene.clb_of("web").await?["Tags"].take());
    let marks = json!({"ResourceType": "clb", "ResourceIds": [twin], "Tags": tags});
    scene.cloud.console("clb", "TagResources", marks)?;
    assert!(scene.event("web", "LoadBalancerLeftOver").await?.contains(&twin));
    scene.remove(Service, "web").await?;
    assert_eq!(scene.all("clbs"), [scene.clb(&lent)?]);
    Ok(())
}

#[tokio::test]
async fn lost_replies_a_crash_and_a_full_quota_make_nothing_twice_and_leak_nothing() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    scene.cloud.behave(|it| (it.clb_quota, it.provisioning) = (2, Duration::from_millis(300)));
    let held = CancellationToken::new();
    scene.fail("POST", "/clb/CreateLoadBalancer", 1, Mishap::HoldReply(held.clone()));
    let mut doomed = scene.lb().start().await?;
    scene.cluster.create(Service, &service("first", 80, &[])).await?;
    until("the CLB exists", || scene.all("clbs").len() == 1).await?;
    doomed.signal(Signal::KILL)?;
    doomed.exit().await?;
    held.cancel();

    for action in [
        "CreateServerGroup",
        "AddServerGroupBackendServers",
        "CreateListener",
        "CreateLoadBalancer",
    ] {
        scene.fail("POST", &format!("/clb/{action}"), 1, Mishap::LoseReply);
    }
    let _lb = scene.lb().start().await?;
    scene.condition("first", "Ready").await?;
    scene.cloud.behave(|it| it.hidden_for = Duration::from_secs(2));
    scene.serve(&service("second", 80, &[])).await?;
    assert_eq!(scene.all("clbs").len(), 2);
    for clb in scene.all("clbs") {
        assert_eq!(
            (items(&clb["ServerGroups"]).len(), members(&clb).len(), &*listeners(&clb)),
            (1, 2, "TCP:80")
        );
    }

    scene.cluster.create(Service, &service("third", 80, &[])).await?;
    scene.says("third", "SyncFailed", "QuotaExceed").await?;
    scene.fail("POST", "/clb/Delete", 3, Mishap::LoseReply);
    for name in ["third", "second", "first"] {
        scene.remove(Service, name).await?;
    }
    assert!(scene.all("clbs").is_empty());
    Ok(())
}
