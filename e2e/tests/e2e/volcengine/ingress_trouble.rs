//! Secrets that are swapped or forbidden, and things that the cloud says do not exist.

use cloud_sim::Fault;
use e2e::{assets::Assets, manifests};

use super::{
    ingress_fixture::*,
    ingress_tls::{holding, issue, naming, serves},
};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const USER: &str = "limited";

fn secure(name: &str, secret: &str) -> Value {
    let mut ingress = manifest(name, &["protocol=https"], &["/ Prefix a"]);
    ingress["spec"]["tls"] = json!([{"secretName": secret}]);
    ingress
}

async fn put_secret(shop: &Shop, name: &str, mut secret: Value) -> Result<Value> {
    secret["metadata"] = json!({"name": name});
    shop.cluster.create(Secret, &secret).await
}

/// Returns once the rules are in force, as the first of them shows.
async fn grant(shop: &Shop, name: &str, rules: Value) -> Result<()> {
    let first = &rules[0];
    let review = json!({"spec": {"user": USER, "resourceAttributes": {
        "group": first["apiGroups"][0], "resource": first["resources"][0],
        "name": first["resourceNames"][0], "verb": first["verbs"][0],
    }}});
    let role = json!({"metadata": {"name": name}, "rules": rules});
    let binding = json!({
        "metadata": {"name": name}, "subjects": [{"kind": "User", "name": USER}],
        "roleRef": {"kind": "ClusterRole", "name": name},
    });
    shop.cluster.send("POST", &format!("{RBAC}/clusterroles"), &role).await?;
    shop.cluster.send("POST", &format!("{RBAC}/clusterrolebindings"), &binding).await?;
    eventually(async || {
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        has(&shop.cluster.send("POST", path, &review).await?, "/status/allowed", &json!(true))
    })
    .await
}

async fn let_read(shop: &Shop, secret: &str) -> Result<()> {
    let rule = json!({
        "apiGroups": [""], "resources": ["secrets"], "resourceNames": [secret],
        "verbs": ["get", "list", "watch"],
    });
    grant(shop, secret, json!([rule])).await
}

/// An ingress-controller with the shipped rights, less those to Secrets.
async fn without_secrets(shop: &Shop) -> Result<Launch> {
    let shipped = manifests::every_controller_on(Assets::shared()?, "volcengine")?;
    let roles = ["ClusterRole", "Role"].into_iter().flat_map(|it| manifests::of_kind(&shipped, it));
    let roles = roles.filter(|it| text(&it["metadata"]["name"]).contains("ingress"));
    let rules =
        roles.flat_map(|it| items(&it["rules"])).filter(|it| it["resources"][0] != "secrets");
    grant(shop, USER, rules.cloned().collect()).await?;

    let mut config: Value = serde_json::from_slice(&std::fs::read(shop.cluster.kubeconfig())?)?;
    config["users"][0]["user"]["as"] = json!(USER);
    let file = shop.cluster.folder().join("limited.kubeconfig");
    std::fs::write(&file, config.to_string())?;
    Ok(shop.controller().env("KUBECONFIG", file))
}

#[tokio::test]
async fn cluster_tier_hazard_28_the_chosen_secret_is_followed_and_hazard_15_a_forbidden_one_stops_no_other()
-> Result<()> {
    let shop = Shop::with_apps(&["a", "b"]).await?;
    let [first, second, first_renewed, second_renewed, latest] = [(); 5].map(|()| issue());
    put_secret(&shop, "first", holding(&first)).await?;
    put_secret(&shop, "second", holding(&second)).await?;
    let controller = shop.controller().flags("--drift-period=1h").start().await?;
    let (site, other) = (("site", 443), ("other", 443));
    for (name, _) in [site, other] {
        shop.expose(&secure(name, "first")).await?;
    }
    shop.edit("site", &[], json!({"tls": [{"secretName": "second"}]})).await?;
    serves(&shop, site, &second[0], "a").await?;
    shop.cluster.patch(Secret, "first", holding(&first_renewed)).await?;
    serves(&shop, other, &first_renewed[0], "a").await?;
    serves(&shop, site, &second[0], "a").await?;
    shop.cluster.patch(Secret, "second", holding(&second_renewed)).await?;
    serves(&shop, site, &second_renewed[0], "a").await?;
    until("only those in use are left", || shop.all("certificates").len() == 2).await?;
    controller.stop().await?;

    shop.cluster.patch(Secret, "second", holding(&latest)).await?;
    for (name, _) in [site, other] {
        shop.edit(name, &[], json!({"rules": rules(&["/ Prefix b"])})).await?;
    }
    let_read(&shop, "first").await?;
    let _limited = without_secrets(&shop).await?.start().await?;
    shop.ingress_says("site", "InvalidCertificate", "may not read it").await?;
    serves(&shop, other, &first_renewed[0], "b").await?;
    shop.add_pod_address("10.0.9.9", "new a").await?;
    shop.set_endpoints("a", &json!([{"ip": "10.0.9.9"}])).await?;
    serves(&shop, site, &second_renewed[0], "new a").await?;

    let_read(&shop, "second").await?;
    serves(&shop, site, &latest[0], "b").await
}

/// The vendor does not say whether a filter by an unknown ID gives an empty page or this error.
#[tokio::test(start_paused = true)]
async fn a_not_found_reply_about_a_certificate_or_a_subnet_costs_an_ingress_nothing() -> Result<()>
{
    let (shop, pair) = (Shop::with_apps(&["a"]).await?, issue());
    put_secret(&shop, "own", holding(&pair)).await?;
    put_secret(&shop, "unknown", naming("cert-none", "clb")).await?;
    let launch = || shop.controller().flags("--drift-period=1h");
    let controller = launch().start().await?;
    let clb = shop.expose(&secure("site", "own")).await?;
    shop.event("site", "ReconciledIngress").await?;
    let writes = shop.writes();

    shop.fail(
        "GET",
        "/vpc/DescribeSubnets",
        usize::MAX,
        Mishap::Refuse(404, "InvalidSubnet.NotFound"),
    );
    shop.edit("site", &["subnet-id=subnet-none", &consent(id_of(&clb))], json!({})).await?;
    shop.ingress_says("site", "InvalidSettings", "no subnet subnet-none").await?;
    controller.stop().await?;

    // One action lists the Ingress's uploads and asks for an ID.
    let refuse = |parameter| {
        shop.cloud.inject(Fault {
            method: "GET",
            path_prefix: "/clb/DescribeCertificates".into(),
            parameter,
            times: usize::MAX,
            mishap: Mishap::Refuse(404, "InvalidCertificate.NotFound"),
        });
    };
    refuse(Some("CertificateIds.1"));
    shop.edit("site", &["subnet-id"], json!({"tls": [{"secretName": "unknown"}]})).await?;
    let controller = launch().start().await?;
    shop.ingress_says("site", "InvalidCertificate", "no certificate cert-none").await?;
    assert!(
        shop.cloud.calls().iter().any(|it| it.is_injected && it.path.ends_with("Certificates"))
    );
    // About the list, the same reply is a failure and no absence.
    refuse(None);
    shop.edit("site", &[], json!({"tls": [{"secretName": "own"}]})).await?;
    shop.ingress_says("site", "SyncFailed", "InvalidCertificate.NotFound").await?;
    assert_eq!((shop.writes(), shop.clb_behind("site").await?), (writes, clb));
    serves(&shop, ("site", 443), &pair[0], "a").await?;

    // Hazard 18 on an Ingress: it changes class and goes while nobody looks.
    controller.stop().await?;
    shop.cloud.heal();
    shop.edit("site", &[], json!({"ingressClassName": "nginx"})).await?;
    shop.cluster.delete(Ingress, "site").await?;
    let _controller = shop.controller().start().await?;
    shop.gone(Ingress, "site").await?;
    assert_eq!([shop.all("clbs").len(), shop.all("certificates").len()], [0, 0]);
    Ok(())
}
