//! Turns Ingresses into cloud load balancers, and keeps them so.

mod ingresses;
mod secrets;
mod stranded;

use std::sync::Arc;

use async_trait::async_trait;
use balancing::{Cluster, Reconciler};
use controller_kit::{
    CancellationToken, Context, Controller, DriftFlags, Identity, Preview, Rehearsal,
};
use provider_sdk::{ConfigError, Role};

use crate::{ingresses::Ingresses, secrets::Secrets};

#[derive(clap::Args, Debug)]
pub struct Flags {
    /// Serve the Ingresses of this class, instead of the vendor's
    #[arg(long, value_name = "CLASS")]
    ingress_class: Option<String>,

    /// How many Ingresses to work on at once
    #[arg(long, value_name = "COUNT", default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    concurrent_ingress_syncs: u16,

    #[command(flatten)]
    drift: DriftFlags,
}

pub struct IngressController(Arc<Reconciler<Ingresses>>);

#[async_trait]
impl Controller for IngressController {
    type Flags = Flags;
    const IDENTITY: Identity = Identity::new(
        "ingress-controller",
        "Turns Ingresses into cloud load balancers",
        10277,
        Role::Ingresses,
    )
    .ignoring(shared_flags::ALL)
    .with_cluster_uid();

    fn new(flags: Flags, context: Context) -> Result<Self, ConfigError> {
        let cloud = context.provider.ingresses();
        let cloud = cloud.ok_or_else(|| context.lacks("load balancers for Ingresses"))?;
        let class = flags.ingress_class.filter(|class| !class.is_empty());
        let ingresses = Ingresses {
            class: class.unwrap_or_else(|| cloud.rules().class().to_owned()),
            services: context.cache(),
            secrets: Secrets::new(context.clone()),
            cluster: Cluster::watch(context, true),
            cloud,
        };
        Ok(Self(Reconciler::new(ingresses, flags.drift, flags.concurrent_ingress_syncs)))
    }

    async fn synced(&self) {
        tokio::join!(self.0.kind().cluster.synced(), self.0.kind().services.synced());
    }

    async fn preview(&self, rehearsal: &Rehearsal) -> Vec<Preview> {
        self.0.preview(rehearsal).await
    }

    async fn lead(self: Arc<Self>, term: CancellationToken) {
        self.0.clone().lead(&term).await;
    }
}
