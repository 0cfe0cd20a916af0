//! What is particular to replacing and retaining on Alibaba Cloud.

use super::scene::*;

#[tokio::test]
async fn an_nlb_is_replaced_and_retained_without_leaving_a_group_behind() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let counts = || {
        ["nlbs", "server_groups", "security_groups"].map(|it| items(&scene.cloud.state()[it]).len())
    };
    let mut web = nlb_service("web", &["hawser/allow-replace=true", "hawser/retain=true"]);
    web["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]);
    let [_, groups, guards] = counts();
    let old = scene.serve(&web).await?;
    let unprotected =
        json!({"LoadBalancerId": old["LoadBalancerId"], "DeletionProtectionEnabled": false});
    scene.cloud.console("nlb", "UpdateLoadBalancerProtection", unprotected)?;
    let hostname = "/status/loadBalancer/ingress/0/hostname";

    // A successor that gets no listener is not published, and goes when the edit is taken back.
    scene.fail("POST", "/nlb/CreateListener", usize::MAX, Mishap::Refuse(400, "IllegalParam.Port"));
    scene.annotate("web", &["ip-version=DualStack"]).await?;
    let failed = scene.condition("web", "SyncFailed").await?;
    assert_eq!((failed.pointer(hostname), counts()[0]), (Some(&old["DNSName"]), 2));
    scene.annotate("web", &["ip-version=ipv4"]).await?;
    scene.condition("web", "Ready").await?;
    assert_eq!(counts(), [1, groups + 1, guards + 1]);
    assert_eq!(scene.balancer_of("web").await?["Listeners"], old["Listeners"]);

    scene.cloud.heal();
    scene.annotate("web", &["ip-version=DualStack"]).await?;
    scene.cloud_sees("web", "/AddressIpVersion", json!("DualStack")).await?;
    let new = scene.balancer_of("web").await?;
    scene.sees(Service, "web", hostname, new["DNSName"].clone()).await?;
    scene.condition("web", "Ready").await?;
    assert_eq!(counts(), [1, groups + 1, guards + 1]);
    assert_eq!(items(&scene.balancer_of("web").await?["SecurityGroupIds"]).len(), 1);

    scene.remove(Service, "web").await?;
    assert_eq!(counts(), [1, groups, guards]);
    let kept = scene.cloud.state()["nlbs"][0].take();
    assert_eq!((&kept["DNSName"], items(&kept["Listeners"])), (&new["DNSName"], &[][..]));
    let claim = format!("id={}", text(&kept["LoadBalancerId"]));
    let heir =
        scene.serve(&nlb_service("heir", &[&claim, "force-override-listeners=true"])).await?;
    assert_eq!((&heir["DNSName"], items(&heir["Listeners"]).len()), (&new["DNSName"], 1));
    Ok(())
}

#[tokio::test]
async fn a_clb_that_only_its_name_proves_ours_gets_the_owners_tag_before_the_retained_one()
-> Result<()> {
    let scene = Scene::with_nodes().await?;
    let name = default_name(
        &scene.cluster.create(Service, &service("web", &["hawser/retain=true"])).await?,
    );
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.9"}]}}});
    scene.cluster.patch(Service, "web/status", status).await?;
    let old =
        json!({"LoadBalancerId": "lb-old", "LoadBalancerName": name, "Address": "203.0.113.9"});
    scene.cloud.seed(&json!({"clbs": [old]}));
    let lb = scene.lb().start().await?;
    scene.condition("web", "ChangesHeld").await?;
    lb.reconciles(2).await?;
    assert_eq!(scene.balancer_of("web").await?["Tags"], json!({}));

    scene.annotate("web", &["example.com/edited=yes"]).await?;
    scene.condition("web", "Ready").await?;
    let tags = json!({"kubernetes.do.not.delete": name, "hawser:retained": "true"});
    scene.cloud_sees("web", "/Tags", tags).await
}
