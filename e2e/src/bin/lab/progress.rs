use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish};

/// A step of the demo: a spinner on a terminal, and plain lines elsewhere.
pub(crate) struct Stage {
    spinner: ProgressBar,
    title: &'static str,
    began: Instant,
}

impl Stage {
    pub(crate) fn begin(title: &'static str) -> Self {
        let spinner =
            ProgressBar::new_spinner().with_message(title).with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(100));
        if spinner.is_hidden() {
            println!("{title} ...");
        }
        Self { spinner, title, began: Instant::now() }
    }

    /// Runs a stage whose work returns what to say of it.
    pub(crate) async fn run(
        title: &'static str,
        work: impl Future<Output = Result<String>>,
    ) -> Result<()> {
        let stage = Self::begin(title);
        stage.end(&work.await.context(title)?);
        Ok(())
    }

    pub(crate) fn note(&self, line: &str) {
        self.spinner.suspend(|| println!("    {line}"));
    }

    pub(crate) fn end(self, result: &str) {
        if !self.spinner.is_hidden() {
            self.spinner.finish_and_clear();
            println!("{} ({:.1} s)", self.title, self.began.elapsed().as_secs_f64());
        }
        result.lines().for_each(|line| println!("    {line}"));
    }
}
