//! An instruction that lacks wait states.

use std::sync::Arc;

use crate::base::report::Level;

#[derive(Clone)]
pub(crate) struct Hasty {
    /// The instruction, and the one that it follows too soon.
    pub(crate) pcs: [u64; 2],
    /// Where each conditional branch between the two must lead, for them to meet.
    pub(crate) turns: Vec<u64>,
    /// It concerns a pair of scalar registers that a vector instruction has read. Unless this is 0,
    /// the wave must have read one of these pairs before the block.
    pub(crate) if_read: Option<u64>,
    /// How much further apart they must be.
    pub(crate) lacks: u8,
    pub(crate) level: Level,
    pub(crate) message: Arc<str>,
    pub(crate) advice: Option<&'static str>,
}

impl Hasty {
    /// Whether it applies to a wave that had read these pairs when its block began.
    pub(crate) fn applies(&self, read_pairs: u64) -> bool {
        self.if_read.is_none_or(|pairs| pairs == 0 || pairs & read_pairs != 0)
    }
}
