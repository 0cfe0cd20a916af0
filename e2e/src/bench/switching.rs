//! The Services of the recorded cases, built by one side and handed to the other and back.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Arena, Contender, Venue, load::has_address, meter::Meter, report::Report};
use crate::{Kind, Testbed, departures, items, text};

/// Only Alibaba Cloud's cases have pods with a gate.
const GATE: &str = "service.readiness.alibabacloud.com";

/// What a switch must leave as it is.
#[derive(PartialEq)]
struct Inventory {
    resources: BTreeMap<String, Value>,
    addresses: BTreeMap<String, Vec<Value>>,
}

/// `contenders` ends with the vendor's CCM, if there is one for this cloud.
pub(super) async fn there_and_back<C: Venue>(
    contenders: &[Contender],
    report: &Report,
) -> Result<()> {
    let Some(vendor @ Contender::Vendor { .. }) = contenders.last() else {
        report.remark(format!("{}: a switch needs --peer", C::TITLE));
        return Ok(());
    };
    for (builder, heir) in [(&Contender::Hawser, vendor), (vendor, &Contender::Hawser)] {
        let testbed = Testbed::<C>::start(C::behaviour(true)).await?;
        let services = recorded_services(&testbed).await?;
        let arena = Arena::enter(&testbed, builder.clone()).await?;
        arena.serve_these(&services).await?;
        arena.leave().await?;
        let before = Inventory::of(&testbed).await?;
        for (whose, next) in [("What the other built", heir), ("Its own again", builder)] {
            let sample = run_until_idle(&testbed, next).await?;
            report.add::<C>(&format!("Switch: {}", whose.to_lowercase()), next, sample);
            let after = Inventory::of(&testbed).await?;
            report.remark(format!("{}: {whose}, {next}: {}", C::TITLE, after.since(&before)));
            ensure!(after == before, "{next} changed what {builder} built");
        }
    }
    Ok(())
}

/// Makes their Nodes and endpoints, and returns the Services that both sides are known to make the
/// same of, without their NodePorts, which would clash.
async fn recorded_services<C: Venue>(testbed: &Testbed<C>) -> Result<Vec<Value>> {
    testbed
        .cluster
        .create_all(Kind::Node, items(&departures::environment(C::NAME)?["nodes"]))
        .await?;
    let table = departures::table(C::NAME)?;
    let keys = table.iter().filter_map(|it| it["cases"].as_object()).flat_map(|it| it.keys());
    let departing: Vec<_> = keys.filter_map(|key| key.split('/').nth(1)).collect();
    let mut services = Vec::new();
    for (number, mut case) in testbed.cloud.recorded()?.into_iter().enumerate() {
        if departing.contains(&text(&case["name"]))
            || items(&case["expect"]["status"]["ingress"]).is_empty()
        {
            continue;
        }
        let mut service = case["service"].take();
        let spec = &mut service["spec"];
        spec["healthCheckNodePort"].take();
        let ports = spec["ports"].as_array_mut().into_iter().flatten();
        ports.for_each(|port| drop(port["nodePort"].take()));
        service["metadata"]["name"] =
            json!(format!("{}-{number}", text(&service["metadata"]["name"])));
        let gate = format!("{GATE}/{}", text(&service["metadata"]["name"]));
        testbed.cluster.set_endpoints(&service, &case["endpoints"], &gate).await?;
        services.push(service);
    }
    Ok(services)
}

async fn run_until_idle<C: Venue>(
    testbed: &Testbed<C>,
    contender: &Contender,
) -> Result<super::Sample> {
    let mut arena = Arena { testbed, contender: contender.clone(), crew: Vec::new(), flags: "" };
    let meter = Meter::start(&arena)?;
    arena.start().await?;
    let sample = meter.read_when_quiet(&arena).await?;
    arena.leave().await?;
    Ok(sample)
}

impl Inventory {
    async fn of<C: Venue>(testbed: &Testbed<C>) -> Result<Self> {
        let services = testbed.cluster.list(Kind::Service).await?;
        let addresses = services.iter().filter(|it| has_address(it)).map(|service| {
            let entries = items(&service["status"]["loadBalancer"]["ingress"]).iter();
            let entries = entries.map(|it| json!([it["ip"], it["hostname"]]));
            (text(&service["metadata"]["name"]).to_owned(), entries.collect())
        });
        Ok(Self { resources: testbed.cloud.resources(), addresses: addresses.collect() })
    }

    fn since(&self, before: &Self) -> String {
        let moved =
            before.addresses.iter().filter(|(name, it)| self.addresses.get(*name) != Some(it));
        let moved = Vec::from_iter(moved.map(|(name, _)| name));
        let changes = json_patch::diff(&json!(before.resources), &json!(self.resources));
        let mut said = format!(
            "{} Services with an address before and {} after, {} of them at another {moved:?}; {} \
             changes in {} resources",
            before.addresses.len(),
            self.addresses.len(),
            moved.len(),
            changes.len(),
            before.resources.len(),
        );
        said.extend(changes.iter().map(|change| format!("\n    {change}")));
        said
    }
}
