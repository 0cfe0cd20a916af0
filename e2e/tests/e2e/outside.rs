//! Extension from another workspace.

use std::process::Command;

use anyhow::{Context, Result};

#[test]
fn a_cloud_and_a_controller_of_another_workspace_build_and_pass() -> Result<()> {
    let xtask = std::env::current_exe()?.ancestors().nth(2).unwrap().join("xtask");
    let output = Command::new(xtask).arg("outside").output();
    let output = output.context("xtask is not built; use cargo xtask")?;
    let [said, complaints] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{complaints}{said}");
    for test in ["on_toy::a_crash_at_any_write", "a_record_comes"] {
        assert!(said.contains(test), "{test} did not run:\n{said}");
    }
    Ok(())
}
