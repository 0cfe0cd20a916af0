//! The controllers on Volcengine, beyond the conformance suite.

mod access;
mod backends;
mod balancers;
mod costs;
mod credentials;
mod edits;
mod firewall;
pub(crate) mod fixture;
mod ingress_fixture;
mod ingress_gates;
mod ingress_life;
mod ingress_reuse;
mod ingress_routing;
mod ingress_tls;
mod ingress_trouble;
mod network;
mod removal;
mod replacement;
mod restore;
mod reuse;
mod sdk;
mod takeover;
mod webhook;
