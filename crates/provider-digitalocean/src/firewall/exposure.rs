//! Which ports the Services need open, and to whom.

use std::{collections::BTreeSet, sync::Arc};

use provider_sdk::{
    Exposed, Exposure, Proof, Protocol, ServiceKind, ServiceProblem,
    annotations::{self, Reader},
};

use super::rules::{EVERYONE, Peer, Rules};
use crate::{
    annotations::FIREWALL_MANAGED,
    api::{Balancer, Shape},
    balancers::{read_spec, uuid},
    config::Cluster,
};

#[derive(Default, Hash)]
pub(crate) struct Desired {
    node_ports: BTreeSet<(Protocol, u16)>,
    balanced: Vec<Balanced>,
    /// In a preview, the load balancers that are about to be made, by a name for each.
    foreseen: Vec<(String, Forwarding)>,
}

/// A Service and one of its load balancers.
#[derive(Hash)]
struct Balanced {
    id: String,
    proof: Proof,
    revision: String,
    has_address: bool,
    is_managed: bool,
    /// `None` while the Service is not what its load balancer does, which then counts instead.
    forwarding: Option<Forwarding>,
}

/// What a pass-through load balancer sends to the droplets.
#[derive(Clone, Hash)]
struct Forwarding {
    ports: BTreeSet<(String, u16)>,
    sources: BTreeSet<String>,
    health_port: u16,
}

impl Desired {
    pub(super) fn of(cluster: &Cluster, exposure: &Exposure) -> (Self, Vec<ServiceProblem>) {
        let (mut desired, mut problems) = (Self::default(), Vec::new());
        for Exposed { object: service, balancers, .. } in
            exposure.services.iter().filter(|it| it.object.kind != ServiceKind::Internal)
        {
            let mut reader = Reader::new(&service.annotations);
            let opt_outs =
                [reader.flag(&FIREWALL_MANAGED), reader.flag(&annotations::FIREWALL_MANAGED)];
            // A mistyped opt-out of our own was surely meant as one.
            let is_managed = !opt_outs.contains(&Some(false)) && !reader.has_errors();
            problems.extend(
                reader.into_problems().into_iter().map(|problem| (service.clone(), problem)),
            );
            if service.kind == ServiceKind::LoadBalancer {
                let spec =
                    read_spec(cluster, service).0.filter(|it| it.shape.is_public_pass_through());
                for serving in balancers {
                    let forwarding = spec
                        .as_ref()
                        .filter(|_| serving.is_applied)
                        .map(|it| Forwarding::of(&it.shape));
                    if serving.proof == Proof::Foreseen && is_managed {
                        desired
                            .foreseen
                            .extend(forwarding.map(|it| (format!("of {}", service.key()), it)));
                    } else if let Some(id) = serving.id.as_deref().and_then(uuid) {
                        let (proof, revision) = (serving.proof.clone(), serving.revision.clone());
                        let has_address = !service.ingress.is_empty();
                        desired.balanced.push(Balanced {
                            id,
                            proof,
                            revision,
                            has_address,
                            is_managed,
                            forwarding,
                        });
                    }
                }
            } else if is_managed {
                let ports = service.ports.iter().filter(|port| port.protocol != Protocol::Sctp);
                desired
                    .node_ports
                    .extend(ports.filter_map(|port| Some((port.protocol, port.node_port?))));
            }
        }
        (desired, problems)
    }

    /// Whether some Service has an address from a load balancer, which the account must then show.
    pub(super) fn expects_balancers(&self) -> bool {
        self.balanced.iter().any(|service| service.has_address)
    }

    pub(super) fn balancer_ids(&self) -> BTreeSet<&String> {
        self.balanced.iter().map(|service| &service.id).collect()
    }

    pub(super) fn inbound(&self, balancers: &[Arc<Balancer>]) -> Rules {
        let mut rules = Rules::default();
        for (protocol, port) in &self.node_ports {
            rules.allow(&protocol.to_string(), *port, EVERYONE.map(Peer::address));
        }
        for balancer in balancers.iter().filter(|balancer| balancer.shape.is_public_pass_through())
        {
            let claims = self.balanced.iter().filter(|service| service.id == balancer.id);
            let ranked = claims.filter_map(|it| Some((it.proof.rank(balancer.addresses())?, it)));
            let holder = ranked.max_by_key(|(rank, _)| *rank).map(|(_, holder)| holder);
            let Some(holder) = holder.filter(|holder| holder.is_managed) else { continue };
            let forwarding =
                holder.forwarding.clone().unwrap_or_else(|| Forwarding::of(&balancer.shape));
            forwarding.allow(&mut rules, &balancer.id);
        }
        self.foreseen.iter().for_each(|(name, forwarding)| forwarding.allow(&mut rules, name));
        rules
    }
}

impl Forwarding {
    fn allow(&self, rules: &mut Rules, balancer: &str) {
        for (protocol, port) in &self.ports {
            rules.allow(protocol, *port, self.sources.iter().map(|source| Peer::address(source)));
        }
        rules.allow("tcp", self.health_port, [Peer::Balancer(balancer.into())]);
    }

    fn of(shape: &Shape) -> Self {
        let settings = &shape.settings;
        let transport = |protocol: &str| if protocol == "udp" { "udp" } else { "tcp" }.to_owned();
        let ports = settings
            .forwarding_rules
            .iter()
            .map(|rule| (transport(&rule.target_protocol), rule.target_port));
        let allowed =
            settings.firewall.allow.iter().filter_map(|rule| Some(rule.split_once(':')?.1));
        Self {
            ports: ports.collect(),
            // A firewall cannot deny, so deny rules are left to the load balancer.
            sources: match settings.firewall.allow.is_empty() {
                true => EVERYONE.map(str::to_owned).into(),
                false => allowed.map(str::to_owned).collect(),
            },
            health_port: settings.health_check.port,
        }
    }
}
