//! `cargo xtask`: the project's tasks. It stays small so that it builds in seconds, and leaves
//! the work to cargo and to the `lab` binary of the e2e crate.

mod bench;
mod cargo;
mod images;
mod soak;

use std::{env, os::unix::process::CommandExt, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use clap::Parser;

use crate::cargo::{cargo, root, run};

/// What the project does not hold: the variable with its path, part of the names of the ignored
/// tests that need it, and what goes unchecked without it.
const OUTSIDE: [(&str, &str, &str); 3] = [
    (
        "HAWSER_SPECS",
        "against_the_api_description",
        "no call is checked against the API descriptions",
    ),
    ("HAWSER_SDK_PYTHON", "the_official_sdks", "the vendors' SDKs do not drive the simulators"),
    ("HAWSER_PROMETHEUS", "under_prometheus", "no alert and no query of the dashboard is run"),
];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show the controllers at work on a real API server and a simulated cloud
    Demo {
        /// The cloud to simulate
        #[arg(long, default_value = "digitalocean", value_parser = ["digitalocean", "alibaba", "volcengine"])]
        provider: String,
        /// Leave everything running until Ctrl-C, for Services of your own
        #[arg(long)]
        keep: bool,
    },
    /// Run every test that needs no root
    Test {
        /// Instead boot clusters with real kubelets on the images and manifests. Needs root
        #[arg(long)]
        full: bool,
        /// For the test harness, such as part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Build an OCI image of each controller, as target/images/NAME.tar
    Images {
        /// Only these controllers
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// A Rust target other than this machine's
        #[arg(long, value_name = "TRIPLE")]
        target: Option<String>,
    },
    /// Measure release binaries, and the vendors' CCMs beside them
    Bench(bench::Options),
    /// Play random histories of edits and faults against every controller
    Soak(soak::Soak),
    /// Check formatting, and run clippy on all targets with warnings denied
    Lint,
    /// Rewrite the generated pages under docs/
    Docs,
    /// Judge the saved histories of end-to-end tests by the invariants
    Judge {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { provider, keep } => {
            build()?;
            // The demo takes over this process, so that Ctrl-C waits for its clean-up.
            Err(lab()?.args(["demo", &provider]).args(keep.then_some("--keep")).exec())
                .context("cannot start the demo")
        }
        Task::Test { full: false, arguments } => test(&arguments),
        Task::Test { full: true, arguments } => test_full(&arguments),
        Task::Images { names, target } => images::build(&names, target.as_deref()).map(drop),
        Task::Bench(options) => bench::run(&options),
        Task::Soak(soak) => {
            build()?;
            run(lab()?.arg("assets"))?;
            soak.run()
        }
        Task::Lint => {
            run(cargo().args(["fmt", "--all", "--check"]))?;
            let targets = ["--workspace", "--all-targets", "--test", "full"];
            run(cargo().arg("clippy").args(targets).args(["--locked", "--", "-D", "warnings"]))
        }
        Task::Judge { files } => {
            build()?;
            let files = files.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
            run(lab()?.arg("judge").args(files))
        }
        Task::Docs => {
            build()?;
            run(lab()?.arg("docs"))
        }
    }
}

fn test(arguments: &[String]) -> Result<()> {
    build()?;
    run(lab()?.arg("assets"))?;
    let mut tests = cargo();
    tests.args(["test", "--workspace", "--locked", "--no-fail-fast", "--"]).args(arguments);
    // The end-to-end tests mostly wait, and each has an API server of some 300 MiB.
    if env::var_os("RUST_TEST_THREADS").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        tests.env("RUST_TEST_THREADS", (cores * 2).min(8).to_string());
    }
    let mut lacking = Vec::new();
    for (variable, name, loss) in OUTSIDE {
        match env::var_os(variable).filter(|path| !path.is_empty()) {
            Some(path) => drop(tests.env(variable, std::path::absolute(path)?)),
            None => {
                eprintln!("{variable} is not set, so {loss}");
                lacking.push(name);
            }
        }
    }
    if lacking.len() < OUTSIDE.len() {
        tests.arg("--include-ignored").args(lacking.iter().flat_map(|name| ["--skip", name]));
    }
    run(&mut tests)
}

/// One cluster at a time: each has a control plane and kubelets of its own.
fn test_full(arguments: &[String]) -> Result<()> {
    build()?;
    run(lab()?.args(["assets", "--full"]))?;
    images::build(&[], None)?;
    let tests = ["test", "--workspace", "--locked", "--test", "full", "--", "--test-threads=1"];
    run(cargo().args(tests).args(arguments))
}

/// Always the whole workspace: a part of it would get other features, and so a second build.
fn build() -> Result<()> {
    run(cargo().args(["build", "--workspace", "--locked", "--exclude", "xtask"]))
}

fn lab() -> Result<Command> {
    let mut lab = Command::new(env::current_exe()?.with_file_name("lab"));
    lab.current_dir(root());
    Ok(lab)
}
