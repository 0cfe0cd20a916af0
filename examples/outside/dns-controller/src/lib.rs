//! Keeps the record `NAME.NAMESPACE` for each Service that has an address. The zone is the
//! cluster's own, so any other record is deleted.

use std::{any::Any, collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use controller_kit::{
    Cache, CancellationToken, Context, Controller, Failure, Identity, Next, Queue, burst,
};
use provider_sdk::{ConfigError, Role, ServiceView};
use toy_cloud::Toy;

/// The queue's only key, since all Services share one zone.
const ZONE: &str = "zone";

#[derive(clap::Args)]
pub struct Flags {
    /// How often to check for edits made outside the cluster
    #[arg(long, default_value = "60s", value_parser = controller_kit::parse_period)]
    zone_period: std::time::Duration,
}

pub struct DnsController {
    flags: Flags,
    context: Context,
    cloud: Arc<Toy>,
    services: Cache<ServiceView>,
}

#[async_trait]
impl Controller for DnsController {
    type Flags = Flags;
    const IDENTITY: Identity =
        Identity::new("dns-controller", "Keeps a DNS record for each Service", 10290, Role::Other);

    fn new(flags: Flags, context: Context) -> Result<Self, ConfigError> {
        let provider: Arc<dyn Any + Send + Sync> = context.provider.clone();
        let cloud = provider.downcast().map_err(|_| context.lacks("DNS zone"))?;
        Ok(Self { flags, cloud, services: context.cache(), context })
    }

    async fn synced(&self) {
        self.services.synced().await;
    }

    async fn lead(self: Arc<Self>, leadership: CancellationToken) {
        let (queue, mut changes) = (Queue::new(ZONE), self.services.subscribe());
        queue.changed(ZONE);
        let on_change = async {
            loop {
                queue.changed_since([ZONE.to_owned()], burst(&mut changes, |_| true).await);
            }
        };
        let on_timer = async {
            loop {
                self.context.next_sweep(self.flags.zone_period).await;
                queue.sweep([ZONE.to_owned()]);
            }
        };
        let this = self.clone();
        let reconcile = move |_| {
            let this = this.clone();
            async move { this.reconcile().await.unwrap_or_else(|failure| failure.retry()) }
        };
        tokio::select! {
            _ = async { tokio::join!(on_change, on_timer) } => {}
            () = queue.work(1, &leadership, reconcile) => {}
        }
    }
}

impl DnsController {
    async fn reconcile(&self) -> Result<Next, Failure> {
        let record = |it: &Arc<ServiceView>| {
            Some((format!("{}.{}", it.name, it.namespace), it.ingress.first()?.to_string()))
        };
        let desired: BTreeMap<_, _> = self.services.snapshot().iter().filter_map(record).collect();
        let actual = self.cloud.records().await?;
        let names = desired.keys().chain(actual.keys());
        let differing = names.filter(|name| desired.get(*name) != actual.get(*name));
        let edits: BTreeMap<_, _> = differing.map(|name| (name, desired.get(name))).collect();
        if !edits.is_empty() {
            self.cloud.edit_records(edits).await?;
        }
        Ok(Next::Done)
    }
}
