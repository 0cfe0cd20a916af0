//! node-controller, beyond the recorded cases.

use cloud_sim::alibaba::{OTHER_ACCOUNTS_KEY_ID, OTHER_ACCOUNTS_KEY_SECRET};

use super::fixture::*;

const HASTY: &str = "--node-deletion-grace=300ms --node-monitor-period=100ms";
const TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const MODIFY: &str = "/ecs/ModifyNetworkInterfaceAttribute";

/// A Ready Node that has the taint.
pub(super) fn joining(name: &str, provider_id: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"providerID": provider_id, "taints": [{"key": TAINT, "effect": "NoSchedule"}]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Seeds an instance whose source/destination check is on, and returns its joining Node.
fn machine(fixture: &Fixture, number: u8) -> Value {
    let (id, ip) = (format!("i-w{number}"), format!("10.0.3.{number}"));
    let instance = json!({"InstanceId": id, "PrivateIp": ip, "SourceDestCheck": true});
    fixture.cloud.seed(&json!({"instances": [instance]}));
    joining(&format!("w{number}"), &format!("cn-hangzhou.{id}"))
}

pub(super) async fn untainted(fixture: &Fixture, name: &str) -> Result<()> {
    fixture.sees(Node, name, "/spec/taints", Value::Null).await
}

async fn is_tainted(fixture: &Fixture, name: &str) -> Result<bool> {
    Ok(fixture.cluster.get(Node, name).await?["spec"]["taints"][0]["key"] == TAINT)
}

#[tokio::test(start_paused = true)]
async fn joining_nodes_are_read_in_batches_and_each_check_is_turned_off_once() -> Result<()> {
    let fixture = Fixture::new(Behaviour::quick()).await?;
    for number in 1..=120 {
        fixture.cluster.create(Node, &machine(&fixture, number)).await?;
    }
    let _controller = fixture.launch("node-controller")?.start().await?;
    for number in 1..=120 {
        untainted(&fixture, &format!("w{number}")).await?;
    }
    assert!(
        items(&fixture.cloud.state()["instances"]).iter().all(|it| it["SourceDestCheck"] == false)
    );
    assert_eq!(fixture.writes().len(), 120);
    let reads = fixture.cloud.calls().len() - 120;
    assert!(reads <= 15, "{reads} reads");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_taint_stays_until_the_check_is_off() -> Result<()> {
    let fixture = Fixture::new(Behaviour::quick()).await?;
    fixture.fail("POST", MODIFY, usize::MAX, Mishap::Refuse(403, "Forbidden.RAM"));
    let _controller = fixture.launch("node-controller")?.start().await?;
    fixture.cluster.create(Node, &machine(&fixture, 1)).await?;
    fixture.cluster.create(Node, &joining("other", "alicloud://cn-hangzhou.i-node-a")).await?;
    untainted(&fixture, "other").await?;
    assert!(fixture.event("w1", "NodeNotInitialized").await?.contains("Forbidden.RAM"));
    assert!(is_tainted(&fixture, "w1").await?);
    fixture.cloud.heal();
    untainted(&fixture, "w1").await
}

#[tokio::test]
async fn cluster_tier_takes_the_vendors_arguments_and_can_leave_the_check_on() -> Result<()> {
    let fixture = Fixture::new(Behaviour::quick()).await?;
    let flags = "--cloud-provider=alicloud --skip-disable-source-dest-check --network=public \
        --controllers=node,route,service,nlb --configure-cloud-routes=false --sg-batch-size 40 \
        --metrics-bind-addr=0 --allow-untagged-cloud=true --dry-run=false";
    let controller = fixture.launch("node-controller")?.flags(flags).start().await?;
    controller.says("--sg-batch-size has no effect").await?;
    fixture.cluster.create(Node, &machine(&fixture, 1)).await?;
    untainted(&fixture, "w1").await?;
    assert!(fixture.cloud.calls().iter().all(|call| call.path == "/ecs/DescribeInstances"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn labels_follow_the_instance() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let launch = fixture.launch("node-controller")?.flags("--node-status-update-frequency=200ms");
    let _controller = launch.start().await?;
    let label = "/metadata/labels/node.alibabacloud.com~1instance-charge-type";
    fixture.sees(Node, "node-a", label, json!("PostPaid")).await?;
    let mut instance = ENVIRONMENT["instances"][0].clone();
    instance["InstanceChargeType"] = json!("PrePaid");
    fixture.cloud.seed(&json!({"instances": [instance]}));
    fixture.sees(Node, "node-a", label, json!("PrePaid")).await?;
    assert_eq!(fixture.writes(), [""; 0]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn excluded_and_foreign_nodes_are_left_alone_and_a_mistyped_id_is_reported() -> Result<()> {
    let fixture = Fixture::new(Behaviour::quick()).await?;
    let mut excluded = machine(&fixture, 1);
    excluded["metadata"]["labels"] = json!({"service.beta.kubernetes.io/exclude-node": "false"});
    let hybrid = joining("hybrid", "ack-hybrid://cn-hangzhou.i-node-a");
    for node in [excluded, hybrid, joining("typo", "i-node-b"), machine(&fixture, 2)] {
        fixture.cluster.create(Node, &node).await?;
    }
    let controller = fixture.launch("node-controller")?.flags(HASTY).start().await?;
    untainted(&fixture, "w2").await?;
    assert!(fixture.event("typo", "InstanceNotFound").await?.contains("--provider-id="));
    controller.reconciles(3).await?;
    assert!(is_tainted(&fixture, "w1").await? && is_tainted(&fixture, "hybrid").await?);
    assert_eq!(controller.metric(&["hawser_nodes_uninitialized"]).await?, 1.0);

    let included = json!({"metadata": {"labels": null}});
    fixture.cluster.patch(Node, "w1", included).await?;
    untainted(&fixture, "w1").await
}

#[tokio::test(start_paused = true)]
async fn deletes_a_node_only_once_its_kubelet_is_silent_and_its_instance_gone() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let controller = fixture.launch("node-controller")?.flags(HASTY).start().await?;
    for (name, ready) in [("node-a", "False"), ("node-b", "Unknown"), ("node-c", "Unknown")] {
        fixture.set_ready(name, ready).await?;
    }
    ["i-node-a", "i-node-b"].iter().for_each(|id| fixture.cloud.destroy_instance(id));
    fixture.gone(Node, "node-b").await?;
    controller.reconciles(6).await?;
    assert!(
        fixture.cluster.has(Node, "node-a").await? && fixture.cluster.has(Node, "node-c").await?
    );
    fixture.set_ready("node-a", "Unknown").await?;
    fixture.gone(Node, "node-a").await
}

#[tokio::test(start_paused = true)]
async fn neither_an_error_nor_the_wrong_account_deletes_a_node() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    fixture.set_ready("node-a", "Unknown").await?;
    fixture.fail("GET", "/ecs/", usize::MAX, Mishap::Refuse(404, "InvalidInstanceId.NotFound"));
    let launch = fixture.launch("node-controller")?.flags(HASTY);
    let _controller = launch
        .flags("--node-status-update-frequency=100ms")
        .env("ACCESS_KEY_ID", OTHER_ACCOUNTS_KEY_ID)
        .env("ACCESS_KEY_SECRET", OTHER_ACCOUNTS_KEY_SECRET)
        .spawn()?;
    until("the cloud has failed a few times", || fixture.cloud.calls().len() >= 3).await?;
    fixture.cloud.heal();
    fixture.event("node-a", "NodeDeletionHeldBack").await?;
    assert!(fixture.cluster.has(Node, "node-a").await?);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lingjun_node_is_only_untainted_and_removed() -> Result<()> {
    let fixture = Fixture::new(Behaviour::quick()).await?;
    let _controller = fixture.launch("node-controller")?.flags(HASTY).start().await?;
    let addresses = json!([{"type": "InternalIP", "address": "10.0.4.1"}]);
    for name in ["e01-cn-a", "e01-cn-b"] {
        fixture.cloud.seed(&json!({"lingjun_nodes": [{"NodeId": name}]}));
        let mut node = joining(name, name);
        node["metadata"]["labels"] = json!({"alibabacloud.com/lingjun-worker": "true"});
        node["metadata"]["annotations"] =
            json!({"alpha.kubernetes.io/provided-node-ip": "10.0.4.1"});
        node["status"]["addresses"] = addresses.clone();
        fixture.cluster.create(Node, &node).await?;
        untainted(&fixture, name).await?;
        let now = fixture.cluster.get(Node, name).await?;
        assert_eq!(now["metadata"]["labels"], node["metadata"]["labels"]);
        assert_eq!(now["status"]["addresses"], addresses);
    }
    let asks = || fixture.cloud.calls().iter().filter(|it| it.path.starts_with("/eflo/")).count();
    assert_eq!(asks(), 0);
    fixture.set_ready("e01-cn-a", "Unknown").await?;
    until("the machine has been looked up a few times", || asks() >= 4).await?;
    assert!(fixture.cluster.has(Node, "e01-cn-a").await?);
    fixture.cloud.destroy_instance("e01-cn-a");
    fixture.gone(Node, "e01-cn-a").await
}
