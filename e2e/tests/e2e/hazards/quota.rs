//! What users wait for goes before what nobody does. Calls are counted, since time is the machine's.

use futures::future::try_join_all;

use super::stage::*;

pub(super) async fn unready_tenth<C: Exposed>() -> Result<()> {
    let stage = Stage::<C>::new(Default::default()).await?;
    let node = |number: u8| {
        let mut node = initialised(&stage.cloud.buy(number), number);
        if number.is_multiple_of(10) {
            node["status"]["conditions"][0]["status"] = json!("Unknown");
        }
        node
    };
    for group in Vec::from_iter((1..=200).map(node)).chunks(10) {
        try_join_all(group.iter().map(|it| stage.cluster.create(Node, it))).await?;
    }
    // Fifty times as hasty as the default.
    let controller = stage.node_controller().flags("--node-monitor-period=100ms").start().await?;
    let reconciles = async || controller.metric(&["hawser_reconciles_total"]).await;
    eventually(async || {
        (reconciles().await? >= 300.0).then_some(()).context("it has not checked five times")
    })
    .await?;

    let new = stage.cloud.buy(201);
    stage.cluster.create(Node, &joining(&new, &pod_range(201))).await?;
    stage.sees(Node, &new.name, "/spec/taints", Value::Null).await?;
    let (calls, checks) = (stage.cloud.calls(), reconciles().await? - 200.0);
    println!("{} calls for {checks} checks of unready Nodes", calls.len());
    assert!(f64::from(u32::try_from(calls.len())?) <= 10.0 + checks / 4.0, "{calls:?}");
    assert!(calls.iter().all(|it| it.status != 429));
    assert_eq!(controller.metric(&["hawser_cloud_throttled_total"]).await?, 0.0);
    Ok(())
}

/// The order does not depend on their number, and each costs the API server a dozen writes.
const SETTLED: usize = 50;

pub(super) async fn new_leader<C: Vpc>() -> Result<()> {
    let (stage, [_]) = Stage::<C>::with_nodes().await?;
    let pods @ [old, new] = ["10.0.9.1", "10.0.9.2"];
    stage.cloud.add_pod_addresses(&pods);
    stage.cloud.limit_balancers(SETTLED);
    let names = Vec::from_iter((0..SETTLED).map(|number| format!("web-{number:03}")));
    for name in &names {
        stage.cluster.create(Service, &C::PRODUCTS[0].service(name, C::DIRECT)).await?;
        stage.set_endpoints(name, &ready(&[old])).await?;
    }
    let (leader, mut ids) = (stage.lb().start().await?, Vec::new());
    for name in &names {
        ids.push(stage.applied_id(name).await?);
    }
    drop(leader);

    // How many load balancers were read before the next write, from a given call on.
    let checked_before_write = |start: usize| {
        let calls = stage.cloud.calls().split_off(start);
        let reads: String =
            calls.iter().take_while(|it| !it.is_write()).map(|it| it.body.to_string()).collect();
        ids.iter().filter(|id| reads.contains(*id)).count()
    };
    stage.cloud.delay(Duration::from_millis(250), Duration::ZERO, Duration::ZERO);
    stage.fail("", "/", 1, Mishap::Refuse(429, C::REFUSALS[1]));

    // This change comes while nobody leads, so no watch reports it. One worker makes the check.
    let (start, middle) = (stage.cloud.calls().len(), SETTLED / 2);
    stage.set_endpoints(&names[middle], &ready(&[new])).await?;
    let _successor = stage.lb().flags("--concurrent-service-syncs=2").start().await?;
    stage.has_pods(&ids[middle], &[new]).await?;
    // A reconcile that takes long frees its worker, so a few others begin before this one writes.
    let checked = checked_before_write(start);
    assert!((1..=4).contains(&checked), "it waited for the check of {checked} others");

    // These are at either end, so one of them is last in any line.
    for index in [0, SETTLED - 1] {
        let start = stage.cloud.calls().len();
        stage.set_endpoints(&names[index], &ready(&[new])).await?;
        stage.has_pods(&ids[index], &[new]).await?;
        let checked = checked_before_write(start);
        assert!(checked < SETTLED / 2, "it waited for the check of {checked} others");
    }
    Ok(())
}
