//! Which load balancers a Service can get, and which it cannot reach.

use anyhow::{Result, ensure};
use provider_sdk::annotations::RETAIN;
use serde_json::json;

use super::{
    Cloud,
    fixture::{BLOG, Fixture, Shape, WEB, run},
    kubernetes::{APPLIED, CONSENT, address, record},
};

/// Sees that the other tenant's Service waits with no address, and deletes it.
async fn is_refused<C: Cloud>(it: &Fixture<C>, id: &str) -> Result<()> {
    let message = it.reports(BLOG, "HeldByAnotherService").await?;
    ensure!(message.contains(id), "{message:?} should name {id}");
    it.sweep().await?;
    ensure!(address(&it.get(BLOG).await?).is_empty(), "it has got an address");
    it.delete(BLOG).await?;
    it.has_only(&[id])
}

pub async fn a_retained_load_balancer_is_claimed_in_its_namespace<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let first = it.serve(WEB, &[(RETAIN.key, "true")]).await?;
        it.delete(WEB).await?;
        it.event(WEB, &["LoadBalancerRetained"], &first.id).await?;
        let kept = it.balancer(&first.id)?;
        ensure!(kept.address == first.address && kept.backends.is_empty(), "it is {kept:?}");

        it.restart()?;
        it.create_naming(BLOG, &first.id).await?;
        it.without_touching(&[&first.id], is_refused(it, &first.id)).await?;

        it.create_naming("shop/heir", &first.id).await?;
        let claimed = it.settles("shop/heir", &Shape::plain::<C>()).await?;
        ensure!(claimed.address == first.address, "the address has changed");
        it.has_only(&[&first.id])
    })
    .await
}

pub async fn a_typed_id_is_reused_and_never_deleted<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let id = it.cloud.create_by_hand()?;
        let (made, parts) = (it.balancer(&id)?, it.cloud.separate_parts());
        it.create_naming(WEB, &id).await?;
        let reused = it.settles(WEB, &Shape::plain::<C>()).await?;
        ensure!(reused.id == id, "{} serves it", reused.id);
        it.restart()?;
        it.delete(WEB).await?;
        it.has_only(&[&id])?;
        let left = it.balancer(&id)?;
        ensure!(left.address == made.address && left.backends.is_empty(), "it is {left:?}");
        ensure!(it.cloud.separate_parts() == parts, "parts of the Service are left");
        Ok(())
    })
    .await
}

pub async fn a_typed_id_of_another_namespace_is_refused<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let id = it.serve(WEB, &[]).await?.id;
        it.create_naming(BLOG, &id).await?;
        it.without_touching(&[&id], is_refused(it, &id)).await?;
        it.settles(WEB, &Shape::plain::<C>()).await.map(drop)
    })
    .await
}

/// A tenant edits the record on its own Service, to name what is another's or nobody's.
pub async fn a_forged_record_reaches_nothing<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let (anothers, by_hand) = (it.serve(WEB, &[]).await?.id, it.cloud.create_by_hand()?);
        let victims = [anothers.as_str(), &by_hand];
        let forge = async |victim: &str| {
            let own = it.serve(BLOG, &[(CONSENT, victim)]).await?;
            let genuine = record(&it.get(BLOG).await?);
            let overlapping = json!({"overlapping": {"since": 0}});
            let forgeries = [
                json!({"state": "replacing", "replaces": victim, "phase": overlapping}),
                json!({"state": "replacing", "replaces": victim, "phase": "abandoned"}),
                json!({"state": "managed", "id": victim}),
                json!({"state": "releasing", "id": victim}),
            ];
            let mut text = String::new();
            for forgery in forgeries {
                let mut forged = genuine.clone();
                json_patch::merge(&mut forged, &forgery);
                text = forged.to_string();
                it.annotate(BLOG, &[(APPLIED, &text)]).await?;
                it.sweep().await?;
                ensure!(it.published(BLOG).await?.id == own.id, "{text} has moved the Service");
            }
            // The controller gets no chance to correct the record before the deletion.
            it.kill();
            it.annotate(BLOG, &[(APPLIED, &text)]).await?;
            it.begin_deletion(BLOG).await?;
            it.restart()?;
            it.gone(BLOG).await
        };
        for victim in victims {
            it.without_touching(&victims, forge(victim)).await?;
            it.has_only(&victims)?;
        }
        Ok(())
    })
    .await
}

/// What it takes back is its own again, and so is deleted with it.
pub async fn a_restore_takes_its_own_back_only_in_its_namespace<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let parts = it.cloud.separate_parts();
        let first = it.serve(WEB, &[]).await?;
        it.kill();
        let backup = it.lose(WEB).await?;
        it.restore(BLOG, &backup).await?;
        it.restart()?;
        it.without_touching(&[&first.id], is_refused(it, &first.id)).await?;

        it.restore(WEB, &backup).await?;
        let restored = it.settles(WEB, &Shape::plain::<C>()).await?;
        ensure!(restored.address == first.address, "the address has changed");
        it.event(WEB, &["LoadBalancerRestored"], &first.id).await?;
        it.has_only(&[&first.id])?;
        it.without_writes(async { it.restart() }).await?;
        it.delete(WEB).await?;
        ensure!(it.cloud.separate_parts() == parts, "parts of the load balancer are left");
        it.has_only(&[])
    })
    .await
}
