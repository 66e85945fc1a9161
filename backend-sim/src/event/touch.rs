//! What a kernel, a copy or the host's own code did to memory.

use std::ops::Range;

use doorbell_isa::{Access, Hull};

use super::facts::Region;
use crate::base::{Site, split};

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
    /// In watched memory, the program's addresses at which the host's accesses could not be seen.
    pub(crate) unprotected: Vec<Range<u64>>,
    /// Some of those that never can be, as the work left them.
    pub(crate) snapshots: Vec<Contents>,
}

impl Touch {
    /// With no instruction, as a copy's.
    pub(crate) fn new(region: Region, access: Access, ranges: Vec<Range<u64>>) -> Self {
        let (modifies, (freed_at, hulls, unprotected, snapshots)) =
            (access != Access::Read, Default::default());
        Self { region, freed_at, access, modifies, ranges, hulls, unprotected, snapshots }
    }

    /// Whether the host could touch any of these addresses of the program's unseen.
    pub(crate) fn is_unprotected(&self, ranges: &[Range<u64>]) -> bool {
        !self.unprotected.is_empty() && !split(ranges, &self.unprotected).0.is_empty()
    }
}

/// What an instruction of the host's does with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TouchKind {
    /// It only reads.
    Load,
    /// It writes, and may read too.
    Store,
    /// It reads and writes in one atomic step.
    Update,
    /// The page was opened, so the host may have done anything.
    Unseen,
}

/// The plain accesses that one instruction or system call of the host's made, at even distances.
#[derive(Clone, Copy, Debug)]
pub struct HostTouch {
    pub(crate) start: u64,
    pub(crate) size: u64,
    pub(crate) stride: u64,
    pub(crate) count: u64,
    pub(crate) kind: TouchKind,
    /// The code may have no use for some of the bytes that it loads.
    pub may_be_unused: bool,
}

impl HostTouch {
    /// One access to these addresses of the program's.
    pub fn new(Range { start, end }: Range<u64>, kind: TouchKind) -> Self {
        Self { start, size: end - start, stride: 0, count: 1, kind, may_be_unused: false }
    }

    /// From its first byte to its last.
    pub fn hull(&self) -> Range<u64> {
        self.start..self.start + self.stride * (self.count - 1) + self.size
    }

    pub(crate) fn elements(&self) -> impl Iterator<Item = Range<u64>> {
        (0..self.count).map(|index| self.start + index * self.stride).map(|it| it..it + self.size)
    }

    /// The first of its bytes that is in one of these sorted ranges.
    pub(crate) fn first_byte_in(&self, ranges: &[Range<u64>]) -> Option<u64> {
        let (hull, first) = (self.hull(), ranges.partition_point(|it| it.end <= self.start));
        ranges[first..].iter().take_while(|it| it.start < hull.end).find_map(|range| {
            let passed = (range.start + 1).saturating_sub(self.start + self.size);
            let start = self.start + passed.next_multiple_of(self.stride.max(1));
            (start < range.end).then_some(start.max(range.start))
        })
    }
}

/// Some bytes, with their device address.
#[derive(Clone, Debug)]
pub(crate) struct Contents {
    pub(crate) address: u64,
    pub(crate) bytes: Vec<u8>,
}
