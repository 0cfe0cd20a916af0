//! The controllers on Volcengine, beyond the conformance suite.

mod backends;
mod balancers;
mod credentials;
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
mod reuse;
mod sdk;
mod takeover;
mod webhook;
