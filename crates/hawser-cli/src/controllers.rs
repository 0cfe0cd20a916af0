//! The controllers, each built as its binary builds it, and asked only for a preview.

use anyhow::Result;
use async_trait::async_trait;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use controller_kit::{Context, Controller, DryRun, Identity, Preview, Session};
use provider_sdk::Provider;
use tokio::time::Instant;

use crate::output::Progress;

pub(crate) struct Entry {
    pub(crate) identity: Identity,
    pub(crate) flags: fn(Command) -> Command,
    /// Whether the cloud has what it needs.
    pub(crate) is_offered: fn(&dyn Provider) -> bool,
    build: fn(&ArgMatches, Context) -> Result<Box<dyn Previewer>>,
}

pub(crate) const NODES: Entry =
    Entry::of::<node_controller::NodeController>(|it| it.instances().is_some());

/// Each comes after those whose writes it reads.
pub(crate) const CONTROLLERS: &[Entry] = &[
    NODES,
    Entry::of::<route_controller::RouteController>(|it| it.routes().is_some()),
    Entry::of::<lb_controller::LbController>(|it| it.load_balancers().is_some()),
    Entry::of::<ingress_controller::IngressController>(|it| it.ingresses().is_some()),
    Entry::of::<firewall_controller::FirewallController>(|it| it.firewalls().is_some()),
];

pub(crate) struct Built {
    pub(crate) name: &'static str,
    controller: Box<dyn Previewer>,
}

#[async_trait]
trait Previewer {
    async fn filled(&self);
    async fn previews(&self, dry_run: &DryRun) -> Vec<Preview>;
}

#[async_trait]
impl<C: Controller> Previewer for C {
    async fn filled(&self) {
        self.synced().await;
    }

    async fn previews(&self, dry_run: &DryRun) -> Vec<Preview> {
        self.preview(dry_run).await
    }
}

impl Entry {
    const fn of<C: Controller>(is_offered: fn(&dyn Provider) -> bool) -> Self {
        Self {
            identity: C::IDENTITY,
            flags: C::Flags::augment_args,
            is_offered,
            build: |flags, context| {
                Ok(Box::new(C::new(C::Flags::from_arg_matches(flags)?, context)?))
            },
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.identity.name()
    }

    pub(crate) fn build(&self, flags: &ArgMatches, context: Context) -> Result<Built> {
        Ok(Built { name: self.name(), controller: (self.build)(flags, context)? })
    }
}

impl Built {
    pub(crate) async fn preview(
        &self,
        session: &Session,
        as_of: Instant,
        progress: &Progress,
    ) -> Result<Vec<Preview>> {
        progress.say(format!("{}: reading the cluster", self.name));
        session.filled(self.controller.filled()).await?;
        let counter = progress.counting(format!("{}: reading the cloud", self.name));
        Ok(self.controller.previews(&DryRun::new(as_of, counter)).await)
    }
}
