//! The contract tier's own checks, and its stand-ins for signals.

use std::time::Duration;

use cloud_sim::digitalocean::DigitalOcean;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::{checked::Checked, fixture::*};

const LONG: Duration = Duration::from_secs(600);

#[tokio::test(start_paused = true)]
async fn a_request_that_the_shipped_rbac_forbids_fails_the_test() -> Result<()> {
    let mut testbed = Checked::<DigitalOcean>::new(quick()).await?;
    testbed.expect_refusals();
    let account = "system:serviceaccount:kube-system:hawser-firewall-controller";
    let client = testbed.cluster.api()?.client(account);
    let list = |path| http::Request::get(path).body(Vec::new());
    client.request_text(list("/api/v1/services")?).await?;
    testbed.check_logs()?;
    client.request_text(list("/api/v1/secrets")?).await?;
    let refusal = testbed.check_logs().unwrap_err().to_string();
    assert!(refusal.contains("hawser-firewall-controller list secrets"), "{refusal}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_is_frozen_or_killed_makes_no_call() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let (api, cloud) = (fixture.cluster.api()?, &fixture.cloud);
    let calls = || (api.exchanges().len(), cloud.call_count());
    let launch = fixture.launch("node-controller")?.flags("--node-status-update-frequency=1m");
    let mut controller = launch.start().await?;
    for (signal, is_running) in [(Signal::STOP, false), (Signal::CONT, true), (Signal::KILL, false)]
    {
        controller.signal(signal)?;
        let before = calls();
        sleep(LONG).await;
        let after = calls();
        assert_eq!(
            (after.0 > before.0, after.1 > before.1),
            (is_running, is_running),
            "{signal:?}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_controller_has_its_own_log_and_metrics() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let quiet = fixture.launch("lb-controller")?.flags("--v=4").start().await?;
    let busy = fixture.launch("node-controller")?.flags("--v=4").start().await?;
    busy.says("node-1").await?;
    fixture.join([3]).await?;
    busy.reconciles(1).await?;
    assert!(!quiet.log().contains("node-1"), "{}", quiet.log());
    assert_eq!(quiet.metric(&["hawser_reconciles_total"]).await?, 0.0);
    Ok(())
}
