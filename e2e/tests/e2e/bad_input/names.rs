//! Names that are too long for a cloud.

use std::collections::BTreeSet;

use anyhow::Result;
use cloud_sim::{alibaba::Alibaba, volcengine::Volcengine};
use e2e::{items, text};
use provider_sdk::ServiceView;
use serde_json::{Value, json};

use super::harness::{ALIBABA_CLUSTER, Bare, Harness};

/// Services of each product with the longest names, which differ only at their ends, and two ports.
async fn settle_lookalikes<C: Bare>(harness: &Harness<C>) -> Result<Vec<ServiceView>> {
    let mut all = Vec::new();
    for last in ['a', 'b'] {
        for mut service in harness.services() {
            (service.namespace, service.name) =
                ("n".repeat(63), format!("{}{last}", "s".repeat(62)));
            let mut second = service.ports[0].clone();
            (second.name, second.port, second.node_port) = (Some("more".into()), 81, Some(30081));
            service.ports.push(second);
            harness.settle(&mut service).await?;
            all.push(service);
        }
    }
    Ok(all)
}

/// A restart finds nothing to do, and a deletion finds everything.
async fn rest_and_go<C: Bare>(harness: &Harness<C>, services: Vec<ServiceView>) -> Result<()> {
    for mut service in services {
        let steps = harness.settle(&mut service).await?.done;
        assert!(steps.is_empty(), "{steps:?}");
        service.deleting = true;
        harness.settle(&mut service).await?;
    }
    assert_eq!(harness.direct().audit().unwrap().balancers().await?, []);
    Ok(())
}

fn below<'a>(parents: &'a Value, list: &'a str) -> impl Iterator<Item = &'a Value> {
    items(parents).iter().flat_map(move |it| items(&it[list]))
}

#[tokio::test]
async fn long_names_fit_and_stay_apart_on_alibaba() -> Result<()> {
    let harness = Harness::<Alibaba>::start().await?;
    let services = settle_lookalikes(&harness).await?;
    let state = harness.cloud.state();
    let of_clbs = below(&state["clbs"], "VServerGroups").map(|it| text(&it["VServerGroupName"]));
    let of_nlbs = items(&state["server_groups"]).iter().map(|it| text(&it["ServerGroupName"]));
    let names: BTreeSet<_> = of_clbs.chain(of_nlbs).collect();
    assert!(names.len() == 8 && names.iter().all(|it| it.ends_with(ALIBABA_CLUSTER)), "{names:#?}");

    // The long name that the vendor's CCM gives is kept wherever the cloud took it.
    let service = &services[0];
    let is_its = |clb: &&Value| clb["LoadBalancerName"] == service.default_balancer_name();
    let group = &items(&state["clbs"]).iter().find(is_its).unwrap()["VServerGroups"][0];
    let member = &group["BackendServers"][0];
    let (port, ServiceView { name, namespace, .. }) = (&member["Port"], service);
    let long = format!("k8s/{port}/{name}/{namespace}/{ALIBABA_CLUSTER}");
    let members = json!([{"ServerId": member["ServerId"], "Port": port, "Description": long}]);
    let renaming = json!({
        "VServerGroupId": group["VServerGroupId"], "VServerGroupName": long,
        "BackendServers": members.to_string(),
    });
    harness.cloud.console("slb", "SetVServerGroupAttribute", renaming)?;
    rest_and_go(&harness, services).await?;
    assert_eq!(harness.cloud.state()["server_groups"], json!([]));
    Ok(())
}

#[tokio::test]
async fn long_names_fit_and_stay_apart_on_volcengine() -> Result<()> {
    let harness = Harness::<Volcengine>::start().await?;
    let services = settle_lookalikes(&harness).await?;
    let clbs = &harness.cloud.state()["clbs"];
    let count = |list, name| BTreeSet::from_iter(below(clbs, list).map(|it| text(&it[name]))).len();
    assert_eq!(
        (count("Listeners", "ListenerName"), count("ServerGroups", "ServerGroupName")),
        (4, 4)
    );
    assert_ne!(clbs[0]["LoadBalancerName"], clbs[1]["LoadBalancerName"]);
    rest_and_go(&harness, services).await
}
