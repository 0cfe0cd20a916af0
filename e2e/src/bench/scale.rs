//! Large clusters. Each dimension is measured at one size and at ten times that.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Result, ensure};
use cloud_sim::{Call, alibaba::Alibaba, digitalocean::DigitalOcean};
use serde_json::{Value, json};

use super::{
    Arena, Contender, Sample, Venue,
    load::{leading_to_pods, services},
    meter::Meter,
    report::Report,
};
use crate::{Kind, Testbed, items};

const LARGEST: u16 = 5000;
/// As many as a kubelet reports.
const IMAGES: usize = 50;
/// Long enough for each contender to have listed everything and begun its work.
const WARM: Duration = Duration::from_secs(20);
const FEW_NODES: u16 = 20;
const FEW_SERVICES: u16 = 100;
/// Of each Service.
const FEW_PODS: u16 = 50;
/// As the EndpointSlice controller fills them.
const PER_SLICE: usize = 100;

/// Each contender starts in turn on the same cluster of initialised Nodes.
pub(super) async fn memory(contenders: &[Contender], report: &Report) -> Result<()> {
    let testbed = Testbed::<DigitalOcean>::start(DigitalOcean::behaviour(true)).await?;
    let nodes: Vec<_> = testbed.cloud.buy(1..=LARGEST).into_iter().zip(1..).map(seasoned).collect();
    testbed.cluster.create_all(Kind::Node, &nodes).await?;
    for contender in contenders {
        let mut arena =
            Arena { testbed: &testbed, contender: contender.clone(), crew: Vec::new(), flags: "" };
        let meter = Meter::start(&arena)?;
        arena.start().await?;
        tokio::time::sleep(WARM).await;
        report.add::<DigitalOcean>("Start on 5,000 Nodes", contender, meter.read(&arena)?);
        arena.leave().await?;
    }
    Ok(())
}

/// A Node that has been at work for a while.
fn seasoned((mut node, number): (Value, u16)) -> Value {
    let image = |index| {
        let name = format!("registry.example.com/platform/service-{index}");
        let names = [format!("{name}@sha256:{index:064x}"), format!("{name}:v1.{index}.0")];
        json!({"names": names, "sizeBytes": 100_000_000 + index})
    };
    let (name, [high, low]) = (node["metadata"]["name"].clone(), number.to_be_bytes());
    node["metadata"]["labels"] = json!({
        "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "s-2vcpu-4gb", "topology.kubernetes.io/region": "fra1",
        "beta.kubernetes.io/instance-type": "s-2vcpu-4gb",
        "failure-domain.beta.kubernetes.io/region": "fra1", "example.com/pool": "workers",
    });
    node["spec"] = json!({"providerID": format!("digitalocean://{number}")});
    node["status"]["images"] = (0..IMAGES).map(image).collect();
    node["status"]["addresses"] = json!([
        {"type": "Hostname", "address": name},
        {"type": "InternalIP", "address": Ipv4Addr::new(10, 110, high, low)},
        {"type": "ExternalIP", "address": Ipv4Addr::new(198, 18, high, low)},
    ]);
    node
}

/// The small size and the large one, in turn.
fn sizes(small: u16, runs: u16) -> impl Iterator<Item = u16> {
    (0..runs).flat_map(move |_| [small, small * 10])
}

pub(super) async fn by_nodes(runs: u16, report: &Report) -> Result<()> {
    for count in sizes(LARGEST / 10, runs) {
        nodes::<DigitalOcean>(count, report).await?;
        nodes::<Alibaba>(count, report).await?;
    }
    Ok(())
}

pub(super) async fn by_services(runs: u16, report: &Report) -> Result<()> {
    for count in sizes(FEW_SERVICES, runs) {
        many_services::<DigitalOcean>(count, report).await?;
        many_services::<Alibaba>(count, report).await?;
    }
    Ok(())
}

pub(super) async fn by_endpoints(runs: u16, report: &Report) -> Result<()> {
    for each in sizes(FEW_PODS, runs) {
        endpoints(each, report).await?;
    }
    Ok(())
}

async fn nodes<C: Venue>(count: u16, report: &Report) -> Result<()> {
    let testbed = Testbed::<C>::start(C::behaviour(true)).await?;
    let nodes = testbed.cloud.buy(1..=count);
    let sample = Arena::enter(&testbed, Contender::Hawser).await?.join(&nodes).await?;
    report.add::<C>(&format!("Scale: {count} Nodes join"), &Contender::Hawser, sample);
    Ok(())
}

async fn many_services<C: Venue>(count: u16, report: &Report) -> Result<()> {
    let testbed = Testbed::<C>::start(C::behaviour(true)).await?;
    let arena = Arena::enter(&testbed, Contender::Hawser).await?;
    arena.join(&testbed.cloud.buy(1..=FEW_NODES)).await?;
    let sample = arena.serve(count).await?;
    report.add::<C>(&format!("Scale: {count} Services"), &Contender::Hawser, sample);
    Ok(())
}

async fn endpoints(each: u16, report: &Report) -> Result<()> {
    let testbed = Testbed::<Alibaba>::start(Alibaba::behaviour(true)).await?;
    let arena = Arena::enter(&testbed, Contender::Hawser).await?;
    arena.join(&testbed.cloud.buy(1..=FEW_NODES)).await?;
    let total = usize::from(each) * usize::from(FEW_SERVICES);
    let note =
        |scenario: String, sample| report.add::<Alibaba>(&scenario, &Contender::Hawser, sample);
    note(format!("Scale: {total} endpoints"), arena.serve_pods(FEW_SERVICES, each).await?);
    for service in 1..=5 {
        note(
            format!("Scale: one more of {total} endpoints"),
            arena.one_more_pod(service, each).await?,
        );
    }
    Ok(())
}

fn pod_address(service: u16, pod: u16) -> Ipv4Addr {
    let offset = u32::from(service) * 1024 + u32::from(pod);
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 64, 0, 0).to_bits() + offset)
}

fn slice(service: u16, pods: &[u16]) -> Value {
    let endpoint = |pod: &u16| {
        let (name, uid) = (format!("web-{service}-{pod}"), format!("{service:018}-{pod:017}"));
        json!({
            "addresses": [pod_address(service, *pod)], "conditions": {"ready": true},
            "nodeName": format!("node-{}", pod % FEW_NODES + 1),
            "targetRef": {"kind": "Pod", "namespace": "shop", "name": name, "uid": uid},
        })
    };
    json!({
        "metadata": {
            "generateName": format!("web-{service}-"),
            "labels": {"kubernetes.io/service-name": format!("web-{service}")},
        },
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080}],
        "endpoints": pods.iter().map(endpoint).collect::<Value>(),
    })
}

impl Arena<'_, Alibaba> {
    /// Until that many new Services, whose backends are their pods, have an address.
    pub async fn serve_pods(&self, count: u16, each: u16) -> Result<Sample> {
        let Testbed { cluster, cloud, .. } = self.testbed;
        let (pods, mut slices) = (Vec::from_iter(0..each), Vec::new());
        for service in 1..=count {
            // One more than is used now.
            let addresses = Vec::from_iter((0..=each).map(|pod| pod_address(service, pod)));
            let enis =
                addresses.chunks(10).map(|own| (format!("eni-{}", own[0].to_bits()), json!(own)));
            cloud.seed(&json!({"pod_enis": enis.collect::<Value>()}));
            slices.extend(pods.chunks(PER_SLICE).map(|pods| slice(service, pods)));
        }
        cluster.create_all(Kind::EndpointSlice, &slices).await?;
        let sample = self.serve_these(&leading_to_pods(services::<Alibaba>(1..=count))).await?;
        let backends = |clb: &Value| items(&clb["VServerGroups"][0]["BackendServers"]).len();
        let found: usize = items(&cloud.state()["clbs"]).iter().map(backends).sum();
        ensure!(found == usize::from(count) * usize::from(each), "the CLBs have {found} backends");
        Ok(sample)
    }

    /// Until one more endpoint of a Service that has `each` is in the cloud.
    pub async fn one_more_pod(&self, service: u16, each: u16) -> Result<Sample> {
        let address = format!("\"{}\"", pod_address(service, each));
        let adds_it = |call: &Call| {
            call.is_write()
                && call.status == 200
                && call.query.values().any(|it| it.contains(&address))
        };
        let mut meter = Meter::start(self)?;
        self.testbed.cluster.create(Kind::EndpointSlice, &slice(service, &[each])).await?;
        meter.follow(self, |calls| calls.iter().any(adds_it)).await?;
        meter.stop_the_clock();
        meter.read_when_quiet(self).await
    }
}
