//! What the tests of Ingresses share.

use std::ops::Deref;

use e2e::Kind;
pub(super) use e2e::ingress::{annotations, answers, backend, fetch, manifest, rules};

pub(super) use super::fixture::*;

pub(super) struct Shop(Fixture);

impl Shop {
    /// Two Nodes, and a Service with one pod for each name. The pods are 10.0.9.1 and onwards.
    pub(super) async fn with_apps(names: &[&str]) -> Result<Self> {
        let fixture = Fixture::with_nodes().await?;
        for (number, name) in (1..).zip(names) {
            fixture.add_app(name, &format!("10.0.9.{number}")).await?;
        }
        Ok(Self(fixture))
    }

    /// An ingress-controller that sweeps five times a second.
    pub(super) fn controller(&self) -> Launch {
        self.launch("ingress-controller").unwrap().flags("--drift-period=200ms")
    }

    /// Creates the Ingress and waits until it is ready. Returns its CLB.
    pub(super) async fn expose(&self, ingress: &Value) -> Result<Value> {
        let name = text(&ingress["metadata"]["name"]);
        self.cluster.create(Ingress, ingress).await?;
        self.ingress_says(name, "Ready", "").await?;
        self.clb_behind(name).await
    }

    /// The CLB that has the address in the Ingress's status.
    pub(super) async fn clb_behind(&self, name: &str) -> Result<Value> {
        let status = self.cluster.get(Ingress, name).await?["status"].take();
        let address = &status["loadBalancer"]["ingress"][0]["ip"];
        let has_it = |clb: &Value| clb["EipAddress"] == *address || clb["EniAddress"] == *address;
        self.all("clbs").into_iter().find(has_it).with_context(|| format!("no CLB has {address}"))
    }

    pub(super) async fn edit(&self, name: &str, pairs: &[&str], spec: Value) -> Result<Value> {
        let patch = json!({"metadata": {"annotations": annotations(pairs)}, "spec": spec});
        self.cluster.patch(Ingress, name, patch).await
    }

    /// The controller of Services or of Ingresses, with no sweep.
    pub(super) fn controller_of(&self, kind: Kind) -> Launch {
        if kind == Service { self.lb() } else { self.controller() }.flags("--drift-period=1h")
    }

    /// Starts that, and waits until an object `web` with these annotations is ready. Returns its CLB.
    pub(super) async fn start_with(
        &self,
        kind: Kind,
        pairs: &[&str],
    ) -> Result<(e2e::Controller, Value)> {
        let controller = self.controller_of(kind).start().await?;
        let clb = match kind == Service {
            true => self.serve(&service("web", 80, pairs)).await?,
            false => self.expose(&manifest("web", pairs, &["/ Prefix a"])).await?,
        };
        Ok((controller, clb))
    }

    /// Annotates the object `web`.
    pub(super) async fn set(&self, kind: Kind, pairs: &[&str]) -> Result<Value> {
        match kind == Service {
            true => self.annotate("web", pairs).await,
            false => self.edit("web", pairs, json!({})).await,
        }
    }

    /// Waits until the condition of the object `web` has this reason, and a message with these words.
    pub(super) async fn reports(&self, kind: Kind, reason: &str, words: &str) -> Result<()> {
        match kind == Service {
            true => self.says("web", reason, words).await,
            false => self.ingress_says("web", reason, words).await.map(drop),
        }
    }

    /// Waits until the object `web` is ready on this CLB.
    pub(super) async fn is_served_by(&self, kind: Kind, clb: &Value) -> Result<()> {
        self.reports(kind, "Ready", "").await?;
        let address = &clb[if clb["Type"] == "public" { "EipAddress" } else { "EniAddress" }];
        self.sees(kind, "web", "/status/loadBalancer/ingress/0/ip", address.clone()).await
    }

    /// Fails if anything is written to the cloud during several sweeps.
    pub(super) async fn stays_quiet(&self, controller: &e2e::Controller) -> Result<()> {
        let before = self.writes();
        controller.reconciles(3 * u32::try_from(self.cluster.list(Ingress).await?.len())?).await?;
        ensure!(self.writes() == before, "wrote {:?}", &self.writes()[before.len()..]);
        Ok(())
    }
}

impl Deref for Shop {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.0
    }
}

/// One field of each item of a list, sorted, with spaces between.
pub(super) fn each(list: &Value, field: &str) -> String {
    let mut values: Vec<_> = items(list).iter().map(|it| text(&it[field])).collect();
    values.sort_unstable();
    values.join(" ")
}
