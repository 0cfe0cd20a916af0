//! Today's controllers on what 8685e19 stored. `cases/format-1/README.md` explains the samples.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use cloud_sim::{alibaba::Alibaba, digitalocean::DigitalOcean, volcengine::Volcengine};
use e2e::{Cloud, Cluster, Kind, Launch, Testbed, eventually, items, text, until};
use serde_json::{Value, json};

#[tokio::test(start_paused = true)]
async fn takes_over_format_1_on_alibaba() -> Result<()> {
    takes_over_every_sample::<Alibaba>().await
}

#[tokio::test(start_paused = true)]
async fn takes_over_format_1_on_digitalocean() -> Result<()> {
    takes_over_every_sample::<DigitalOcean>().await
}

#[tokio::test(start_paused = true)]
async fn takes_over_format_1_on_volcengine() -> Result<()> {
    takes_over_every_sample::<Volcengine>().await
}

async fn takes_over_every_sample<C: Restorable>() -> Result<()> {
    let folder = e2e::root().join("e2e/cases/format-1").join(C::NAME);
    let files: Vec<_> = fs::read_dir(folder)?.collect::<Result<_, _>>()?;
    ensure!(!files.is_empty(), "there is no sample");
    let mut testbed = Testbed::<C>::in_memory(C::quick()).await?;
    for file in files.iter().map(fs::DirEntry::path) {
        let result = takes_over(&testbed, &fs::read_to_string(&file)?).await;
        result.with_context(|| format!("{}\n{}", file.display(), testbed.last_words()))?;
        testbed.check_logs()?;
        reset(&mut testbed).await?;
    }
    Ok(())
}

async fn takes_over<C: Restorable>(testbed: &Testbed<C>, stored: &str) -> Result<()> {
    let sample = restore_objects(&testbed.cluster, stored).await?;
    testbed.cloud.restore_from(&sample["cloud"])?;
    let is_replacement = !sample["outcome"].is_null();
    if is_replacement {
        testbed.cloud.let_nodes_answer(e2e::web::serve_page("a Node".into()).await?)?;
    }
    let expected =
        if is_replacement { sample["outcome"].clone() } else { outcome(testbed).await? };

    let mut launch = C::launch(testbed, text(&sample["controller"]))?.flags("--drift-period=100ms");
    for name in items(&sample["unset"]) {
        launch = launch.env(text(name), "");
    }
    let controller = launch.start().await?;
    let is_as_expected = async || {
        let found = outcome(testbed).await?;
        ensure!(found == expected, "expected {expected:#}, found {found:#}");
        Ok(())
    };
    eventually(&is_as_expected).await?;
    controller.reconciles(3).await?;
    is_as_expected().await?;
    let writes = testbed.writes();
    ensure!(is_replacement || writes.is_empty(), "it wrote {writes:?}");

    // A controller that ignored the object would also have written nothing so far.
    remove_a_backend(&testbed.cluster).await?;
    until("the backends follow", || testbed.writes().len() > writes.len()).await?;
    controller.stop().await
}

/// The name of each load balancer, and the addresses and condition of each object that has one.
async fn outcome<C: Restorable>(testbed: &Testbed<C>) -> Result<Value> {
    let mut objects = json!({});
    for kind in [Kind::Service, Kind::Ingress] {
        for object in testbed.cluster.list(kind).await? {
            let annotation = text(&object["metadata"]["annotations"]["hawser/condition"]);
            let condition = serde_json::from_str(annotation)
                .unwrap_or_else(|_| object["status"]["conditions"][0].clone());
            if !condition.is_null() {
                objects[format!("{kind:?} {}", text(&object["metadata"]["name"]))] = json!({
                    "addresses": object["status"]["loadBalancer"]["ingress"],
                    "reason": condition["reason"],
                });
            }
        }
    }
    Ok(json!({"load_balancers": testbed.cloud.names_by_id(), "objects": objects}))
}

/// Creates the sample's objects. Returns the sample with the UIDs that the API server gave them.
pub(crate) async fn restore_objects(cluster: &Cluster, stored: &str) -> Result<Value> {
    let mut rewritten = stored.to_owned();
    for object in items(&serde_json::from_str::<Value>(stored)?["objects"]) {
        let mut manifest = object.clone();
        manifest["metadata"] = json!({"name": object["metadata"]["name"]});
        let created = cluster.create(kind_of(object)?, &manifest).await?;
        let [old, new] = [object, &created].map(|it| text(&it["metadata"]["uid"]).to_owned());
        let [old_name, new_name] = [object, &created].map(crate::fixture::default_name);
        rewritten = rewritten.replace(&old, &new).replace(&old_name, &new_name);
    }
    let sample: Value = serde_json::from_str(&rewritten)?;
    for object in items(&sample["objects"]) {
        let (kind, name) = (kind_of(object)?, text(&object["metadata"]["name"]));
        if !object["status"].is_null() {
            let status = json!({"status": object["status"]});
            cluster.patch(kind, &format!("{name}/status"), status).await?;
        }
        let fields = ["annotations", "finalizers", "labels", "managedFields"];
        let metadata = Value::from_iter(fields.map(|it| (it, object["metadata"][it].clone())));
        cluster.patch(kind, name, json!({"metadata": metadata})).await?;
    }
    Ok(sample)
}

const KINDS: [Kind; 4] = [Kind::Node, Kind::Service, Kind::EndpointSlice, Kind::Ingress];

fn kind_of(object: &Value) -> Result<Kind> {
    match KINDS.into_iter().find(|it| object["kind"] == format!("{it:?}")) {
        Some(kind) => Ok(kind),
        None => bail!("a sample cannot hold a {}", object["kind"]),
    }
}

/// The objects of one kind, without the API server's own Service.
async fn objects(cluster: &Cluster, kind: Kind) -> Result<Vec<Value>> {
    let mut all = cluster.list(kind).await?;
    all.retain(|it| it["metadata"]["name"] != "kubernetes");
    Ok(all)
}

async fn remove_a_backend(cluster: &Cluster) -> Result<()> {
    for slice in objects(cluster, Kind::EndpointSlice).await? {
        let fewer = json!({"endpoints": [slice["endpoints"][0]]});
        cluster.patch(Kind::EndpointSlice, text(&slice["metadata"]["name"]), fewer).await?;
    }
    let node = objects(cluster, Kind::Node).await?.pop().context("there is no Node")?;
    cluster.delete(Kind::Node, text(&node["metadata"]["name"])).await
}

/// Empties the cluster and the cloud, so that one API server serves every sample.
async fn reset<C: Restorable>(testbed: &mut Testbed<C>) -> Result<()> {
    for kind in KINDS {
        for object in objects(&testbed.cluster, kind).await? {
            let name = text(&object["metadata"]["name"]);
            testbed.cluster.patch(kind, name, json!({"metadata": {"finalizers": null}})).await?;
            testbed.remove(kind, name).await?;
        }
    }
    // The next cloud gives out the same IDs.
    if !testbed.registry().await?.is_empty() {
        let registry = "/api/v1/namespaces/kube-system/configmaps/hawser-load-balancers";
        testbed.cluster.send("DELETE", registry, &Value::Null).await?;
    }
    testbed.cloud = C::simulate(C::quick()).await?;
    testbed.discard_logs()
}

pub(crate) trait Restorable: Cloud {
    fn quick() -> Self::Behaviour;
    fn launch(testbed: &Testbed<Self>, controller: &str) -> Result<Launch>;
    fn restore_from(&self, sample: &Value) -> Result<()>;
    fn names_by_id(&self) -> Value;

    /// Sends the Nodes' traffic to this port, where a replacement waits for health checks.
    fn let_nodes_answer(&self, _port: u16) -> Result<()> {
        Ok(())
    }
}

fn names_by_id<'a>(all: impl IntoIterator<Item = &'a Value>, id: &str, name: &str) -> Value {
    all.into_iter().map(|it| (text(&it[id]), it[name].clone())).collect()
}

impl Restorable for Alibaba {
    fn quick() -> Self::Behaviour {
        cloud_sim::alibaba::Behaviour::quick()
    }

    fn launch(testbed: &Testbed<Self>, controller: &str) -> Result<Launch> {
        testbed.launch(controller)
    }

    fn restore_from(&self, sample: &Value) -> Result<()> {
        self.restore(sample);
        Ok(())
    }

    fn let_nodes_answer(&self, port: u16) -> Result<()> {
        for instance in items(&self.state()["instances"]) {
            self.traffic().wire(text(&instance["PrivateIp"]).parse()?, None, port);
        }
        Ok(())
    }

    fn names_by_id(&self) -> Value {
        let state = self.state();
        let all = items(&state["clbs"]).iter().chain(items(&state["nlbs"]));
        names_by_id(all, "LoadBalancerId", "LoadBalancerName")
    }
}

impl Restorable for DigitalOcean {
    fn quick() -> Self::Behaviour {
        crate::fixture::quick()
    }

    fn launch(testbed: &Testbed<Self>, controller: &str) -> Result<Launch> {
        testbed.launch(controller)
    }

    fn restore_from(&self, sample: &Value) -> Result<()> {
        Ok(self.restore(sample)?)
    }

    fn names_by_id(&self) -> Value {
        names_by_id(&self.balancers(), "id", "name")
    }
}

impl Restorable for Volcengine {
    fn quick() -> Self::Behaviour {
        cloud_sim::volcengine::Behaviour::quick()
    }

    fn launch(testbed: &Testbed<Self>, controller: &str) -> Result<Launch> {
        testbed.launch(controller)
    }

    fn restore_from(&self, sample: &Value) -> Result<()> {
        self.restore(sample);
        Ok(())
    }

    fn names_by_id(&self) -> Value {
        names_by_id(items(&self.state()["clbs"]), "LoadBalancerId", "LoadBalancerName")
    }
}
