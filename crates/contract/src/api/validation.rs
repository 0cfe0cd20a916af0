//! The checks of a real server that a controller's write, or a test's edit, is likely to meet.

use std::net::IpAddr;

use serde_json::Value;

use super::{Answer, Refusal, services::has_node_ports};
use crate::{items, text};

const ANNOTATION_BYTES: usize = 256 << 10;

fn require(holds: bool, field: &str, rule: &str) -> Answer<()> {
    if holds { Ok(()) } else { Err(Refusal::invalid(format!("{field}: {rule}"))) }
}

pub(super) fn check_shape(object: &Value) -> Answer<()> {
    let is_map = |part| object[part].is_object() || object[part].is_null();
    match object.is_object() && ["metadata", "spec", "status"].into_iter().all(is_map) {
        true => Ok(()),
        false => Err(Refusal::bad_request("the body is not an object of this kind")),
    }
}

/// `old` is null for a new object.
pub(super) fn check(resource: &str, object: &Value, old: &Value) -> Answer<()> {
    metadata(&object["metadata"], &old["metadata"])?;
    let is_kept =
        |pointer| old.pointer(pointer).is_none_or(|it| object.pointer(pointer) == Some(it));
    match resource {
        "services" => service(object, &old["spec"]),
        "ingresses" => addresses(object),
        "nodes" => ["/spec/providerID", "/spec/podCIDRs"]
            .into_iter()
            .try_for_each(|it| require(is_kept(it), it, "may only be set once")),
        _ => Ok(()),
    }
}

fn pairs(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn is_label_value(value: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric();
    value.len() <= 63
        && value.chars().all(|it| is_plain(it) || "-_.".contains(it))
        && value.trim_matches(|it| !is_plain(it)) == value
}

fn is_qualified_name(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("", key));
    prefix.len() <= 253 && !name.is_empty() && is_label_value(name)
}

fn metadata(new: &Value, old: &Value) -> Answer<()> {
    let name = text(&new["name"]);
    require((1..=253).contains(&name.len()), "metadata.name", "must have 1 to 253 characters")?;
    for (key, value) in pairs(&new["labels"]) {
        let is_valid = is_qualified_name(key) && value.as_str().is_some_and(is_label_value);
        require(is_valid, "metadata.labels", key)?;
    }
    let mut size = 0;
    for (key, value) in pairs(&new["annotations"]) {
        require(is_qualified_name(key) && value.is_string(), "metadata.annotations", key)?;
        size += key.len() + text(value).len();
    }
    require(size <= ANNOTATION_BYTES, "metadata.annotations", "Too long")?;
    let is_added = |it| !items(&old["finalizers"]).contains(it);
    require(
        old["deletionTimestamp"].is_null() || !items(&new["finalizers"]).iter().any(is_added),
        "metadata.finalizers",
        "no new finalizers can be added if the object is being deleted",
    )
}

fn service(service: &Value, old: &Value) -> Answer<()> {
    let (spec, status) = (&service["spec"], &service["status"]);
    let is_balanced = spec["type"] == "LoadBalancer";
    for field in ["loadBalancerClass", "loadBalancerSourceRanges", "allocateLoadBalancerNodePorts"]
    {
        require(is_balanced || spec[field].is_null(), field, "needs the type LoadBalancer")?;
    }
    let keeps_class = spec["loadBalancerClass"] == old["loadBalancerClass"];
    let stays_balanced = is_balanced && old["type"] == "LoadBalancer";
    require(keeps_class || !stays_balanced, "loadBalancerClass", "may not change once set")?;
    let names_node_port = items(&spec["ports"]).iter().any(|it| !it["nodePort"].is_null());
    require(
        has_node_ports(spec) || !names_node_port,
        "nodePort",
        "may not be used with this type",
    )?;
    let is_published = !status["loadBalancer"]["ingress"].is_null();
    require(is_balanced || !is_published, "status.loadBalancer", "needs the type LoadBalancer")?;
    addresses(service)
}

fn addresses(object: &Value) -> Answer<()> {
    let is_ip = |it: &Value| text(it).parse::<IpAddr>().is_ok();
    items(&object["status"]["loadBalancer"]["ingress"]).iter().try_for_each(|entry| {
        require(entry["ip"].is_null() || is_ip(&entry["ip"]), "ip", "must be an IP address")?;
        require(!is_ip(&entry["hostname"]), "hostname", "must be a DNS name")?;
        require(entry["ipMode"].is_null() || entry["ip"].is_string(), "ipMode", "needs an ip")
    })
}
