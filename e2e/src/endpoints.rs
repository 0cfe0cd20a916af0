//! Stands in for the EndpointSlice controller and the kubelets, which the cluster tier lacks.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Cluster, Kind, items, text};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

impl Cluster {
    /// Gives a Service these endpoints, in one EndpointSlice per address family and port.
    ///
    /// Each has an `ip` and a `node`, and may have `ready` (true unless said), `terminating`, the
    /// `port` that a named targetPort leads to, and a `pod`. That makes a Pod, which declares the
    /// readiness gate `gate` if `pod.gate` is true, and has `pod.containers_ready`. The Service
    /// need not exist yet.
    pub async fn set_endpoints(
        &self,
        service: &Value,
        endpoints: &Value,
        gate: &str,
    ) -> Result<()> {
        let name = text(&service["metadata"]["name"]);
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for endpoint in items(endpoints) {
            let (ready, terminating) =
                (endpoint["ready"] != false, endpoint["terminating"] == true);
            let mut entry = json!({
                "addresses": [endpoint["ip"]],
                "nodeName": endpoint["node"],
                "conditions": {"ready": ready, "serving": ready, "terminating": terminating},
            });
            if !endpoint["pod"].is_null() {
                let pod = self.put_pod(name, endpoint, gate).await?["metadata"].take();
                entry["targetRef"] = json!({"kind": "Pod", "namespace": pod["namespace"], "name": pod["name"], "uid": pod["uid"]});
            }
            let family = if text(&endpoint["ip"]).contains(':') { "IPv6" } else { "IPv4" };
            slices.entry((family, endpoint["port"].as_u64())).or_default().push(entry);
        }
        let mut stale = self.list(Kind::EndpointSlice).await?;
        stale.retain(|it| it["metadata"]["labels"][SERVICE_LABEL] == name);
        for ((family, port), endpoints) in slices {
            let own = format!("{name}-{}-{}", family.to_lowercase(), port.unwrap_or_default());
            let ports = items(&service["spec"]["ports"]).iter().filter_map(|it| {
                let port = it["targetPort"].as_u64().or(port)?;
                Some(json!({"name": text(&it["name"]), "protocol": it["protocol"], "port": port}))
            });
            let slice = json!({
                "metadata": {"name": own, "labels": {SERVICE_LABEL: name}},
                "addressType": family,
                "endpoints": endpoints,
                "ports": ports.collect::<Value>(),
            });
            match stale.extract_if(.., |it| it["metadata"]["name"] == own).next() {
                Some(_) => self.patch(Kind::EndpointSlice, &own, slice).await?,
                None => self.create(Kind::EndpointSlice, &slice).await?,
            };
        }
        for slice in stale {
            self.delete(Kind::EndpointSlice, text(&slice["metadata"]["name"])).await?;
        }
        Ok(())
    }

    async fn put_pod(&self, service: &str, endpoint: &Value, gate: &str) -> Result<Value> {
        let name = pod_name(service, text(&endpoint["ip"]));
        let pod = match self.has(Kind::Pod, &name).await? {
            true => self.get(Kind::Pod, &name).await?,
            false => {
                let gates =
                    (endpoint["pod"]["gate"] == true).then(|| json!([{"conditionType": gate}]));
                let containers = json!([{"name": "app", "image": "app"}]);
                let pod = json!({
                    "metadata": {"name": name, "labels": {"app": service}},
                    "spec": {"nodeName": endpoint["node"], "containers": containers, "readinessGates": gates},
                });
                self.create(Kind::Pod, &pod).await?
            }
        };
        let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }});
        let mut conditions = vec![
            condition("ContainersReady", endpoint["pod"]["containers_ready"] != false),
            condition("Ready", endpoint["ready"] != false),
        ];
        conditions.extend(
            items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == gate).cloned(),
        );
        let status = json!({"phase": "Running", "podIP": endpoint["ip"], "podIPs": [{"ip": endpoint["ip"]}], "conditions": conditions});
        self.patch(Kind::Pod, &format!("{name}/status"), json!({"status": status})).await
    }
}

/// Such as `web-10-0-1-11`.
pub fn pod_name(service: &str, ip: &str) -> String {
    format!("{service}-{}", ip.replace(['.', ':'], "-"))
}
