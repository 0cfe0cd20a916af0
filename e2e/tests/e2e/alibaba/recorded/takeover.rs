//! Hawser's first start on what the vendor's CCM left at the end of a case.

use super::{
    reference::Reference,
    replay::{for_service, outcomes},
    state::State,
};
use crate::alibaba::fixture::*;

/// What a departure may change at once, since backends follow the cluster.
const BACKEND_CALLS: [&str; 5] = [
    "BackendServers",
    "ServersToServerGroup",
    "ServersFromServerGroup",
    "VServerGroupAttribute",
    "ServerGroupServersAttribute",
];

/// Everything but the deletion.
fn lifetime(case: &Value) -> Vec<&Value> {
    outcomes(case).take(items(&case["then"]).len() + 1).collect()
}

async fn cloud_after(case: &Value) -> Result<Alibaba> {
    let mut reference = Reference::start(case).await?;
    lifetime(case).into_iter().try_for_each(|outcome| reference.apply(outcome))?;
    Ok(reference.cloud)
}

/// `recorded` is as the vendor's CCM ran it, and `expected` has our departures. Says whether that
/// CCM left a load balancer serving.
pub(super) async fn run(fixture: &mut Fixture, recorded: &Value, expected: &Value) -> Result<bool> {
    let last = *lifetime(recorded).last().unwrap();
    if items(&last["status"]["ingress"]).is_empty() {
        return Ok(false);
    }
    let (mut manifest, mut endpoints) = (recorded["service"].clone(), &recorded["endpoints"]);
    for step in items(&recorded["then"]) {
        match step.get("patch") {
            Some(patch) => json_patch::merge(&mut manifest, patch),
            None => endpoints = &step["endpoints"],
        }
    }
    for node in items(&recorded["given"]["nodes"]) {
        fixture.cluster.create(Node, node).await?;
    }
    let service = eventually(async || fixture.cluster.create(Service, &manifest).await).await?;
    let (name, own) = (text(&service["metadata"]["name"]), default_name(&service));
    fixture.set_endpoints(name, endpoints).await?;
    // Where the API would refuse a recorded write, the departure has the one that it takes.
    let cloud = match cloud_after(&for_service(recorded, &own)?).await {
        Ok(cloud) => cloud,
        Err(_) => cloud_after(&for_service(expected, &own)?).await?,
    };
    fixture.0.replace_cloud(cloud)?;
    let state = State::of(&fixture.cloud, recorded);
    let marks =
        json!({"labels": state.reveal(&last["labels_added"]), "finalizers": last["finalizers"]});
    fixture.cluster.patch(Service, name, json!({"metadata": marks})).await?;
    let status = json!({"status": {"loadBalancer": state.reveal(&last["status"])}});
    let before = fixture.cluster.patch(Service, &format!("{name}/status"), status).await?;

    let hawser = fixture.launch_with("hawser", recorded["config"].clone())?;
    let steps = crate::cli::planned_steps(hawser).await?;

    let launch = || fixture.launch_with("lb-controller", recorded["config"].clone());
    let controller = launch()?.flags("--drift-period=50ms").spawn()?;
    let verdict = eventually(async || {
        let condition =
            fixture.cluster.get(Service, name).await?["status"]["conditions"][0].clone();
        ensure!(!["", "Provisioning"].contains(&text(&condition["reason"])), "it is {condition}");
        Ok(condition)
    })
    .await?;
    controller.reconciles(1).await?;

    // That no listener leads to the Service is only said, and is no reason for a write.
    let (mut outcomes, unserved) =
        (json!(lifetime(expected)), &lifetime(expected).last().unwrap()["unserved"]);
    outcomes
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| json_patch::merge(it, &json!({"unserved": null})));
    let departs = json!(lifetime(recorded)) != outcomes;
    let mut writes = fixture.writes();
    ensure!(steps.is_empty() == writes.is_empty(), "it planned {steps:#?}, and wrote {writes:?}");
    writes.retain(|write| !(departs && BACKEND_CALLS.iter().any(|it| write.contains(it))));
    ensure!(writes.is_empty(), "the takeover wrote {writes:?}");
    ensure!(
        departs || verdict["reason"] == unserved.as_str().unwrap_or("Ready"),
        "after the takeover it is {verdict}"
    );
    let after = fixture.cluster.get(Service, name).await?;
    has(&after, "/status/loadBalancer", &before["status"]["loadBalancer"])?;
    has(&after, "/metadata/finalizers", &before["metadata"]["finalizers"])?;
    Ok(true)
}
