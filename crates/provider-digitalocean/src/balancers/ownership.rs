//! The one place that decides whose a load balancer is.

use std::{cmp::Reverse, net::IpAddr, sync::Arc};

use provider_sdk::{
    Claim, Ingress, RETAINED_TAG, Record, ServiceKind, ServiceView, annotations::Reader,
};

use super::desire::uuid;
use crate::{
    annotations::{DISOWN, ID},
    api::Balancer,
    config::Cluster,
};

/// The managed service puts this on its droplets. It names no cluster.
const WORKER_TAG: &str = "k8s:worker";

/// Ends the name of a successor, so that it differs from the old load balancer's.
pub(super) const SUCCESSOR: &str = "-next";

pub(crate) fn claim(service: &ServiceView) -> Claim {
    let mut reader = Reader::new(&service.annotations);
    let is_disowned = reader.flag(&DISOWN) == Some(true);
    match reader.into_problems().pop() {
        Some(problem) => Claim::Unclear(problem),
        None if is_disowned => Claim::Disowned(DISOWN.key),
        None => Claim::Managed,
    }
}

/// The ID that the Service's annotation points at.
pub(crate) fn pointer(service: &ServiceView) -> Option<String> {
    uuid(service.annotations.get(ID.key)?.trim())
}

/// A Service's grounds for holding a load balancer.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Claimant {
    pub(crate) key: String,
    pub(crate) pointer: Option<String>,
    pub(crate) recorded: Option<String>,
    /// The other load balancer of a replacement.
    pub(crate) replaces: Option<String>,
    default_name: String,
    addresses: Vec<IpAddr>,
    created: i64,
}

impl Claimant {
    pub(crate) fn of(service: &ServiceView) -> Self {
        let address =
            |entry: &Ingress| if let Ingress::Ip(ip, _) = entry { Some(*ip) } else { None };
        // Every turn asks this of every Service, so the record is parsed once.
        let (recorded, replaces) =
            Record::of(service).map(|it| (it.id, it.replaces)).unwrap_or_default();
        Self {
            key: service.key(),
            pointer: pointer(service).filter(|id| replaces.as_ref() != Some(id)),
            replaces,
            recorded: recorded.and_then(|id| uuid(&id)),
            default_name: service.default_balancer_name(),
            addresses: service.ingress.iter().filter_map(address).collect(),
            created: service.created,
        }
    }

    pub(crate) fn made(&self, balancer: &Balancer) -> bool {
        let name = &balancer.shape.name;
        name.strip_suffix(SUCCESSOR).unwrap_or(name) == self.default_name
    }

    /// A name that proves ownership too, and that `old` does not have.
    pub(crate) fn name_after(&self, old: Option<&Balancer>) -> String {
        let name = format!("{}{SUCCESSOR}", self.default_name);
        if old.is_some_and(|it| it.shape.name == name) { self.default_name.clone() } else { name }
    }

    pub(crate) fn has_addresses(&self) -> bool {
        !self.addresses.is_empty()
    }

    pub(crate) fn publishes(&self, balancer: &Balancer) -> bool {
        balancer.addresses().any(|ip| self.addresses.contains(&ip))
    }

    /// A Service that has moved on to another ID has let go of the one that it made.
    pub(crate) fn wants(&self, balancer: &Balancer) -> bool {
        match (&self.pointer, &self.recorded) {
            _ if self.replaces.as_ref() == Some(&balancer.id) => true,
            (None, None) => self.made(balancer),
            (pointer, recorded) => [pointer, recorded].contains(&&Some(balancer.id.clone())),
        }
    }

    /// Of the Services that want one load balancer, the highest holds it.
    pub(crate) fn rank(&self, balancer: &Balancer) -> impl Ord + use<> {
        let is_recorded = self.recorded.as_ref() == Some(&balancer.id);
        (
            is_recorded,
            self.made(balancer),
            self.publishes(balancer),
            Reverse((self.created, self.key.clone())),
        )
    }
}

/// The other Services that want this load balancer.
pub(super) fn rivals<'a>(
    service: &'a ServiceView,
    services: &'a [Arc<ServiceView>],
    balancer: &'a Balancer,
) -> impl Iterator<Item = &'a Arc<ServiceView>> {
    services.iter().filter(move |other| {
        other.uid != service.uid
            && other.kind == ServiceKind::LoadBalancer
            && Claimant::of(other).wants(balancer)
            && (other.class.is_none() || Record::of(other).is_some())
            && claim(other) == Claim::Managed
    })
}

/// Whether any other Service, even a disowned one, points at it or publishes its address.
pub(super) fn is_anothers(
    service: &ServiceView,
    services: &[Arc<ServiceView>],
    balancer: &Balancer,
) -> bool {
    let others = services.iter().filter(|other| other.uid != service.uid);
    others.map(|other| Claimant::of(other)).any(|it| it.wants(balancer) || it.publishes(balancer))
}

/// Whether a name has the form of those that derive from a Service's UID, and so prove ownership.
pub(super) fn is_uid_name(name: &str) -> bool {
    let name = name.strip_suffix(SUCCESSOR).unwrap_or(name);
    name.len() == 32 && name.starts_with('a') && name.chars().all(|c| c.is_ascii_hexdigit())
}

pub(super) fn is_retained(balancer: &Balancer) -> bool {
    balancer.shape.tags.iter().any(|tag| tag == RETAINED_TAG)
}

pub(super) fn has_our_mark(cluster: &Cluster, balancer: &Balancer) -> bool {
    cluster.mark.as_ref().is_some_and(|mark| balancer.shape.tags.contains(mark))
}

pub(super) fn is_foreign_mark(cluster: &Cluster, tag: &str) -> bool {
    cluster
        .mark
        .as_deref()
        .is_some_and(|ours| tag.starts_with("k8s:") && tag != ours && tag != WORKER_TAG)
}

/// The mark of the other cluster that has the load balancer, unless it carries ours too.
pub(super) fn other_cluster<'a>(cluster: &Cluster, balancer: &'a Balancer) -> Option<&'a String> {
    let foreign = balancer.shape.tags.iter().find(|tag| is_foreign_mark(cluster, tag));
    foreign.filter(|_| !has_our_mark(cluster, balancer))
}

/// Whether the Service has only just been pointed at this load balancer, by its user.
pub(super) fn is_adopting(service: &ServiceView, balancer: &Balancer) -> bool {
    let claimant = Claimant::of(service);
    let is_inherited = claimant.recorded.is_none() && Record::of(service).is_some_and(|it| it.held);
    !(is_inherited
        || claimant.recorded.as_ref() == Some(&balancer.id)
        || claimant.made(balancer)
        || claimant.publishes(balancer))
}
