//! Which gates of a pod no Ingress's load balancer will open.

use std::sync::Arc;

use backends::WaitingPod;
use balancing::Source;
use controller_kit::{Failure, Trim};
use engine::Header;
use kube::{Api, Resource, api::ListParams, core::NamespaceResourceScope};
use provider_sdk::{Frontend, Gate, IngressView, ServiceView};

use crate::ingresses::Ingresses;

impl Ingresses {
    /// A long name is cut short in its gate, so the Ingress cannot be asked for by name.
    pub(crate) async fn live<T>(&self, namespace: &str) -> Result<Vec<Arc<T>>, Failure>
    where
        T: Trim<Object: Resource<Scope = NamespaceResourceScope>>,
    {
        let api = Api::<T::Object>::namespaced(self.cluster.context.client.clone(), namespace);
        Ok(api.list(&ListParams::default()).await?.iter().map(|it| Arc::new(T::trim(it))).collect())
    }

    pub(crate) fn stranded(
        &self,
        pod: &WaitingPod,
        ingresses: &[Arc<IngressView>],
        services: &[Arc<ServiceView>],
    ) -> Vec<(String, Gate)> {
        let leads_to_pod = |ingress: &IngressView| {
            let mut own =
                services.iter().filter(|it| ingress.services().contains(&it.name.as_str()));
            own.any(|it| it.selector.is_empty() || it.selects(&pod.labels))
        };
        let verdict = |gate: &String| {
            let name = gate.strip_prefix(IngressView::GATE_PREFIX)?;
            let (reason, what) =
                match ingresses.iter().find(|it| it.readiness_gate() == *gate && !it.deleting) {
                    None => ("IngressGone", "does not exist"),
                    // The controller of another class has it.
                    Some(it) if !self.serves(it) && Header::of(it.head()).is_some() => return None,
                    Some(it) if !self.serves(it) => ("NoLoadBalancer", "is not served by Hawser"),
                    Some(it) if self.readiness_gate(it).is_none() => {
                        ("NotABackend", "sends its traffic to Nodes")
                    }
                    Some(it) if !leads_to_pod(it) => {
                        ("NotSelected", "has no Service that selects the pod")
                    }
                    Some(_) => return None,
                };
            Some((
                gate.clone(),
                Gate::new(&pod.name, true, reason, format!("Ingress {name} {what}")),
            ))
        };
        pod.gates.iter().filter_map(verdict).collect()
    }
}
