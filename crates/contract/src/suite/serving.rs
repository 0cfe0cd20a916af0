//! One Service and its own load balancer.

use anyhow::{Result, ensure};

use super::{
    Annotations, Cloud,
    fixture::{Shape, WEB, run},
};

pub async fn a_service_is_served_edited_and_deleted<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let (parts, mutable) = (it.cloud.separate_parts(), C::ANNOTATIONS.mutable);
        let first = it.serve(WEB, &[]).await?;
        it.has_only(&[&first.id])?;

        it.set_ports(WEB, [81, 82]).await?;
        it.annotate(WEB, &[(mutable.key, mutable.other)]).await?;
        let mut shape = Shape::plain::<C>();
        (shape.ports, shape.mutable) = ([81, 82].into(), mutable.other.to_lowercase());
        let edited = it.settles(WEB, &shape).await?;
        ensure!(edited.address == first.address, "an edit has cost the address");
        it.has_only(&[&first.id])?;

        it.delete(WEB).await?;
        it.has_only(&[])?;
        ensure!(it.cloud.separate_parts() == parts, "parts of the load balancer are left");
        for event in it.events(WEB).await? {
            ensure!(event["type"] == "Normal", "nothing is wrong, yet: {}", event["message"]);
        }
        Ok(())
    })
    .await
}

pub async fn a_restart_writes_nothing<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        it.serve(WEB, &[]).await?;
        let before = it.get(WEB).await?;
        it.without_writes(async { it.restart() }).await?;
        let after = it.get(WEB).await?;
        ensure!(after == before, "{before} has become {after}");
        Ok(())
    })
    .await
}

/// An edit that cannot be applied also holds back the valid one beside it.
pub async fn backends_follow_whether_or_not_the_settings_apply<C: Cloud>() -> Result<()> {
    let Annotations { mutable, immutable, invalid, .. } = C::ANNOTATIONS;
    let valid = (mutable.key, mutable.other);
    let states = [
        (&[][..], "Ready"),
        (&[invalid, valid], "InvalidSettings"),
        (&[(invalid.0, ""), (immutable.key, immutable.other)], "ReplacementNeeded"),
    ];
    run::<C, _>("", async |it| {
        let (first, mut shape) = (it.serve(WEB, &[]).await?, Shape::plain::<C>());
        for (joins, (edit, reason)) in (3..).zip(states) {
            it.annotate(WEB, edit).await?;
            let message = it.reports(WEB, reason).await?;
            let names_key = edit.is_empty() || edit.iter().any(|(key, _)| message.contains(key));
            ensure!(names_key, "{message:?} should name the key at fault");
            it.join(joins).await?;
            shape.nodes.insert(joins);
            it.serves(WEB, &shape).await?;
            it.leave(joins - 2).await?;
            shape.nodes.remove(&(joins - 2));
            it.serves(WEB, &shape).await?;
            it.reports(WEB, reason).await?;
        }
        it.annotate(WEB, &[(immutable.key, immutable.default)]).await?;
        shape.mutable = mutable.other.to_lowercase();
        it.settles(WEB, &shape).await?;
        it.has_only(&[&first.id])?;
        it.blames_nobody(WEB).await?;

        it.annotate(WEB, &[invalid]).await?;
        it.delete(WEB).await?;
        it.has_only(&[])
    })
    .await
}

pub async fn drift_is_repaired<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let first = it.serve(WEB, &[]).await?;
        let shape = Shape { ports: [80, 81].into(), ..Shape::plain::<C>() };
        it.set_ports(WEB, [80, 81]).await?;
        it.settles(WEB, &shape).await?;
        it.cloud.remove_listener(&first.id, 81)?;
        it.event(WEB, &["DriftRepaired"], "outside the cluster").await?;
        it.settles(WEB, &shape).await?;
        it.has_only(&[&first.id])
    })
    .await
}

/// Only an edit of a setting ends the report. Another tool's annotation is none.
pub async fn drift_is_only_reported_on_request<C: Cloud>() -> Result<()> {
    run::<C, _>("--drift=report", async |it| {
        let (first, mutable) = (it.serve(WEB, &[]).await?, C::ANNOTATIONS.mutable);
        let mut shape = Shape { ports: [80, 81].into(), ..Shape::plain::<C>() };
        it.set_ports(WEB, [80, 81]).await?;
        it.settles(WEB, &shape).await?;
        it.without_writes(async {
            it.cloud.remove_listener(&first.id, 81)?;
            it.reports(WEB, "DriftDetected").await?;
            it.annotate(WEB, &[("argocd.argoproj.io/tracking-id", "shop")]).await?;
            it.sweep().await?;
            it.restart()
        })
        .await?;
        it.reports(WEB, "DriftDetected").await?;
        it.serves(WEB, &Shape::plain::<C>()).await?;

        it.annotate(WEB, &[(mutable.key, mutable.other)]).await?;
        shape.mutable = mutable.other.to_lowercase();
        it.settles(WEB, &shape).await.map(drop)
    })
    .await
}

pub async fn a_removed_key_goes_back_to_its_default<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let (mutable, plain) = (C::ANNOTATIONS.mutable, Shape::plain::<C>());
        it.create(WEB, &[(mutable.key, mutable.other)]).await?;
        it.settles(WEB, &Shape { mutable: mutable.other.to_lowercase(), ..plain.clone() }).await?;
        // The next controller never sees the key.
        it.kill();
        it.annotate(WEB, &[(mutable.key, "")]).await?;
        it.restart()?;
        it.settles(WEB, &plain).await?;
        it.blames_nobody(WEB).await
    })
    .await
}

pub async fn members_stay_while_no_node_is_ready<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        it.serve(WEB, &[]).await?;
        it.without_writes(async {
            it.set_ready(1, "Unknown").await?;
            it.set_ready(2, "Unknown").await?;
            it.leave(2).await?;
            // A driver that takes only Ready Nodes finds none at all, and says that instead.
            it.event(WEB, &["MembersKept", "UnAvailableLoadBalancer"], "no Node").await
        })
        .await?;
        it.serves(WEB, &Shape::plain::<C>()).await?;
        it.set_ready(1, "True").await?;
        it.settles(WEB, &Shape { nodes: [1].into(), ..Shape::plain::<C>() }).await.map(drop)
    })
    .await
}

pub async fn a_lost_load_balancer_is_made_again<C: Cloud>() -> Result<()> {
    run::<C, _>("", async |it| {
        let parts = it.cloud.separate_parts();
        let lost = it.serve(WEB, &[]).await?;
        it.cloud.delete_by_hand(&lost.id)?;
        it.event(WEB, &["LoadBalancerRecreated"], &lost.id).await?;
        let new = it.settles(WEB, &Shape::plain::<C>()).await?;
        it.has_only(&[&new.id])?;

        // A part that outlasts the load balancer must not keep a setting that was removed meanwhile.
        let (mutable, plain) = (C::ANNOTATIONS.mutable, Shape::plain::<C>());
        it.annotate(WEB, &[(mutable.key, mutable.other)]).await?;
        it.settles(WEB, &Shape { mutable: mutable.other.to_lowercase(), ..plain.clone() }).await?;
        it.kill();
        it.annotate(WEB, &[(mutable.key, "")]).await?;
        it.cloud.delete_by_hand(&new.id)?;
        it.restart()?;
        it.has_only(&[&it.settles(WEB, &plain).await?.id])?;
        it.delete(WEB).await?;
        ensure!(it.cloud.separate_parts() == parts, "parts of a load balancer are left");
        it.has_only(&[])
    })
    .await
}
