//! route-controller.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use super::scene::*;

const LEASE: &str = "hawser-route-controller";
const LIST: &str = "/vpc/DescribeRouteEntryList";
const CREATE: &str = "/vpc/CreateRouteEntries";
const SWEEPING: &str = "--route-reconciliation-period=200ms";

/// Every route that a user or a controller has made, as `table range hop`.
pub(super) fn routes(scene: &Scene) -> BTreeSet<String> {
    let line = |it: &Value| ["table", "cidr", "next_hop"].map(|field| text(&it[field])).join(" ");
    items(&scene.cloud.state()["routes"]).iter().map(line).collect()
}

pub(super) fn condition(node: &Value) -> Option<&Value> {
    items(&node["status"]["conditions"]).iter().find(|it| it["type"] == "NetworkUnavailable")
}

/// It does not sweep within a test, unless it is told to.
fn controller(scene: &Scene, config: Value) -> Result<Launch> {
    Ok(scene.launch_with("route-controller", config)?.flags("--cluster-cidr=172.20.0.0/16"))
}

/// The Node `w<number>` on the instance `i-w<number>`, with the pod CIDR 172.20.`<number>`.0/24.
fn worker(number: u8) -> Value {
    json!({
        "metadata": {"name": format!("w{number}")},
        "spec": {"providerID": format!("cn-hangzhou.i-w{number}"), "podCIDRs": [format!("172.20.{number}.0/24")]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn own(number: u8) -> String {
    format!("vtb-main 172.20.{number}.0/24 i-w{number}")
}

fn buy(scene: &Scene, numbers: RangeInclusive<u8>) {
    let instance = |number| json!({"InstanceId": format!("i-w{number}"), "PrivateIp": format!("10.0.3.{number}"), "ZoneId": "cn-hangzhou-j", "PrimaryEni": format!("eni-w{number}")});
    scene.cloud.seed(&json!({"instances": numbers.map(instance).collect::<Value>()}));
}

async fn join(scene: &Scene, numbers: RangeInclusive<u8>) -> Result<()> {
    buy(scene, numbers.clone());
    for number in numbers {
        scene.cluster.create(Node, &worker(number)).await?;
    }
    Ok(())
}

fn seed_route(scene: &Scene, range: &str, hop: &str) {
    scene.cloud.seed(&json!({"routes": [{"table": "vtb-main", "cidr": range, "next_hop": hop}]}));
}

async fn has_routes(scene: &Scene, lines: impl IntoIterator<Item = String>) -> Result<()> {
    let wanted: BTreeSet<_> = lines.into_iter().collect();
    eventually(async || {
        let found = routes(scene);
        ensure!(found == wanted, "the routes are {found:?}, not {wanted:?}");
        Ok(())
    })
    .await
}

async fn is_routed(scene: &Scene, name: &str, routed: bool) -> Result<()> {
    let wanted = if routed { ["False", "RouteCreated"] } else { ["True", "NoRouteCreated"] };
    eventually(async || {
        let node = scene.cluster.get(Node, name).await?;
        let found = condition(&node).map(|it| [text(&it["status"]), text(&it["reason"])]);
        ensure!(found == Some(wanted), "{name} has {found:?}");
        Ok(())
    })
    .await
}

/// Unlike the world's own, this keeps the other conditions, as the node lifecycle controller does.
async fn fall_silent(scene: &Scene, name: &str) -> Result<()> {
    let mut conditions = vec![json!({"type": "Ready", "status": "Unknown"})];
    conditions.extend(condition(&scene.cluster.get(Node, name).await?).cloned());
    let patch = json!({"status": {"conditions": conditions}});
    scene.cluster.patch(Node, &format!("{name}/status"), patch).await.map(drop)
}

async fn versions(scene: &Scene) -> Result<Vec<Value>> {
    let nodes = scene.cluster.list(Node).await?;
    Ok(nodes.iter().map(|node| node["metadata"]["resourceVersion"].clone()).collect())
}

fn calls_to(scene: &Scene, path: &str) -> usize {
    scene.cloud.calls().iter().filter(|call| call.path.starts_with(path)).count()
}

#[tokio::test]
async fn a_node_opens_once_its_route_is_in_service_and_the_route_goes_with_it() -> Result<()> {
    let slow = Behaviour { route_delay: Duration::from_secs(2), ..Behaviour::quick() };
    let scene = Scene::new(slow).await?;
    let controller = controller(&scene, Value::Null)?.start().await?;
    buy(&scene, 1..=1);
    let mut bare = worker(1);
    let ranges = bare["spec"]["podCIDRs"].take();
    scene.cluster.create(Node, &bare).await?;
    is_routed(&scene, "w1", false).await?;
    assert_eq!(controller.metric(&["hawser_nodes_unrouted"]).await?, 1.0);

    scene.cluster.patch(Node, "w1", json!({"spec": {"podCIDRs": ranges}})).await?;
    is_routed(&scene, "w1", true).await?;
    let last_list = scene.cloud.calls().into_iter().rfind(|it| it.path == LIST).context("none")?;
    assert!(!last_list.reply.to_string().contains("Pending"));
    assert!(scene.event("w1", "CreatedRoute").await?.contains("172.20.1.0/24 via i-w1"));
    let node = scene.cluster.get(Node, "w1").await?;
    assert!(items(&node["status"]["conditions"]).iter().any(|it| it["type"] == "Ready"));

    scene.remove(Node, "w1").await?;
    has_routes(&scene, []).await?;
    assert_eq!((scene.writes().len(), scene.warnings().await?), (2, BTreeSet::new()));
    controller.stop().await
}

#[tokio::test]
async fn two_hundred_joining_nodes_cost_few_calls_and_then_no_write() -> Result<()> {
    let scene = Scene::new(Behaviour { route_quota: 200, ..Behaviour::quick() }).await?;
    let _nodes = scene.launch("node-controller")?.start().await?;
    let first = controller(&scene, Value::Null)?.start().await?;
    buy(&scene, 1..=200);
    let taint =
        json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"});
    for number in 1..=200 {
        let mut node = worker(number);
        node["spec"]["taints"] = json!([taint]);
        scene.cluster.create(Node, &node).await?;
    }
    eventually(async || {
        for node in scene.cluster.list(Node).await? {
            let is_open = condition(&node).is_some_and(|it| it["status"] == "False");
            ensure!(is_open && items(&node["spec"]["taints"]).is_empty(), "{node}");
        }
        Ok(())
    })
    .await?;
    has_routes(&scene, (1..=200).map(own)).await?;
    let (creations, all) = (calls_to(&scene, CREATE), calls_to(&scene, "/vpc/"));
    println!("{creations} creations among {all} calls");
    // How many Nodes share a call depends on how fast they come; that they share does not.
    assert!(creations <= 50 && all <= 200);
    first.stop().await?;

    let before = (scene.writes(), versions(&scene).await?);
    controller(&scene, Value::Null)?.flags(SWEEPING).start().await?.reconciles(12).await?;
    assert_eq!((scene.writes(), versions(&scene).await?), before);
    Ok(())
}

#[tokio::test]
async fn touches_only_instance_routes_wholly_inside_the_cluster_cidr() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    join(&scene, 1..=2).await?;
    for range in ["172.21.1.0/24", "172.20.0.0/15", "0.0.0.0/0"] {
        seed_route(&scene, range, "i-node-a");
    }
    for range in ["172.20.2.0/24", "172.20.200.0/24"] {
        let entry = json!({"RouteTableId": "vtb-main", "DstCidrBlock": range, "NextHop": "vpn-1", "NextHopType": "VpnGateway"});
        scene.cloud.console("vpc", "CreateRouteEntries", json!({"RouteEntries": [entry]}))?;
    }
    let others = routes(&scene);
    assert_eq!(others.len(), 5);
    seed_route(&scene, "172.20.9.0/24", "i-node-a");
    let mut stray = worker(3);
    stray["spec"]["podCIDRs"] = json!(["172.21.1.0/24"]);
    scene.cluster.create(Node, &stray).await?;

    let controller = controller(&scene, Value::Null)?.flags(SWEEPING).start().await?;
    is_routed(&scene, "w1", true).await?;
    for (name, words) in [("w2", "no single instance"), ("w3", "outside --cluster-cidr")] {
        assert!(scene.event(name, "FailedToCreateRoute").await?.contains(words));
        is_routed(&scene, name, false).await?;
    }
    assert!(scene.event(LEASE, "DeletedRoute").await?.contains("172.20.9.0/24"));
    controller.reconciles(9).await?;
    has_routes(&scene, others.into_iter().chain([own(1)])).await
}

#[tokio::test]
async fn nodes_that_are_not_ours_are_left_alone_and_block_nothing() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    let ids = [json!(null), json!("aws:///eu-west-1a/i-1"), json!("ack-hybrid://cn-hangzhou.i-w4")];
    for (number, id) in (2..).zip(ids) {
        let mut node = worker(number);
        node["spec"]["providerID"] = id;
        node["status"]["conditions"][0]["status"] = json!("False");
        scene.cluster.create(Node, &node).await?;
    }
    seed_route(&scene, "172.20.4.0/24", "i-node-a");
    let before = versions(&scene).await?;
    let controller = controller(&scene, Value::Null)?.flags(SWEEPING).start().await?;
    join(&scene, 1..=1).await?;
    is_routed(&scene, "w1", true).await?;
    controller.reconciles(9).await?;
    has_routes(&scene, [own(1), "vtb-main 172.20.4.0/24 i-node-a".into()]).await?;
    assert_eq!(versions(&scene).await?[1..], before);

    buy(&scene, 2..=2);
    scene.cluster.patch(Node, "w2", json!({"spec": {"providerID": "cn-hangzhou.i-w2"}})).await?;
    is_routed(&scene, "w2", true).await
}

#[tokio::test]
async fn a_sweep_restores_a_route_and_removes_a_blackhole() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    join(&scene, 1..=3).await?;
    let controller = controller(&scene, Value::Null)?.flags(SWEEPING).start().await?;
    for name in ["w1", "w2", "w3"] {
        is_routed(&scene, name, true).await?;
    }
    let entry =
        json!({"RouteTableId": "vtb-main", "DstCidrBlock": "172.20.1.0/24", "NextHop": "i-w1"});
    let reply =
        scene.cloud.console("vpc", "DeleteRouteEntries", json!({"RouteEntries": [entry]}))?;
    assert_eq!(reply["SuccessCount"], 1);
    has_routes(&scene, (1..=3).map(own)).await?;

    scene.cloud.destroy_instance("i-w3");
    fall_silent(&scene, "w2").await?;
    fall_silent(&scene, "w3").await?;
    assert!(scene.event(LEASE, "DeletedRoute").await?.contains("i-w3: the instance is gone"));
    is_routed(&scene, "w3", false).await?;
    controller.reconciles(9).await?;
    is_routed(&scene, "w2", true).await?;
    has_routes(&scene, [own(1), own(2)]).await
}

#[tokio::test]
async fn a_failing_cloud_or_the_wrong_account_changes_nothing() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    join(&scene, 1..=2).await?;
    let controller = controller(&scene, Value::Null)?.flags(SWEEPING).start().await?;
    for name in ["w1", "w2"] {
        is_routed(&scene, name, true).await?;
        fall_silent(&scene, name).await?;
    }
    let before = (scene.writes(), versions(&scene).await?);
    for (status, code) in
        [(401, "InvalidAccessKeyId.NotFound"), (429, "Throttling"), (500, "InternalError")]
    {
        scene.fail("", "/", usize::MAX, Mishap::Refuse(status, code));
        until("the table and the instances were asked for", || {
            let calls = scene.cloud.calls();
            let refused = |path| calls.iter().any(|it| it.path == path && it.status == status);
            refused(LIST) && refused("/ecs/DescribeInstances")
        })
        .await?;
        controller.reconciles(3).await?;
        scene.cloud.heal();
    }
    scene.event(LEASE, "SyncRoutesFailed").await?;

    // To us, an account that has lost every instance at once looks like another account.
    scene.fail("", "/ecs/", usize::MAX, Mishap::Refuse(429, "Throttling"));
    scene.cloud.destroy_instance("i-w1");
    scene.cloud.destroy_instance("i-w2");
    scene.cloud.heal();
    scene.event(LEASE, "RouteDeletionHeldBack").await?;
    controller.reconciles(9).await?;
    assert_eq!(controller.metric(&["hawser_route_deletions_held_back"]).await?, 2.0);
    assert_eq!((scene.writes(), versions(&scene).await?), before);
    Ok(())
}

#[tokio::test]
async fn another_clusters_table_is_not_emptied() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    seed_route(&scene, "172.20.1.0/24", "i-node-a");
    seed_route(&scene, "172.20.2.0/24", "i-node-b");
    let controller = controller(&scene, Value::Null)?.flags(SWEEPING).start().await?;
    controller.reconciles(9).await?;
    scene.cluster.create(Node, &worker(1)).await?;
    scene.event(LEASE, "RouteDeletionHeldBack").await?;
    is_routed(&scene, "w1", false).await?;
    assert_eq!(scene.writes(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_full_table_is_reported_on_the_node_that_found_no_room() -> Result<()> {
    let scene = Scene::new(Behaviour { route_quota: 2, ..Behaviour::quick() }).await?;
    join(&scene, 1..=3).await?;
    let _controller = controller(&scene, Value::Null)?.start().await?;
    assert!(scene.event("w3", "FailedToCreateRoute").await?.contains("vtb-main is full"));
    for (name, routed) in [("w1", true), ("w2", true), ("w3", false)] {
        is_routed(&scene, name, routed).await?;
    }
    scene.remove(Node, "w1").await?;
    is_routed(&scene, "w3", true).await?;
    has_routes(&scene, [own(2), own(3)]).await
}

#[tokio::test]
async fn a_bad_node_or_table_delays_no_other() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    scene.cluster.create(Node, &worker(1)).await?;
    join(&scene, 2..=3).await?;
    let config = json!({"routeTableIDs": "vtb-late,vtb-main"});
    let _controller = controller(&scene, config)?.start().await?;
    has_routes(&scene, [own(2), own(3)]).await?;
    assert!(scene.event(LEASE, "SyncRoutesFailed").await?.contains("vtb-late"));
    scene.event("w1", "FailedToCreateRoute").await?;
    is_routed(&scene, "w2", false).await?;

    scene.cloud.seed(&json!({"route_tables": ["vtb-late"]}));
    is_routed(&scene, "w2", true).await?;
    is_routed(&scene, "w1", false).await?;
    buy(&scene, 1..=1);
    is_routed(&scene, "w1", true).await
}

#[tokio::test]
async fn a_refused_batch_or_a_lost_reply_still_ends_in_one_route_each() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    join(&scene, 1..=4).await?;
    scene.fail("POST", CREATE, 1, Mishap::Refuse(400, "InvalidNextHopId.NotFound"));
    scene.fail("POST", CREATE, 1, Mishap::LoseReply);
    let _controller = controller(&scene, Value::Null)?.start().await?;
    for name in ["w1", "w2", "w3", "w4"] {
        is_routed(&scene, name, true).await?;
    }
    has_routes(&scene, (1..=4).map(own)).await?;
    assert_eq!(scene.warnings().await?, BTreeSet::new());
    Ok(())
}

#[tokio::test]
async fn routes_the_families_of_the_cluster_cidr() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    buy(&scene, 1..=1);
    let mut node = worker(1);
    node["spec"]["podCIDRs"] = json!(["172.20.1.0/24", "fd00:20:0:1::/64"]);
    scene.cluster.create(Node, &node).await?;
    let single = controller(&scene, Value::Null)?.start().await?;
    is_routed(&scene, "w1", true).await?;
    has_routes(&scene, [own(1)]).await?;
    single.stop().await?;

    let both = "--cluster-cidr=172.20.0.0/16,fd00:20::/48";
    let _dual = controller(&scene, Value::Null)?.flags(both).start().await?;
    has_routes(&scene, [own(1), "vtb-main fd00:20:0:1::/64 i-w1".into()]).await?;
    is_routed(&scene, "w1", true).await?;
    scene.remove(Node, "w1").await?;
    has_routes(&scene, []).await
}

#[tokio::test]
async fn exits_with_a_sentence_when_it_cannot_work() -> Result<()> {
    let scene = Scene::new(Behaviour::quick()).await?;
    for (flags, words) in [
        ("--cluster-cidr=", "set --cluster-cidr"),
        ("--cluster-cidr=172.20.0.0", "is not a range"),
        ("--cluster-cidr=0.0.0.0/0", "would claim every route"),
        ("--cloud-provider=digitalocean --cloud-config=", "digitalocean has no routes"),
    ] {
        let launch = controller(&scene, Value::Null)?.env("DO_ACCESS_TOKEN", "sim-token");
        let mut controller = launch.flags(flags).spawn()?;
        assert_eq!(controller.exit().await?.code(), Some(2));
        let log = controller.log();
        assert!(log.lines().last().is_some_and(|line| line.contains(words)), "{flags}: {log}");
    }
    Ok(())
}
