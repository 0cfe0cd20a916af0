//! Lingjun machines, which are no ECS instances. Their Nodes are only untainted, and removed.

use provider_sdk::{CloudError, ErrorKind, Instance, Lookup, NodeView};
use serde_json::json;

use crate::{
    api::{Api, Product},
    config::is_identifier,
};

const LABEL: &str = "alibabacloud.com/lingjun-worker";

pub(super) fn id(node: &NodeView) -> Option<&str> {
    let is_lingjun = node.labels.get(LABEL).is_some_and(|value| value == "true");
    let id = node.provider_id.as_deref().filter(|_| is_lingjun)?;
    Some(id.strip_prefix(super::SCHEME).unwrap_or(id)).filter(|id| is_identifier(id))
}

/// There is no call for many machines, so the cloud is asked only once the kubelet is silent.
pub(super) async fn lookup(api: &Api, node: &NodeView, id: &str) -> Result<Lookup, CloudError> {
    if node.unreachable && !exists(api, id).await? {
        return Ok(Lookup::Missing);
    }
    let mut instance = Instance::default();
    instance.provider_id = id.to_owned();
    Ok(Lookup::Found(instance))
}

pub(super) async fn exists(api: &Api, id: &str) -> Result<bool, CloudError> {
    match api.read(Product::Eflo, "DescribeNode", json!({"NodeId": id})).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        reply => reply.map(|_| true),
    }
}
