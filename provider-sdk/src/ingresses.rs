use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::time::Instant;

use crate::{
    AnyAction, Change, CloudError, Diff, Endpoint, Facts, IngressView, NodeView, Parting, Problem,
    SecretView, ServiceView,
};

/// What a cloud makes of an Ingress, said with no call, no credentials and no cluster.
pub trait IngressRules: Send + Sync {
    /// The class that the vendor's controller serves.
    fn class(&self) -> &'static str;

    /// What `desire` finds in the Ingress itself, without its Services and Secrets.
    fn problems(&self, ingress: &IngressView) -> Vec<Problem>;

    /// The settings, by key, that the load balancer made for `old` cannot change to suit `new`.
    fn fixed_edits(&self, old: &IngressView, new: &IngressView) -> Vec<Change>;

    /// Whether traffic goes straight to pods, so that a readiness gate can open.
    fn has_pod_backends(&self, ingress: &IngressView) -> bool;

    /// The names of the Secrets that `desire` reads. No other is fetched.
    fn secrets<'a>(&self, ingress: &'a IngressView) -> Vec<&'a str>;
}

/// The load balancers behind Ingresses. The steps are those of
/// [`LoadBalancers`](crate::LoadBalancers).
#[async_trait]
pub trait Ingresses: Send + Sync + 'static {
    type Desired: Send + Sync;
    type Observed: Send + Sync;
    type Action: Send + Sync;

    fn rules(&self) -> &dyn IngressRules;

    fn desire(
        &self,
        ingress: &IngressView,
        inputs: &IngressInputs,
    ) -> (Self::Desired, Vec<Problem>);

    /// Covers all that comes from the inputs, certificates too. The steps that follow a change of
    /// those are about [`Backends`](crate::Concern::Backends), so that none passes for drift.
    fn inputs_digest(&self, desired: &Self::Desired) -> u64;

    /// `desired` is `None` when the load balancer is to be removed.
    async fn observe(
        &self,
        owner: &IngressOwner,
        desired: Option<&Self::Desired>,
    ) -> Result<Self::Observed, CloudError>;

    fn diff(
        &self,
        desired: Option<&Self::Desired>,
        observed: &Self::Observed,
    ) -> Diff<Self::Action>;

    async fn apply(&self, action: Self::Action) -> Result<Facts, CloudError>;
}

/// What an Ingress refers to, by name. What does not exist is left out.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct IngressInputs {
    pub nodes: Arc<[Arc<NodeView>]>,
    /// Each with the endpoints that should get traffic.
    pub services: BTreeMap<String, (Arc<ServiceView>, Vec<Endpoint>)>,
    pub secrets: BTreeMap<String, Arc<SecretView>>,
}

/// An Ingress in its cluster. The fields that [`Owner`](crate::Owner) has too mean the same.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IngressOwner {
    pub ingress: Arc<IngressView>,
    pub nodes: Arc<[Arc<NodeView>]>,
    pub services: Arc<[Arc<ServiceView>]>,
    /// Where this cluster's API server is reached. A load balancer there must not be reused.
    pub api_servers: Vec<IpAddr>,
    pub as_of: Instant,
    pub is_new: bool,
    pub backends_only: bool,
    pub gates_only: bool,
    pub parting: Parting,
}

impl IngressOwner {
    pub fn new(ingress: Arc<IngressView>, nodes: Arc<[Arc<NodeView>]>, as_of: Instant) -> Self {
        let parting = Parting::of(&ingress.annotations);
        let (services, api_servers, is_new, backends_only, gates_only) = Default::default();
        Self {
            ingress,
            nodes,
            services,
            api_servers,
            as_of,
            is_new,
            backends_only,
            gates_only,
            parting,
        }
    }
}

/// Any provider's [`Ingresses`].
#[derive(Clone)]
pub struct AnyIngresses(Arc<dyn Erased>);

type Diffing = BoxFuture<'static, Result<Diff<AnyAction>, CloudError>>;

pub struct DesiredIngress(Box<dyn FnOnce(IngressOwner) -> Diffing + Send>, u64);

impl AnyIngresses {
    pub fn new(ingresses: impl Ingresses) -> Self {
        Self(Arc::new(ingresses))
    }

    pub fn rules(&self) -> &dyn IngressRules {
        self.0.own_rules()
    }

    pub fn desire(
        &self,
        ingress: &IngressView,
        inputs: &IngressInputs,
    ) -> (DesiredIngress, Vec<Problem>) {
        self.0.clone().wish(Some((ingress, inputs)))
    }

    /// The wish that an Ingress has no load balancer. It needs no valid settings.
    pub fn desire_nothing(&self) -> DesiredIngress {
        self.0.clone().wish(None).0
    }
}

impl DesiredIngress {
    pub fn inputs_digest(&self) -> u64 {
        self.1
    }

    /// Observes the cloud, and compares.
    pub async fn diff(self, owner: IngressOwner) -> Result<Diff<AnyAction>, CloudError> {
        (self.0)(owner).await
    }
}

trait Erased: Send + Sync {
    fn own_rules(&self) -> &dyn IngressRules;
    fn wish(
        self: Arc<Self>,
        of: Option<(&IngressView, &IngressInputs)>,
    ) -> (DesiredIngress, Vec<Problem>);
}

impl<I: Ingresses> Erased for I {
    fn own_rules(&self) -> &dyn IngressRules {
        self.rules()
    }

    fn wish(
        self: Arc<Self>,
        of: Option<(&IngressView, &IngressInputs)>,
    ) -> (DesiredIngress, Vec<Problem>) {
        let (desired, problems) = of.map(|(ingress, inputs)| self.desire(ingress, inputs)).unzip();
        let digest = desired.as_ref().map_or(0, |it| self.inputs_digest(it));
        let diff = move |owner| -> Diffing {
            Box::pin(async move {
                let observed = self.observe(&owner, desired.as_ref()).await?;
                Ok(self.diff(desired.as_ref(), &observed).bind(move |action| {
                    let ingresses = self.clone();
                    async move { ingresses.apply(action).await }
                }))
            })
        };
        (DesiredIngress(Box::new(diff), digest), problems.unwrap_or_default())
    }
}
