//! Every controller that writes, against an API server that misbehaves.

mod fleet;
mod in_memory;
mod leases;
mod watches;
