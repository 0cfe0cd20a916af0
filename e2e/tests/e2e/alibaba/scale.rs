//! The calls that one large Service costs.

use std::time::Duration;

use super::{
    balancers::{ENI, NO_SWEEP, actions_since, ready},
    fixture::*,
};

/// The actions by which a new Service becomes Ready, on a cloud whose jobs take their time.
async fn actions_for(manifest: &Value, pods: usize) -> Result<Vec<String>> {
    let fixture = Fixture::with_nodes().await?;
    let pods =
        Vec::from_iter((0..pods).map(|it| format!("10.0.{}.{}", 16 + it / 250, 1 + it % 250)));
    fixture.cloud.seed(&json!({"pod_enis": {"eni-crowd": pods}}));
    fixture
        .cloud
        .behave(|it| (it.job_delay, it.backend_quota) = (Duration::from_millis(200), 5000));
    fixture.cluster.create(Service, manifest).await?;
    fixture.set_endpoints("web", &ready(&pods)).await?;
    let _lb = fixture.lb().flags(NO_SWEEP).start().await?;
    fixture.condition("web", "Ready").await?;
    Ok(actions_since(&fixture, 0))
}

#[tokio::test(start_paused = true)]
async fn the_calls_for_an_nlb_grow_no_faster_than_its_ports() -> Result<()> {
    for (ports, most) in [(10, 100), (100, 800)] {
        let mut manifest = nlb_service("web", &[]);
        let port = |port| json!({"name": format!("p{port}"), "port": port});
        manifest["spec"]["ports"] = (1..=ports).map(port).collect();
        let calls = actions_for(&manifest, 0).await?.len();
        println!("{ports} ports: {calls} calls");
        assert!(calls <= most, "{ports} ports cost {calls} calls");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn with_thousands_of_pods_the_listener_comes_after_the_first_batch() -> Result<()> {
    for (manifest, listener, most) in [
        (nlb_service("web", &[ENI]), "CreateListener", 100),
        (service("web", &[ENI]), "StartLoadBalancerListener", 140),
    ] {
        let actions = actions_for(&manifest, 2000).await?;
        println!("2,000 pods before {listener}: {} calls", actions.len());
        assert!(actions.len() <= most, "{actions:?}");
        let before = actions.iter().take_while(|it| *it != listener);
        let batches = before.filter(|it| it.starts_with("Add")).count();
        assert!((1..=2).contains(&batches), "{actions:?}");
    }
    Ok(())
}
