//! The defaults and allocations of a Service, in a dual-stack cluster whose first family is IPv4.

use std::{collections::BTreeSet, ops::RangeInclusive};

use serde_json::{Value, json};

use super::{
    Answer, Refusal,
    defaults::{each, omit_empty, or},
};
use crate::{items, text};

const NODE_PORTS: RangeInclusive<u64> = 30000..=32767;
/// The ports below are left to Services that name theirs.
const FIRST_ALLOCATED: u64 = 30086;

/// `old` is null for a new Service.
pub(super) fn complete<'a>(
    service: &mut Value,
    old: &Value,
    all: impl Iterator<Item = &'a Value>,
) -> Answer<()> {
    let others = all.filter(|it| it["metadata"]["uid"] != old["metadata"]["uid"]);
    let taken = others.flat_map(|it| node_ports(&it["spec"])).collect();
    let (spec, old) = (&mut service["spec"], &old["spec"]);
    fill_in(spec);
    drop_what_the_type_lacks(spec, old);
    keep_allocations(spec, old);
    if spec["type"] != "ExternalName" {
        allocate_addresses(spec);
    }
    allocate_ports(spec, old, taken)?;
    if spec["type"] != "LoadBalancer" {
        service["status"]["loadBalancer"] = json!({});
    }
    Ok(())
}

pub(super) fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || spec["type"] == "LoadBalancer"
}

fn has_health_port(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

fn node_ports(spec: &Value) -> impl Iterator<Item = u64> {
    let ports = items(&spec["ports"]).iter().map(|it| &it["nodePort"]);
    ports.chain([&spec["healthCheckNodePort"]]).filter_map(Value::as_u64)
}

fn fill_in(spec: &mut Value) {
    omit_empty(spec, &["clusterIP", "healthCheckNodePort", "loadBalancerIP"]);
    or(&mut spec["type"], "ClusterIP");
    or(&mut spec["sessionAffinity"], "None");
    match spec["sessionAffinity"] == "ClientIP" {
        true => or(&mut spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"], 10800),
        false => spec["sessionAffinityConfig"] = Value::Null,
    }
    for port in each(&mut spec["ports"]) {
        omit_empty(port, &["name", "nodePort", "targetPort"]);
        let number = port["port"].clone();
        or(&mut port["protocol"], "TCP");
        or(&mut port["targetPort"], number);
    }
    if has_node_ports(spec) || spec["externalIPs"].is_array() {
        or(&mut spec["externalTrafficPolicy"], "Cluster");
    }
    if spec["type"] != "ExternalName" {
        or(&mut spec["internalTrafficPolicy"], "Cluster");
    }
    if spec["type"] == "LoadBalancer" {
        or(&mut spec["allocateLoadBalancerNodePorts"], true);
    }
}

/// Only fields that the update leaves as they were are dropped. Validation refuses the others.
fn drop_what_the_type_lacks(spec: &mut Value, old: &Value) {
    let (is_balanced, has_addresses) =
        (spec["type"] == "LoadBalancer", spec["type"] != "ExternalName");
    let fields = [
        ("allocateLoadBalancerNodePorts", is_balanced),
        ("loadBalancerClass", is_balanced),
        ("healthCheckNodePort", has_health_port(spec)),
        ("externalTrafficPolicy", has_node_ports(spec) || spec["externalIPs"].is_array()),
        ("clusterIP", has_addresses),
        ("clusterIPs", has_addresses),
        ("ipFamilies", has_addresses),
        ("ipFamilyPolicy", has_addresses),
        ("internalTrafficPolicy", has_addresses),
    ];
    for (field, is_needed) in fields {
        if !is_needed && spec[field] == old[field] {
            spec[field] = Value::Null;
        }
    }
    if !has_node_ports(spec) && node_ports(spec).all(|it| node_ports(old).any(|own| own == it)) {
        each(&mut spec["ports"]).for_each(|it| it["nodePort"] = Value::Null);
    }
}

/// An update need not repeat what was allocated. A node port follows its port's name.
fn keep_allocations(spec: &mut Value, old: &Value) {
    if spec["type"] != "ExternalName" {
        for field in ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            or(&mut spec[field], old[field].clone());
        }
    }
    if has_health_port(spec) {
        or(&mut spec["healthCheckNodePort"], old["healthCheckNodePort"].clone());
    }
    if has_node_ports(spec) && spec["allocateLoadBalancerNodePorts"] != false {
        let named: BTreeSet<_> = node_ports(spec).collect();
        for port in each(&mut spec["ports"]) {
            let before = items(&old["ports"]).iter().find(|it| it["name"] == port["name"]);
            let before = before.and_then(|it| it["nodePort"].as_u64());
            or(&mut port["nodePort"], before.filter(|it| !named.contains(it)));
        }
    }
}

fn allocate_addresses(spec: &mut Value) {
    let mut families = items(&spec["ipFamilies"]).to_vec();
    let first = families.first().cloned().unwrap_or_else(|| "IPv4".into());
    or(&mut spec["ipFamilyPolicy"], "SingleStack");
    let second = json!(if first == "IPv4" { "IPv6" } else { "IPv4" });
    families = vec![first, second];
    families.truncate(if spec["ipFamilyPolicy"] == "SingleStack" { 1 } else { 2 });
    let mut addresses = items(&spec["clusterIPs"]).to_vec();
    if addresses.is_empty() {
        addresses.extend(spec["clusterIP"].as_str().map(Value::from));
    }
    if addresses.first().is_none_or(|it| it != "None") {
        let [high, low, ..] = *uuid::Uuid::new_v4().as_bytes();
        addresses.extend(families.iter().skip(addresses.len()).map(|it| match text(it) {
            "IPv4" => json!(format!("10.96.{high}.{low}")),
            _ => json!(format!("fd00:96::{:x}", u16::from_be_bytes([high, low]).max(1))),
        }));
        addresses.truncate(families.len());
    }
    spec["clusterIP"] = addresses.first().cloned().unwrap_or_default();
    (spec["clusterIPs"], spec["ipFamilies"]) = (addresses.into(), families.into());
}

fn allocate_ports(spec: &mut Value, old: &Value, mut taken: BTreeSet<u64>) -> Answer<()> {
    if let Some(port) = node_ports(spec).find(|it| taken.contains(it) || !NODE_PORTS.contains(it)) {
        let message = format!("nodePort: Invalid value: {port}: it is allocated or out of range");
        return Err(Refusal::invalid(message));
    }
    taken.extend(node_ports(spec).chain(node_ports(old)));
    // A real server picks at random, so a port that was given back is unlikely to come again.
    let count = NODE_PORTS.end() + 1 - FIRST_ALLOCATED;
    let start = uuid::Uuid::new_v4().as_u64_pair().1 % count;
    let candidates = (0..count).map(|it| FIRST_ALLOCATED + (start + it) % count);
    let mut free = candidates.filter(|it| !taken.contains(it));
    let mut next =
        || free.next().ok_or_else(|| Refusal::new(500, "InternalError", "range is full"));
    if has_node_ports(spec) && spec["allocateLoadBalancerNodePorts"] != false {
        let mut earlier: Vec<Value> = Vec::new();
        for port in each(&mut spec["ports"]) {
            // At creation, one port number gets one node port for all its protocols.
            let twin = earlier.iter().find(|it| old.is_null() && it["port"] == port["port"]);
            if port["nodePort"].is_null() {
                port["nodePort"] = match twin {
                    Some(twin) => twin["nodePort"].clone(),
                    None => next()?.into(),
                };
            }
            earlier.push(port.clone());
        }
    }
    if has_health_port(spec) && spec["healthCheckNodePort"].is_null() {
        spec["healthCheckNodePort"] = next()?.into();
    }
    Ok(())
}
