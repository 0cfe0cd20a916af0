//! Bad input from either side, with only a provider and its simulator.

mod middlebox;
mod names;
mod replies;
mod rig;
mod text;
