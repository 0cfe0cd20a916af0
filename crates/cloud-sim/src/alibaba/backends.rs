//! What the members of CLB's and NLB's groups have in common.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{
    account::Account,
    document::{items, merged, text},
};

/// A member with the fields that it lacks filled in.
pub(super) fn filled(server: &Value) -> Value {
    let own_address = if server["ServerType"] == "Ip" { text(&server["ServerId"]) } else { "" };
    merged(json!({"ServerIp": own_address, "Port": 0, "Weight": 100, "Description": ""}), server)
}

/// Whether two entries mean one member. An entry without an address means the primary one.
pub(super) fn is_same(one: &Value, other: &Value) -> bool {
    let port = |server: &Value| server["Port"].as_u64().unwrap_or_default();
    let (ip, other_ip) = (text(&one["ServerIp"]), text(&other["ServerIp"]));
    one["ServerId"] == other["ServerId"]
        && port(one) == port(other)
        && (ip == other_ip || ip.is_empty() || other_ip.is_empty())
}

/// `members` and those of `added` that are not yet among them.
pub(super) fn joined(members: &Value, added: &[Value]) -> Vec<Value> {
    let mut all = items(members).to_vec();
    for server in added {
        if !all.iter().any(|it| is_same(it, server)) {
            all.push(filled(server));
        }
    }
    all
}

/// Where traffic for a member goes.
pub(super) fn address(account: &Account, server: &Value) -> Option<IpAddr> {
    let id = text(&server["ServerId"]);
    let primary = || match account.instances.get(id) {
        Some(instance) => Some(&instance["PrivateIp"]),
        None => account.pod_enis.get(id)?.get(0),
    };
    text(&server["ServerIp"]).parse().ok().or_else(|| text(primary()?).parse().ok())
}
