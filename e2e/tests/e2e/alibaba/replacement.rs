//! What is particular to replacing and retaining on Alibaba Cloud.

use super::fixture::*;

#[tokio::test(start_paused = true)]
async fn an_nlb_is_replaced_and_retained_without_leaving_a_group_behind() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let counts = || {
        ["nlbs", "server_groups", "security_groups"]
            .map(|it| items(&fixture.cloud.state()[it]).len())
    };
    let mut web = nlb_service("web", &["hawser/retain=true"]);
    web["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]);
    let [_, groups, guards] = counts();
    let old = fixture.serve(&web).await?;
    let unprotected =
        json!({"LoadBalancerId": old["LoadBalancerId"], "DeletionProtectionEnabled": false});
    fixture.cloud.console("nlb", "UpdateLoadBalancerProtection", unprotected)?;
    let hostname = "/status/loadBalancer/ingress/0/hostname";

    // A successor that gets no listener is not published, and goes when the edit is taken back.
    fixture.fail(
        "POST",
        "/nlb/CreateListener",
        usize::MAX,
        Mishap::Refuse(400, "IllegalParam.Port"),
    );
    fixture.replace("web", &["ip-version=DualStack"]).await?;
    let failed = fixture.condition("web", "SyncFailed").await?;
    assert_eq!((failed.pointer(hostname), counts()[0]), (Some(&old["DNSName"]), 2));
    fixture.annotate("web", &["ip-version=ipv4"]).await?;
    fixture.condition("web", "Ready").await?;
    assert_eq!(counts(), [1, groups + 1, guards + 1]);
    assert_eq!(fixture.balancer_of("web").await?["Listeners"], old["Listeners"]);

    fixture.cloud.heal();
    fixture.let_nodes_answer().await?;
    fixture.annotate("web", &["ip-version=DualStack"]).await?;
    fixture.cloud_sees("web", "/AddressIpVersion", json!("DualStack")).await?;
    let new = fixture.balancer_of("web").await?;
    fixture.sees(Service, "web", hostname, new["DNSName"].clone()).await?;
    fixture.condition("web", "Ready").await?;
    until("the old one has gone", || counts() == [1, groups + 1, guards + 1]).await?;
    assert_eq!(items(&fixture.balancer_of("web").await?["SecurityGroupIds"]).len(), 1);

    fixture.remove(Service, "web").await?;
    assert_eq!(counts(), [1, groups, guards]);
    let kept = fixture.cloud.state()["nlbs"][0].take();
    assert_eq!((&kept["DNSName"], items(&kept["Listeners"])), (&new["DNSName"], &[][..]));
    let claim = format!("id={}", text(&kept["LoadBalancerId"]));
    let heir =
        fixture.serve(&nlb_service("heir", &[&claim, "force-override-listeners=true"])).await?;
    assert_eq!((&heir["DNSName"], items(&heir["Listeners"]).len()), (&new["DNSName"], 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_clb_that_only_its_name_proves_ours_gets_the_owners_tag_before_the_retained_one()
-> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let name = default_name(
        &fixture.cluster.create(Service, &service("web", &["hawser/retain=true"])).await?,
    );
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.9"}]}}});
    fixture.cluster.patch(Service, "web/status", status).await?;
    let old =
        json!({"LoadBalancerId": "lb-old", "LoadBalancerName": name, "Address": "203.0.113.9"});
    fixture.cloud.seed(&json!({"clbs": [old]}));
    let lb = fixture.lb().start().await?;
    fixture.condition("web", "ChangesHeld").await?;
    lb.reconciles(2).await?;
    assert_eq!(fixture.balancer_of("web").await?["Tags"], json!({}));

    fixture.annotate("web", &["scheduler=wrr"]).await?;
    fixture.condition("web", "Ready").await?;
    let tags = json!({"kubernetes.do.not.delete": name, "hawser:retained": "true"});
    fixture.cloud_sees("web", "/Tags", tags).await
}
