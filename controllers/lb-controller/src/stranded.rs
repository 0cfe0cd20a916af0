//! Which gates of a pod no Service's load balancer will open.

use backends::WaitingPod;
use controller_kit::Failure;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use provider_sdk::{Claim, Gate, ServiceKind, ServiceView};

use crate::services::Services;

impl Services {
    pub(crate) async fn confirm_stranded(
        &self,
        pod: &WaitingPod,
    ) -> Result<Vec<(String, Gate)>, Failure> {
        let api = Api::<Service>::namespaced(self.cluster.context.client.clone(), &pod.namespace);
        let mut confirmed = Vec::new();
        for (gate, name) in self.stranded(pod) {
            let live = api.get_opt(name).await?.as_ref().map(ServiceView::from);
            confirmed
                .extend(self.verdict(pod, name, live.as_ref()).map(|open| (gate.to_owned(), open)));
        }
        Ok(confirmed)
    }

    /// The pod's gates that, by the cache, wait for nothing. Each comes with its Service's name.
    pub(crate) fn stranded<'a>(&self, pod: &'a WaitingPod) -> Vec<(&'a str, &'a str)> {
        let stranded = |gate: &'a String| {
            let (mut named, name) = (ServiceView::default(), gate.rsplit_once('/')?.1);
            (named.namespace, named.name) = (pod.namespace.clone(), name.to_owned());
            self.parser().readiness_gate(&named).filter(|own| own.condition == *gate)?;
            let service = self.cluster.objects.get(&named.key()).map(|cached| cached.view);
            self.verdict(pod, name, service.as_deref()).map(|_| (gate.as_str(), name))
        };
        pod.gates.iter().filter_map(stranded).collect()
    }

    /// `None` while a load balancer may yet take the pod, even one of another class's controller.
    fn verdict(&self, pod: &WaitingPod, name: &str, service: Option<&ServiceView>) -> Option<Gate> {
        let (reason, what) = match service.filter(|service| !service.deleting) {
            None => ("ServiceGone", "does not exist"),
            Some(it) if it.kind != ServiceKind::LoadBalancer => {
                ("NoLoadBalancer", "is not of type LoadBalancer")
            }
            Some(it) if self.is_let_go(it) => ("NoLoadBalancer", "is not served by Hawser"),
            Some(it) if !it.selector.is_empty() && !it.selects(&pod.labels) => {
                ("NotSelected", "does not select the pod")
            }
            Some(_) => return None,
        };
        Some(Gate::new(&pod.name, true, reason, format!("Service {name} {what}")))
    }

    /// An annotation has taken it out of our hands.
    fn is_let_go(&self, service: &ServiceView) -> bool {
        let is_given_away = service.class.is_none() && !self.parser().serves(service);
        is_given_away || matches!(self.parser().claim(service), Claim::Disowned(_))
    }
}
