//! The vendor's names, tags and labels. Live resources carry them, so they must match exactly.

use cloud_client::signing::sha256;
use provider_sdk::ServiceView;

use super::{
    desire::Tenancy,
    model::{Kind, Socket, Tags},
};
use crate::config::Cluster;

pub(super) const OWNER_TAG: &str = "kubernetes.do.not.delete";
pub(super) const CLUSTER_TAG: &str = "ack.aliyun.com";
pub(super) const REUSED_TAG: &str = "kubernetes.reused.by.user";
pub(super) const ID_LABEL: &str = "service.k8s.alibaba/loadbalancer-id";
pub(super) const SECURITY_GROUP_LABEL: &str = "service.k8s.alibaba/security-group-id";
/// While it matches, the vendor's CCM skips listeners. Without it, that CCM syncs in full.
pub(super) const HASH_LABEL: &str = "service.beta.kubernetes.io/hash";
pub(super) const PROTECTION_REASON: &str = "managed.by.ack";

/// That of a cluster of the managed service.
const LONGEST_CLUSTER_ID: usize = 33;

pub(super) fn readiness_gate(service: &ServiceView) -> String {
    format!("service.readiness.alibabacloud.com/{}", service.name)
}

#[derive(Clone, Debug)]
pub(super) struct Names {
    pub(super) kind: Kind,
    /// The name derived from the Service's UID.
    pub(super) default: String,
    /// The instance that the Service says is the user's.
    pub(super) lent: Option<String>,
    service: String,
    namespace: String,
    cluster: String,
    /// Stands for the three in a shortened name, in the place of the namespace.
    digest: String,
}

/// Whose a listener, a group or a backend is, by its name or description.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Maker {
    ThisService,
    /// Its key.
    Service(String),
    OtherCluster,
    Person,
}

impl Names {
    pub(super) fn new(cluster: &Cluster, service: &ServiceView) -> Self {
        // No namespace has an underscore. An orphan's stand-in has the digest for one already.
        let digest = match service.namespace.starts_with('_') {
            true => service.namespace.clone(),
            false => {
                let whole = format!("{}/{}", service.key(), cluster.id);
                format!("_{:.16}", sha256(whole.as_bytes()))
            }
        };
        Self {
            digest,
            kind: Kind::of(cluster, service),
            default: service.default_balancer_name(),
            lent: Tenancy::of(service).lent,
            service: service.name.clone(),
            namespace: service.namespace.clone(),
            cluster: cluster.id.clone(),
        }
    }

    /// The name of a group, or the description of a listener. `port` may be a port's name.
    pub(super) fn of(&self, port: &str, protocol: &str) -> String {
        let Self { service, namespace, cluster, .. } = self;
        match self.kind {
            Kind::Clb => format!("k8s/{port}/{service}/{namespace}/{cluster}"),
            Kind::Nlb => format!("k8s.{port}.{protocol}.{service}.{namespace}.{cluster}"),
        }
    }

    /// A group's name or a member's description, which the cloud takes only up to a length. One of
    /// ours that is longer is shortened, and any other is left as it is.
    pub(super) fn fitted(&self, name: &str) -> String {
        let (longest, mark) = self.kind.pick((80, '/'), (128, '.'));
        if name.chars().count() <= longest || !self.is_ours(name) {
            return name.to_owned();
        }
        let start: String = name.split_inclusive(mark).take(self.kind.pick(2, 3)).collect();
        let end = format!("{mark}{}{mark}{:.LONGEST_CLUSTER_ID$}", self.digest, self.cluster);
        let room = longest.saturating_sub(start.chars().count() + end.chars().count());
        format!("{start}{:.room$}{end}", self.service)
    }

    pub(super) fn of_listener(&self, at: &Socket) -> String {
        let port =
            if at.is_range() { format!("{}_{}", at.first, at.last) } else { at.first.to_string() };
        self.of(&port, &at.protocol)
    }

    pub(super) fn security_group(&self) -> String {
        format!("k8s-nlb-{}", self.default)
    }

    pub(super) fn security_rule(&self) -> String {
        format!("k8s.{}.{}.{}", self.namespace, self.service, self.cluster)
    }

    pub(super) fn marks(&self) -> Tags {
        [(OWNER_TAG, &self.default), (CLUSTER_TAG, &self.cluster)]
            .map(|(key, value)| (key.into(), value.clone()))
            .into()
    }

    pub(super) fn maker(&self, name: &str) -> Maker {
        let parts: Vec<_> = match self.kind {
            Kind::Clb => name.splitn(5, '/').collect(),
            Kind::Nlb => name.splitn(6, '.').collect(),
        };
        match (self.kind, parts.as_slice()) {
            (Kind::Clb, ["k8s", _, service, namespace, cluster])
            | (Kind::Nlb, ["k8s", _, _, service, namespace, cluster]) => {
                if *namespace == self.digest {
                    Maker::ThisService
                } else if *cluster != self.cluster {
                    Maker::OtherCluster
                } else if *service == self.service && *namespace == self.namespace {
                    Maker::ThisService
                } else {
                    Maker::Service(format!("{namespace}/{service}"))
                }
            }
            _ => Maker::Person,
        }
    }

    pub(super) fn is_ours(&self, name: &str) -> bool {
        self.maker(name) == Maker::ThisService
    }
}
