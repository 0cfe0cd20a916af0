//! Builds what the benchmark needs, and hands over to `lab`.

use std::path::{PathBuf, absolute};

use anyhow::Result;

use crate::{cargo, images};

const SUITES: [&str; 9] = [
    "digitalocean",
    "alibaba",
    "idle",
    "memory",
    "nodes",
    "services",
    "endpoints",
    "webhook",
    "switch",
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// DigitalOcean's or Alibaba Cloud's CCM, to run with default and with tuned flags
    #[arg(long = "peer", value_name = "PATH")]
    peers: Vec<PathBuf>,
    /// How often to run each scenario
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Also draw the times, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[arg(value_name = "SUITE", value_parser = SUITES, default_values = SUITES)]
    suites: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut lab = cargo::cargo();
    lab.args(["run", "--locked", "--profile=harness", "--package=e2e", "--", "bench"]);
    lab.arg(format!("--runs={}", options.runs)).args(&options.suites);
    for peer in &options.peers {
        anyhow::ensure!(peer.is_file(), "--peer: {} is not a file", peer.display());
        lab.arg("--peer").arg(absolute(peer)?);
    }
    if let Some(chart) = &options.chart {
        lab.arg("--chart").arg(absolute(chart)?);
    }
    cargo::run(lab.env("HAWSER_BINARIES", images::binaries(&[], None)?.folder))
}
