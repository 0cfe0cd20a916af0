use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;

use crate::{
    AnyAction, Backends, CloudError, Facts, Gate, Ingress, NodeView, Parting, Plan, Problem,
    ServiceView, Step,
};

/// The load balancers behind Services.
#[async_trait]
pub trait LoadBalancers: Send + Sync + 'static {
    type Desired: Send + Sync;
    type Observed: Send + Sync;
    type Action: Send + Sync;

    /// Whether a controller without `--load-balancer-class` serves this Service.
    fn serves(&self, service: &ServiceView) -> bool {
        service.class.is_none()
    }

    /// Whether `desire` needs endpoints. If not, neither they nor pods are watched.
    fn uses_endpoints(&self) -> bool {
        false
    }

    /// The type of the pod condition that waits for this Service's load balancer: a fixed prefix, a
    /// slash and the Service's name, by which a gate is traced to a Service that is gone.
    fn readiness_gate(&self, _service: &ServiceView) -> Option<String> {
        None
    }

    /// The finalizer that the vendor's CCM puts on this Service.
    fn finalizer(&self, _service: &ServiceView) -> &'static str {
        "service.kubernetes.io/load-balancer-cleanup"
    }

    /// Whether the cloud may be touched for this Service at all.
    fn claim(&self, _service: &ServiceView) -> Claim {
        Claim::Managed
    }

    /// Reads the Service. Invalid settings are problems, not failures: the backends must still
    /// follow.
    fn desire(
        &self,
        service: &ServiceView,
        backends: Backends<'_>,
    ) -> (Self::Desired, Vec<Problem>);

    /// Equal for wishes with equal backends. A change in the cluster that leaves it equal costs no
    /// call, and while it holds, a difference in the backends was made in the cloud.
    fn backends_digest(&self, desired: &Self::Desired) -> u64;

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
    /// Only backends have changed since the load balancer last matched, so only they need be read.
    pub backends_only: bool,
    /// Not even backends have changed. The turn is for closed gates, so only health need be read.
    pub gates_only: bool,
    /// What a removal is to do with the load balancer.
    pub parting: Parting,
}

impl<'a> Owner<'a> {
    pub fn new(
        service: &'a ServiceView,
        services: &'a [Arc<ServiceView>],
        nodes: &'a [Arc<NodeView>],
        as_of: Instant,
    ) -> Self {
        Self {
            service,
            services,
            nodes,
            as_of,
            is_new: false,
            backends_only: false,
            gates_only: false,
            parting: Parting::of(&service.annotations),
        }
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
    /// The readiness gates that can be decided now. While one is closed, the controller looks again
    /// every few seconds.
    pub gates: Vec<Gate>,
    /// Something is missing that may appear by itself, so look again after this long.
    pub recheck: Option<Duration>,
    /// What later plans will do to the load balancer that this one makes. Only a preview reads it.
    pub foreseen: Vec<Step<()>>,
    handover: Option<Box<Step<Facts>>>,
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
    /// The cloud is carrying out steps that were taken. Look again after this long.
    Busy(Duration),
    /// The load balancer serves at these addresses.
    Serving(Vec<Ingress>),
    /// Nothing can be said or done, for the reason in the problems. The status stays as it is.
    Blocked,
}

impl<A> Diff<A> {
    pub fn new(state: State) -> Self {
        Self {
            state,
            plan: Plan::new(),
            problems: Vec::new(),
            facts: Facts::default(),
            gates: Vec::new(),
            recheck: None,
            foreseen: Vec::new(),
            handover: None,
        }
    }

    /// Begins a replacement with a successor that exists already. It is a step of the plan, and
    /// makes no call. `facts` name the successor.
    pub fn hand_over(&mut self, mut facts: Facts) {
        facts.is_successor = true;
        let id = facts.resource_id.clone().flatten().unwrap_or_default();
        let step = Step::new(crate::Concern::Create, format!("move to load balancer {id}"), facts);
        self.handover = Some(Box::new(step.beginning_replacement()));
    }

    pub(crate) fn bind<F>(
        self,
        run: impl Fn(A) -> F + Clone + Send + Sync + 'static,
    ) -> Diff<AnyAction>
    where
        A: Send + Sync + 'static,
        F: Future<Output = Result<Facts, CloudError>> + Send + 'static,
    {
        let Self { state, plan, problems, facts, gates, recheck, foreseen, handover } = self;
        let mut plan = plan.bind(run);
        if let Some(step) = handover {
            plan.push_without_call(*step);
        }
        Diff { state, plan, problems, facts, gates, recheck, foreseen, handover: None }
    }
}

/// Any provider's [`LoadBalancers`]. Each step returns a value that offers the next, which keeps
/// the provider's types out of the controllers without a downcast.
#[derive(Clone)]
pub struct AnyLoadBalancers(Arc<dyn Erased>);

pub struct DesiredBalancer(Box<dyn Observe>, u64);

pub struct ObservedBalancer(Box<dyn FnOnce() -> Diff<AnyAction> + Send>);

impl AnyLoadBalancers {
    pub fn new(balancers: impl LoadBalancers) -> Self {
        Self(Arc::new(balancers))
    }

    pub fn serves(&self, service: &ServiceView) -> bool {
        self.0.is_served(service)
    }

    pub fn uses_endpoints(&self) -> bool {
        self.0.wants_endpoints()
    }

    pub fn readiness_gate(&self, service: &ServiceView) -> Option<String> {
        self.0.gate_of(service)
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
        backends: Backends<'_>,
    ) -> (DesiredBalancer, Vec<Problem>) {
        self.0.clone().desired_for(service, backends)
    }

    /// The wish that a Service has no load balancer. It needs no valid settings.
    pub fn desire_nothing(&self) -> DesiredBalancer {
        self.0.clone().nothing()
    }
}

impl DesiredBalancer {
    pub fn backends_digest(&self) -> u64 {
        self.1
    }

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
    fn is_served(&self, service: &ServiceView) -> bool;
    fn wants_endpoints(&self) -> bool;
    fn gate_of(&self, service: &ServiceView) -> Option<String>;
    fn finalizer_of(&self, service: &ServiceView) -> &'static str;
    fn claim_of(&self, service: &ServiceView) -> Claim;
    fn desired_for(
        self: Arc<Self>,
        service: &ServiceView,
        backends: Backends<'_>,
    ) -> (DesiredBalancer, Vec<Problem>);
    fn nothing(self: Arc<Self>) -> DesiredBalancer;
}

impl<L: LoadBalancers> Erased for L {
    fn is_served(&self, service: &ServiceView) -> bool {
        self.serves(service)
    }

    fn wants_endpoints(&self) -> bool {
        self.uses_endpoints()
    }

    fn gate_of(&self, service: &ServiceView) -> Option<String> {
        self.readiness_gate(service)
    }

    fn finalizer_of(&self, service: &ServiceView) -> &'static str {
        self.finalizer(service)
    }

    fn claim_of(&self, service: &ServiceView) -> Claim {
        self.claim(service)
    }

    fn desired_for(
        self: Arc<Self>,
        service: &ServiceView,
        backends: Backends<'_>,
    ) -> (DesiredBalancer, Vec<Problem>) {
        let (desired, problems) = self.desire(service, backends);
        let digest = self.backends_digest(&desired);
        (
            DesiredBalancer(Box::new(Wish { balancers: self, desired: Some(desired) }), digest),
            problems,
        )
    }

    fn nothing(self: Arc<Self>) -> DesiredBalancer {
        DesiredBalancer(Box::new(Wish { balancers: self, desired: None }), 0)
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
            balancers.diff(desired.as_ref(), &observed).bind(move |action| {
                let balancers = balancers.clone();
                async move { balancers.apply(action).await }
            })
        })))
    }
}
