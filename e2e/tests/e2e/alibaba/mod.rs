//! The controllers on Alibaba Cloud.

mod harness;
mod recorded;
mod scene;
mod sdk;
mod simulator;
