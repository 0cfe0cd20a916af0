//! The light tier: a real etcd and kube-apiserver, the simulated cloud and the real controller
//! binaries, all on loopback and without root. The tests and the demo are built on it. [`full`] adds
//! kubelets.

#![expect(clippy::indexing_slicing, reason = "reading a missing JSON field gives null")]

mod access;
pub mod assets;
pub mod bench;
mod cluster;
mod controller;
pub mod departures;
pub mod docs;
mod endpoints;
pub mod full;
pub mod ingress;
pub mod invariants;
pub mod manifests;
mod pki;
mod process;
pub mod prometheus;
pub mod proxy;
mod replica;
mod sealed;
pub mod spec;
mod tenant;
mod testbed;
mod wait;
pub mod web;
pub mod webhook;

use std::path::PathBuf;

pub use cluster::{Cluster, Kind};
pub use controller::{Controller, Launch, cloud_variables};
pub use endpoints::pod_name;
pub use replica::{Host, Replica, Turns};
pub use sealed::sealed;
pub use tenant::{Landlord, Tenant};
pub use testbed::{CLUSTER_ID, Cloud, Testbed, has, items, node_of, text};
pub use wait::{eventually, until};

/// The root of the checkout.
pub fn root() -> PathBuf {
    let own = std::env::var_os("CARGO_MANIFEST_DIR");
    PathBuf::from(own.unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into())).join("..")
}
