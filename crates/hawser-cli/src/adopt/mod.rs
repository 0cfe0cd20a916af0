//! `hawser adopt`: hands an object the load balancer that it waits for. It writes only the registry,
//! and the controller does the rest.

mod objections;
mod report;
mod survey;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use provider_sdk::Role;

use self::survey::Survey;
use crate::{
    arguments::Invocation,
    output::{Format, Report, confirm, counted, notice},
    registry,
};

#[derive(clap::Args)]
#[group(id = "adoption", required = true, multiple = false)]
pub(crate) struct Options {
    /// The Service or Ingress
    #[arg(value_name = "NAMESPACE/NAME", value_parser = key)]
    object: Option<String>,

    /// Every one that waits for its own load balancer after a restore
    #[arg(long)]
    all: bool,
}

fn key(text: &str) -> Result<String, &'static str> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => Ok(text.to_owned()),
        _ => Err("give the namespace and the name, as in shop/web"),
    }
}

pub(crate) async fn run(invocation: &Invocation, options: &Options) -> Result<ExitCode> {
    let (provider, named) = (invocation.provider(Role::LoadBalancers)?, options.object.as_deref());
    let mut shown = Survey::take(invocation, &provider, named).await?.report;
    let exit_code = ExitCode::from(u8::from(shown.skipped.iter().any(|it| it.is_error)));
    if shown.adoptions.is_empty() {
        shown.print(invocation.format)?;
        return Ok(exit_code);
    }
    if invocation.format == Format::Text {
        shown.print(Format::Text)?;
    }
    let count = counted(shown.adoptions.len(), "load balancer");
    let titles: Vec<_> = shown.adoptions.iter().map(|it| it.title()).collect();
    confirm(&format!("hand over {count}? {}.", titles.join("; ")), "nothing is handed over")?;

    // The question may have been open for long.
    let Survey { report, changes, seen } = Survey::take(invocation, &provider, named).await?;
    let is_same = report.adoptions.len() == shown.adoptions.len()
        && report.adoptions.iter().zip(&shown.adoptions).all(|(now, then)| now.is_same(then));
    ensure!(is_same, "the plan changed meanwhile, so nothing is handed over; run this again");
    let committed = registry::commit(&invocation.settings, provider, &changes, &seen).await;
    committed.context("nothing is handed over")?;
    notice(&format!("handed over {count}; `hawser status` shows when the controller is done"));
    if invocation.format == Format::Json {
        shown.adopted = true;
        shown.print(Format::Json)?;
    }
    Ok(exit_code)
}
