//! The crate's interface.

pub use crate::arch::Target;
pub use crate::base::blocks::HeapBlocks;
pub use crate::base::memory::{GROUP_APERTURE, Memory, PRIVATE_APERTURE, Region};
pub use crate::base::racy::racy_copy;
pub use crate::base::report::{
    Access, Doubt, Fault, FaultKind, Fences, Finding, FindingKind, Heard, Hull, Level, Outcome,
    Release, Round, Sample, Site, Touched, WaveHull,
};
pub use crate::base::written::WrittenMap;
pub use crate::decode::code::{CodeBytes, Landmarks};
pub use crate::instruction::format::{Number, TexelFormat};
pub use crate::instruction::image::{Edge, Image, Sampler, Shape};
pub use crate::run::dispatch::{Device, Dispatch, Progress, Worker};
pub use crate::run::encoded::{Encoded, encoded};
pub use crate::run::opcodes::{
    Listed, OpcodeInfo, OpcodeSet, Scanner, UnsupportedOpcode, list, opcodes, vector_operands,
};
pub use crate::run::program::{Program, Programs};
pub use crate::run::wait_states::{MissingWait, missing_waits};
pub use crate::state::launch::Launch;
pub use crate::state::tuning::Tuning;
pub use crate::table::operation::Accuracy;
