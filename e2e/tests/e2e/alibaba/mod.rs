//! The controllers on Alibaba Cloud.

mod balancers;
mod harness;
mod recorded;
mod recorded_nodes;
mod routes;
mod scene;
mod sdk;
mod simulator;
