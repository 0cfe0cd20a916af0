//! What a controller tells the reconciler about its kind of object.

use std::sync::Arc;

use async_trait::async_trait;
use backends::{Endpoints, WaitingPod};
use controller_kit::{Cache, Context, Failure, Queue, Trim};
use kube::{Resource, core::NamespaceResourceScope};
use provider_sdk::{
    AnyAction, Claim, CloudError, Diff, Endpoint, Frontend, Gate, NodeView, Problem, ServiceView,
};
use tokio::time::Instant;

/// The finalizer to use where the vendor has none that is safe to share.
pub const FINALIZER: &str = "hawser/load-balancer-cleanup";

#[async_trait]
pub trait Kind: Send + Sync + 'static {
    type View: Frontend + Trim<Object: Resource<Scope = NamespaceResourceScope>>;
    /// All else in the cluster that a wish is made from.
    type Inputs: Send + Sync;
    type Wish: Send;

    /// The status has conditions and an `ipMode`. If not, the condition goes in an annotation.
    const HAS_FULL_STATUS: bool;
    const WORDS: Words;

    fn cluster(&self) -> &Cluster<Self::View>;

    fn services(&self) -> &Cache<ServiceView>;

    /// The class that this controller was started for, which goes in its records.
    fn class(&self) -> Option<&str>;

    fn duty(&self, object: &Self::View) -> Option<Duty>;

    fn finalizer(&self, object: &Self::View) -> &'static str;

    fn claim(&self, _object: &Self::View) -> Claim {
        Claim::Managed
    }

    /// What decides the duty and is not in the fingerprint. A change of it ends a turn.
    fn shape(object: &Self::View) -> String;

    fn readiness_gate(&self, object: &Self::View) -> Option<String>;

    /// The keys of the objects whose traffic goes to the Service with this key.
    fn fronting(&self, service: &str) -> Vec<String>;

    /// Queues objects when an input changes, other than Nodes and endpoints. It runs while this
    /// replica leads.
    async fn feed(&self, _queue: &Queue) {}

    async fn gather(&self, object: &Self::View) -> Result<Self::Inputs, Failure>;

    fn endpoints(inputs: &Self::Inputs) -> impl Iterator<Item = &Endpoint>;

    fn desire(&self, object: &Self::View, inputs: &Self::Inputs) -> Desire<Self::Wish>;

    /// Observes the cloud and compares. Without a wish, the load balancer is to be removed.
    async fn diff(
        &self,
        object: Arc<Self::View>,
        wish: Option<Self::Wish>,
        look: Look,
    ) -> Result<Diff<AnyAction>, CloudError>;

    /// Whether, by the caches, one of the pod's gates waits for nothing.
    fn may_be_stranded(&self, pod: &WaitingPod) -> bool;

    /// Those gates, by type, as the API server confirms them: a pod can be seen before what it
    /// waits for, and an open gate cannot be taken back.
    async fn stranded_gates(&self, pod: &WaitingPod) -> Result<Vec<(String, Gate)>, Failure>;
}

/// The names that go into Events and metrics.
pub struct Words {
    pub plural: &'static str,
    pub queue: &'static str,
    pub gauge: &'static str,
    /// The reasons of the Events at the start and at the end of an edit.
    pub ensuring: &'static str,
    pub ensured: &'static str,
}

/// What a controller owes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Ensure,
    Remove,
}

pub struct Desire<W> {
    pub wish: W,
    /// Equal while the inputs ask for the same.
    pub digest: u64,
    pub problems: Vec<Problem>,
}

/// How fresh a look at the cloud must be, and how much it must cover. The fields are those of
/// [`Owner`](provider_sdk::Owner).
#[derive(Clone, Copy)]
pub struct Look {
    pub as_of: Instant,
    pub is_new: bool,
    pub backends_only: bool,
    pub gates_only: bool,
    pub parting: provider_sdk::Parting,
}

impl Look {
    /// A look at everything that the object has.
    pub(crate) fn whole(as_of: Instant, object: &impl Frontend) -> Self {
        let parting = provider_sdk::Parting::of(object.head().annotations);
        Self { as_of, is_new: false, backends_only: false, gates_only: false, parting }
    }
}

/// The caches that every kind needs.
#[non_exhaustive]
pub struct Cluster<V> {
    pub context: Context,
    pub objects: Cache<V>,
    pub nodes: Cache<NodeView>,
    /// `None` on a cloud that sends traffic only to Nodes.
    pub endpoints: Option<Endpoints>,
}

impl<V: Trim> Cluster<V> {
    pub fn watch(context: Context, uses_endpoints: bool) -> Self {
        let endpoints = uses_endpoints.then(|| Endpoints::watch(&context));
        Self { objects: context.cache(), nodes: context.cache(), endpoints, context }
    }

    pub async fn synced(&self) {
        tokio::join!(self.objects.synced(), self.nodes.synced());
        if let Some(endpoints) = &self.endpoints {
            endpoints.synced().await;
        }
    }

    /// The endpoints that are ready, or that wait only for `gate`.
    pub fn endpoints_of(&self, service: &ServiceView, gate: Option<&str>) -> Vec<Endpoint> {
        self.endpoints.iter().flat_map(|all| all.of(service, gate)).collect()
    }
}
