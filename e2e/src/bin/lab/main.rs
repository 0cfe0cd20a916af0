//! What `cargo xtask` runs once the workspace is built.

#![expect(clippy::indexing_slicing, reason = "reading a missing JSON field gives null")]

mod demo;
mod progress;

use anyhow::Result;
use clap::Parser;
use e2e::assets::Sources;

#[derive(Parser)]
enum Task {
    Demo {
        provider: demo::Provider,
        #[arg(long)]
        keep: bool,
    },
    /// Gets etcd and Kubernetes, and says where they are
    Assets {
        /// Also checks that this machine can run the full tier
        #[arg(long)]
        full: bool,
    },
    Docs,
    Bench(e2e::bench::Options),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { provider, keep } => demo::run(provider, keep),
        Task::Assets { full } => {
            let assets = Sources::from_environment()?.resolve(&|step| eprintln!("{step}"))?;
            println!("using {} and {}", assets.etcd.display(), assets.apiserver.display());
            if full {
                e2e::full::check_machine(&assets)?;
            }
            Ok(())
        }
        Task::Bench(options) => tokio::runtime::Runtime::new()?.block_on(e2e::bench::run(&options)),
        Task::Docs => e2e::docs::pages()?
            .into_iter()
            .try_for_each(|(path, page)| Ok(std::fs::write(path, page)?)),
    }
}
