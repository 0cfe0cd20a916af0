//! Writes to one Node.

use controller_kit::{Cached, Failure};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use provider_sdk::{NodeAddress, NodeView};
use serde_json::{Map, Value, json};

use crate::NodeController;

impl NodeController {
    fn api(&self) -> Api<Node> {
        Api::all(self.context.client.clone())
    }

    /// Writes the labels, provider ID and taints in which `next` differs, all or none.
    pub(crate) async fn write(
        &self,
        node: &mut Cached<NodeView>,
        next: &NodeView,
    ) -> Result<(), Failure> {
        if *node.view == *next {
            return Ok(());
        }
        let changed =
            next.labels.iter().filter(|(key, value)| node.view.labels.get(*key) != Some(value));
        let labels: Map<_, _> = changed.map(|(key, value)| (key.clone(), json!(value))).collect();
        // Taints are one list, so the version is what keeps us from dropping a new one.
        let patch = json!({
            "metadata": {"resourceVersion": node.version, "labels": labels},
            "spec": {"providerID": next.provider_id, "taints": next.taints},
        });
        let written =
            self.api().patch(&next.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        *node = self.nodes.absorb(&written);
        Ok(())
    }

    /// Replaces the whole list: a strategic merge cannot tell two addresses of one type apart.
    pub(crate) async fn write_addresses(
        &self,
        node: &mut Cached<NodeView>,
        addresses: &[NodeAddress],
    ) -> Result<(), Failure> {
        if node.view.addresses == addresses {
            return Ok(());
        }
        let addresses: Vec<Value> = addresses
            .iter()
            .map(|it| json!({"type": it.kind.as_str(), "address": it.address}))
            .collect();
        let patch = json!({"metadata": {"resourceVersion": node.version}, "status": {"addresses": addresses}});
        let written = self
            .api()
            .patch_status(&node.view.name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        *node = self.nodes.absorb(&written);
        Ok(())
    }

    /// Deletes the Node if the API server still has it as we do: the same one, and not Ready.
    pub(crate) async fn delete(&self, node: &NodeView) -> Result<(), Failure> {
        let live = self.api().get(&node.name).await?;
        let now = NodeView::from(&live);
        if now.uid != node.uid || !self.may_delete(&now) {
            return Err(Failure::Stale);
        }
        let unchanged = Preconditions {
            uid: live.metadata.uid,
            resource_version: live.metadata.resource_version,
        };
        self.api().delete(&node.name, &DeleteParams::default().preconditions(unchanged)).await?;
        Ok(())
    }
}
