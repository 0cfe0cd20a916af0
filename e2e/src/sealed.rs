//! Runs a test again in a process that inherits no variable. Controllers that run inside it then
//! find no credentials, proxy or flags of the machine's.

use std::{
    env,
    io::{BufRead, BufReader},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::assets::Assets;

const MARK: &str = "HAWSER_SEALED";
const PASSED: &str = "the sealed test has passed";

pub(crate) fn is_sealed() -> bool {
    env::var_os(MARK).is_some()
}

/// The whole body of a `#[test]`, which sees only the variables in `kept`.
pub fn sealed(kept: &[&str], test: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
    if is_sealed() {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        return runtime.block_on(test()).map(|()| println!("\n{PASSED}"));
    }
    let name = std::thread::current().name().context("the test has no name")?.to_owned();
    let programs = Assets::shared()?.etcd.parent().context("etcd is in no folder")?;
    let kept = kept.iter().chain(&["TMPDIR", "CARGO_MANIFEST_DIR", "RUST_BACKTRACE"]);
    let (output, input) = std::io::pipe()?;
    let mut inner = Command::new(env::current_exe()?)
        .args(["--exact", &name, "--nocapture", "--quiet"])
        .env_clear()
        .envs(kept.filter_map(|it| Some((it, env::var_os(it)?))))
        .env(MARK, "1")
        .env("KUBEBUILDER_ASSETS", programs)
        // Nothing is reached over TLS, and loading the system's roots would dominate each start.
        .env("SSL_CERT_FILE", "/dev/null")
        .stdout(input.try_clone()?)
        .stderr(input)
        .spawn()?;
    let (mut has_passed, mut has_panicked) = (false, false);
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        has_passed |= line == PASSED;
        // A controller survives a panic in one of its turns.
        has_panicked |= line.contains("panicked at");
        let is_noise =
            ["running 1 test", "test result:", PASSED].iter().any(|it| line.starts_with(it));
        if !is_noise && line.len() > 1 {
            println!("{line}");
        }
    }
    ensure!(
        inner.wait()?.success() && has_passed && !has_panicked,
        "{name} failed; see its output"
    );
    Ok(())
}
