//! The recorded Node and route cases, through the real node-controller and route-controller.

use std::collections::BTreeSet;

use e2e::departures;

use super::{
    fixture::*,
    routes::{condition, routes},
};

const NODE_FLAGS: &str =
    "--node-status-update-frequency=200ms --node-monitor-period=200ms --node-deletion-grace=200ms";

#[tokio::test(start_paused = true)]
async fn the_node_cases_end_as_recorded() -> Result<()> {
    replay_file("nodes", 8).await
}

#[tokio::test(start_paused = true)]
async fn the_route_cases_end_as_recorded() -> Result<()> {
    replay_file("routes", 7).await
}

#[test]
fn every_departure_names_a_step_and_changes_it() -> Result<()> {
    let table = departures::table(CLOUD)?;
    for (key, patch) in table.iter().flat_map(|it| it["cases"].as_object().unwrap()) {
        let Some((file @ ("nodes" | "routes"), rest)) = key.split_once('/') else { continue };
        let (name, step) = rest.split_once('/').unwrap_or((rest, ""));
        let cases = departures::recorded(CLOUD, file)?;
        let case = cases.iter().find(|it| it["name"] == name).context(key.clone())?;
        let recorded = case.pointer(&departures::pointer(step)).context(key.clone())?;
        let mut patched = recorded.clone();
        json_patch::merge(&mut patched, patch);
        assert_ne!(patched, *recorded, "{key}");
    }
    Ok(())
}

/// The cases share an API server, and each has a cloud of its own.
async fn replay_file(file: &str, count: usize) -> Result<()> {
    let cases = departures::cases(CLOUD, file)?;
    assert_eq!(cases.len(), count);
    let mut fixture = Fixture::new(Behaviour::quick()).await?;
    for case in &cases {
        let mut given =
            json!({"vpc": ENVIRONMENT["vpc"], "route_tables": ENVIRONMENT["route_tables"]});
        json_patch::merge(&mut given, &case["given"]);
        fixture.0.replace_cloud(Alibaba::start(Behaviour::quick()).await?)?;
        fixture.cloud.seed(&given);
        replay(&fixture, case).await.with_context(|| format!("in {}", case["name"]))?;

        check_against_spec(&fixture.cloud)?;

        for node in fixture.cluster.list(Node).await? {
            fixture.remove(Node, text(&node["metadata"]["name"])).await?;
        }
    }
    Ok(())
}

async fn replay(fixture: &Fixture, case: &Value) -> Result<()> {
    let register = async || {
        for node in items(&case["nodes"]) {
            fixture.cluster.create(Node, node).await?;
        }
        anyhow::Ok(())
    };
    // A route that is there before its Node is an orphan, which the vendor's CCM does not remove.
    let nodes_come_first =
        case["nodes_exist_before_start"] == true || !items(&case["given"]["routes"]).is_empty();
    if nodes_come_first {
        register().await?;
    }
    let has_routes = case["configure_cloud_routes"] == true;
    let route_flags = format!(
        "--configure-cloud-routes={has_routes} --cluster-cidr={} --route-reconciliation-period=200ms",
        text(&ENVIRONMENT["cluster_cidr"])
    );
    let launch = |name| fixture.launch_with(name, case["config"].clone());
    let (node_controller, route_controller) = tokio::try_join!(
        launch("node-controller")?.flags(NODE_FLAGS).start(),
        launch("route-controller")?.flags(&route_flags).start(),
    )?;
    if !nodes_come_first {
        register().await?;
    }

    let mut calls_before = 0;
    for (number, step) in [case].into_iter().chain(items(&case["then"])).enumerate() {
        if let Some(name) = step["delete_node"].as_str() {
            fixture.remove(Node, name).await?;
        }
        let check = async || {
            let checked = compare(fixture, case, &step["expect"], calls_before).await;
            checked.with_context(|| format!("in step {number}"))
        };
        eventually(check).await?;
        // These are also the sweeps that a `wait_for_periodic_sync` step asks for.
        if !fixture.cluster.list(Node).await?.is_empty() {
            node_controller.reconciles(2).await?;
        }
        if has_routes {
            route_controller.reconciles(6).await?;
        }
        check().await.context("it did not last")?;
        calls_before = fixture.cloud.calls().len();
    }
    Ok(())
}

async fn compare(
    fixture: &Fixture,
    case: &Value,
    expect: &Value,
    calls_before: usize,
) -> Result<()> {
    let nodes = fixture.cluster.list(Node).await?;
    for (name, expected) in expect["nodes"].as_object().context("no nodes")? {
        let is_it = |node: &&Value| node["metadata"]["name"] == *name;
        let registered = items(&case["nodes"]).iter().find(is_it).context("no such Node")?;
        let seen =
            nodes.iter().find(is_it).map_or(json!({"deleted": true}), |it| summary(it, registered));
        for (field, value) in expected.as_object().context("no fields")? {
            has(&seen, &format!("/{field}"), value)
                .with_context(|| format!("on {name}: {seen}"))?;
        }
    }

    let wanted: BTreeSet<_> = items(&expect["routes"])
        .iter()
        .map(|it| ["table", "cidr", "next_hop"].map(|field| text(&it[field])).join(" "))
        .collect();
    let found = routes(fixture);
    ensure!(found == wanted, "the routes are {found:?}, not {wanted:?}");

    let calls = fixture.cloud.calls().split_off(calls_before);
    let writes = calls.iter().filter(|call| call.is_write());
    let made: BTreeSet<_> =
        writes.flat_map(|it| effects(it.path.rsplit('/').next().unwrap(), &it.body)).collect();
    let wanted: BTreeSet<_> = items(&expect["writes"])
        .iter()
        .flat_map(|it| effects(text(&it["action"]), &it["params"]))
        .collect();
    ensure!(made == wanted, "the writes are {made:?}, not {wanted:?}");
    Ok(())
}

/// A Node in the form of the recordings.
fn summary(node: &Value, registered: &Value) -> Value {
    let mut labels = node["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|key, value| registered["metadata"]["labels"][key] != *value);
    json!({
        "network_unavailable":
            condition(node).map(|it| json!({"status": it["status"], "reason": it["reason"]})),
        "labels_added": labels,
        "addresses": node["status"]["addresses"],
        "provider_id": node["spec"]["providerID"],
        "taints": items(&node["spec"]["taints"]).iter().map(|it| &it["key"]).collect::<Vec<_>>(),
    })
}

/// What a write asks for, however its entries were batched.
fn effects(action: &str, params: &Value) -> Vec<String> {
    let line = |entry: &Value, fields: &[&str]| {
        let values: Vec<_> = fields.iter().map(|field| text(&entry[field])).collect();
        format!("{action} {}", values.join(" "))
    };
    match &params["RouteEntries"] {
        Value::Array(entries) => entries
            .iter()
            .map(|it| line(it, &["RouteTableId", "DstCidrBlock", "NextHop", "NextHopType"]))
            .collect(),
        _ => vec![line(params, &["NetworkInterfaceId", "SourceDestCheck"])],
    }
}
