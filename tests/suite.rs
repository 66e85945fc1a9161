//! The tests of the Rust API. `owned` and `toolbox` run here on the simulator, and in the command's
//! suite on the real backend.

mod backend;
mod bounds;
mod device_start;
mod findings_page;
mod hazards;
mod host_ordering;
mod launch;
mod layers;
mod litmus;
mod model_check;
mod mutants;
mod owned;
mod owned_model_check;
mod properties;
mod queues;
mod simulator_only;
mod soundness;
mod textbook;
mod toolbox;
