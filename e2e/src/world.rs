//! A cluster together with its cloud.

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use cloud_sim::digitalocean::{Behaviour, DigitalOcean, REGION, TOKEN};
use serde_json::{Value, json};

use crate::{
    Cluster, Kind, Launch,
    assets::{Assets, Sources},
    eventually,
    process::last_lines,
    web,
};

pub const CLUSTER_ID: &str = "0c9e7a44-51b2-4f6d-8a37-d4e1b6c2f905";
const ID_KEY: &str = "kubernetes.digitalocean.com/load-balancer-id";

pub struct World {
    pub cluster: Cluster,
    pub cloud: DigitalOcean,
}

impl World {
    pub async fn start(behaviour: Behaviour) -> Result<Self> {
        static ASSETS: OnceLock<Result<Assets>> = OnceLock::new();
        let assets = ASSETS
            .get_or_init(|| Sources::from_environment()?.resolve(&|step| eprintln!("{step}")));
        Self::start_with(assets.as_ref().map_err(|error| anyhow!("{error:#}"))?, behaviour).await
    }

    pub async fn start_with(assets: &Assets, behaviour: Behaviour) -> Result<Self> {
        Ok(Self {
            cluster: Cluster::start(assets).await?,
            cloud: DigitalOcean::start(behaviour).await?,
        })
    }

    /// A controller that is set up for this cluster and this cloud.
    pub fn launch(&self, name: &str) -> Result<Launch> {
        Ok(Launch::new(name, self.cloud.url(), self.cluster.folder())?
            .flags("--cloud-provider=digitalocean --leader-elect=false")
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .env("DO_ACCESS_TOKEN", TOKEN)
            .env("DO_CLUSTER_ID", CLUSTER_ID)
            .env("REGION", REGION))
    }

    /// Makes every port of the droplet answer with "hello from" and its name.
    pub async fn run_pods_on(&self, droplet: &Value) -> Result<()> {
        let port = web::serve_page(format!("hello from {}\n", text(&droplet["name"]))).await?;
        for interface in items(&droplet["networks"]["v4"]) {
            self.cloud.traffic().wire(text(&interface["ip_address"]).parse()?, None, port);
        }
        Ok(())
    }

    /// Waits until the Service's LoadBalancerReady condition has this reason. Returns the Service.
    pub async fn condition(&self, name: &str, reason: &str) -> Result<Value> {
        eventually(async || {
            let service = self.cluster.get(Kind::Service, name).await?;
            let conditions = &service["status"]["conditions"];
            let has_it = items(conditions)
                .iter()
                .any(|it| it["type"] == "LoadBalancerReady" && it["reason"] == reason);
            ensure!(has_it, "{name} should be {reason}, and has the conditions {conditions}");
            Ok(service)
        })
        .await
    }

    /// The load balancer that the Service's annotation names.
    pub async fn balancer_of(&self, name: &str) -> Result<Value> {
        let id =
            self.cluster.get(Kind::Service, name).await?["metadata"]["annotations"][ID_KEY].take();
        let found = self.cloud.balancers().into_iter().find(|balancer| balancer["id"] == id);
        found.with_context(|| format!("{name} points at {id}, which is no load balancer"))
    }

    /// Waits for an Event about the object, and returns its message.
    pub async fn event(&self, name: &str, reason: &str) -> Result<String> {
        eventually(async || {
            let events = self.cluster.list(Kind::Event).await?;
            let found = events
                .iter()
                .rfind(|it| it["involvedObject"]["name"] == name && it["reason"] == reason);
            Ok(text(&found.with_context(|| format!("{name} has no Event {reason}"))?["message"])
                .to_owned())
        })
        .await
    }

    /// Each controller's file name and whole log.
    pub fn controller_logs(&self) -> Vec<(String, String)> {
        let files = std::fs::read_dir(self.cluster.folder()).into_iter().flatten().flatten();
        let named =
            files.map(|file| (file.file_name().to_string_lossy().into_owned(), file.path()));
        let logs = named.filter(|(name, _)| name.contains("-controller-"));
        logs.map(|(name, path)| (name, std::fs::read_to_string(path).unwrap_or_default())).collect()
    }

    /// The ends of the controllers' logs, for a failure's report.
    pub fn last_words(&self) -> String {
        self.controller_logs()
            .iter()
            .map(|(name, log)| format!("--- {name}\n{}\n", last_lines(log, 25)))
            .collect()
    }
}

/// The Node that a kubelet with `--cloud-provider=external` registers on this droplet.
pub fn node_of(droplet: &Value) -> Value {
    let taint = json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"});
    json!({
        "metadata": {"name": droplet["name"]},
        "spec": {"taints": [taint]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
