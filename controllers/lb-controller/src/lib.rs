//! Turns Services of type LoadBalancer into cloud load balancers, and keeps them so.

mod ensure;
mod memory;
mod metrics;
mod policy;
mod removal;
mod report;
mod service;
mod triggers;

use std::sync::Arc;

use async_trait::async_trait;
use controller_kit::{
    Cache, CancellationToken, Context, Controller, DriftFlags, Failure, Identity, Next, Queue, Work,
};
use provider_sdk::{
    AnyLoadBalancers, ConfigError, NodeView, Record, Role, ServiceKind, ServiceView,
};

use crate::{memory::Memories, metrics::Metrics, service::LiveService};

/// Upstream strips its own finalizer from Services of any class, so classed ones need another.
const CLASS_FINALIZER: &str = "hawser/load-balancer-cleanup";

#[derive(clap::Args, Debug)]
pub struct Flags {
    /// Serve the Services of this class, instead of those that have none
    #[arg(long, value_name = "CLASS")]
    load_balancer_class: Option<String>,

    /// How many Services to work on at once
    #[arg(long, value_name = "COUNT", default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    concurrent_service_syncs: u16,

    #[command(flatten)]
    drift: DriftFlags,
}

pub struct LbController {
    flags: Flags,
    context: Context,
    balancers: AnyLoadBalancers,
    services: Cache<ServiceView>,
    nodes: Cache<NodeView>,
    memories: Memories,
    metrics: Metrics,
}

/// What this controller owes a Service.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    Ensure,
    Remove,
}

#[async_trait]
impl Controller for LbController {
    type Flags = Flags;
    const IDENTITY: Identity = Identity::new(
        "lb-controller",
        "Turns Services into cloud load balancers",
        10273,
        Role::LoadBalancers,
    );

    fn new(mut flags: Flags, context: Context) -> Result<Self, ConfigError> {
        flags.load_balancer_class.take_if(|class| class.is_empty());
        let balancers = context.provider.load_balancers();
        let balancers = balancers.ok_or_else(|| context.lacks("load balancers"))?;
        let (services, nodes) = (context.cache(), context.cache());
        let metrics = Metrics::new(services.clone(), flags.load_balancer_class.clone());
        Ok(Self {
            flags,
            context,
            balancers,
            services,
            nodes,
            memories: Memories::default(),
            metrics,
        })
    }

    async fn synced(&self) {
        tokio::join!(self.services.synced(), self.nodes.synced());
    }

    async fn lead(self: Arc<Self>, term: CancellationToken) {
        self.memories.clear();
        let (queue, controller) = (Queue::new("service"), self.clone());
        let workers = self.flags.concurrent_service_syncs.into();
        tokio::select! {
            () = self.feed(&queue) => {}
            () = queue.work(workers, &term, move |work| controller.clone().reconcile(work)) => {}
        }
    }
}

impl LbController {
    async fn reconcile(self: Arc<Self>, work: Work) -> Next {
        let cached = self.services.get(&work.key);
        let Some((duty, cached)) = cached.and_then(|it| Some((self.duty(&it.view)?, it))) else {
            self.memories.forget(&work.key);
            return Next::Idle;
        };
        let mut service = LiveService::new(&self, cached);
        let result = match duty {
            Duty::Ensure => self.ensure(&mut service, &work).await,
            Duty::Remove => self.remove(&mut service, &work).await,
        };
        result.unwrap_or_else(|failure: Failure| failure.retry())
    }

    fn duty(&self, service: &ServiceView) -> Option<Duty> {
        let class = &self.flags.load_balancer_class;
        let has_finalizer = service.finalizers.iter().any(|it| it == self.finalizer(service));
        // The record outlives a change of type, which wipes the class.
        let served_as = Record::of(service).map_or_else(|| service.class.clone(), |it| it.class);
        let wants_ours = service.kind == ServiceKind::LoadBalancer && service.class == *class;
        if served_as != *class {
            // If it has become ours, its old load balancer must go first.
            None
        } else if wants_ours && !service.deleting {
            Some(Duty::Ensure)
        } else {
            has_finalizer.then_some(Duty::Remove)
        }
    }

    fn finalizer(&self, service: &ServiceView) -> &'static str {
        match self.flags.load_balancer_class {
            Some(_) => CLASS_FINALIZER,
            None => self.balancers.finalizer(service),
        }
    }
}
