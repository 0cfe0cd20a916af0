//! `cargo xtask`: the project's tasks. It stays small so that it builds in seconds, and leaves
//! the work to cargo and to the `lab` binary of the e2e crate.

use std::{
    env,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// What the project does not hold: the variable with its path, part of the names of the ignored
/// tests that need it, and what goes unchecked without it.
const OUTSIDE: [(&str, &str, &str); 2] = [
    (
        "HAWSER_SPECS",
        "against_the_api_description",
        "no call is checked against the API descriptions",
    ),
    ("HAWSER_SDK_PYTHON", "the_official_sdks", "Alibaba's SDKs do not drive the simulator"),
];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show the controllers at work on a real API server and a simulated cloud
    Demo {
        /// The cloud to simulate
        #[arg(long, default_value = "digitalocean", value_parser = ["digitalocean", "alibaba"])]
        provider: String,
        /// Leave everything running until Ctrl-C, for Services of your own
        #[arg(long)]
        keep: bool,
    },
    /// Run every test
    Test {
        /// For the test harness, such as part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check formatting, and run clippy on all targets with warnings denied
    Lint,
    /// Rewrite the generated pages under docs/
    Docs,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { provider, keep } => {
            build()?;
            // The demo takes over this process, so that Ctrl-C waits for its clean-up.
            Err(lab()?.args(["demo", &provider]).args(keep.then_some("--keep")).exec())
                .context("cannot start the demo")
        }
        Task::Test { arguments } => test(&arguments),
        Task::Lint => {
            run(cargo().args(["fmt", "--all", "--check"]))?;
            run(cargo().args([
                "clippy",
                "--workspace",
                "--all-targets",
                "--locked",
                "--",
                "-D",
                "warnings",
            ]))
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

/// Always the whole workspace: a part of it would get other features, and so a second build.
fn build() -> Result<()> {
    run(cargo().args(["build", "--workspace", "--locked", "--exclude", "xtask"]))
}

fn lab() -> Result<Command> {
    let mut lab = Command::new(env::current_exe()?.with_file_name("lab"));
    lab.current_dir(root());
    Ok(lab)
}

fn cargo() -> Command {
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

fn root() -> PathBuf {
    let own =
        env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&own).join("..")
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_args().next().unwrap_or_default().to_string_lossy().into_owned();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed");
    Ok(())
}
