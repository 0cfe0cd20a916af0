//! What the Services need opened, and the cloud's form of a rule.

use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::{IpNet, Ipv4Net};
use provider_sdk::{
    Backends, Exposed, Ingress, Problem, Protocol, ServiceKind, ServiceProblem, ServiceView,
    annotations::Reader,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{annotations::ACL_STATUS, balancers::desire};

/// The lowest, so that any drop rule of the operator's wins.
const PRIORITY: u32 = 100;
const EVERYONE: IpNet = range([0, 0, 0, 0], 0);
/// Health checks, and what HTTP and HTTPS listeners forward, come from here.
const CLB: IpNet = range([100, 64, 0, 0], 10);
const PRIVATE: [IpNet; 3] =
    [range([10, 0, 0, 0], 8), range([172, 16, 0, 0], 12), range([192, 168, 0, 0], 16)];
/// A UDP health check starts with a ping.
const PING: Opening = Opening { port: None, source: CLB };

const fn range(address: [u8; 4], length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(address), length))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Opening {
    /// `None` is ICMP.
    port: Option<(Protocol, u16)>,
    source: IpNet,
}

#[derive(Default, Hash)]
pub(crate) struct Openings {
    pub(super) wanted: BTreeSet<Opening>,
    /// The ports of invalid Services. Their load balancers serve on as they were, and so do their rules.
    kept: BTreeSet<Option<(Protocol, u16)>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Permission {
    protocol: String,
    port_start: i32,
    port_end: i32,
    cidr_ip: String,
    source_group_id: String,
    prefix_list_id: String,
    policy: String,
    priority: u32,
    pub(super) description: String,
}

impl Openings {
    pub(super) fn of(services: &[Exposed<ServiceView>]) -> (Self, Vec<ServiceProblem>) {
        let (mut openings, mut problems) = (Self::default(), Vec::new());
        for exposed in services.iter().filter(|it| it.object.kind != ServiceKind::Internal) {
            let service = &exposed.object;
            let mut reader = Reader::new(&service.annotations);
            // A class is ours only if an lb-controller of ours has taken the Service on.
            let is_served = service.class.is_none() || !exposed.balancers.is_empty();
            match service.kind {
                _ if !reader.is_firewall_managed() => {}
                ServiceKind::NodePort => {
                    ports(service).for_each(|(_, port)| openings.open(port, [EVERYONE]))
                }
                _ if is_served => openings.add_balanced(service, &mut reader),
                _ => {}
            }
            problems.extend(reader.into_problems().into_iter().map(|it| (service.clone(), it)));
        }
        (openings, problems)
    }

    pub(super) fn keeps(&self, permission: &Permission) -> bool {
        permission.opening().is_some_and(|it| self.kept.contains(&it.port))
    }

    fn open(&mut self, port: (Protocol, u16), sources: impl IntoIterator<Item = IpNet>) {
        self.wanted.extend(sources.into_iter().map(|source| Opening { port: Some(port), source }));
    }

    /// TCP and UDP listeners keep the client's address, so the Nodes must let the same clients in.
    fn add_balanced(&mut self, service: &ServiceView, reader: &mut Reader<'_>) {
        let Some(spec) = desire(service, Backends::new(&[], &[])).0.spec else {
            for (_, port) in ports(service) {
                self.kept.insert(Some(port));
                self.kept.extend((port.0 == Protocol::Udp).then_some(PING.port));
            }
            return;
        };
        let is_public =
            |it: &Ingress| matches!(it, Ingress::Ip(IpAddr::V4(ip), _) if !ip.is_private());
        // Until an edit of the type is carried out, the narrower of the two holds.
        let asks_for_private = spec.instance.is_private && spec.instance.reused.is_none();
        let is_private =
            asks_for_private || !(service.awaits_balancer || service.ingress.iter().any(is_public));
        let clients = match &spec.ranges {
            _ if reader.choice(&ACL_STATUS) == Some("on") => None,
            Some(ranges) => Some(Vec::from_iter(ranges.iter().copied())),
            None => Some(if is_private { PRIVATE.into() } else { vec![EVERYONE] }),
        };
        for (number, port) in ports(service).filter(|_| !spec.is_direct) {
            let is_proxied = port.0 == Protocol::Tcp
                && spec
                    .listeners
                    .iter()
                    .any(|it| it.port == number && it.protocol.starts_with("HTTP"));
            self.open(port, [CLB]);
            self.wanted.extend((port.0 == Protocol::Udp).then_some(PING));
            match &clients {
                _ if is_proxied => {}
                Some(clients) => self.open(port, clients.iter().copied()),
                None => {
                    let message = "the firewall cannot follow these lists; open the NodePorts to their clients yourself";
                    reader.report(Problem::warning(ACL_STATUS.key, message));
                }
            }
        }
    }
}

/// Each port's number, with its protocol and NodePort.
fn ports(service: &ServiceView) -> impl Iterator<Item = (u16, (Protocol, u16))> {
    let usable = service.ports.iter().filter(|port| port.protocol != Protocol::Sctp);
    usable.filter_map(|it| Some((it.port, (it.protocol, it.node_port?))))
}

impl Opening {
    pub(super) fn permission(&self, mark: &str) -> Permission {
        let (protocol, port) =
            self.port.map_or(("icmp".into(), -1), |(it, port)| (it.to_string(), port.into()));
        Permission {
            protocol,
            port_start: port,
            port_end: port,
            cidr_ip: self.source.to_string(),
            policy: "accept".into(),
            priority: PRIORITY,
            description: mark.into(),
            ..Permission::default()
        }
    }
}

impl Permission {
    /// What it opens, if it is exactly a rule that we would make.
    pub(super) fn opening(&self) -> Option<Opening> {
        let number =
            || u16::try_from(self.port_start).ok().filter(|_| self.port_start == self.port_end);
        let port = match self.protocol.as_str() {
            "tcp" => Some((Protocol::Tcp, number()?)),
            "udp" => Some((Protocol::Udp, number()?)),
            "icmp" => None,
            _ => return None,
        };
        // The cloud can show a /32 as a bare address.
        let source = self
            .cidr_ip
            .parse()
            .or_else(|_| self.cidr_ip.parse::<IpAddr>().map(IpNet::from))
            .ok()?;
        (self.policy == "accept" && self.priority == PRIORITY).then_some(Opening { port, source })
    }

    /// A rule is revoked by all that it says, so that no rule of the operator's can be meant.
    pub(super) fn parameters(&self, group: Option<&str>) -> Value {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        json!({
            "SecurityGroupId": group, "Protocol": self.protocol, "PortStart": self.port_start, "PortEnd": self.port_end,
            "CidrIp": given(&self.cidr_ip), "SourceGroupId": given(&self.source_group_id),
            "PrefixListId": given(&self.prefix_list_id),
            "Policy": self.policy, "Priority": self.priority, "Description": self.description,
        })
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some((protocol, port)) => write!(f, "{protocol} {port} to {}", self.source),
            None => write!(f, "icmp to {}", self.source),
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}-{} to {}", self.protocol, self.port_start, self.port_end, self.cidr_ip)
    }
}

#[cfg(test)]
mod tests {
    use provider_sdk::IpMode;

    use super::*;
    use crate::balancers::service;

    /// Who may reach the TCP NodePort of a Service with this address.
    fn sources(pairs: &str, ranges: &[&str], address: &str) -> String {
        let mut service = service(pairs);
        service.source_ranges = ranges.iter().map(|it| (*it).into()).collect();
        service.ingress = vec![Ingress::Ip(address.parse().unwrap(), IpMode::Vip)];
        let wanted = Openings::of(&[Exposed::new(service.into(), Vec::new())]).0.wanted;
        let tcp = wanted.iter().filter(|it| it.port == Some((Protocol::Tcp, 30080)));
        tcp.map(|it| it.source.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_node_port_is_open_no_wider_than_its_load_balancer() {
        let private = "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16";
        for (pairs, ranges, address, open) in [
            ("", &[][..], "203.0.113.1", "0.0.0.0/0 100.64.0.0/10"),
            ("", &["192.0.2.7/24"], "203.0.113.1", "100.64.0.0/10 192.0.2.0/24"),
            ("", &["192.0.2.0"], "203.0.113.1", ""),
            ("address-type=PRIVATE", &[], "203.0.113.1", private),
            ("id=clb-1", &[], "10.0.0.1", private),
            ("protocol-port=http:80", &[], "203.0.113.1", "100.64.0.0/10"),
            ("acl-status=on acl-type=white acl-id=acl-1", &[], "203.0.113.1", "100.64.0.0/10"),
            ("pass-through=true", &[], "203.0.113.1", ""),
        ] {
            assert_eq!(sources(pairs, ranges, address), open, "{pairs} {ranges:?}");
        }
    }
}
