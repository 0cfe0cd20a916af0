//! What a real server adds to an object and leaves out of it.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::{items, text};

/// Maps that are left out when they are empty. An empty struct stays.
const MAPS: [&str; 4] = ["annotations", "data", "labels", "selector"];

/// Drops nulls, empty lists and empty maps, as Go's `omitempty` does.
pub(super) fn prune(value: &mut Value) {
    match value {
        Value::Array(all) => all.iter_mut().for_each(prune),
        Value::Object(fields) => fields.retain(|key, value| {
            prune(value);
            match value {
                Value::Null => false,
                Value::Array(all) => !all.is_empty() || key == "endpoints",
                Value::Object(all) => !all.is_empty() || !MAPS.contains(&key.as_str()),
                _ => true,
            }
        }),
        _ => {}
    }
}

pub(super) fn or(field: &mut Value, default: impl Into<Value>) {
    if field.is_null() {
        *field = default.into();
    }
}

pub(super) fn each(list: &mut Value) -> impl Iterator<Item = &mut Value> {
    list.as_array_mut().into_iter().flatten().filter(|it| it.is_object())
}

/// Drops these fields if they are empty or zero.
pub(super) fn omit_empty(object: &mut Value, fields: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|key, it| !(fields.contains(&key.as_str()) && (*it == "" || *it == 0)));
    }
}

pub(super) fn fill_in(resource: &str, object: &mut Value) {
    match resource {
        "services" => {
            or(&mut object["status"]["loadBalancer"], json!({}));
            for entry in each(&mut object["status"]["loadBalancer"]["ingress"]) {
                omit_empty(entry, &["ip", "hostname"]);
                if entry["ip"].is_string() {
                    or(&mut entry["ipMode"], "VIP");
                }
            }
        }
        "ingresses" => {
            or(&mut object["status"]["loadBalancer"], json!({}));
            each(&mut object["spec"]["rules"]).for_each(|it| omit_empty(it, &["host"]));
        }
        "nodes" => {
            or(&mut object["status"], json!({}));
            let spec = &mut object["spec"];
            omit_empty(spec, &["providerID", "podCIDR"]);
            let (first, all) = (spec["podCIDR"].clone(), items(&spec["podCIDRs"]).to_vec());
            match all.first() {
                Some(own) if first.is_null() || first == *own => spec["podCIDR"] = own.clone(),
                _ => spec["podCIDRs"] = first.as_str().into_iter().collect(),
            }
            each(&mut spec["taints"]).for_each(|it| omit_empty(it, &["value"]));
        }
        "endpointslices" => {
            or(&mut object["endpoints"], json!([]));
            for port in each(&mut object["ports"]) {
                or(&mut port["name"], "");
                or(&mut port["protocol"], "TCP");
            }
        }
        "secrets" => {
            or(&mut object["type"], "Opaque");
            for (key, plain) in object["stringData"].take().as_object().into_iter().flatten() {
                object["data"][key] = BASE64_STANDARD.encode(text(plain)).into();
            }
        }
        "pods" => or(&mut object["status"]["phase"], "Pending"),
        "namespaces" => {
            let metadata = &mut object["metadata"];
            metadata["labels"]["kubernetes.io/metadata.name"] = metadata["name"].clone();
            or(&mut object["status"]["phase"], "Active");
        }
        _ => {}
    }
}
