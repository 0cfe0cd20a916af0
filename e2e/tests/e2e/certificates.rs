use crate::fixture::*;

const SHOP: &str = "aaaaaaaa-0000-4000-8000-000000000001";
const BLOG: &str = "aaaaaaaa-0000-4000-8000-000000000002";
const IN_USE: &str = "/forwarding_rules/0/certificate_id";

/// A fixture in which `web` serves HTTPS with the certificate that `choice` names.
async fn serving(choice: &str) -> Result<(Fixture, Controller)> {
    let fixture = Fixture::with_nodes().await?;
    for (id, name) in [(SHOP, "shop"), (BLOG, "blog")] {
        fixture.cloud.add_certificate(json!({"id": id, "name": name, "type": "lets_encrypt"}));
    }
    let lb = fixture.lb().start().await?;
    fixture.serve(&service("web", &["type=REGIONAL", "protocol=https", choice])).await?;
    Ok((fixture, lb))
}

async fn is_annotated(fixture: &Fixture, id: &str) -> Result<()> {
    let pointer =
        format!("/metadata/annotations/{}", long_key("certificate-id").replace('/', "~1"));
    fixture.sees(Service, "web", &pointer, json!(id)).await
}

#[tokio::test(start_paused = true)]
async fn hazard_28_the_users_choice_holds_and_its_renewal_is_followed() -> Result<()> {
    let (fixture, _lb) = serving(&format!("certificate-id={SHOP}")).await?;
    let original = format!("certificate-id={BLOG}");
    fixture.annotate("web", &[&original]).await?;
    fixture.cloud_sees("web", IN_USE, json!(BLOG)).await?;
    fixture
        .sees(Service, "web", "/metadata/annotations/hawser~1certificate-ids", json!(BLOG))
        .await?;
    let writes = fixture.writes();

    let renewed = fixture.cloud.renew_certificate(BLOG).unwrap();
    is_annotated(&fixture, &renewed).await?;
    // A GitOps tool puts back the ID that is in its repository.
    fixture.annotate("web", &[&original]).await?;
    is_annotated(&fixture, &renewed).await?;
    fixture.condition("web", "Ready").await?;
    assert_eq!((fixture.writes(), fixture.warnings().await?.len()), (writes, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_id_is_refused_and_not_replaced() -> Result<()> {
    let (fixture, lb) = serving(&format!("certificate-id={SHOP}")).await?;
    let mistyped = SHOP.replace("01", "10");
    fixture.annotate("web", &[&format!("certificate-id={mistyped}")]).await?;
    assert!(message(&fixture.condition("web", "InvalidSettings").await?).contains(&mistyped));
    lb.reconciles(2).await?;
    is_annotated(&fixture, &mistyped).await?;
    fixture.cloud_sees("web", IN_USE, json!(SHOP)).await
}

#[tokio::test(start_paused = true)]
async fn a_name_lasts_across_renewals_and_never_becomes_an_id() -> Result<()> {
    let (fixture, lb) = serving("certificate-name=shop").await?;
    lb.stop().await?;
    let renewed = fixture.cloud.renew_certificate(SHOP).unwrap();
    fixture.lb().start().await?.reconciles(3).await?;
    fixture.cloud_sees("web", IN_USE, json!(renewed)).await?;
    let service = fixture.condition("web", "Ready").await?;
    assert!(service["metadata"]["annotations"][long_key("certificate-id")].is_null());
    assert_eq!(fixture.writes().len(), 1);
    Ok(())
}
