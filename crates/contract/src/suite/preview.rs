//! What `hawser plan` would print, and the steps that a controller has really taken.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use controller_kit::{CancellationToken, Context, Controller, DryRun, Identity, Preview, embed};
use lb_controller::LbController;
use provider_sdk::ConfigError;
use tokio::{
    sync::mpsc,
    time::{Duration, Instant, timeout},
};

use super::{Cloud, fixture::Fixture};
use crate::Process;

/// What a controller logs at `--v=4` before the summary of a step.
const TAKEN: &str = "a step was taken: ";

tokio::task_local! {
    static ANSWER: mpsc::UnboundedSender<Vec<Preview>>;
}

/// lb-controller, which gives its preview where it would lead.
struct Previewer(LbController);

#[async_trait]
impl Controller for Previewer {
    type Flags = lb_controller::Flags;
    const IDENTITY: Identity = LbController::IDENTITY;

    fn new(flags: Self::Flags, context: Context) -> Result<Self, ConfigError> {
        LbController::new(flags, context).map(Self)
    }

    async fn synced(&self) {
        self.0.synced().await;
    }

    async fn lead(self: Arc<Self>, _: CancellationToken) {
        let previews = self.0.preview(&DryRun::new(Instant::now(), |_, _| {})).await;
        let _ = ANSWER.with(|it| it.send(previews));
    }
}

impl<C: Cloud> Fixture<C> {
    /// The summaries of the steps that a preview lists. The controller must not be running.
    pub(super) async fn preview(&self) -> Result<Vec<String>> {
        let ((sender, mut answers), writes) = (mpsc::unbounded_channel(), self.gateway.writes());
        let run = |embedding| ANSWER.scope(sender, embed::<Previewer>(embedding));
        let _process = Process::spawn(self.setup()?, run)?;
        let answer = timeout(Duration::from_secs(600), answers.recv()).await?;
        let previews = answer.context("the preview did not start")?;
        if let Some(failure) = previews.iter().find_map(|it| it.failure.as_ref()) {
            bail!("the preview has failed: {failure}");
        }
        if self.gateway.writes() != writes {
            bail!("the preview has written to the cloud");
        }
        Ok(previews.into_iter().flat_map(|it| it.steps).map(|it| it.summary).collect())
    }

    /// The summaries of all steps so far.
    pub(super) fn steps_taken(&self) -> Result<Vec<String>> {
        Ok(self.log()?.lines().filter_map(|it| Some(it.split_once(TAKEN)?.1.to_owned())).collect())
    }
}
