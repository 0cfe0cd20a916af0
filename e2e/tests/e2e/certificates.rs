use crate::scene::*;

const SHOP: &str = "aaaaaaaa-0000-4000-8000-000000000001";
const BLOG: &str = "aaaaaaaa-0000-4000-8000-000000000002";
const IN_USE: &str = "/forwarding_rules/0/certificate_id";

/// A scene in which `web` serves HTTPS with the certificate that `choice` names.
async fn serving(choice: &str) -> Result<(Scene, Controller)> {
    let scene = Scene::with_nodes().await?;
    for (id, name) in [(SHOP, "shop"), (BLOG, "blog")] {
        scene.cloud.add_certificate(json!({"id": id, "name": name, "type": "lets_encrypt"}));
    }
    let lb = scene.lb().start().await?;
    scene.serve(&service("web", &["type=REGIONAL", "protocol=https", choice])).await?;
    Ok((scene, lb))
}

async fn is_annotated(scene: &Scene, id: &str) -> Result<()> {
    let pointer =
        format!("/metadata/annotations/{}", long_key("certificate-id").replace('/', "~1"));
    scene.sees(Service, "web", &pointer, json!(id)).await
}

#[tokio::test]
async fn hazard_28_the_users_choice_holds_and_its_renewal_is_followed() -> Result<()> {
    let (scene, _lb) = serving(&format!("certificate-id={SHOP}")).await?;
    let original = format!("certificate-id={BLOG}");
    scene.annotate("web", &[&original]).await?;
    scene.cloud_sees("web", IN_USE, json!(BLOG)).await?;
    scene
        .sees(Service, "web", "/metadata/annotations/hawser~1certificate-ids", json!(BLOG))
        .await?;
    let writes = scene.writes();

    let renewed = scene.cloud.renew_certificate(BLOG).unwrap();
    is_annotated(&scene, &renewed).await?;
    // A GitOps tool puts back the ID that is in its repository.
    scene.annotate("web", &[&original]).await?;
    is_annotated(&scene, &renewed).await?;
    scene.condition("web", "Ready").await?;
    assert_eq!((scene.writes(), scene.warnings().await?.len()), (writes, 0));
    Ok(())
}

#[tokio::test]
async fn a_mistyped_id_is_refused_and_not_replaced() -> Result<()> {
    let (scene, lb) = serving(&format!("certificate-id={SHOP}")).await?;
    let mistyped = SHOP.replace("01", "10");
    scene.annotate("web", &[&format!("certificate-id={mistyped}")]).await?;
    assert!(message(&scene.condition("web", "InvalidSettings").await?).contains(&mistyped));
    lb.reconciles(2).await?;
    is_annotated(&scene, &mistyped).await?;
    scene.cloud_sees("web", IN_USE, json!(SHOP)).await
}

#[tokio::test]
async fn a_name_lasts_across_renewals_and_never_becomes_an_id() -> Result<()> {
    let (scene, lb) = serving("certificate-name=shop").await?;
    lb.stop().await?;
    let renewed = scene.cloud.renew_certificate(SHOP).unwrap();
    scene.lb().start().await?.reconciles(3).await?;
    scene.cloud_sees("web", IN_USE, json!(renewed)).await?;
    let service = scene.condition("web", "Ready").await?;
    assert!(service["metadata"]["annotations"][long_key("certificate-id")].is_null());
    assert_eq!(scene.writes().len(), 1);
    Ok(())
}
