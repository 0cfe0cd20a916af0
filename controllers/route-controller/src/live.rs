//! The Nodes as the API server has them. The cache may lag, so no write rests on it alone.

use std::sync::Arc;

use controller_kit::{Failure, list_live};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::ListParams};
use provider_sdk::NodeView;

use crate::{leader::Leader, plan::Plan};

/// Reading one Node by name costs the API server about as much as this many in a list.
const PRICE_BY_NAME: usize = 5;
const READS_AT_ONCE: usize = 8;

impl Leader {
    /// Whether a few reads by name bear the plan out, so that a Node that joins a large cluster
    /// costs no list. A deletion always needs one: only the whole list proves that no Node has a
    /// range.
    pub(crate) async fn confirms(&self, plan: &Plan, nodes: usize) -> Result<bool, Failure> {
        if !plan.delete.is_empty() || plan.create.len() * PRICE_BY_NAME > nodes {
            return Ok(false);
        }
        let owners = Vec::from_iter(plan.create.iter().map(|(_, node)| node.clone()));
        let verdicts = stream::iter(owners).map(|node| self.is_as_cached(node));
        verdicts.buffer_unordered(READS_AT_ONCE).try_all(async |is_so| is_so).await
    }

    /// A list of one, since the controller's role has no `get`.
    async fn is_as_cached(&self, cached: Arc<NodeView>) -> Result<bool, Failure> {
        let by_name = ListParams::default().fields(&format!("metadata.name={}", cached.name));
        let api: Api<Node> = Api::all(self.setup.context.client.clone());
        let live = api.list(&by_name).await?.items.first().map(NodeView::from);
        Ok(self.claim_alike(live.as_ref(), Some(&cached)))
    }

    pub(crate) async fn live_nodes(&self) -> Result<Arc<[Arc<NodeView>]>, Failure> {
        // Nearly all are as the cache has them, and need not be held twice.
        let view = |node: &Node| {
            let live = NodeView::from(node);
            let cached = self.setup.nodes.get(&live.name).map(|it| it.view);
            cached.filter(|it| **it == live).unwrap_or_else(|| Arc::new(live))
        };
        let (mut nodes, client) = (Vec::new(), self.setup.context.client.clone());
        list_live(client, ListParams::default(), |node| nodes.push(view(&node))).await?;
        Ok(nodes.into())
    }
}
