//! Instances and groups that are the user's, and moves between instances.

use super::{
    balancers::{has_members, ready},
    scene::*,
};

fn lent(id: &str, address: &str, more: Value) -> Value {
    let mut instance = json!({"LoadBalancerId": id, "LoadBalancerName": id, "Address": address});
    json_patch::merge(&mut instance, &more);
    instance
}

#[tokio::test]
async fn a_preserved_instance_that_is_lent_back_is_never_deleted() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let _lb = scene.lb().start().await?;
    let id = scene.serve(&service("web", &["preserve-lb-on-delete=true"])).await?["LoadBalancerId"]
        .take();
    scene.cluster.patch(Service, "web", json!({"spec": {"type": "ClusterIP"}})).await?;
    scene.sees(Service, "web", "/metadata/finalizers", Value::Null).await?;
    scene.annotate("web", &["preserve-lb-on-delete", &format!("id={}", text(&id))]).await?;
    scene.cluster.patch(Service, "web", json!({"spec": {"type": "LoadBalancer"}})).await?;
    scene.condition("web", "Ready").await?;
    scene.remove(Service, "web").await?;
    assert_eq!(scene.cloud.state()["clbs"][0]["LoadBalancerId"], id);

    // Its name is still that from the UID, which must not make it the Service's once `id` has gone.
    let manifest = nlb_service("nlb", &["preserve-lb-on-delete=true"]);
    let id = scene.serve(&manifest).await?["LoadBalancerId"].take();
    scene.cluster.patch(Service, "nlb", json!({"spec": {"type": "ClusterIP"}})).await?;
    scene.sees(Service, "nlb", "/metadata/finalizers", Value::Null).await?;
    scene.annotate("nlb", &["preserve-lb-on-delete", &format!("id={}", text(&id))]).await?;
    scene.cluster.patch(Service, "nlb", json!({"spec": manifest["spec"]})).await?;
    scene.condition("nlb", "Ready").await?;
    scene.cloud_sees("nlb", "/Tags", json!({"kubernetes.reused.by.user": "true"})).await?;
    scene.annotate("nlb", &["id"]).await?;
    scene.condition("nlb", "ReplacementNeeded").await?;
    scene.remove(Service, "nlb").await?;
    assert_eq!(scene.cloud.state()["nlbs"][0]["LoadBalancerId"], id);
    Ok(())
}

#[tokio::test]
async fn an_instance_is_replaced_only_if_its_successor_will_do() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let taken = json!({"Listeners": [{"ListenerProtocol": "tcp", "ListenerPort": 80, "Description": "k8s/80/web/shop/other"}]});
    scene.cloud.seed(&json!({"clbs": [lent("lb-taken", "203.0.113.9", taken)]}));
    let _lb = scene.lb().start().await?;
    scene.serve(&service("web", &["delete-protection=off", "hawser/allow-replace=true"])).await?;
    let writes = scene.writes();
    scene
        .annotate(
            "web",
            &["address-type=intranet", "protocol-port=https:80", "cert-id=cert-expired"],
        )
        .await?;
    assert!(message(&scene.condition("web", "InvalidSettings").await?).ends_with("has expired"));
    scene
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
        message(&scene.condition("web", "HeldByAnotherService").await?).contains("another cluster")
    );
    assert_eq!(scene.writes(), writes);
    Ok(())
}

#[tokio::test]
async fn members_of_an_earlier_port_leave_the_users_group() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let groups =
        json!({"VServerGroups": [{"VServerGroupId": "rsp-users", "VServerGroupName": "users"}]});
    scene.cloud.seed(&json!({"clbs": [lent("lb-lent", "203.0.113.9", groups)]}));
    let _lb = scene.lb().start().await?;
    scene.serve(&service("web", &["id=lb-lent", "vgroup-port=rsp-users:80"])).await?;
    scene.set_endpoints("web", &ready(["10.0.1.11"])).await?;
    scene.annotate("web", &["service.beta.kubernetes.io/backend-type=eni"]).await?;
    has_members(&scene, &["10.0.1.11"]).await
}

#[tokio::test]
async fn a_takeover_keeps_to_the_lent_instance_that_serves() -> Result<()> {
    let scene = Scene::with_nodes().await?;
    let mut manifest = service("web", &["id=lb-lent", "hostname=shop.example.com"]);
    manifest["metadata"]["labels"] = json!({ID_LABEL: "lb-lent"});
    let name = default_name(&scene.cluster.create(Service, &manifest).await?);
    let status =
        json!({"status": {"loadBalancer": {"ingress": [{"hostname": "shop.example.com"}]}}});
    scene.cluster.patch(Service, "web/status", status).await?;
    let leaked =
        lent("lb-leaked", "203.0.113.8", json!({"Tags": {"kubernetes.do.not.delete": name}}));
    scene.cloud.seed(&json!({"clbs": [leaked, lent("lb-lent", "203.0.113.9", json!({}))]}));
    let _lb = scene.lb().start().await?;
    assert_eq!(
        scene.condition("web", "ChangesHeld").await?["metadata"]["labels"][ID_LABEL],
        "lb-lent"
    );
    assert!(scene.event("web", "LoadBalancerLeftOver").await?.contains("lb-leaked"));
    scene.remove(Service, "web").await?;
    let left: Vec<_> =
        items(&scene.cloud.state()["clbs"]).iter().map(|it| it["LoadBalancerId"].clone()).collect();
    assert_eq!(left, ["lb-lent"]);
    Ok(())
}
