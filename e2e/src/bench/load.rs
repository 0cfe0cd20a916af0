//! Putting many objects into a cluster, and seeing at once when they have all been served.

use std::{collections::HashSet, ops::RangeInclusive, time::Duration};

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use http::Request;
use serde_json::{Value, json};

use super::Venue;
use crate::{Cluster, Kind, items, text};

const CONNECTIONS: usize = 8;
/// Only bounds how long a failure takes to show.
pub(super) const PATIENCE: Duration = Duration::from_secs(300);

impl Cluster {
    pub async fn create_all(&self, kind: Kind, objects: &[Value]) -> Result<()> {
        let creations = objects.iter().map(|object| self.create(kind, object));
        stream::iter(creations).buffer_unordered(CONNECTIONS).try_for_each(async |_| Ok(())).await
    }

    /// Returns when `count` objects have been seen in a state that `is_done` accepts.
    pub async fn watch_until(
        &self,
        kind: Kind,
        count: usize,
        is_done: impl Fn(&Value) -> bool,
    ) -> Result<()> {
        let mut done = HashSet::new();
        let watching = async {
            // The API server ends a watch that falls behind, and the next starts with every object.
            while done.len() < count {
                let path = format!("{}?watch=true&resourceVersion=0", self.path(kind));
                let request = Request::get(path).body(Vec::new())?;
                let mut lines = Box::pin(self.client().request_stream(request).await?.lines());
                while done.len() < count
                    && let Some(Ok(line)) = lines.next().await
                {
                    let object = serde_json::from_str::<Value>(&line)?["object"].take();
                    if is_done(&object) {
                        done.insert(text(&object["metadata"]["name"]).to_owned());
                    }
                }
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(PATIENCE, watching).await;
        outcome.with_context(|| format!("only {} of {count} {kind:?}s got there", done.len()))?
    }
}

pub(super) fn services<C: Venue>(numbers: RangeInclusive<u16>) -> Vec<Value> {
    let service = |number| {
        let name = format!("web-{number}");
        let spec = json!({"type": "LoadBalancer", "selector": {"app": name}, "ports": C::ports()});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    numbers.map(service).collect()
}

/// Services of Alibaba Cloud whose backends are their pods.
pub(super) fn leading_to_pods(mut services: Vec<Value>) -> Vec<Value> {
    for service in &mut services {
        service["metadata"]["annotations"] =
            json!({"service.beta.kubernetes.io/backend-type": "eni"});
    }
    services
}

pub(super) fn has_address(service: &Value) -> bool {
    !items(&service["status"]["loadBalancer"]["ingress"]).is_empty()
}

pub(super) fn is_initialized(node: &Value) -> bool {
    let mut taints = items(&node["spec"]["taints"]).iter();
    !taints.any(|it| text(&it["key"]).ends_with("/uninitialized"))
        && !items(&node["status"]["addresses"]).is_empty()
}
