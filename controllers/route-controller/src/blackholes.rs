//! Finds the Nodes that have outlived their instance, whose routes lead nowhere.

use std::{collections::HashSet, time::Instant};

use controller_kit::{Failure, Next};

use crate::{Setup, term::Term};

const HELD_BACK: &str = "some routes look stale, but the account shows no instance of the cluster, \
    so they are kept; check that the credentials are for the right account";

impl Term {
    pub(crate) async fn find_blackholes(&self, as_of: Instant) -> Result<Next, Failure> {
        let Setup { nodes, routes, instances, .. } = &self.setup;
        let nodes = nodes.snapshot();
        // A kubelet that still reports proves its instance alive.
        let silent = nodes.iter().filter(|node| {
            node.unreachable && !node.pod_cidrs.is_empty() && routes.next_hop(node).is_some()
        });
        let silent: Vec<_> = silent.cloned().collect();
        let mut gone = HashSet::new();
        if !silent.is_empty() {
            for (node, is_gone) in silent.iter().zip(instances.confirm_gone(&silent, as_of).await) {
                gone.extend(is_gone?.then(|| node.uid.clone()));
            }
        }
        let mut unproven = 0;
        if !gone.is_empty() && !instances.shows_any(&nodes).await? {
            unproven = gone.drain().count();
            self.warn_of_holding_back();
        }
        let is_news = {
            let mut memory = self.memory.lock();
            memory.unproven_gone = unproven;
            !gone.is_subset(&std::mem::replace(&mut memory.gone, gone.clone()))
        };
        if is_news {
            self.sweep_tables();
        }
        Ok(Next::Done)
    }

    pub(crate) fn warn_of_holding_back(&self) {
        let context = &self.setup.context;
        context.events.standing(context.lease.clone(), "RouteDeletionHeldBack", HELD_BACK);
    }
}
