//! A simulator with one Node, and just enough of a controller to carry out plans.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use cloud_sim::{alibaba, digitalocean, volcengine};
use e2e::CLUSTER_ID;
use k8s_openapi::api::core::v1 as core;
use provider_sdk::{
    AnyAction, Backends, CloudError, Diff, Facts, Fence, NodeView, Outcome, Owner, Plan, Problem,
    Provider, ProviderConfig, Record, Role, ServiceView, State, annotations::APPLIED,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::time::Instant;

use crate::conformance::Subject;

/// As long as one of Alibaba's managed service.
pub(super) const ALIBABA_CLUSTER: &str = "c0123456789abcdef0123456789abcdef";

/// A class, and the annotations that it needs.
type Product = (Option<&'static str>, &'static [(&'static str, &'static str)]);

pub(super) trait Bare: Subject {
    const PRODUCTS: &[Product] = &[(None, &[])];

    fn prepare(&self) {}
}

impl Bare for digitalocean::DigitalOcean {}

impl Bare for volcengine::Volcengine {}

impl Bare for alibaba::Alibaba {
    const PRODUCTS: &[Product] = &[
        (None, &[]),
        (
            Some("alibabacloud.com/nlb"),
            &[(
                "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-zone-maps",
                "cn-hangzhou-j:vsw-j,cn-hangzhou-k:vsw-k",
            )],
        ),
    ];

    fn prepare(&self) {
        self.seed(&json!({"security_groups": [{"SecurityGroupId": "sg-nodes"}]}));
    }
}

pub(super) struct Harness<C> {
    pub(super) cloud: C,
    pub(super) nodes: Vec<Arc<NodeView>>,
    cloud_config: NamedTempFile,
}

impl<C: Bare> Harness<C> {
    pub(super) async fn start() -> Result<Self> {
        let cloud = C::simulate(C::quick()).await?;
        cloud.prepare();
        let machine = cloud.buy(1);
        let node: core::Node = serde_json::from_value(json!({
            "metadata": {"name": machine.name},
            "spec": {"providerID": machine.provider_id},
            "status": {
                "addresses": machine.addresses.iter().zip(["InternalIP", "ExternalIP"])
                    .map(|(ip, kind)| json!({"type": kind, "address": ip})).collect::<Value>(),
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }))?;
        let global = json!({"clusterID": ALIBABA_CLUSTER, "region": alibaba::REGION, "vpcid": "vpc-main", "vswitchid": "vsw-j"});
        let cloud_config = NamedTempFile::new()?;
        std::fs::write(&cloud_config, json!({"Global": global}).to_string())?;
        Ok(Self { cloud, nodes: vec![Arc::new((&node).into())], cloud_config })
    }

    pub(super) fn direct(&self) -> Arc<dyn Provider> {
        self.through(self.cloud.url())
    }

    /// A provider that remembers nothing, and sends every call to `url`.
    pub(super) fn through(&self, url: &str) -> Arc<dyn Provider> {
        let fence = Fence::closed();
        fence.open();
        self.behind(fence, url)
    }

    pub(super) fn behind(&self, fence: Fence, url: &str) -> Arc<dyn Provider> {
        let variables = e2e::cloud_variables(url).chain([
            ("DO_ACCESS_TOKEN", digitalocean::TOKEN),
            ("DO_CLUSTER_ID", CLUSTER_ID),
            ("REGION", digitalocean::REGION),
            ("PUBLIC_ACCESS_FIREWALL_NAME", "nodes"),
            ("PUBLIC_ACCESS_FIREWALL_TAGS", "k8s-worker"),
            ("ACCESS_KEY_ID", alibaba::ACCESS_KEY_ID),
            ("ACCESS_KEY_SECRET", alibaba::ACCESS_KEY_SECRET),
            ("VOLCENGINE_ACCESS_KEY", volcengine::ACCESS_KEY),
            ("VOLCENGINE_SECRET_KEY", volcengine::SECRET_KEY),
            ("VOLCENGINE_REGION", volcengine::REGION),
            ("VOLCENGINE_VPC_ID", volcengine::VPC_ID),
            ("VOLCENGINE_SUBNET_ID", volcengine::SUBNET_ID),
            ("VOLCENGINE_ROUTE_TABLE_IDS", volcengine::ROUTE_TABLE_ID),
            ("VOLCENGINE_CLUSTER_ID", CLUSTER_ID),
        ]);
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        // Only this role reads --firewall, and the roles differ in nothing else that matters here.
        let mut config = ProviderConfig::new(Role::Firewall, fence, variables);
        config.cloud_config = Some(self.cloud_config.path().into());
        config.flags.insert("firewall", "sg-nodes".into());
        providers::connect(C::NAME, &config).unwrap()
    }

    /// A Service of each product.
    pub(super) fn services(&self) -> Vec<ServiceView> {
        let service = |(class, pairs): &Product| {
            let uid = format!("{:08x}-0000-4000-8000-000000000000", fastrand::u32(..));
            let service = json!({
                "metadata": {
                    "namespace": "shop", "name": "web", "uid": uid,
                    "annotations": pairs.iter().copied().collect::<Value>(),
                },
                "spec": {
                    "type": "LoadBalancer", "loadBalancerClass": class,
                    "ports": [{"name": "http", "port": 80, "nodePort": 30080}],
                },
            });
            (&serde_json::from_value::<core::Service>(service).unwrap()).into()
        };
        C::PRODUCTS.iter().map(service).collect()
    }

    pub(super) async fn diff(
        &self,
        provider: &dyn Provider,
        service: &ServiceView,
    ) -> Result<Diff<AnyAction>, CloudError> {
        let balancers = provider.load_balancers().unwrap();
        let (desired, problems) = match service.deleting {
            true => (balancers.desire_nothing(), Vec::new()),
            false => balancers.desire(service, Backends::new(&self.nodes, &[])),
        };
        if problems.iter().any(Problem::is_error) {
            let mut refused = Diff::new(State::Blocked);
            refused.problems = problems;
            return Ok(refused);
        }
        let owner = Owner::new(service, &[], &self.nodes, Instant::now());
        Ok(desired.observe(&owner).await?.diff())
    }

    /// Plans and applies until nothing is left, and returns what became of the steps.
    pub(super) async fn persevere(
        &self,
        provider: &dyn Provider,
        service: &mut ServiceView,
        may_fail: bool,
    ) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        for _ in 0..500 {
            let Diff { state, plan, problems, facts, .. } = self.diff(provider, service).await?;
            if let Some(problem) = problems.into_iter().find(Problem::is_error) {
                bail!("{problem}");
            }
            store(service, facts);
            match state {
                State::Busy(_) | State::Waiting(_) if plan.is_empty() => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                State::Serving(addresses) if plan.is_empty() => {
                    service.ingress = addresses;
                    return Ok(outcome);
                }
                _ if plan.is_empty() => return Ok(outcome),
                _ => store(service, apply(plan, &mut outcome).await),
            }
            ensure!(may_fail || outcome.failed.is_empty(), "{:?}", outcome.failed);
        }
        bail!("it does not settle: {:?}", outcome.failed.last().context("nothing failed")?)
    }

    pub(super) async fn settle(&self, service: &mut ServiceView) -> Result<Outcome> {
        self.persevere(&*self.direct(), service, false).await
    }

    pub(super) async fn firewall_plan(
        &self,
        provider: &dyn Provider,
    ) -> Result<Plan<AnyAction>, CloudError> {
        let mut open = self.services().remove(0);
        open.kind = provider_sdk::ServiceKind::NodePort;
        provider.firewalls().unwrap().desire(&[Arc::new(open)]).0.plan(Instant::now()).await
    }
}

pub(super) async fn apply(mut plan: Plan<AnyAction>, outcome: &mut Outcome) -> Facts {
    let mut facts = Facts::default();
    while let Some(learned) = plan.apply_stage(outcome).await {
        facts = facts.and(learned);
    }
    facts
}

fn store(service: &mut ServiceView, facts: Facts) {
    let mut record = Record::of(service).unwrap_or_else(|| Record::new(service));
    record.id = facts.resource_id.unwrap_or(record.id);
    service.annotations.insert(APPLIED.key.into(), record.encode());
    let edits =
        [(&mut service.annotations, facts.annotations), (&mut service.labels, facts.labels)];
    for (map, edits) in edits {
        for (key, value) in edits {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
    }
}

/// A test of the generic function `$check` for each cloud.
macro_rules! on_every_cloud {
    ($check:ident) => {
        mod $check {
            use cloud_sim::{alibaba::Alibaba, digitalocean::DigitalOcean, volcengine::Volcengine};

            #[tokio::test]
            async fn on_alibaba() -> anyhow::Result<()> {
                super::$check::<Alibaba>().await
            }

            #[tokio::test]
            async fn on_digitalocean() -> anyhow::Result<()> {
                super::$check::<DigitalOcean>().await
            }

            #[tokio::test]
            async fn on_volcengine() -> anyhow::Result<()> {
                super::$check::<Volcengine>().await
            }
        }
    };
}
pub(super) use on_every_cloud;
