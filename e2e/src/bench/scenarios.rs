//! The scenarios of the vendors' baselines.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use cloud_sim::{Call, alibaba::Alibaba, digitalocean::DigitalOcean};
use serde_json::{Value, json};

use super::{
    Arena, Contender, Sample, Venue,
    load::{has_address, is_initialized, services},
    meter::Meter,
    report::Report,
};
use crate::{Kind, Testbed, items};

const NODES: u16 = 200;
const SERVICES: u16 = 50;
const NOT_READY: u16 = 20;
const IDLE: Duration = Duration::from_secs(180);

pub(super) async fn on_digitalocean(contender: Contender, report: &Report) -> Result<()> {
    let testbed = Testbed::<DigitalOcean>::start(DigitalOcean::behaviour(false)).await?;
    let nodes = testbed.cloud.buy(1..=NODES + 4);
    let mut arena = Arena::enter(&testbed, contender.clone()).await?;
    let note = |scenario, sample| report.add::<DigitalOcean>(scenario, &contender, sample);
    note("200 Nodes join", arena.join(&nodes[..NODES.into()]).await?);
    note("50 Services", arena.serve(SERVICES).await?);
    note("One more Node", arena.one_more_node(NODES + 1).await?);
    note("Restart", arena.restart().await?);
    note("Leader gets SIGTERM", arena.hand_over().await?);
    Ok(())
}

pub(super) async fn on_alibaba(contender: Contender, report: &Report) -> Result<()> {
    let testbed = Testbed::<Alibaba>::start(Alibaba::behaviour(false)).await?;
    let nodes = testbed.cloud.buy(1..=NODES);
    let mut arena = Arena::enter(&testbed, contender.clone()).await?;
    let note = |scenario, sample| report.add::<Alibaba>(scenario, &contender, sample);
    note("200 Nodes join", arena.join(&nodes).await?);
    note("50 Services", arena.serve(SERVICES).await?);
    let backends = |clb: &Value| items(&clb["VServerGroups"][0]["BackendServers"]).len();
    let sizes = Vec::from_iter(items(&testbed.cloud.state()["clbs"]).iter().map(backends));
    ensure!(sizes == [usize::from(NODES); SERVICES as usize], "the CLBs have {sizes:?} backends");
    note("Restart", arena.restart().await?);
    Ok(())
}

pub(super) async fn idle(contender: Contender, report: &Report) -> Result<()> {
    let testbed = Testbed::<DigitalOcean>::start(DigitalOcean::behaviour(false)).await?;
    let nodes = testbed.cloud.buy(1..=NODES + 4);
    let arena = Arena::enter(&testbed, contender.clone()).await?;
    arena.join(&nodes[..NODES.into()]).await?;
    arena.serve(SERVICES).await?;
    let meter = Meter::start(&arena)?;
    for number in 1..=NOT_READY {
        testbed.set_ready(&format!("node-{number}"), "False").await?;
    }
    tokio::time::sleep(IDLE).await;
    report.add::<DigitalOcean>("Three idle minutes", &contender, meter.read(&arena)?);
    Ok(())
}

impl<C: Venue> Arena<'_, C> {
    /// Until each Node is untainted, has its addresses and, where the cloud has routes, is routed.
    pub async fn join(&self, nodes: &[Value]) -> Result<Sample> {
        let (Testbed { cluster, cloud, .. }, mut meter) =
            (self.testbed, self.start_at_rest().await?);
        // The vendor's CCM can leave a routed Node closed for minutes, so only ours must open it.
        let must_open = cloud.routed().is_some() && self.contender == Contender::Hawser;
        let is_open = |node: &Value| {
            let mut conditions = items(&node["status"]["conditions"]).iter();
            conditions.any(|it| it["type"] == "NetworkUnavailable" && it["status"] == "False")
        };
        let has_joined = |node: &Value| is_initialized(node) && (!must_open || is_open(node));
        tokio::try_join!(
            cluster.watch_until(Kind::Node, nodes.len(), has_joined),
            cluster.create_all(Kind::Node, nodes)
        )?;
        meter.stop_the_clock();
        let is_routed = || cloud.routed().is_none_or(|routes| routes == nodes.len());
        if !is_routed() {
            meter.follow(self, |_| is_routed()).await?;
            meter.stop_the_clock();
        }
        meter.read_when_quiet(self).await
    }

    /// Until each of that many new Services has an address.
    pub async fn serve(&self, count: u16) -> Result<Sample> {
        self.serve_these(&services::<C>(1..=count)).await
    }

    pub(super) async fn serve_these(&self, services: &[Value]) -> Result<Sample> {
        let (cluster, mut meter) = (&self.testbed.cluster, Meter::start(self)?);
        tokio::try_join!(
            cluster.watch_until(Kind::Service, services.len(), has_address),
            cluster.create_all(Kind::Service, services)
        )?;
        meter.stop_the_clock();
        meter.read_when_quiet(self).await
    }

    /// Every call of new processes, until they rest.
    pub async fn restart(&mut self) -> Result<Sample> {
        self.stop().await?;
        let meter = Meter::start(self)?;
        self.start().await?;
        meter.read_when_quiet(self).await
    }

    /// From SIGTERM until standbys hold every Lease.
    async fn hand_over(&mut self) -> Result<Sample> {
        let (standbys, holders) = (self.launch().await?, self.holders().await?);
        let mut meter = self.start_at_rest().await?;
        self.terminate()?;
        self.leads_instead_of(&holders).await?;
        meter.stop_the_clock();
        self.crew = standbys;
        meter.read(self)
    }

    async fn start_at_rest(&self) -> Result<Meter> {
        Meter::start(self)?.read_when_quiet(self).await?;
        Meter::start(self)
    }
}

impl Arena<'_, DigitalOcean> {
    /// Until a Node that comes without a provider ID is in every load balancer.
    pub async fn one_more_node(&self, number: u16) -> Result<Sample> {
        let Testbed { cluster, cloud, .. } = self.testbed;
        let (node, wanted) = (cloud.buy(number..=number), cloud.balancers().len());
        let mut meter = Meter::start(self)?;
        cluster.create_all(Kind::Node, &node).await?;
        let has_it = |fields: &Value| items(&fields["droplet_ids"]).contains(&json!(number));
        let mut reached = BTreeSet::new();
        let is_everywhere = |calls: &[Call]| {
            let adding = calls.iter().filter(|it| it.status < 300 && has_it(&it.body));
            reached.extend(adding.map(|it| it.path.clone()));
            reached.len() == wanted
        };
        meter.follow(self, is_everywhere).await?;
        meter.stop_the_clock();
        ensure!(cloud.balancers().iter().all(has_it), "a load balancer lacks the Node");
        meter.read_when_quiet(self).await
    }
}
