//! Finds the Nodes that have outlived their instance, whose routes lead nowhere.

use std::collections::HashSet;

use controller_kit::{Failure, Next};
use tokio::time::Instant;

use crate::{Setup, leader::Leader};

pub(crate) const HELD_BACK: &str = "some routes look stale, but the account shows no instance of the cluster, \
    so they are kept; check that the credentials are for the right account";

impl Leader {
    pub(crate) async fn find_blackholes(&self, as_of: Instant) -> Result<Next, Failure> {
        let Setup { nodes, routes, instances, .. } = &self.setup;
        let nodes = nodes.snapshot();
        // A kubelet that still reports proves its instance alive, and the instance of a joining
        // Node can be too new for the cloud to show.
        let silent = nodes.iter().filter(|node| {
            let has_routes = !node.pod_cidrs.is_empty() && routes.next_hop(node).is_some();
            has_routes && node.unreachable && node.is_initialized()
        });
        let silent: Vec<_> = silent.cloned().collect();
        let (mut gone, mut failure) = (HashSet::new(), None);
        if !silent.is_empty() {
            for (node, is_gone) in silent.iter().zip(instances.confirm_gone(&silent, as_of).await) {
                match is_gone {
                    Ok(is_gone) => gone.extend(is_gone.then(|| node.uid.clone())),
                    Err(error) => failure = Some(error.into()),
                }
            }
        }
        let mut unproven = 0;
        if !gone.is_empty() && !instances.shows_any(&nodes).await? {
            unproven = gone.drain().count();
            self.warn_of_holding_back();
        }
        let is_news = {
            let mut memory = self.memory.lock();
            // An outage does not end the alert.
            if failure.is_none() || unproven > 0 {
                memory.unproven_gone = unproven;
            }
            !gone.is_subset(&std::mem::replace(&mut memory.gone, gone.clone()))
        };
        if is_news {
            self.sweep_tables();
        }
        failure.map_or(Ok(Next::Done), Err)
    }

    pub(crate) fn warn_of_holding_back(&self) {
        let context = &self.setup.context;
        context.events.lasting_warning(context.lease.clone(), "RouteDeletionHeldBack", HELD_BACK);
    }
}
