//! Every Service annotation that this provider reads. The keys are the vendor's.

mod backends;
mod health;
mod instance;
mod listeners;

use std::collections::BTreeMap;

pub(crate) use backends::*;
pub(crate) use health::*;
pub(crate) use instance::*;
pub(crate) use listeners::*;
use provider_sdk::annotations::{Annotation, Syntax};

const PREFIX: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-";
const LEGACY_PREFIX: &str = "service.beta.kubernetes.io/alicloud-loadbalancer-";
/// An unknown key with one of these beginnings was meant for us.
pub(crate) const PREFIXES: &[&str] = &[PREFIX, LEGACY_PREFIX];
const SWITCH: &[&str] = &["on", "off"];

/// To the vendor's CCM, an empty value is no value.
const fn declare(key: &'static str, syntax: Syntax, help: &'static str) -> Annotation {
    Annotation::new(key, syntax, help).may_be_empty()
}

/// The annotations with each legacy key under its modern name, unless that is set too.
pub(crate) fn modernised(typed: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut modern = typed.clone();
    for (key, value) in typed {
        if let Some(suffix) =
            key.strip_prefix(LEGACY_PREFIX).filter(|it| !["type", "tunnel-type"].contains(it))
        {
            modern.remove(key);
            modern.entry(format!("{PREFIX}{suffix}")).or_insert_with(|| value.clone());
        }
    }
    modern
}

/// A key as the user typed it.
pub(crate) fn as_typed(key: &str, typed: &BTreeMap<String, String>) -> String {
    let legacy = key.replacen(PREFIX, LEGACY_PREFIX, 1);
    if !typed.contains_key(key) && typed.contains_key(&legacy) { legacy } else { key.to_owned() }
}

/// The whole table, in the order of the reference page.
pub const ANNOTATIONS: &[Annotation] = &[
    ID,
    OVERRIDE,
    NAME,
    ADDRESS_TYPE,
    IP_VERSION,
    RESOURCE_GROUP,
    TAGS,
    PRESERVE,
    VSWITCH,
    IP,
    NETWORK_TYPE,
    MASTER_ZONE,
    SLAVE_ZONE,
    INSTANCE_CHARGE_TYPE,
    SPEC,
    CHARGE_TYPE,
    BANDWIDTH,
    DELETE_PROTECTION,
    MODIFICATION_PROTECTION,
    EXTERNAL_IP_TYPE,
    HOSTNAME,
    ZONE_MAPS,
    IPV6_ADDRESS_TYPE,
    SECURITY_GROUPS,
    BANDWIDTH_PACKAGE,
    CROSS_ZONE,
    TYPE,
    TUNNEL_TYPE,
    CLASS,
    PROTOCOL_PORT,
    PORT_RANGE,
    FORWARD_PORT,
    SCHEDULER,
    CERTIFICATE,
    EXTRA_CERTIFICATES,
    DOMAIN_EXTENSIONS,
    TLS_POLICY,
    CA_ENABLED,
    CA_CERTIFICATES,
    ALPN,
    ALPN_POLICY,
    HTTP2,
    IDLE_TIMEOUT,
    REQUEST_TIMEOUT,
    PERSISTENCE_TIMEOUT,
    ESTABLISHED_TIMEOUT,
    PROXY_PROTOCOL,
    PPV2_ENDPOINT,
    PPV2_ENDPOINT_SERVICE,
    PPV2_VPC,
    CPS,
    DRAIN,
    DRAIN_TIMEOUT,
    ACL_STATUS,
    ACL_TYPE,
    ACLS,
    FORWARDED_PROTO,
    FORWARDED_PORT,
    FORWARDED_CLIENT_PORT,
    STICKY,
    STICKY_TYPE,
    COOKIE_TIMEOUT,
    COOKIE,
    HEALTH_FLAG,
    HEALTH_SWITCH,
    HEALTH_TYPE,
    HEALTH_URI,
    HEALTH_DOMAIN,
    HEALTH_CODES,
    HEALTH_METHOD,
    HEALTH_PORT,
    HEALTH_CONNECT_TIMEOUT,
    HEALTH_TIMEOUT,
    HEALTH_INTERVAL,
    HEALTHY_AFTER,
    UNHEALTHY_AFTER,
    BACKEND_TYPE,
    BACKEND_LABEL,
    REMOVE_CORDONED,
    BACKEND_IP_VERSION,
    USER_GROUPS,
    WEIGHT,
    DEFAULT_WEIGHT,
    KEEP_WEIGHTS,
    PRESERVE_CLIENT_IP,
    GROUP_TYPE,
];
