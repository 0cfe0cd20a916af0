//! The controllers on Alibaba Cloud.

mod balancers;
mod credentials;
mod edits;
mod firewall;
pub(crate) mod fixture;
mod gates;
mod harness;
mod identity;
mod nodes;
mod recorded;
mod recorded_nodes;
mod replacement;
mod reuse;
mod routes;
mod scale;
mod sdk;
mod simulator;
mod webhook;
