//! Extension from another workspace.

use std::process::Command;

#[test]
fn a_cloud_and_a_controller_of_another_workspace_build_and_pass() {
    let output = Command::new(env!("CARGO_BIN_EXE_xtask")).arg("outside").output().unwrap();
    let [said, complaints] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{complaints}{said}");
    for test in ["on_toy::a_crash_at_any_write", "a_record_comes"] {
        assert!(said.contains(test), "{test} did not run:\n{said}");
    }
}
