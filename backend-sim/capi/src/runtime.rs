//! One simulator, from `hsa_init` to the last `hsa_shut_down`, and what C keeps beside it.

mod simulator;
pub(crate) mod tables;
mod visible;

pub(crate) use self::simulator::Runtime;
