//! Running cargo and other programs in the checkout.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Always the whole workspace: a part of it would get other features, and so a second build.
pub(crate) const WORKSPACE: [&str; 4] = ["--workspace", "--exclude", "xtask", "--locked"];

/// Builds these targets, or without any the binaries.
pub(crate) fn build(targets: &[&str]) -> Result<()> {
    run(cargo().arg("build").args(WORKSPACE).args(targets))
}

pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    // `cargo run` sets these for xtask, and some build scripts run again whenever they change.
    for (name, _) in env::vars_os() {
        let is_xtasks = ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|it| name.to_string_lossy().starts_with(it));
        if is_xtasks {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub(crate) fn root() -> PathBuf {
    let own =
        env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    let own = Path::new(&own);
    own.parent().unwrap_or(own).to_owned()
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// What the command prints. Its complaints go to the terminal.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let name = command.get_args().next().unwrap_or_default().to_string_lossy().into_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed");
    Ok(String::from_utf8(output.stdout)?)
}
