//! One port that is open to one range, and the cloud's form of a rule.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::{IpNet, Ipv4Net};
use provider_sdk::Protocol;
use serde::Deserialize;
use serde_json::{Value, json};

/// The lowest, so that any drop rule of the operator's wins.
const PRIORITY: u32 = 100;
pub(super) const EVERYONE: IpNet = range([0, 0, 0, 0], 0);
/// Health checks, and what HTTP and HTTPS listeners forward, come from here.
pub(super) const CLB: IpNet = range([100, 64, 0, 0], 10);
pub(super) const PRIVATE: [IpNet; 3] =
    [range([10, 0, 0, 0], 8), range([172, 16, 0, 0], 12), range([192, 168, 0, 0], 16)];
/// A UDP health check starts with a ping.
pub(super) const PING: Opening = Opening { port: None, source: CLB };

const fn range(address: [u8; 4], length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(address), length))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Opening {
    /// `None` is ICMP.
    pub(super) port: Option<(Protocol, u16)>,
    pub(super) source: IpNet,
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

/// The cloud can show a /32 as a bare address.
pub(super) fn parse_range(text: &str) -> Option<IpNet> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()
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
        let source = parse_range(&self.cidr_ip)?;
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
