//! Holds the contract tier's API server to the real one: both get the same requests.

use anyhow::{Result, ensure};
use cloud_sim::digitalocean::DigitalOcean;
use e2e::{Cluster, Testbed, items, text};
use serde_json::{Value, json};

use crate::{checked::Checked, fixture::quick};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const INGRESSES: &str = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
const NODES: &str = "/api/v1/nodes";
const TIME: &str = "2030-01-01T00:00:00Z";
/// Each server makes up its own values for these.
const MADE_UP: [&str; 9] = [
    "clusterIP",
    "clusterIPs",
    "continue",
    "creationTimestamp",
    "deletionTimestamp",
    "healthCheckNodePort",
    "nodePort",
    "resourceVersion",
    "uid",
];
/// What the one in memory is known to leave out.
const LACKING: [&str; 4] = ["daemonEndpoints", "managedFields", "nodeInfo", "remainingItemCount"];

/// A method or a kind of patch, a path and a body.
type Request = (&'static str, String, Value);

fn services() -> Vec<Request> {
    let (web, status) = (format!("{SERVICES}/web"), format!("{SERVICES}/web/status"));
    let condition = |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": TIME});
    let conditions = |one| json!({"status": {"conditions": [one]}});
    let applied = |status| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "status": status});
    let publish = |ip| json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
    let (spec, metadata) = (|it| json!({"spec": it}), |it| json!({"metadata": it}));
    let ports = json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    let new = json!({"metadata": {"name": "web", "annotations": {}}, "spec": {"type": "LoadBalancer", "ports": ports}, "status": publish("192.0.2.9")["status"]});
    let apply = format!("{status}?fieldManager=one&force=true");
    let to_web = [
        ("merge", spec(json!({"externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP"}))),
        ("merge", spec(json!({"ports": [{"name": "a", "port": 80}, {"name": "c", "port": 81}]}))),
        ("merge", spec(json!({"ipFamilyPolicy": "PreferDualStack"}))),
        ("merge", spec(json!({"loadBalancerClass": "example.com/other"}))),
        ("merge", json!({"status": {"loadBalancer": null}})),
        ("merge", metadata(json!({"resourceVersion": "1", "labels": {"a": "b"}}))),
        ("merge", metadata(json!({"uid": "another", "labels": {"a": "b"}}))),
        ("merge", metadata(json!({"labels": {"a": "arn:with/slashes"}}))),
        ("merge", metadata(json!({"finalizers": ["example.com/a"]}))),
        ("json", json!([{"op": "add", "path": "/metadata/labels", "value": {"a": "b"}}])),
        ("json", json!([{"op": "test", "path": "/metadata/labels/a", "value": "c"}])),
        ("merge", spec(json!({"type": "NodePort"}))),
        ("merge", spec(json!({"type": "ClusterIP"}))),
        ("DELETE", json!({"preconditions": {"uid": "another"}})),
        ("DELETE", Value::Null),
        ("merge", metadata(json!({"finalizers": ["example.com/a", "example.com/b"]}))),
        ("merge", metadata(json!({"finalizers": []}))),
        ("GET", Value::Null),
    ];
    let first = [
        ("POST", SERVICES.into(), new.clone()),
        ("POST", SERVICES.into(), new),
        ("merge", status.clone(), publish("no address")),
        ("merge", status.clone(), publish("192.0.2.1")),
        ("merge", status.clone(), spec(json!({"sessionAffinity": "ClientIP"}))),
        ("strategic", status.clone(), conditions(condition("A", "First"))),
        ("strategic", status.clone(), conditions(condition("B", "First"))),
        ("strategic", status.clone(), conditions(condition("A", "Second"))),
        ("strategic", status.clone(), conditions(condition("A", ""))),
        ("strategic", status, conditions(json!({"type": "B", "$patch": "delete"}))),
        ("apply", apply.clone(), applied(json!({"conditions": [condition("C", "First")]}))),
        ("apply", apply.clone(), applied(publish("192.0.2.2")["status"].take())),
        ("apply", apply, applied(json!({}))),
    ];
    first.into_iter().chain(to_web.map(|(how, body)| (how, web.clone(), body))).collect()
}

fn other_kinds() -> Vec<Request> {
    let map = |name, data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"own": name}}, "data": data});
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let ingress = json!({"metadata": {"name": "site"}, "spec": {"rules": [{"host": "", "http": {"paths": paths}}]}});
    let node = json!({"metadata": {"name": "a"}, "spec": {"providerID": "x://1", "podCIDRs": ["172.20.1.0/24"]}});
    let (apply, site) = (format!("{MAPS}/a?fieldManager=one"), format!("{INGRESSES}/site"));
    vec![
        ("apply", apply.clone(), map("a", json!({"x": "1", "y": "2"}))),
        ("merge", format!("{MAPS}/a"), json!({"data": {"z": "3"}})),
        ("apply", apply, map("a", json!({"x": "4"}))),
        ("POST", format!("{MAPS}?dryRun=All"), map("b", json!({}))),
        ("POST", MAPS.into(), map("b", json!({}))),
        ("PUT", format!("{MAPS}/b"), map("b", json!({"x": "1"}))),
        ("PUT", format!("{MAPS}/c"), map("c", json!({}))),
        ("POST", "/api/v1/namespaces/missing/configmaps".into(), map("c", json!({}))),
        ("GET", format!("{MAPS}?limit=1"), Value::Null),
        ("GET", format!("{MAPS}?labelSelector=own+notin+(a,c),own"), Value::Null),
        ("GET", format!("{MAPS}?fieldSelector=metadata.name%3Da"), Value::Null),
        ("DELETE", format!("{MAPS}/b"), Value::Null),
        ("POST", INGRESSES.into(), ingress),
        ("merge", site.clone(), json!({"metadata": {"annotations": {"a": "b"}}})),
        ("merge", site.clone(), json!({"spec": {"ingressClassName": "other"}})),
        ("DELETE", site, Value::Null),
        ("POST", NODES.into(), node),
        ("merge", format!("{NODES}/a"), json!({"spec": {"providerID": "x://2"}})),
    ]
}

fn blur(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, _| !LACKING.contains(&key.as_str()));
        for (key, value) in fields {
            if MADE_UP.contains(&key.as_str()) {
                *value = items(value).len().into();
            }
            blur(value);
        }
    }
    value.as_array_mut().into_iter().flatten().for_each(blur);
}

/// The reply without what is made up, or the code and the reason of a refusal.
async fn outcome(cluster: &Cluster, (how, path, body): &Request) -> Result<Value> {
    let (method, content_type) = match *how {
        "merge" | "json" => ("PATCH", format!("application/{how}-patch+json")),
        "strategic" => ("PATCH", "application/strategic-merge-patch+json".into()),
        "apply" => ("PATCH", "application/apply-patch+yaml".into()),
        method => (method, "application/json".into()),
    };
    let mut reply = match cluster.send_as(&content_type, method, path, body).await {
        Ok(reply) => reply,
        Err(error) => match error.downcast()? {
            kube::Error::Api(status) => return Ok(json!([status.code, status.reason])),
            other => return Err(other.into()),
        },
    };
    if text(&reply["kind"]).ends_with("List") {
        let objects = items(&reply["items"]).iter();
        reply["items"] = objects.map(|it| it["metadata"]["name"].clone()).collect();
    }
    blur(&mut reply);
    Ok(reply)
}

#[tokio::test]
async fn the_api_server_in_memory_answers_as_the_real_one_does() -> Result<()> {
    let real = Checked::<DigitalOcean>::new(quick()).await?;
    let in_memory = Testbed::<DigitalOcean>::in_memory(quick()).await?;
    let mut differences = Vec::new();
    for request @ (how, path, body) in &[services(), other_kinds()].concat() {
        let wanted = outcome(&real.cluster, request).await?;
        let found = outcome(&in_memory.cluster, request).await?;
        if found != wanted {
            let fix = json_patch::diff(&found, &wanted);
            differences.push(format!("{how} {path} {body}\n    needs {fix}"));
        }
    }
    ensure!(differences.is_empty(), "\n{}", differences.join("\n"));
    Ok(())
}
