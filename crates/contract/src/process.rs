//! A controller that runs as tasks of the test's runtime, and can be treated like a process.

use std::{
    ffi::OsString,
    fs::File,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use axum::Router;
use controller_kit::{Connect, Embedding};
use parking_lot::Mutex;
use provider_sdk::ConfigError;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{ApiServer, link::Link, telemetry::Output};

const SIGKILL: i32 = 9;
/// The wait status of a binary that refuses its configuration, which exits with 2.
const REFUSED: i32 = 2 << 8;

/// All that a [`Process`] sees of its surroundings.
pub struct Setup {
    pub connect: Connect,
    pub flags: Vec<OsString>,
    pub variables: Vec<(String, String)>,
    pub api: ApiServer,
    /// Its name in [`ApiServer::exchanges`].
    pub user: String,
    /// The simulator, which answers the requests for `cloud_url`.
    pub cloud: Router,
    pub cloud_url: http::Uri,
    pub log: File,
    /// Gets the name and the fields of each span.
    pub spans: Arc<Mutex<Vec<u8>>>,
}

/// Dropping it kills it.
pub struct Process {
    task: JoinHandle<()>,
    link: Link,
    output: Arc<Output>,
    stop: CancellationToken,
    ready: CancellationToken,
    status: Arc<OnceLock<ExitStatus>>,
}

impl Process {
    /// `run` is [`controller_kit::embed`] for some controller.
    pub fn spawn<F>(setup: Setup, run: impl FnOnce(Embedding) -> F) -> Result<Self>
    where
        F: Future<Output = Result<(), ConfigError>> + Send + 'static,
    {
        let is_verbose = setup.flags.iter().any(|it| it == "--v=4");
        let output = Arc::new(Output::new(setup.log, setup.spans, is_verbose)?);
        let (link, status) = (Link::new(), Arc::new(OnceLock::new()));
        let (stop, ready) = (CancellationToken::new(), CancellationToken::new());
        let work = run(Embedding {
            connect: setup.connect,
            flags: setup.flags,
            variables: setup.variables,
            client: link.to_api(&setup.api, &setup.user),
            transport: Some(link.to_cloud(&setup.cloud_url, setup.cloud)),
            stop: stop.clone(),
            ready: ready.clone(),
        });
        let (own_link, own_output, own_status) = (link.clone(), output.clone(), status.clone());
        let life = async move {
            let result = work.await.inspect_err(|error| own_output.say(&error.to_string()));
            own_link.set_up(false);
            own_status.get_or_init(|| ExitStatus::from_raw(result.map_or(REFUSED, |()| 0)));
        };
        let task = tokio::spawn(life.instrument(output.span()?));
        Ok(Self { task, link, output, stop, ready, status })
    }

    /// As `/readyz` of its binary would say.
    pub fn is_ready(&self) -> bool {
        self.ready.is_cancelled() && !self.stop.is_cancelled() && self.exit_status().is_none()
    }

    /// As `/metrics` of its binary would show them.
    pub fn metrics(&self) -> Result<String> {
        self.output.metrics()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.status.get().copied()
    }

    /// As SIGTERM does.
    pub fn terminate(&self) {
        self.stop.cancel();
    }

    /// As SIGKILL does. A task that the controller has detached, such as a cache's, is cut off
    /// from the API server and the cloud, and waits until the runtime ends.
    pub fn kill(&self) {
        self.link.set_up(false);
        self.task.abort();
        self.status.get_or_init(|| ExitStatus::from_raw(SIGKILL));
    }

    /// As SIGSTOP and SIGCONT do: while it is frozen, nothing reaches it and nothing leaves it.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.link.set_up(!is_frozen && self.exit_status().is_none());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
