//! What a leader has learnt from the cloud. A new one learns it again.

use std::collections::{BTreeMap, HashMap, HashSet};

use provider_sdk::{NodeView, Route};

#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) tables: BTreeMap<String, Table>,
    /// Why the cloud could not say which tables there are.
    pub(crate) no_tables: Option<String>,
    /// The UIDs of silent Nodes whose instance is gone.
    pub(crate) gone: HashSet<String>,
    /// Silent Nodes whose instance is missing from an account that shows no other either.
    pub(crate) unproven_gone: usize,
}

#[derive(Default)]
pub(crate) struct Table {
    /// By Node UID, as of the last read that succeeded.
    pub(crate) routed: HashMap<String, bool>,
    /// Why the last read failed.
    pub(crate) unreadable: Option<String>,
    /// The routes that were seen to serve a Node of this cluster, and are still there.
    pub(crate) served: Vec<Route>,
    /// Reconciles in a row that left work undone and routed no further Node.
    pub(crate) stalled_reconciles: u32,
    pub(crate) held_back: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Routing {
    Routed,
    Unrouted,
    /// The cloud cannot be read, for this reason.
    Unknown(String),
    /// Some table has yet to be read.
    Undecided,
}

impl Memory {
    pub(crate) fn routing(&self, node: &NodeView) -> Routing {
        let verdicts = || self.tables.values().map(|table| table.routed.get(&node.uid));
        if verdicts().any(|it| it == Some(&false)) {
            return Routing::Unrouted;
        }
        let unreadable = self.tables.values().find_map(|table| table.unreadable.as_ref());
        match unreadable.or(self.no_tables.as_ref().filter(|_| self.tables.is_empty())) {
            Some(why) => Routing::Unknown(why.clone()),
            None if self.tables.is_empty() || verdicts().any(|it| it.is_none()) => {
                Routing::Undecided
            }
            None => Routing::Routed,
        }
    }

    pub(crate) fn held_back(&self) -> usize {
        self.unproven_gone + self.tables.values().map(|table| table.held_back).sum::<usize>()
    }
}
