//! The controllers on Volcengine, beyond the conformance suite.

mod backends;
mod balancers;
mod credentials;
mod ingress_gates;
mod ingress_life;
mod ingress_reuse;
mod ingress_routing;
mod ingress_scene;
mod ingress_tls;
mod ingress_trouble;
mod network;
mod reuse;
pub(crate) mod scene;
mod sdk;
mod takeover;
mod webhook;
