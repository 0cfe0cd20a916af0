//! The objects that ask for a load balancer, in the variants that the sweeps go through.

use e2e::{Kind, ingress};
use serde_json::{Value, json};

/// Stands in a manifest for the ID of the user's load balancer.
pub(super) const REUSED: &str = "$REUSED";

/// One kind of load balancer. Its lists hold annotations as `key=value`.
///
/// A cloud may keep a setting whose annotation is removed, so both sides of a choice name the same
/// keys. An object then says all that its load balancer should be, whatever it said before.
pub(super) struct Product {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) class: Option<&'static str>,
    /// For keys without a slash.
    pub(super) prefix: &'static str,
    pub(super) always: &'static [&'static str],
    pub(super) settings: [&'static [&'static str]; 2],
    /// A change of these needs another load balancer.
    pub(super) fixed: [&'static [&'static str]; 2],
    /// For Nodes as backends, and for pods.
    pub(super) backends: [&'static [&'static str]; 2],
    pub(super) invalid: &'static str,
    pub(super) reusing: &'static [&'static str],
    pub(super) has_source_ranges: bool,
    /// Only the console can let it be replaced.
    pub(super) is_protected: bool,
}

/// What a user wants of a product.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Desired {
    /// Which of the [`PORTS`] or [`PATHS`].
    pub(super) ports: usize,
    pub(super) settings: bool,
    pub(super) fixed: bool,
    pub(super) to_pods: bool,
    pub(super) is_local: bool,
    /// Which of the [`RANGES`].
    pub(super) ranges: usize,
    pub(super) is_invalid: bool,
    pub(super) is_reusing: bool,
    pub(super) is_retained: bool,
    /// A Service is of type NodePort, and an Ingress of another class.
    pub(super) is_withdrawn: bool,
}

pub(super) const PORTS: [&[u16]; 3] = [&[80, 81], &[81, 82], &[83]];
const PATHS: [&[&str]; 3] = [
    &["a.example.com/ Prefix app", "a.example.com/api Prefix api"],
    &["a.example.com/ Prefix api", "b.example.com/x Exact api"],
    &["/ Prefix app"],
];
pub(super) const RANGES: [&[&str]; 3] =
    [&["192.0.2.0/24", "198.51.100.0/24"], &["198.51.100.0/24", "203.0.113.0/24"], &[]];

impl Product {
    /// The object as a merge patch, which turns every other variant into this one.
    pub(super) fn manifest(&self, name: &str, desired: Desired) -> Value {
        let own = [
            self.settings[usize::from(desired.settings)],
            self.fixed[usize::from(desired.fixed)],
            self.backends[usize::from(desired.to_pods)],
            self.always,
        ];
        let mut annotations = json!({"hawser/retain": desired.is_retained.then_some("true")});
        let mut add = |pair: &str, is_wanted: bool| {
            let (key, value) = pair.split_once('=').unwrap();
            let key = format!("{}{key}", if key.contains('/') { "" } else { self.prefix });
            annotations[key] = json!(is_wanted.then(|| value.replace("$NAME", name)));
        };
        add(self.invalid, desired.is_invalid);
        own.concat().into_iter().for_each(|it| add(it, true));
        self.reusing.iter().filter(|_| desired.is_reusing).for_each(|it| add(it, true));
        let spec = match self.kind {
            Kind::Ingress => json!({
                "ingressClassName": if desired.is_withdrawn { "other" } else { "clb" },
                "rules": ingress::rules(PATHS[desired.ports]),
            }),
            _ => self.service_spec(desired),
        };
        json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec})
    }

    fn service_spec(&self, desired: Desired) -> Value {
        let has_ranges = self.has_source_ranges && !desired.is_withdrawn && !desired.is_reusing;
        json!({
            "type": if desired.is_withdrawn { "NodePort" } else { "LoadBalancer" },
            "loadBalancerClass": self.class.filter(|_| !desired.is_withdrawn),
            "loadBalancerSourceRanges": has_ranges.then_some(RANGES[desired.ranges]),
            "externalTrafficPolicy": if desired.is_local { "Local" } else { "Cluster" },
            "ports": ports(PORTS[desired.ports]),
        })
    }

    pub(super) fn controller(&self) -> &'static str {
        if matches!(self.kind, Kind::Ingress) { "ingress-controller" } else { "lb-controller" }
    }

    /// The Services whose pods are behind the object of this name.
    pub(super) fn fronted(&self, name: &'static str) -> Vec<&'static str> {
        if matches!(self.kind, Kind::Ingress) { vec!["app", "api"] } else { vec![name] }
    }
}

pub(super) fn ports(numbers: &[u16]) -> Value {
    numbers
        .iter()
        .map(|it| json!({"name": format!("p{it}"), "port": it, "targetPort": 8080}))
        .collect()
}

pub(super) fn node_port_service(name: &str, numbers: &[u16]) -> Value {
    json!({"metadata": {"name": name}, "spec": {"type": "NodePort", "ports": ports(numbers)}})
}
