//! Every controller that writes, against an API server that misbehaves.

mod fleet;
mod leases;
mod watches;
