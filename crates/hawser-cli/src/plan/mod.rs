//! `hawser plan`: every controller's preview, behind a fence that stays closed.

mod apply;
mod report;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use controller_kit::Session;
use provider_sdk::Role;
use tokio::time::Instant;

pub(crate) use self::report::Step;
use self::report::{Plan, Skipped, Subject};
use crate::{
    arguments::Invocation,
    controllers::{Built, CONTROLLERS, Entry},
    manifests::Manifests,
    output::{Progress, Report},
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Show what `kubectl apply` of these manifests would change, instead
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", num_args = 1..)]
    files: Vec<PathBuf>,

    /// The namespace of manifests that name none, instead of the context's
    #[arg(short, long, value_name = "NAME", requires = "files")]
    namespace: Option<String>,

    /// Plan only for these controllers
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(CONTROLLERS.iter().map(Entry::name)))]
    only: Vec<String>,
}

pub(crate) async fn run(invocation: &Invocation, options: &Options) -> Result<ExitCode> {
    let plan = make(invocation, options).await?;
    plan.print(invocation.format)?;
    Ok(plan.exit_code())
}

async fn make(invocation: &Invocation, options: &Options) -> Result<Plan> {
    let mut plan = Plan::default();
    let manifests = (!options.files.is_empty()).then(|| Manifests::read(&options.files));
    let manifests = match manifests.transpose()? {
        Some(Manifests { faults, .. }) if !faults.is_empty() => return Ok(Plan::refusing(faults)),
        other => other.map(|it| it.objects),
    };

    let progress = Progress::start("trying the credentials");
    let provider = invocation.provider(Role::LoadBalancers)?;
    let session = invocation.settings.connect().await?;
    provider.check().await.context("the cloud cannot be read")?;
    let (context, as_of) = (session.context(provider.clone()), Instant::now());
    let controllers;
    (controllers, plan.skipped) = build(invocation, options, &context)?;

    let mut subjects = preview(&controllers, &session, as_of, &progress).await?;
    if let Some(manifests) = manifests {
        // A preview leaves in the caches what it would store, so the second needs caches of its own.
        let session = invocation.settings.connect().await?;
        let context = session.context(provider);
        let (controllers, _) = build(invocation, options, &context)?;
        let namespace = options.namespace.as_deref().unwrap_or(session.client.default_namespace());
        let applied = apply::suppose(&session, &context, manifests, namespace).await?;
        let mut after = preview(&controllers, &session, as_of, &progress).await?;
        // What would happen anyway is not the file's doing.
        after.retain(|it| {
            applied.contains_key(&it.name) || it.has_failed() || !subjects.contains(it)
        });
        for subject in after.iter_mut().filter(|it| !it.steps.is_empty()) {
            subject.notes.extend(applied.get(&subject.name).cloned().flatten());
        }
        subjects = after;
    }
    Ok(plan.with(subjects))
}

fn build(
    invocation: &Invocation,
    options: &Options,
    context: &controller_kit::Context,
) -> Result<(Vec<Built>, Vec<Skipped>)> {
    let (mut controllers, mut skipped) = (Vec::new(), Vec::new());
    for entry in CONTROLLERS {
        let is_named = options.only.iter().any(|name| name == entry.name());
        if is_named || (options.only.is_empty() && (entry.is_offered)(&*context.provider)) {
            match entry.build(&invocation.matches, context.clone()) {
                Ok(controller) => controllers.push(controller),
                Err(error) if is_named => return Err(error.context(entry.name())),
                Err(why) => skipped.push(Skipped::new(entry.name(), why.to_string())),
            }
        }
    }
    Ok((controllers, skipped))
}

async fn preview(
    controllers: &[Built],
    session: &Session,
    as_of: Instant,
    progress: &Progress,
) -> Result<Vec<Subject>> {
    let mut subjects = Vec::new();
    for controller in controllers {
        let previews = controller.preview(session, as_of, progress).await?;
        subjects.extend(previews.into_iter().map(|it| Subject::new(controller.name, it)));
    }
    Ok(subjects)
}
