//! Every end-to-end test, in one binary, since linking is the slow part of a build.

#![expect(clippy::indexing_slicing, clippy::unwrap_used, reason = "test code")]

mod alibaba;
mod api_server;
mod assets;
mod bad_input;
mod balancers;
mod certificates;
mod checked;
mod cli;
mod conformance;
mod costs;
mod docs;
mod drift;
mod firewall;
mod fixture;
mod hazards;
mod invariants;
mod leadership;
mod manifests;
mod monitoring;
mod nodes;
mod ownership;
mod plans;
mod recorded;
mod recovery;
mod replacement;
mod simulator;
mod startup;
mod sweeps;
mod takeover;
mod telemetry;
mod upgrade;
mod volcengine;
mod webhook;
mod yielding;
