//! What a cloud must implement for Hawser, and the tools to implement it.
//!
//! A [`Provider`] offers some of the capabilities [`Instances`], [`Routes`], [`LoadBalancers`],
//! [`Firewalls`] and [`Ingresses`]. Resources go through four steps: `desire` and `diff` are pure,
//! `observe` reads the cloud, and `apply` carries out one step of the [`Plan`].
//!
//! ```
//! use provider_sdk::{Change, Concern, Plan, Step};
//!
//! let mut plan = Plan::new();
//! let added = plan.push(Step::new(Concern::Backends, "add backends", ()));
//! plan.push(
//!     Step::new(Concern::Settings, "update web", ())
//!         .changing([Change::new("idle timeout", 60, 300)])
//!         .after(added),
//! );
//! assert_eq!(plan.to_string(), "add backends; update web (idle timeout: 60 -> 300)");
//! ```

pub mod annotations;
mod audit;
mod clock;
mod cluster_uid;
mod endpoint;
mod error;
mod facts;
mod fence;
mod firewalls;
mod frontend;
mod ingress;
mod ingresses;
mod instances;
mod load_balancers;
mod node;
mod parting;
mod plan;
mod priority;
mod problem;
mod provider;
mod record;
mod routes;
mod rules;
pub mod security_group;
mod service;
mod swap;
mod view;
mod wording;

pub use audit::{
    Allowance, Audit, CloudBalancer, CloudPart, Container, Contents, FormerOwner, Quotas,
};
pub use clock::now;
pub use cluster_uid::ClusterUid;
pub use endpoint::{Backends, Endpoint, Gate};
pub use error::{CloudError, ConfigError, ErrorKind, error_chain};
pub use facts::Facts;
pub use fence::Fence;
pub use firewalls::{AnyFirewalls, DesiredFirewall, Firewalls, ServiceProblem};
pub use frontend::{Frontend, Head, Marks};
pub use ingress::{
    IngressBackend, IngressPath, IngressRule, IngressView, PathKind, SecretView, ServiceRef,
};
pub use ingresses::{
    AnyIngresses, DesiredIngress, IngressInputs, IngressOwner, IngressRules, Ingresses,
};
pub use instances::{Instance, Instances, Lookup};
pub use load_balancers::{
    AnyLoadBalancers, Claim, DesiredBalancer, Diff, LoadBalancers, ObservedBalancer, Owner, State,
};
pub use node::{AddressKind, NodeAddress, NodeView};
pub use parting::{Parting, RETAINED_TAG};
pub use plan::{AnyAction, Change, Concern, Outcome, Plan, SUCCESSION, Step, StepId};
pub use priority::Priority;
pub use problem::{Problem, Severity};
pub use provider::{CheckError, HttpHandler, Provider, ProviderConfig, Role};
pub use record::{Record, Stage};
pub use routes::{Route, Routes};
pub use rules::{Rules, ServiceRules};
pub use service::{
    Ingress, IpMode, Protocol, READY_CONDITION, ServiceKind, ServicePort, ServiceView,
};
pub use swap::last_to_leave;
pub use view::{NamedView, View};
pub use wording::some_of;
