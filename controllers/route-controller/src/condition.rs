//! The NetworkUnavailable condition, in upstream's words. No other controller writes it.

use std::sync::Arc;

use controller_kit::{Cached, Failure, Next, Work};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use provider_sdk::NodeView;
use serde_json::json;

use crate::{leader::Leader, memory::Routing};

pub(crate) struct Condition {
    pub(crate) is_unavailable: bool,
    pub(crate) reason: &'static str,
    message: &'static str,
}

const ROUTED: Condition = Condition {
    is_unavailable: false,
    reason: "RouteCreated",
    message: "every route table leads the Node's pod CIDRs to it",
};
const UNROUTED: Condition = Condition {
    is_unavailable: true,
    reason: "NoRouteCreated",
    message: "a route is missing, or there is no pod CIDR yet; see the Node's Events",
};

pub(crate) fn in_table(table: &str, text: &str) -> String {
    format!("route table {table}: {text}")
}

impl Leader {
    pub(crate) fn needs_report(&self, node: &NodeView) -> bool {
        self.correction(node).is_some()
    }

    /// The condition to write, if the Node has another.
    pub(crate) fn correction(&self, node: &NodeView) -> Option<Condition> {
        self.setup.routes.next_hop(node)?;
        let present = node.network_unavailable.as_ref();
        let wanted = match self.memory.lock().routing(node) {
            _ if node.pod_cidrs.is_empty() => present.is_none().then_some(UNROUTED)?,
            Routing::Routed => ROUTED,
            Routing::Unrouted => UNROUTED,
            // An outage must not close Nodes that were open, but a new one has to wait.
            Routing::Unknown(_) if present.is_none() => UNROUTED,
            Routing::Unknown(_) | Routing::Undecided => return None,
        };
        let is_said = present.is_some_and(|(is_unavailable, reason)| {
            *is_unavailable == wanted.is_unavailable && reason == wanted.reason
        });
        (!is_said).then_some(wanted)
    }

    pub(crate) async fn report(self: Arc<Self>, work: Work) -> Next {
        let Some(node) = self.setup.nodes.get(&work.key) else { return Next::Idle };
        let Some(condition) = self.correction(&node.view) else { return Next::Idle };
        self.tell_if_waiting(&node.view);
        match self.write(&node, &condition).await {
            // The tables may have changed during the write, and its echo wakes nobody.
            Ok(written) if self.needs_report(&written) => Next::Pending(Default::default()),
            Ok(_) => Next::Done,
            Err(failure) => failure.retry(),
        }
    }

    pub(crate) fn tell_if_waiting(&self, node: &NodeView) {
        let is_waiting = !matches!(node.network_unavailable, Some((false, _)))
            && !node.pod_cidrs.is_empty()
            && self.setup.routes.next_hop(node).is_some();
        let routing = self.memory.lock().routing(node);
        if let (true, Routing::Unknown(why)) = (is_waiting, routing) {
            self.tell_why_unrouted(node, &why);
        }
    }

    pub(crate) fn tell_why_unrouted(&self, node: &NodeView, why: &str) {
        self.setup.context.events.lasting_warning(node, "FailedToCreateRoute", why);
    }

    async fn write(
        &self,
        node: &Cached<NodeView>,
        wanted: &Condition,
    ) -> Result<Arc<NodeView>, Failure> {
        let now = Time(provider_sdk::now());
        let mut condition = json!({
            "type": "NetworkUnavailable",
            "status": if wanted.is_unavailable { "True" } else { "False" },
            "reason": wanted.reason,
            "message": wanted.message,
            "lastHeartbeatTime": now,
        });
        let present = node.view.network_unavailable.as_ref();
        let is_transition = present.is_none_or(|(status, _)| *status != wanted.is_unavailable);
        if let (true, Some(fields)) = (is_transition, condition.as_object_mut()) {
            fields.insert("lastTransitionTime".into(), json!(now));
        }
        // A strategic merge keeps the kubelet's conditions. The version keeps the write from
        // landing on a namesake, and its reply from hiding somebody else's change.
        let patch = Patch::Strategic(json!({
            "metadata": {"resourceVersion": node.version},
            "status": {"conditions": [condition]},
        }));
        let api: Api<Node> = Api::all(self.setup.context.client.clone());
        let written = api.patch_status(&node.view.name, &PatchParams::default(), &patch).await?;
        Ok(self.setup.nodes.absorb(&written).view)
    }
}
