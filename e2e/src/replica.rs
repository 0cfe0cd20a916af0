//! A controller that is watched through its log, and runs either as its binary or on a thread.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::Command,
    sync::Once,
    thread::JoinHandle,
};

use anyhow::{Context, Result, bail, ensure};
use controller_kit::embed;
use providers::connect;
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{Launch, process::Process, sealed::is_sealed};

thread_local! {
    /// Of the controller that runs on this thread.
    static LOG: RefCell<Option<File>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// A process, which is killed with SIGKILL.
    Binary,
    /// A runtime inside a [sealed](crate::sealed) test, which is killed by dropping its tasks.
    Thread,
}

/// Dropping it kills it.
pub struct Replica {
    _running: Box<dyn Send>,
    log: BufReader<File>,
    unread: String,
    /// The keys whose last turn has not ended, or has asked for another.
    busy: BTreeSet<String>,
    ended: usize,
}

/// How far a controller has come.
#[derive(Clone, Copy, Debug)]
pub struct Turns {
    pub ended: usize,
    /// No turn is under way, and none has failed or waits for the cloud.
    pub are_at_rest: bool,
}

impl Replica {
    pub fn start(launch: Launch, host: Host) -> Result<Self> {
        let log = launch.log_file().to_owned();
        let mut command = launch.flags("--v=4").into_command()?;
        let running: Box<dyn Send> = match host {
            Host::Binary => Box::new(Process::spawn(&mut command, log.clone())?),
            Host::Thread => Box::new(Thread::spawn(&command, &log)?),
        };
        let (log, (unread, busy, ended)) = (BufReader::new(File::open(log)?), Default::default());
        Ok(Self { _running: running, log, unread, busy, ended })
    }

    pub fn turns(&mut self) -> Result<Turns> {
        while self.log.read_line(&mut self.unread)? > 0 && self.unread.ends_with('\n') {
            let line = std::mem::take(&mut self.unread);
            if let Some((_, key)) = line.split_once("a reconcile began object=") {
                self.busy.insert(key.trim_end().to_owned());
            } else if let Some((_, rest)) = line.split_once("a reconcile ended object=") {
                let (key, next) =
                    rest.split_once(" next=").context("a reconcile has no outcome")?;
                if ["Done", "Idle", "Recheck"].iter().any(|it| next.starts_with(it)) {
                    self.busy.remove(key);
                }
                self.ended += 1;
            }
        }
        Ok(Turns { ended: self.ended, are_at_rest: self.busy.is_empty() })
    }
}

struct Thread {
    kill: CancellationToken,
    handle: Option<JoinHandle<()>>,
}

impl Thread {
    /// Runs what `command` would, with its flags and its variables.
    fn spawn(command: &Command, log: &Path) -> Result<Self> {
        ensure!(is_sealed(), "a controller on a thread would see this machine's variables");
        log_by_thread();
        let program = Path::new(command.get_program());
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let variables: Vec<(String, String)> = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_str()?.into(), value?.to_str()?.into())))
            .collect();
        let kubeconfig = variables.iter().filter(|(name, _)| name == "KUBECONFIG");
        let kubeconfig = kubeconfig.map(|(_, file)| format!("--kubeconfig={file}").into());
        let flags = kubeconfig.chain(command.get_args().map(OsString::from)).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (kill, log) = (CancellationToken::new(), File::create(log)?);
        let work = kill.clone().run_until_cancelled_owned(run(name, flags, variables));
        let handle = std::thread::spawn(move || {
            LOG.set(Some(log));
            if let Some(Err(error)) = runtime.block_on(work) {
                tracing::error!(target: "controller_kit", "{error:#}");
            }
        });
        Ok(Self { kill, handle: Some(handle) })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.kill.cancel();
        let _ = self.handle.take().map(JoinHandle::join);
    }
}

async fn run(name: String, flags: Vec<OsString>, variables: Vec<(String, String)>) -> Result<()> {
    use {firewall_controller::*, ingress_controller::*, lb_controller::*};
    use {node_controller::*, route_controller::*};
    Ok(match name.as_str() {
        "node-controller" => embed::<NodeController>(connect, flags, variables).await,
        "route-controller" => embed::<RouteController>(connect, flags, variables).await,
        "lb-controller" => embed::<LbController>(connect, flags, variables).await,
        "ingress-controller" => embed::<IngressController>(connect, flags, variables).await,
        "firewall-controller" => embed::<FirewallController>(connect, flags, variables).await,
        _ => bail!("{name} cannot run on a thread"),
    }?)
}

/// Writes to the log of the current thread's controller.
struct ThreadsLog;

impl Write for ThreadsLog {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.with_borrow_mut(|log| log.as_mut().map_or(Ok(bytes.len()), |it| it.write(bytes)))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn log_by_thread() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let ours = ["controller_kit", "balancing", "backends", "cloud_client", "provider_"];
        let controllers = ["node_", "route_", "lb_", "ingress_", "firewall_"];
        let targets = ours.into_iter().chain(controllers).map(|it| (it, Level::DEBUG));
        let lines = fmt::layer().with_writer(|| ThreadsLog).with_ansi(false).with_target(false);
        tracing_subscriber::registry().with(lines).with(Targets::from_iter(targets)).init();
    });
}
