//! Instances and groups that are the user's, and moves between instances.

use super::{
    balancers::{has_members, ready},
    fixture::*,
};

fn reused(id: &str, address: &str, more: Value) -> Value {
    let mut instance = json!({"LoadBalancerId": id, "LoadBalancerName": id, "Address": address});
    json_patch::merge(&mut instance, &more);
    instance
}

#[tokio::test(start_paused = true)]
async fn a_preserved_instance_that_is_reused_is_never_deleted() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let id =
        fixture.serve(&service("web", &["preserve-lb-on-delete=true"])).await?["LoadBalancerId"]
            .take();
    fixture.cluster.patch(Service, "web", json!({"spec": {"type": "ClusterIP"}})).await?;
    fixture.sees(Service, "web", "/metadata/finalizers", Value::Null).await?;
    fixture.annotate("web", &["preserve-lb-on-delete", &format!("id={}", text(&id))]).await?;
    fixture.cluster.patch(Service, "web", json!({"spec": {"type": "LoadBalancer"}})).await?;
    fixture.condition("web", "ListenerNotManaged").await?;
    fixture.remove(Service, "web").await?;
    assert_eq!(fixture.cloud.state()["clbs"][0]["LoadBalancerId"], id);

    // Its name is still that from the UID, which must not make it the Service's once `id` has gone.
    let manifest = nlb_service("nlb", &["preserve-lb-on-delete=true"]);
    let id = fixture.serve(&manifest).await?["LoadBalancerId"].take();
    fixture.cluster.patch(Service, "nlb", json!({"spec": {"type": "ClusterIP"}})).await?;
    fixture.sees(Service, "nlb", "/metadata/finalizers", Value::Null).await?;
    fixture.annotate("nlb", &["preserve-lb-on-delete", &format!("id={}", text(&id))]).await?;
    fixture.cluster.patch(Service, "nlb", json!({"spec": manifest["spec"]})).await?;
    fixture.condition("nlb", "ListenerNotManaged").await?;
    fixture.cloud_sees("nlb", "/Tags", json!({"kubernetes.reused.by.user": "true"})).await?;
    fixture.annotate("nlb", &["id"]).await?;
    fixture.condition("nlb", "ReplacementNeeded").await?;
    fixture.remove(Service, "nlb").await?;
    assert_eq!(fixture.cloud.state()["nlbs"][0]["LoadBalancerId"], id);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_service_that_comes_back_finds_its_preserved_instance_by_name() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = fixture.lb().start().await?;
    let before = fixture.serve(&service("web", &["preserve-lb-on-delete=true"])).await?;
    fixture.cluster.patch(Service, "web", json!({"spec": {"type": "ClusterIP"}})).await?;
    fixture.sees(Service, "web", "/metadata/finalizers", Value::Null).await?;
    fixture.cluster.patch(Service, "web", json!({"spec": {"type": "LoadBalancer"}})).await?;
    fixture.condition("web", "Ready").await?;
    assert_eq!(fixture.balancer_of("web").await?["Address"], before["Address"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_replaced_only_if_its_successor_will_do() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let taken = json!({"Listeners": [{"ListenerProtocol": "tcp", "ListenerPort": 80, "Description": "k8s/80/web/shop/other"}]});
    fixture.cloud.seed(&json!({"clbs": [reused("lb-taken", "203.0.113.9", taken)]}));
    let _lb = fixture.lb().start().await?;
    fixture.serve(&service("web", &["delete-protection=off"])).await?;
    let writes = fixture.writes();
    fixture
        .replace(
            "web",
            &["address-type=intranet", "protocol-port=https:80", "cert-id=cert-expired"],
        )
        .await?;
    assert!(message(&fixture.condition("web", "InvalidSettings").await?).ends_with("has expired"));
    fixture
        .annotate(
            "web",
            &[
                "address-type",
                "protocol-port",
                "cert-id",
                "id=lb-taken",
                "force-override-listeners=true",
            ],
        )
        .await?;
    assert!(
        message(&fixture.condition("web", "HeldByAnotherService").await?)
            .contains("another cluster")
    );
    assert_eq!(fixture.writes(), writes);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn members_of_an_earlier_port_leave_the_users_group() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let groups = json!({
        "VServerGroups": [{"VServerGroupId": "rsp-users", "VServerGroupName": "users"}],
        "Listeners": [{"ListenerProtocol": "tcp", "ListenerPort": 80, "VServerGroupId": "rsp-users"}],
    });
    fixture.cloud.seed(&json!({"clbs": [reused("lb-reused", "203.0.113.9", groups)]}));
    let _lb = fixture.lb().start().await?;
    fixture.serve(&service("web", &["id=lb-reused", "vgroup-port=rsp-users:80"])).await?;
    fixture.set_endpoints("web", &ready(["10.0.1.11"])).await?;
    fixture.annotate("web", &["service.beta.kubernetes.io/backend-type=eni"]).await?;
    has_members(&fixture, &["10.0.1.11"]).await
}

#[tokio::test(start_paused = true)]
async fn a_takeover_keeps_to_the_reused_instance_that_serves() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let mut manifest = service("web", &["id=lb-reused", "hostname=shop.example.com"]);
    manifest["metadata"]["labels"] = json!({ID_LABEL: "lb-reused"});
    let name = default_name(&fixture.cluster.create(Service, &manifest).await?);
    let status =
        json!({"status": {"loadBalancer": {"ingress": [{"hostname": "shop.example.com"}]}}});
    fixture.cluster.patch(Service, "web/status", status).await?;
    let leaked =
        reused("lb-leaked", "203.0.113.8", json!({"Tags": {"kubernetes.do.not.delete": name}}));
    fixture.cloud.seed(&json!({"clbs": [leaked, reused("lb-reused", "203.0.113.9", json!({}))]}));
    let _lb = fixture.lb().start().await?;
    assert_eq!(
        fixture.condition("web", "ListenerNotManaged").await?["metadata"]["labels"][ID_LABEL],
        "lb-reused"
    );
    assert!(fixture.event("web", "LoadBalancerLeftOver").await?.contains("lb-leaked"));
    fixture.remove(Service, "web").await?;
    let left: Vec<_> = items(&fixture.cloud.state()["clbs"])
        .iter()
        .map(|it| it["LoadBalancerId"].clone())
        .collect();
    assert_eq!(left, ["lb-reused"]);
    Ok(())
}
