//! Calls on a CLB that is so slow that each write takes a reconcile of its own.

use super::fixture::*;

/// The actions by which a Service with this many ports and pods gets ready.
async fn calls(ports: u16, pods: u8) -> Result<Vec<String>> {
    let fixture = Fixture::with_nodes().await?;
    let addresses: Vec<_> = (1..=pods).map(|host| format!("10.0.9.{host}")).collect();
    let instance = fixture.all("instances").remove(0);
    fixture.cloud.add_pod_interface(
        text(&instance["InstanceId"]),
        &Vec::from_iter(addresses.iter().map(|it| &**it)),
    );
    let mut manifest = service("web", 80, &["pass-through=true"]);
    manifest["spec"]["ports"] =
        (1..=ports).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    fixture.cluster.create(Service, &manifest).await?;
    fixture.set_endpoints("web", &addresses.iter().map(|ip| json!({"ip": ip})).collect()).await?;
    fixture.cloud.behave(|it| it.busy_for = Duration::from_secs(2));
    let _lb = fixture.lb().flags("--drift-period=1h").start().await?;
    e2e::within(Duration::from_secs(900), async || fixture.condition("web", "Ready").await).await?;
    Ok(fixture.actions_since(0))
}

fn count(calls: &[String], action: &str) -> usize {
    calls.iter().filter(|it| *it == action).count()
}

#[tokio::test(start_paused = true)]
async fn calls_grow_no_faster_than_ports() -> Result<()> {
    let (few, many) = (calls(3, 2).await?, calls(12, 2).await?);
    assert!(many.len() <= 4 * few.len(), "{} and {}", few.len(), many.len());
    // Once when it is empty, and once after its members were added.
    assert_eq!(count(&many, "DescribeServerGroupAttributes"), 2 * 12);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_listener_comes_after_the_first_batch_and_no_pod_is_looked_up_for_each() -> Result<()> {
    let calls = calls(1, 200).await?;
    let listener = calls.iter().position(|it| it == "CreateListener").context("no listener")?;
    assert_eq!(count(&calls[..listener], "AddServerGroupBackendServers"), 1);
    // Fifty to a call, for the plan that makes the CLB and for the one that fills it.
    assert_eq!(count(&calls, "DescribeNetworkInterfaces"), 2 * 4);
    Ok(())
}
