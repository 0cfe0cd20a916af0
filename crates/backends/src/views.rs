//! What is kept of EndpointSlices and pods.

use std::{collections::BTreeMap, net::IpAddr};

use controller_kit::Trim;
use k8s_openapi::api::{
    core::v1::Pod,
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::ResourceExt;

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(PartialEq)]
pub(crate) struct SliceView {
    pub(crate) service: String,
    pub(crate) ports: Vec<(String, u16)>,
    pub(crate) entries: Vec<Entry>,
}

#[derive(PartialEq)]
pub(crate) struct Entry {
    pub(crate) ip: IpAddr,
    pub(crate) node: Option<String>,
    pub(crate) pod: Option<String>,
    pub(crate) ready: bool,
    pub(crate) terminating: bool,
}

/// Empty for a pod without gates, which is nearly all of them.
#[derive(Default, PartialEq)]
pub(crate) struct PodView {
    pub(crate) uid: String,
    /// Each declared gate, with whether it is open and why, if it has been set.
    pub(crate) gates: BTreeMap<String, Option<(bool, String)>>,
    pub(crate) containers_ready: bool,
}

impl Trim for SliceView {
    type Object = EndpointSlice;

    fn trim(slice: &EndpointSlice) -> Self {
        let ports = slice.ports.iter().flatten().filter_map(|port| {
            Some((port.name.clone().unwrap_or_default(), u16::try_from(port.port?).ok()?))
        });
        Self {
            service: slice.labels().get(SERVICE_LABEL).cloned().unwrap_or_default(),
            ports: ports.collect(),
            entries: slice.endpoints.iter().filter_map(entry).collect(),
        }
    }
}

fn entry(endpoint: &Endpoint) -> Option<Entry> {
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    let pod = endpoint.target_ref.as_ref().filter(|target| target.kind.as_deref() == Some("Pod"));
    Some(Entry {
        ip: endpoint.addresses.first()?.parse().ok()?,
        node: endpoint.node_name.clone(),
        pod: pod.and_then(|pod| pod.name.clone()),
        ready: conditions.ready.unwrap_or(true),
        terminating: conditions.terminating.unwrap_or(false),
    })
}

impl Trim for PodView {
    type Object = Pod;

    fn trim(pod: &Pod) -> Self {
        let condition = |kind: &str| {
            let found =
                pod.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == kind)?;
            Some((found.status == "True", found.reason.clone().unwrap_or_default()))
        };
        let declared = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
        let gates: BTreeMap<_, _> =
            declared.map(|it| (it.condition_type.clone(), condition(&it.condition_type))).collect();
        if gates.is_empty() {
            return Self::default();
        }
        let containers_ready = condition("ContainersReady").is_some_and(|(is_true, _)| is_true);
        Self { uid: pod.uid().unwrap_or_default(), gates, containers_ready }
    }
}
