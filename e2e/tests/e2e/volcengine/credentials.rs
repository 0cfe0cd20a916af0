//! The sources of keys, and configuration that cannot work.

use cloud_sim::volcengine::{ACCESS_KEY, ROLE, SECRET_KEY};

use super::fixture::*;

/// A node-controller that keeps calling the cloud, and has no keys in its environment.
fn keyless(fixture: &Fixture) -> Result<Launch> {
    let launch = fixture.launch("node-controller")?.flags("--node-status-update-frequency=100ms");
    Ok(launch.env("VOLCENGINE_ACCESS_KEY", "").env("VOLCENGINE_SECRET_KEY", ""))
}

#[tokio::test(start_paused = true)]
async fn follows_a_file_that_rotates_and_a_role_that_expires() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let file = fixture.cluster.folder().join("credentials.json");
    std::fs::write(
        &file,
        json!({"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY}).to_string(),
    )?;
    let controller = keyless(&fixture)?.env("VOLCENGINE_CREDENTIALS_FILE", &file).start().await?;
    std::fs::write(&file, r#"{"AccessKeyId": "sim-token-torn"#)?;
    controller.says("must hold JSON").await?;
    let used = fixture.cloud.keys_used().len();
    until("the last good keys serve on", || fixture.cloud.keys_used().len() > used).await?;

    let [id, secret, token] = ["sim-token-id-2", "sim-token-secret-2", "sim-token-session-2"];
    fixture.cloud.add_key(id, secret, Some(token));
    fixture.cloud.revoke_key(ACCESS_KEY);
    std::fs::write(
        &file,
        json!({"AccessKeyId": id, "SecretAccessKey": secret, "SessionToken": token}).to_string(),
    )?;
    until("the new key signs", || fixture.cloud.keys_used().last().is_some_and(|it| it == id))
        .await?;
    controller.stop().await?;
    assert!(fixture.cloud.metadata_calls().is_empty());

    let used = fixture.cloud.keys_used().len();
    fixture.cloud.behave(|it| {
        (it.role_lifetime, it.metadata_is_down) = (Some(Duration::from_secs(4)), true)
    });
    let controller = keyless(&fixture)?.spawn()?;
    controller.says("answered 503").await?;
    fixture.cloud.behave(|it| it.metadata_is_down = false);
    controller.ready().await?;
    let renewed = || {
        BTreeSet::from_iter(fixture.cloud.keys_used().into_iter().skip(used).filter(|it| it != id))
            .len()
            > 1
    };
    until("the role's keys were renewed", renewed).await?;
    assert!(fixture.cloud.metadata_calls().iter().any(|call| call.path.ends_with(ROLE)));
    controller.stop().await?;

    for (launch, sentence) in [
        (keyless(&fixture)?.env("VOLCENGINE_VPC_ID", ""), "VOLCENGINE_VPC_ID is required"),
        (keyless(&fixture)?.env("VOLCENGINE_SECRET_KEY", SECRET_KEY), "set both"),
        (
            keyless(&fixture)?.env("VOLCENGINE_ECS_METADATA_DISABLED", "true"),
            "leaves no credentials",
        ),
    ] {
        let mut refused = launch.spawn()?;
        assert!(!refused.exit().await?.success());
        refused.says(sentence).await?;
    }
    Ok(())
}
