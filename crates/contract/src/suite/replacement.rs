//! An edit that needs a new load balancer.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use super::{
    Cloud,
    fixture::{Shape, WEB, run},
    kubernetes::CONSENT,
};

/// Neither `"true"` nor the consent to an earlier replacement counts.
pub async fn a_replacement_needs_consent_by_id<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let (immutable, plain) = (C::ANNOTATIONS.immutable, Shape::plain::<C>());
        let old = it.serve(WEB, &[(CONSENT, "true")]).await?;
        it.event(WEB, &["IgnoredSetting"], CONSENT).await?;
        let is_refused = async |id: &str, value| {
            it.cloud.allow_replacement(id)?;
            it.without_writes(it.annotate(WEB, &[(immutable.key, value)])).await?;
            let message = it.reports(WEB, "ReplacementNeeded").await?;
            ensure!(
                message.contains(&format!("{CONSENT}: \"{id}\"")),
                "no line to paste: {message}"
            );
            it.has_only(&[id])
        };
        is_refused(&old.id, immutable.other).await?;

        it.annotate(WEB, &[(CONSENT, &old.id)]).await?;
        let shape = Shape { immutable: immutable.other.to_lowercase(), ..plain };
        let new = it.settles(WEB, &shape).await?;
        is_refused(&new.id, immutable.default).await?;
        it.blames_nobody(WEB).await
    })
    .await
}

/// Both load balancers follow the cluster meanwhile.
pub async fn the_overlap_lasts_across_a_restart<C: Cloud>() -> Result<()> {
    const OVERLAP: Duration = Duration::from_secs(240);
    const SLACK: Duration = Duration::from_secs(30);
    run::<C, _>("--replace-overlap=240s", async |it| {
        let (immutable, old) = (C::ANNOTATIONS.immutable, it.serve(WEB, &[]).await?);
        it.cloud.allow_replacement(&old.id)?;
        it.annotate(WEB, &[(immutable.key, immutable.other), (CONSENT, &old.id)]).await?;
        let mut shape = Shape { immutable: immutable.other.to_lowercase(), ..Shape::plain::<C>() };
        let (new, published) = (it.serves(WEB, &shape).await?, Instant::now());

        sleep(OVERLAP / 2).await;
        it.restart()?;
        it.join(3).await?;
        shape.nodes.insert(3);
        it.serves(WEB, &shape).await?;
        let following = Shape { nodes: shape.nodes.clone(), ..Shape::plain::<C>() };
        it.wait(async || it.has_shape(&it.balancer(&old.id)?, &following)).await?;

        it.wait(async || it.has_only(&[&new.id])).await?;
        let lasted = published.elapsed();
        ensure!(lasted.abs_diff(OVERLAP) < SLACK, "the old one served for {lasted:?}");
        it.settles(WEB, &shape).await?;
        it.blames_nobody(WEB).await
    })
    .await
}
