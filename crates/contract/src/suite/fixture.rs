//! A cluster, an account and lb-controller, and the waits that the cases share.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{self, File},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use controller_kit::embed;
use lb_controller::LbController;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::{
    Balancer, Cloud, Connection,
    gateway::Gateway,
    kubernetes::{Pairs, address, condition, record},
};
use crate::{ApiServer, Process, Setup, within};

pub(super) const WEB: &str = "shop/web";
/// A Service of another tenant.
pub(super) const BLOG: &str = "blog/web";

const SWEEP: Duration = Duration::from_secs(20);
const DEADLINE: Duration = Duration::from_secs(600);
/// Each attempt costs real time, and waiting between them costs none.
const PAUSE: Duration = Duration::from_millis(400);

pub(super) struct Fixture<C> {
    pub(super) cloud: C,
    pub(super) gateway: Gateway,
    pub(super) client: kube::Client,
    /// By a machine's ID, the number of its Node.
    pub(super) machines: RefCell<BTreeMap<String, u8>>,
    api: ApiServer,
    flags: &'static str,
    controller: RefCell<Option<Process>>,
    log: NamedTempFile,
}

/// What a load balancer does, whatever its ID and its address.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Shape {
    pub(super) ports: BTreeSet<u16>,
    pub(super) nodes: BTreeSet<u8>,
    pub(super) mutable: String,
    pub(super) immutable: String,
}

impl Shape {
    /// That of a Service that states nothing, in a new fixture.
    pub(super) fn plain<C: Cloud>() -> Self {
        Self {
            ports: [80].into(),
            nodes: [1, 2].into(),
            mutable: C::ANNOTATIONS.mutable.default.to_lowercase(),
            immutable: C::ANNOTATIONS.immutable.default.to_lowercase(),
        }
    }
}

/// Runs a case with Nodes 1 and 2 and a controller that has these flags. A failure shows the end of
/// the controller's log.
pub(super) async fn run<C: Cloud, T>(
    flags: &'static str,
    case: impl AsyncFnOnce(&Fixture<C>) -> Result<T>,
) -> Result<T> {
    let api = ApiServer::default();
    let fixture = Fixture {
        cloud: C::start().await?,
        gateway: Gateway::default(),
        client: api.client("admin"),
        machines: RefCell::default(),
        api,
        flags,
        controller: RefCell::default(),
        log: NamedTempFile::new()?,
    };
    for name in ["shop", "blog"] {
        fixture.send("POST", "namespaces", json!({"metadata": {"name": name}})).await?;
    }
    fixture.join(1).await?;
    fixture.join(2).await?;
    fixture.restart()?;
    let (result, log) = (Box::pin(case(&fixture)).await, fixture.log()?);
    if result.is_err() {
        let lines: Vec<_> = log.lines().filter(|it| !it.contains(" DEBUG ")).collect();
        lines.iter().skip(lines.len().saturating_sub(30)).for_each(|it| println!("{it}"));
    }
    ensure!(!log.contains("panicked"), "the controller has panicked:\n{log}");
    result
}

impl<C: Cloud> Fixture<C> {
    pub(super) fn setup(&self) -> Result<Setup> {
        let Connection { connect, flags, variables, url, router } = self.cloud.connection()?;
        let usual = format!("--drift-period={}s --replace-overlap=2s", SWEEP.as_secs());
        let own = usual.split_whitespace().chain(self.flags.split_whitespace());
        Ok(Setup {
            connect,
            flags: flags.iter().map(String::as_str).chain(own).map(OsString::from).collect(),
            variables,
            api: self.api.clone(),
            user: "lb-controller".into(),
            cloud: self.gateway.before(router, C::is_write),
            cloud_url: url.parse()?,
            log: File::options().append(true).open(&self.log)?,
            spans: Default::default(),
        })
    }

    pub(super) fn kill(&self) {
        self.controller.take();
    }

    pub(super) fn restart(&self) -> Result<()> {
        self.kill();
        self.controller.replace(Some(Process::spawn(self.setup()?, embed::<LbController>)?));
        Ok(())
    }

    /// What all its controllers have logged.
    pub(super) fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?)
    }

    /// Tries `attempt` until it succeeds. A controller that crashes meanwhile is started again.
    pub(super) async fn wait<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        within(DEADLINE, async || {
            sleep(PAUSE).await;
            if self.gateway.has_crashed() {
                self.restart()?;
            }
            attempt().await
        })
        .await
    }

    /// Waits until the controller has swept again. What it has not done by then, it will not do.
    pub(super) async fn sweep(&self) -> Result<()> {
        let reconciles = || {
            let page = self.controller.borrow().as_ref().context("none runs")?.metrics()?;
            let series = page.lines().filter(|it| it.starts_with("hawser_reconciles_total"));
            anyhow::Ok(series.filter_map(|it| it.rsplit(' ').next()?.parse::<u64>().ok()).sum())
        };
        // Those that are under way or queued must not pass for the sweep.
        sleep(SWEEP / 4).await;
        let before: u64 = reconciles()?;
        sleep(SWEEP).await;
        self.wait(async || (reconciles()? > before).then_some(()).context("it does not sweep"))
            .await
    }

    /// Fails if `action`, or the sweep after it, leads to a write to the cloud.
    pub(super) async fn without_writes<T>(
        &self,
        action: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let known = self.gateway.writes().len();
        let result = action.await?;
        self.sweep().await?;
        let writes = self.gateway.writes().split_off(known);
        ensure!(writes.is_empty(), "nothing should be written: {writes:#?}");
        Ok(result)
    }

    /// Fails if `action` changes one of these load balancers, or leads to a write that names one.
    pub(super) async fn without_touching<T>(
        &self,
        ids: &[&str],
        action: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let all = || ids.iter().map(|id| self.balancer(id)).collect::<Result<Vec<_>>>();
        let (before, known) = (all()?, self.gateway.writes().len());
        let result = action.await?;
        for write in self.gateway.writes().iter().skip(known) {
            ensure!(
                !ids.iter().any(|id| write.contains(id)),
                "{ids:?} must be left alone: {write}"
            );
        }
        let after = all()?;
        ensure!(after == before, "{before:?} has become {after:?}");
        Ok(result)
    }

    pub(super) fn balancer(&self, id: &str) -> Result<Balancer> {
        let found = self.cloud.balancers().into_iter().find(|it| it.id == id);
        found.with_context(|| format!("load balancer {id} is gone"))
    }

    /// Fails unless the account has just these load balancers.
    pub(super) fn has_only(&self, ids: &[&str]) -> Result<()> {
        let found: BTreeSet<_> = self.cloud.balancers().into_iter().map(|it| it.id).collect();
        let wanted: BTreeSet<_> = ids.iter().map(ToString::to_string).collect();
        ensure!(found == wanted, "the account should have {wanted:?}, and has {found:?}");
        Ok(())
    }

    pub(super) fn has_shape(&self, balancer: &Balancer, wanted: &Shape) -> Result<()> {
        let machines = self.machines.borrow();
        let number = |id| machines.get(id).copied().with_context(|| format!("{id} is no Node"));
        let found = Shape {
            ports: balancer.ports.clone(),
            nodes: balancer.backends.iter().map(number).collect::<Result<_>>()?,
            mutable: balancer.mutable.to_lowercase(),
            immutable: balancer.immutable.to_lowercase(),
        };
        ensure!(found == *wanted, "{} is {found:?}, and should be {wanted:?}", balancer.id);
        Ok(())
    }

    /// The load balancer whose address the Service has now.
    pub(super) async fn published(&self, service: &str) -> Result<Balancer> {
        let found = self.get(service).await?;
        let mut all = self.cloud.balancers().into_iter().filter(|it| !it.address.is_empty());
        let balancer = all.find(|it| it.address == address(&found));
        balancer.with_context(|| format!("no load balancer is at {}", found["status"]))
    }

    /// Waits until the Service's address leads to a load balancer of this shape.
    pub(super) async fn serves(&self, service: &str, shape: &Shape) -> Result<Balancer> {
        self.wait(async || {
            let balancer = self.published(service).await?;
            self.has_shape(&balancer, shape).map(|()| balancer)
        })
        .await
    }

    /// Fails unless the Service is Ready, with nothing under way, on a load balancer of this shape.
    pub(super) async fn is_settled(&self, service: &str, shape: &Shape) -> Result<Balancer> {
        let found = self.get(service).await?;
        let (condition, record) = (condition(&found), record(&found));
        let is_applied = record["state"] == "managed" && record["applied"].is_string();
        ensure!(is_applied && condition["reason"] == "Ready", "{service}: {condition}, {record}");
        let balancer = self.published(service).await?;
        self.has_shape(&balancer, shape).map(|()| balancer)
    }

    /// Waits until that holds twice in a row, since the cloud can show a write before its job ends.
    pub(super) async fn settles(&self, service: &str, shape: &Shape) -> Result<Balancer> {
        self.wait(async || {
            let (first, writes) = (self.is_settled(service, shape).await?, self.gateway.writes());
            sleep(SWEEP / 5).await;
            let is_still = self.is_settled(service, shape).await? == first;
            let is_quiet = self.gateway.writes() == writes && !self.gateway.has_crashed();
            ensure!(is_still && is_quiet, "{} is still being changed", first.id);
            Ok(first)
        })
        .await
    }

    /// Creates a Service whose annotations change nothing of the shape, and waits for it.
    pub(super) async fn serve(&self, service: &str, pairs: &Pairs<'_>) -> Result<Balancer> {
        self.create(service, pairs).await?;
        self.settles(service, &Shape::plain::<C>()).await
    }
}
