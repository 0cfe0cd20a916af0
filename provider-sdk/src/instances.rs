use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use tokio::time::Instant;

use crate::{CloudError, NodeAddress, NodeView};

/// The machines behind Nodes.
///
/// ```
/// use std::{collections::BTreeMap, sync::Arc};
///
/// use provider_sdk::{CloudError, Instance, Instances, Lookup, NodeView};
/// use tokio::time::Instant;
///
/// /// By provider ID. A real one asks the cloud.
/// struct Machines(BTreeMap<String, Instance>);
///
/// impl Machines {
///     fn of(&self, node: &NodeView) -> Option<&Instance> {
///         self.0.get(node.provider_id.as_ref()?)
///     }
/// }
///
/// type Answers<T> = Vec<Result<T, CloudError>>;
///
/// #[async_trait::async_trait]
/// impl Instances for Machines {
///     fn owns(&self, provider_id: &str) -> bool {
///         provider_id.starts_with("example://")
///     }
///
///     async fn lookup(&self, nodes: &[Arc<NodeView>], _: Instant) -> Answers<Lookup> {
///         let lookup = |node: &Arc<NodeView>| match (self.of(node), &node.provider_id) {
///             (Some(instance), _) => Lookup::Found(instance.clone()),
///             (None, Some(_)) => Lookup::Missing,
///             (None, None) => Lookup::Unmatched("give the kubelet --provider-id".into()),
///         };
///         nodes.iter().map(lookup).map(Ok).collect()
///     }
///
///     async fn confirm_gone(&self, nodes: &[Arc<NodeView>], _: Instant) -> Answers<bool> {
///         nodes.iter().map(|it| Ok(it.provider_id.is_some() && self.of(it).is_none())).collect()
///     }
///
///     async fn shows_any(&self, nodes: &[Arc<NodeView>]) -> Result<bool, CloudError> {
///         Ok(nodes.iter().any(|it| self.of(it).is_some()))
///     }
/// }
/// ```
#[async_trait]
pub trait Instances: Send + Sync {
    /// Whether a provider ID is this cloud's. Other providers' Nodes are left alone.
    fn owns(&self, provider_id: &str) -> bool;

    /// Whether node-controller acts on this Node. One that joined with neither a provider ID nor
    /// the taint belongs to no cloud.
    fn manages(&self, node: &NodeView) -> bool {
        node.provider_id.as_ref().map_or(!node.is_initialized(), |id| self.owns(id))
    }

    /// Whether the Node's state allows its deletion, should its instance be gone. A Ready Node is
    /// kept whatever this says.
    fn may_delete(&self, _node: &NodeView) -> bool {
        true
    }

    /// Makes the change that [`Instance::to_prepare`] names. The Node keeps its taint until then.
    async fn prepare(&self, _target: &str) -> Result<(), CloudError> {
        Ok(())
    }

    /// One answer per Node, in order, from as few calls as the cloud allows. A Node without a
    /// provider ID is matched by its name. No answer may be older than `as_of`, except that a
    /// joining Node may be served from a read of a few seconds before, if that found it.
    async fn lookup(
        &self,
        nodes: &[Arc<NodeView>],
        as_of: Instant,
    ) -> Vec<Result<Lookup, CloudError>>;

    /// For each Node, whether the cloud, asked by ID, says that its instance does not exist.
    async fn confirm_gone(
        &self,
        nodes: &[Arc<NodeView>],
        as_of: Instant,
    ) -> Vec<Result<bool, CloudError>>;

    /// Whether the account shows the instance of any of these Nodes. If it shows none, the
    /// credentials are probably for another account, and its absences mean nothing.
    async fn shows_any(&self, nodes: &[Arc<NodeView>]) -> Result<bool, CloudError>;
}

/// What the cloud shows of a Node's machine.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Lookup {
    /// It exists.
    Found(Instance),
    /// The instance that the provider ID names was not seen. A stopped one is never missing.
    Missing,
    /// The Node cannot be tied to any instance, for this reason.
    Unmatched(String),
}

/// A machine, as its Node should describe it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// For `spec.providerID`.
    pub provider_id: String,
    /// For the label `node.kubernetes.io/instance-type`.
    pub instance_type: Option<String>,
    /// For the label `topology.kubernetes.io/region`.
    pub region: Option<String>,
    /// For the label `topology.kubernetes.io/zone`.
    pub zone: Option<String>,
    /// The vendor's own Node labels.
    pub labels: BTreeMap<String, String>,
    /// For `status.addresses`, in order.
    pub addresses: Vec<NodeAddress>,
    /// It exists and is not running.
    pub shut_down: bool,
    /// Why this instance cannot serve as a Node, if it cannot.
    pub unusable: Option<String>,
    /// What must be changed in the cloud before a joining Node takes pods, in the provider's terms.
    pub to_prepare: Option<String>,
    /// The labels are kept current, and not only set when the Node joins.
    pub refreshes_labels: bool,
    /// The kubelet's `--node-ip` hides all other addresses, and not only those of its type.
    pub provided_ip_hides_all: bool,
}
