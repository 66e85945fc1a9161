//! What a kernel or copy did to memory.

use std::ops::Range;

use doorbell_isa::{Access, Hull};

use super::facts::Region;
use crate::base::Site;

/// The bytes of one allocation that a kernel or copy touched in one way.
#[derive(Clone, Debug)]
pub(crate) struct Touch {
    pub(crate) region: Region,
    /// Where the allocation was freed, if it was by the time that the work completed.
    pub(crate) freed_at: Option<Site>,
    pub(crate) access: Access,
    pub(crate) modifies: bool,
    /// Device addresses, sorted and merged.
    pub(crate) ranges: Vec<Range<u64>>,
    /// One for each instruction.
    pub(crate) hulls: Vec<Hull>,
    /// In guarded memory, the parts that page protection cannot cover, as the work left them.
    pub(crate) uncovered: Vec<Contents>,
}

/// Some bytes, with their device address.
#[derive(Clone, Debug)]
pub(crate) struct Contents {
    pub(crate) address: u64,
    pub(crate) bytes: Vec<u8>,
}
