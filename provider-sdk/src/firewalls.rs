use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::time::Instant;

use crate::{AnyAction, Applied, CloudError, Plan, Problem, ServiceView};

/// A problem, and the Service that has it.
pub type ServiceProblem = (Arc<ServiceView>, Problem);

/// An object, and what its load balancers really serve. The firewall admits that, and not an edit
/// that they have refused.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exposed<O> {
    /// The Service or Ingress.
    pub object: Arc<O>,
    /// Its load balancers by ID, each with whether it matches the object as it stands. What any other
    /// serves must be read from the cloud.
    pub balancers: Vec<(String, bool)>,
}

impl<O> Exposed<O> {
    /// The object with these load balancers.
    pub fn new(object: Arc<O>, balancers: Vec<(String, bool)>) -> Self {
        Self { object, balancers }
    }
}

/// The firewall in front of the Nodes.
#[async_trait]
pub trait Firewalls: Send + Sync + 'static {
    /// It is hashed, so that a change of Services that leaves it equal costs no call.
    type Desired: Hash + Send + Sync;
    /// What [`observe`](Self::observe) saw.
    type Observed: Send + Sync;
    /// One write.
    type Action: Send + Sync;

    /// Why no firewall is managed, if the operator has configured none.
    fn idle_reason(&self) -> Option<String>;

    /// Reads the Services, which come in a stable order. A bad one must not hold up the others.
    fn desire(&self, services: &[Exposed<ServiceView>]) -> (Self::Desired, Vec<ServiceProblem>);

    /// Reads that began at or after `as_of` are fresh enough.
    async fn observe(
        &self,
        desired: &Self::Desired,
        as_of: Instant,
    ) -> Result<Self::Observed, CloudError>;

    /// The steps that make the firewall as desired. It makes no call.
    fn diff(&self, desired: &Self::Desired, observed: &Self::Observed) -> Plan<Self::Action>;

    /// Makes one write.
    async fn apply(&self, action: Self::Action) -> Result<(), CloudError>;
}

/// Any provider's [`Firewalls`].
#[derive(Clone)]
pub struct AnyFirewalls(Arc<dyn Erased>);

type Planning = BoxFuture<'static, Result<Plan<AnyAction>, CloudError>>;

/// The rules that some Services need, with the means to compare them with the cloud's.
pub struct DesiredFirewall {
    digest: u64,
    plan: Box<dyn FnOnce(Instant) -> Planning + Send>,
}

impl AnyFirewalls {
    /// Hides the provider's types.
    pub fn new(firewalls: impl Firewalls) -> Self {
        Self(Arc::new(firewalls))
    }

    /// See [`Firewalls::idle_reason`].
    pub fn idle_reason(&self) -> Option<String> {
        self.0.why_idle()
    }

    /// See [`Firewalls::desire`].
    pub fn desire(
        &self,
        services: &[Exposed<ServiceView>],
    ) -> (DesiredFirewall, Vec<ServiceProblem>) {
        self.0.clone().desired_for(services)
    }
}

impl DesiredFirewall {
    /// Equal for equal wishes, within one process.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Observes and diffs.
    pub async fn plan(self, as_of: Instant) -> Result<Plan<AnyAction>, CloudError> {
        (self.plan)(as_of).await
    }
}

trait Erased: Send + Sync {
    fn why_idle(&self) -> Option<String>;
    fn desired_for(
        self: Arc<Self>,
        services: &[Exposed<ServiceView>],
    ) -> (DesiredFirewall, Vec<ServiceProblem>);
}

impl<F: Firewalls> Erased for F {
    fn why_idle(&self) -> Option<String> {
        self.idle_reason()
    }

    fn desired_for(
        self: Arc<Self>,
        services: &[Exposed<ServiceView>],
    ) -> (DesiredFirewall, Vec<ServiceProblem>) {
        let (desired, problems) = self.desire(services);
        let mut hasher = DefaultHasher::new();
        desired.hash(&mut hasher);
        let plan = move |as_of| -> Planning {
            Box::pin(async move {
                let observed = self.observe(&desired, as_of).await?;
                Ok(self.diff(&desired, &observed).bind(move |action| {
                    let firewalls = self.clone();
                    async move { firewalls.apply(action).await.map(|()| Applied::default()) }
                }))
            })
        };
        (DesiredFirewall { digest: hasher.finish(), plan: Box::new(plan) }, problems)
    }
}
