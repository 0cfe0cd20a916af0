//! CLB, as Services and Ingresses both use it: typed reads, a planner, and writes that reach one
//! instance at a time.

mod audit;
mod gates;
mod holding;
mod inheritance;
mod listeners;
mod marks;
mod members;
mod model;
mod planner;
mod quotas;
mod reads;
mod targets;
mod writes;

use std::{collections::HashMap, sync::Arc};

use cloud_client::{Inventory, Orders};
pub(crate) use holding::Holding;
pub(crate) use inheritance::{Inheritance, tagging_if_due};
pub(crate) use listeners::{Attributes, WantedListener};
pub(crate) use marks::{
    Mark, OWNER_TAG, PART_TAG, Tags, can_keep, is_name, is_name_from, name_from,
};
pub(crate) use members::Pool;
pub(crate) use model::{Group, Instance, Layout, Listener, Member};
use parking_lot::Mutex;
pub(crate) use planner::Planner;
use provider_sdk::CloudError;
pub(crate) use reads::{Depth, Reading, Survey};
pub(crate) use targets::{Candidates, Targets, are_pods};
use tokio::time::Instant;
pub(crate) use writes::{Action, Call, Id};

use crate::Account;

pub(crate) struct Clb {
    pub(crate) account: Arc<Account>,
    instances: Inventory<reads::Instances>,
    orders: Orders,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
}

/// What the objects that use one instance share.
#[derive(Default)]
struct Slot {
    /// Held from a write until the instance has carried it out. It holds whether that was left open.
    turn: tokio::sync::Mutex<bool>,
    known: reads::Known,
}

impl Clb {
    pub(crate) fn new(account: Arc<Account>) -> Self {
        let instances = Inventory::new(reads::Instances(account.api.clone()));
        Self { account, instances, orders: Orders::default(), slots: Mutex::default() }
    }

    /// Every instance of the region. A miss proves nothing.
    pub(crate) async fn all(&self, as_of: Instant) -> Result<Vec<Arc<Instance>>, CloudError> {
        self.instances.all(as_of).await
    }

    /// A part of the instance, or all of it, may be gone, which the next turn must be able to see.
    pub(crate) fn doubt(&self, instance: &String) {
        self.slot(instance).known.changed(false);
        self.instances.invalidate(instance);
    }

    /// Every instance that was made for the owner, the oldest first, except `other`.
    pub(crate) async fn made_for(
        &self,
        mark: &Mark,
        other: Option<&String>,
        as_of: Instant,
    ) -> Result<Vec<Arc<Instance>>, CloudError> {
        let mut own = self.instances.all(as_of).await?;
        own.retain(|instance| mark.is_on(&instance.tags) && other != Some(&instance.id));
        own.sort_by(|a, b| a.create_time.cmp(&b.create_time));
        Ok(own)
    }

    /// The IDs of the owner's instances other than `held`, as far as earlier reads show. It costs no call.
    pub(crate) fn twins(&self, mark: &Mark, held: &str) -> Vec<String> {
        let own = self.instances.cached().into_iter().filter(|it| mark.is_on(&it.tags));
        own.filter(|it| it.id != held && it.unsettled().is_none()).map(|it| it.id.clone()).collect()
    }

    /// Whether an instance was ordered for the owner just now, so that its absence proves nothing.
    pub(crate) fn may_still_appear(&self, mark: &Mark) -> bool {
        self.orders.may_still_appear(&mark.uid)
    }

    pub(crate) fn has_appeared(&self, mark: &Mark) {
        self.orders.forget(&mark.uid);
    }

    fn slot(&self, instance: &str) -> Arc<Slot> {
        self.slots.lock().entry(instance.to_owned()).or_default().clone()
    }
}
