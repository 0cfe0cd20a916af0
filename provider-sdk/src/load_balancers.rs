use std::{sync::Arc, time::Instant};

use async_trait::async_trait;

use crate::{AnyAction, CloudError, Facts, Ingress, NodeView, Plan, Problem, ServiceView};

/// The load balancers behind Services.
#[async_trait]
pub trait LoadBalancers: Send + Sync + 'static {
    type Desired: Send + Sync;
    type Observed: Send + Sync;
    type Action: Send + Sync;

    /// The finalizer that the vendor's CCM puts on this Service.
    fn finalizer(&self, _service: &ServiceView) -> &'static str {
        "service.kubernetes.io/load-balancer-cleanup"
    }

    /// Whether the cloud may be touched for this Service at all.
    fn claim(&self, _service: &ServiceView) -> Claim {
        Claim::Managed
    }

    /// Reads the Service. `backends` are the Nodes that upstream's rules allow. Invalid settings
    /// are problems, not failures: the backends must still follow.
    fn desire(
        &self,
        service: &ServiceView,
        backends: &[Arc<NodeView>],
    ) -> (Self::Desired, Vec<Problem>);

    /// Finds what the owner has in the cloud, and resolves the references in `desired`, which is
    /// `None` when the load balancer is to be removed.
    async fn observe(
        &self,
        owner: &Owner<'_>,
        desired: Option<&Self::Desired>,
    ) -> Result<Self::Observed, CloudError>;

    fn diff(
        &self,
        desired: Option<&Self::Desired>,
        observed: &Self::Observed,
    ) -> Diff<Self::Action>;

    async fn apply(&self, action: Self::Action) -> Result<Facts, CloudError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    Managed,
    /// The user took the load balancer out of our hands, through this key.
    Disowned(&'static str),
    /// The user may have meant to, so it is treated as disowned until this is mended.
    Unclear(Problem),
}

/// A Service in its cluster: what `observe` needs to decide what belongs to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Owner<'a> {
    pub service: &'a ServiceView,
    /// Every Service of the cluster, for telling whether another holds a load balancer.
    pub services: &'a [Arc<ServiceView>],
    /// Every Node of the cluster, for telling whether this is the cluster's account.
    pub nodes: &'a [Arc<NodeView>],
    /// Reads that began at or after this moment are fresh enough, whoever made them.
    pub as_of: Instant,
    /// The Service got its finalizer just now, so no controller has made anything for it.
    pub is_new: bool,
}

impl<'a> Owner<'a> {
    pub fn new(
        service: &'a ServiceView,
        services: &'a [Arc<ServiceView>],
        nodes: &'a [Arc<NodeView>],
        as_of: Instant,
    ) -> Self {
        Self { service, services, nodes, as_of, is_new: false }
    }
}

/// How the cloud stands against a Service.
#[derive(Debug)]
#[non_exhaustive]
pub struct Diff<A> {
    pub state: State,
    pub plan: Plan<A>,
    /// Problems that only the cloud could show, such as an unknown certificate.
    pub problems: Vec<Problem>,
    /// Stored before the plan is applied; if they change the Service, the controller starts over
    /// from `desire`. For a removal they are stored last, once the plan has succeeded.
    pub facts: Facts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// The Service has no load balancer.
    Absent,
    /// The load balancer with this ID was ours, and the cloud confirms that it is gone.
    Lost(String),
    /// The cloud is still working, on what the text says. Look again soon.
    Waiting(String),
    /// The load balancer serves at these addresses.
    Serving(Vec<Ingress>),
    /// Nothing can be said or done, for the reason in the problems. The status stays as it is.
    Blocked,
}

impl<A> Diff<A> {
    pub fn new(state: State) -> Self {
        Self { state, plan: Plan::new(), problems: Vec::new(), facts: Facts::default() }
    }
}

/// Any provider's [`LoadBalancers`]. Each step returns a value that offers the next, which keeps
/// the provider's types out of the controllers without a downcast.
#[derive(Clone)]
pub struct AnyLoadBalancers(Arc<dyn Erased>);

pub struct DesiredBalancer(Box<dyn Observe>);

pub struct ObservedBalancer(Box<dyn FnOnce() -> Diff<AnyAction> + Send>);

impl AnyLoadBalancers {
    pub fn new(balancers: impl LoadBalancers) -> Self {
        Self(Arc::new(balancers))
    }

    pub fn finalizer(&self, service: &ServiceView) -> &'static str {
        self.0.finalizer_of(service)
    }

    pub fn claim(&self, service: &ServiceView) -> Claim {
        self.0.claim_of(service)
    }

    pub fn desire(
        &self,
        service: &ServiceView,
        backends: &[Arc<NodeView>],
    ) -> (DesiredBalancer, Vec<Problem>) {
        self.0.clone().desired_for(service, backends)
    }

    /// The wish that a Service has no load balancer. It needs no valid settings.
    pub fn desire_nothing(&self) -> DesiredBalancer {
        self.0.clone().nothing()
    }
}

impl DesiredBalancer {
    pub async fn observe(self, owner: &Owner<'_>) -> Result<ObservedBalancer, CloudError> {
        self.0.observe(owner).await
    }
}

impl ObservedBalancer {
    pub fn diff(self) -> Diff<AnyAction> {
        (self.0)()
    }
}

trait Erased: Send + Sync {
    fn finalizer_of(&self, service: &ServiceView) -> &'static str;
    fn claim_of(&self, service: &ServiceView) -> Claim;
    fn desired_for(
        self: Arc<Self>,
        service: &ServiceView,
        backends: &[Arc<NodeView>],
    ) -> (DesiredBalancer, Vec<Problem>);
    fn nothing(self: Arc<Self>) -> DesiredBalancer;
}

impl<L: LoadBalancers> Erased for L {
    fn finalizer_of(&self, service: &ServiceView) -> &'static str {
        self.finalizer(service)
    }

    fn claim_of(&self, service: &ServiceView) -> Claim {
        self.claim(service)
    }

    fn desired_for(
        self: Arc<Self>,
        service: &ServiceView,
        backends: &[Arc<NodeView>],
    ) -> (DesiredBalancer, Vec<Problem>) {
        let (desired, problems) = self.desire(service, backends);
        (DesiredBalancer(Box::new(Wish { balancers: self, desired: Some(desired) })), problems)
    }

    fn nothing(self: Arc<Self>) -> DesiredBalancer {
        DesiredBalancer(Box::new(Wish { balancers: self, desired: None }))
    }
}

struct Wish<L: LoadBalancers> {
    balancers: Arc<L>,
    desired: Option<L::Desired>,
}

#[async_trait]
trait Observe: Send {
    async fn observe(self: Box<Self>, owner: &Owner<'_>) -> Result<ObservedBalancer, CloudError>;
}

#[async_trait]
impl<L: LoadBalancers> Observe for Wish<L> {
    async fn observe(self: Box<Self>, owner: &Owner<'_>) -> Result<ObservedBalancer, CloudError> {
        let Wish { balancers, desired } = *self;
        let observed = balancers.observe(owner, desired.as_ref()).await?;
        Ok(ObservedBalancer(Box::new(move || {
            let Diff { state, plan, problems, facts } = balancers.diff(desired.as_ref(), &observed);
            let plan = plan.bind(move |action| {
                let balancers = balancers.clone();
                async move { balancers.apply(action).await }
            });
            Diff { state, plan, problems, facts }
        })))
    }
}
