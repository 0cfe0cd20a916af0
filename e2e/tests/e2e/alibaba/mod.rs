//! The controllers on Alibaba Cloud.

mod balancers;
mod credentials;
mod firewall;
pub(crate) mod fixture;
mod gates;
mod harness;
mod nodes;
mod partings;
mod recorded;
mod recorded_nodes;
mod reuse;
mod routes;
mod sdk;
mod simulator;
mod webhook;
