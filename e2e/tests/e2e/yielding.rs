//! Standing by for another controller manager.

use cloud_sim::digitalocean::DigitalOcean;
use tokio_util::sync::CancellationToken;

use crate::{checked::Checked, fixture::*};

const VENDORS: &str = "cloud-controller-manager";
const MIGRATION: &str = "cloud-provider-extraction-migration";

/// The holder's clock is years behind, which must not matter.
fn held(name: &str, seconds: u32, renewal: u8) -> Value {
    let time = format!("2020-01-01T00:00:{renewal:02}.000000Z");
    let spec =
        json!({"holderIdentity": "ccm-0", "leaseDurationSeconds": seconds, "renewTime": time});
    json!({"metadata": {"name": name}, "spec": spec})
}

async fn yields(controller: &Controller, wanted: bool) -> Result<()> {
    eventually(async || {
        let found = [
            controller.metric(&["hawser_yielding"]).await?,
            controller.metric(&["leader_election_master_status"]).await?,
        ];
        ensure!(found == [wanted, !wanted].map(f64::from), "yielding and leading are {found:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_controller_works_only_while_the_other_lease_is_known_not_to_be_live() -> Result<()> {
    let mut testbed = Checked::<DigitalOcean>::new(quick()).await?;
    // The last part is meant to be refused.
    testbed.expect_refusals();
    let (cluster, droplet) = (&testbed.cluster, droplet(1, "node-1"));
    testbed.cloud.put_droplet(droplet.clone());
    cluster.create(Node, &initialised(&droplet)).await?;
    let lb = |flags| anyhow::Ok(testbed.launch("lb-controller")?.flags(flags));
    let vendors = cluster.create(Lease, &held(VENDORS, 3600, 0)).await?;
    cluster.create(Service, &service("web", &[])).await?;

    let controller = lb("--leader-elect")?.start().await?;
    controller.says("yielding to the Lease kube-system/cloud-controller-manager").await?;
    yields(&controller, true).await?;
    let firewall =
        testbed.launch("firewall-controller")?.flags("--yield-to-lease=none").start().await?;
    yields(&firewall, false).await?;
    assert!(testbed.writes().is_empty() && !cluster.has(Lease, "hawser-lb-controller").await?);
    assert_eq!(cluster.get(Lease, VENDORS).await?, vendors);

    // The vendor's CCM does not release its Lease.
    cluster.patch(Lease, VENDORS, held(VENDORS, 1, 1)).await?;
    testbed.condition("web", "Ready").await?;
    yields(&controller, false).await?;
    controller.stop().await?;

    // It returns between a read and the write that would follow it.
    let controller = lb("--leader-elect=false --drift-period=1h")?.start().await?;
    yields(&controller, false).await?;
    let (reply, writes) = (CancellationToken::new(), testbed.writes());
    testbed.fail("GET", "/v2/droplets", usize::MAX, Mishap::HoldReply(reply.clone()));
    let calls = testbed.cloud.calls().len();
    cluster.create(Service, &service("late", &[])).await?;
    until("the read has arrived", || {
        testbed.cloud.calls().iter().skip(calls).any(|it| it.path.starts_with("/v2/droplets"))
    })
    .await?;
    cluster.patch(Lease, VENDORS, held(VENDORS, 3600, 2)).await?;
    yields(&controller, true).await?;
    reply.cancel();
    controller.stop().await?;
    assert_eq!(testbed.writes(), writes);
    testbed.check_logs()?;

    let controller = lb("--yield-to-lease=cloud-provider-extraction-migration")?.spawn()?;
    controller.says(&format!("RBAC forbids reading the Lease kube-system/{MIGRATION}")).await?;
    assert_eq!(controller.admin("/readyz").await?.0, 503);
    cluster.create(Lease, &held(MIGRATION, 3600, 0)).await?;
    let role =
        "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles/hawser-lb-controller";
    let rule = json!({
        "apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
        "resourceNames": [MIGRATION], "verbs": ["get", "list", "watch"],
    });
    let shipped = cluster.send("GET", role, &Value::Null).await?;
    let rules = [items(&shipped["rules"]), &[rule]].concat();
    cluster.send("PATCH", role, &json!({"rules": rules})).await?;
    controller.ready().await?;
    yields(&controller, true).await?;
    assert_eq!(testbed.writes(), writes);
    cluster.patch(Lease, MIGRATION, json!({"spec": {"holderIdentity": null}})).await?;
    testbed.condition("late", "Ready").await?;

    // Once the Lease may not be read, it could be live.
    cluster.send("PATCH", role, &json!({"rules": []})).await?;
    eventually(async || {
        let is_leading = controller.metric(&["leader_election_master_status"]).await? > 0.0;
        (!is_leading).then_some(()).context("it still leads")
    })
    .await?;
    let last = cluster.create(Service, &service("last", &[])).await?;
    controller.stop().await?;
    assert_eq!(cluster.get(Service, "last").await?, last);
    Ok(())
}
