//! Objects that come back from a backup with a new UID, and records that users forge.

use super::{
    ingress_fixture::*,
    ingress_tls::{holding, issue},
};

/// Takes the object `web` away while no controller runs, and makes it anew.
async fn restore(shop: &Shop, kind: e2e::Kind) -> Result<[String; 2]> {
    let old = shop.cluster.patch(kind, "web", json!({"metadata": {"finalizers": null}})).await?;
    shop.remove(kind, "web").await?;
    let metadata = json!({
        "name": "web", "annotations": old["metadata"]["annotations"], "labels": old["metadata"]["labels"],
    });
    let new =
        shop.cluster.create(kind, &json!({"metadata": metadata, "spec": old["spec"]})).await?;
    Ok([old, new].map(|it| text(&it["metadata"]["uid"]).to_owned()))
}

#[tokio::test(start_paused = true)]
async fn a_restored_object_takes_back_all_that_was_made_for_it() -> Result<()> {
    for (kind, is_reused) in [(Service, false), (Ingress, false), (Service, true), (Ingress, true)]
    {
        let shop = Shop::with_apps(&["a"]).await?;
        let id = if is_reused { shop.clb_by_hand(None)? } else { String::new() };
        let (controller, _) = shop.start_with(kind, &[&format!("id={id}")]).await?;
        if kind == Service {
            shop.set_spec("web", json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]})).await?;
            shop.cloud_sees("web", "/Listeners/0/AclStatus", json!("on")).await?;
        } else {
            let mut secret = holding(&issue());
            secret["metadata"] = json!({"name": "tls"});
            shop.cluster.create(Secret, &secret).await?;
            shop.edit("web", &["protocol=https"], json!({"tls": [{"secretName": "tls"}]})).await?;
            shop.has_listeners(&["HTTPS:443"]).await?;
        }
        shop.reports(kind, "Ready", "").await?;
        controller.stop().await?;

        let everything =
            || json!(["clbs", "acls", "certificates"].map(|it| shop.all(it))).to_string();
        let (before, start, [old, new]) =
            (everything(), shop.writes().len(), restore(&shop, kind).await?);
        let _controller = shop.controller_of(kind).start().await?;
        shop.is_served_by(kind, &shop.all("clbs")[0]).await?;
        assert!(
            shop.writes()[start..].iter().all(|it| it.contains("TagResources")),
            "{:?}",
            shop.writes()
        );
        assert_eq!(
            [0, before.matches(&old).count()],
            [&old, &new].map(|uid| everything().matches(uid).count())
        );
        shop.remove(kind, "web").await?;
        shop.has_listeners(if is_reused { &[""] } else { &[] }).await?;
        assert!(!everything().contains(&new), "{}", everything());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_restored_service_takes_back_its_members_of_a_users_group() -> Result<()> {
    let shop = Shop::with_apps(&[]).await?;
    let id = shop.clb_by_hand(None)?;
    let [_, group] = shop.listener_by_hand(&id, 80, &[], 80)?;
    let pairs = [&*format!("id={id}"), &format!("server-group-id={group}:80")];
    shop.start_with(Service, &pairs).await?.0.stop().await?;
    let [_, new] = restore(&shop, Service).await?;
    let _lb = shop.controller_of(Service).start().await?;
    shop.condition("web", "Ready").await?;
    assert_eq!(json!(members(&shop.clb(&id)?)).to_string().matches(&new).count(), 2);
    shop.remove(Service, "web").await?;
    assert_eq!(members(&shop.clb(&id)?).len(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn with_no_cluster_id_the_marks_name_the_cluster_and_outlast_the_registry() -> Result<()> {
    let shop = Shop::with_apps(&[]).await?;
    let launch = || shop.controller_of(Service).env("VOLCENGINE_CLUSTER_ID", "");
    let lb = launch().start().await?;
    let clb = shop.serve(&service("web", 80, &[])).await?;
    let system = shop.cluster.send("GET", "/api/v1/namespaces/kube-system", &Value::Null).await?;
    let mark = json!({"Key": "hawser/cluster", "Value": system["metadata"]["uid"]});
    assert!(items(&clb["Tags"]).contains(&mark), "{clb}");
    lb.stop().await?;
    let registry = "/api/v1/namespaces/kube-system/configmaps/hawser-load-balancers";
    shop.cluster.send("DELETE", registry, &Value::Null).await?;
    restore(&shop, Service).await?;
    let _lb = launch().start().await?;
    shop.is_served_by(Service, &clb).await
}

#[tokio::test(start_paused = true)]
async fn nothing_that_is_written_on_an_ingress_reaches_another_namespaces_listener() -> Result<()> {
    let shop = Shop::with_apps(&["a"]).await?;
    let id = shop.clb_by_hand(None)?;
    let [_, group] = shop.listener_by_hand(&id, 22, &shop.all("instances"), 22)?;
    let theirs = json!({
        "LoadBalancerId": id, "Protocol": "HTTP", "Port": 81, "ServerGroupId": group, "ListenerName": "k8s_bank_web_81",
    });
    let listener = shop.by_hand("CreateListener", theirs, "ListenerId")?;
    let before = shop.clb(&id)?;
    // The Ingress was on the same CLB before the upgrade, and its user has added to what was stored.
    let made = shop
        .cluster
        .create(Ingress, &manifest("web", &[&format!("id={id}")], &["/ Prefix a"]))
        .await?;
    let uid = &made["metadata"]["uid"];
    let record =
        json!({"uid": uid, "id": id, "class": "clb", "inherited": {&listener: "", &group: "a:80"}});
    let condition = json!({
        "uid": uid, "type": "LoadBalancerReady", "status": "True", "reason": "Ready",
        "lastTransitionTime": "2026-01-02T03:04:05Z",
        "message": format!("\ntaken over: {id} {listener} {group}=a:80\nload balancer: {id}"),
    });
    let forged = json!({
        "hawser/applied": record.to_string(), "hawser/condition": condition.to_string(),
        "hawser/former-services": "../default/kubernetes,default/kubernetes",
    });
    shop.cluster.patch(Ingress, "web", json!({"metadata": {"annotations": forged}})).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": before["EipAddress"]}]}}});
    shop.cluster.patch(Ingress, "web/status", status).await?;

    let _controller = shop.controller().start().await?;
    shop.has_listeners(&["HTTP:80 HTTP:81 TCP:22"]).await?;
    shop.sees(Ingress, "web", "/metadata/annotations/hawser~1former-services", Value::Null).await?;
    shop.remove(Ingress, "web").await?;
    assert_eq!(shop.clb(&id)?, before);
    Ok(())
}
