//! Removals in the cloud's console.

use super::stage::*;

/// Each controller here makes exactly one sweep: its check at the start.
pub(super) async fn console_removals<C: Exposed>() -> Result<()> {
    let (stage, [_]) = Stage::<C>::with_nodes().await?;
    let mut lb = stage.lb().start().await?;
    for product @ Product { name, .. } in C::PRODUCTS {
        let mut manifest = product.service(name, &[]);
        manifest["spec"]["ports"] = ports(&[80, 81]);
        let old = stage.serve(&manifest).await?;

        lb.stop().await?;
        stage.cloud.remove_listener(&old, 81)?;
        lb = stage.lb().start().await?;
        assert!(stage.event(name, "DriftRepaired").await?.contains("81"));
        becomes(Some(old.clone()), || stage.balancer(&old.id).ok()).await?;

        lb.stop().await?;
        stage.cloud.delete_balancer(&old)?;
        stage.cloud.limit_balancers(0);
        lb = stage.lb().start().await?;
        stage.sees(Service, name, "/status/loadBalancer", json!({})).await?;
        stage.cloud.limit_balancers(9);
        assert!(stage.event(name, "LoadBalancerRecreated").await?.contains(&old.id));
        let new = stage.settled(name).await?;
        assert_eq!((&new.ports, &new.backends), (&old.ports, &old.backends));
        assert_eq!(stage.published(name).await?, new.address);
    }
    Ok(())
}
