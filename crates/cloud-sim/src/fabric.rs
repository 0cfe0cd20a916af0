//! A cloud's routes, firewall and load balancers as real forwarding, for a network namespace that
//! a test has made. That namespace is the VPC's router, and the instances hang on its bridge.
//!
//! The firewall judges only what comes from a public address. Only IPv4 is forwarded.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    ops::RangeInclusive,
    process::{Command, Stdio},
    time::Duration,
};

use ipnet::Ipv4Net;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Traffic, Transport};

/// The link by which the namespace is known to be a test's.
pub const BRIDGE: &str = "hawser-vpc";
const TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Wiring {
    /// The next hop of each range.
    pub(crate) routes: BTreeMap<Ipv4Net, Ipv4Addr>,
    /// The instances that have a firewall. The first rule that matches decides; else it drops.
    pub(crate) guards: BTreeMap<Ipv4Addr, Vec<Rule>>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Rule {
    pub(crate) source: Ipv4Net,
    pub(crate) transport: Transport,
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) accepts: bool,
}

struct Fabric {
    traffic: Traffic,
    applied: Wiring,
    frontends: HashMap<(SocketAddr, Transport), DropGuard>,
}

/// Keeps the namespace as `wanted` says, for as long as `traffic` runs.
pub(crate) fn start(
    traffic: &Traffic,
    wanted: impl Fn() -> Wiring + Send + 'static,
) -> io::Result<()> {
    let links = fs::read_to_string("/proc/thread-self/net/dev")?;
    let routes = fs::read_to_string("/proc/thread-self/net/route")?;
    let has_way_out = routes.lines().any(|route| route.split('\t').nth(1) == Some("00000000"));
    if has_way_out || !links.contains(BRIDGE) {
        let need = format!("a network namespace with the bridge {BRIDGE} and no default route");
        return Err(io::Error::other(format!("real forwarding needs {need}")));
    }
    traffic.dial_backends_directly();
    let mut fabric =
        Fabric { traffic: traffic.clone(), applied: Wiring::default(), frontends: HashMap::new() };
    traffic.spawn(async move {
        loop {
            let wiring = wanted();
            if let Err(error) = fabric.apply(wiring).await {
                eprintln!("the simulator cannot forward: {error}");
            }
            tokio::time::sleep(TICK).await;
        }
    });
    Ok(())
}

impl Fabric {
    async fn apply(&mut self, Wiring { routes, guards }: Wiring) -> io::Result<()> {
        if guards != self.applied.guards {
            feed("nft", &["-f", "-"], &ruleset(&guards))?;
            self.applied.guards = guards;
        }
        if routes != self.applied.routes {
            let gone = self.applied.routes.keys().filter(|range| !routes.contains_key(range));
            let mut script: String =
                gone.map(|range| format!("route flush exact {range}\n")).collect();
            script.extend(
                routes.iter().map(|(range, hop)| format!("route replace {range} via {hop}\n")),
            );
            feed("ip", &["-batch", "-"], &script)?;
            self.applied.routes = routes;
        }
        let frontends = self.traffic.frontends();
        self.frontends.retain(|frontend, _| frontends.contains(frontend));
        for (socket, transport) in frontends {
            if !self.frontends.contains_key(&(socket, transport)) {
                feed("ip", &["-batch", "-"], &format!("address replace {} dev lo\n", socket.ip()))?;
                let open = CancellationToken::new();
                self.traffic.open(socket, transport, socket, open.clone()).await?;
                self.frontends.insert((socket, transport), open.drop_guard());
            }
        }
        Ok(())
    }
}

/// Replaces the whole table in one transaction.
fn ruleset(guards: &BTreeMap<Ipv4Addr, Vec<Rule>>) -> String {
    let mut chain = String::new();
    for (instance, rules) in guards {
        for Rule { source, transport, ports, accepts } in rules {
            let protocol = if *transport == Transport::Udp { "udp" } else { "tcp" };
            let (first, last) = (ports.start(), ports.end());
            let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
            let verdict = if *accepts { "accept" } else { "drop" };
            chain += &format!(
                "ip daddr {instance} ip saddr {source} {protocol} dport {ports} {verdict}\n"
            );
        }
        chain += &format!("ip daddr {instance} drop\n");
    }
    format!(
        "table ip cloud\ndelete table ip cloud\ntable ip cloud {{\nchain firewall {{\n\
         type filter hook postrouting priority 0\nct state established,related accept\n\
         ip saddr {{ 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16 }} accept\n{chain}}}\n}}\n"
    )
}

fn feed(program: &str, arguments: &[&str], script: &str) -> io::Result<()> {
    let mut child = Command::new(program).args(arguments).stdin(Stdio::piped()).spawn()?;
    let written = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(script.as_bytes()));
    match child.wait()?.success() {
        true => written,
        false => Err(io::Error::other(format!("{program} refused:\n{script}"))),
    }
}
