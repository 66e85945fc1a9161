//! Copies that run past their heap block.
//!
//! An end of a copy whose first byte is in a live block must have its last byte there too. The rows of
//! a pitched copy count with the gaps between them. This is judged as the copy is asked for, and not by
//! the checker, which shares the heap that a download is about to corrupt.

use std::ops::Range;

use doorbell::Address;
use doorbell_sim::internal::{AllocationKind, Site};
use doorbell_sim::{Checks, Finding, Frame, Hazard, Label, Severity};

use super::blocks::{self, Block};
use crate::base::{exit_now, say, sites};
use crate::process::current::Process;
use crate::runtime::Runtime;

/// The status of `doorbell run` for an error.
const ERROR_FINDING: i32 = 66;

/// One end of a copy, which leaves its block.
pub(crate) struct Overrun {
    bytes: Range<u64>,
    is_written: bool,
    block: Block,
}

impl Overrun {
    /// For `size` bytes at the host's address `start`.
    pub(crate) fn on_host(start: u64, size: u64, is_written: bool) -> Option<Self> {
        let bytes = start..start.saturating_add(size);
        let block = blocks::holding(start).filter(|it| it.end() < bytes.end)?;
        Some(Self { bytes, is_written, block })
    }

    /// The same for any address, such as a GPU's for locked memory.
    pub(crate) fn at(runtime: &Runtime, start: u64, size: u64, is_written: bool) -> Option<Self> {
        let start = match runtime.machine.state.memory.find(Address(start)) {
            _ if runtime.settings.checks == Checks::Off => return None,
            None => start,
            Some(it) if it.kind != AllocationKind::Locked || it.is_hips() => return None,
            Some(lock) => lock.host_address + (start - lock.address.0),
        };
        Self::on_host(start, size, is_written)
    }

    /// Reports a copy that has been made already, or that has only been put into a graph.
    pub(crate) fn report(&self, runtime: &Runtime, site: Site) {
        runtime.machine.state.findings.report(self.finding(sites::frames(site)));
    }

    /// Reports a copy that is about to be made, and ends the process if that would corrupt its heap.
    pub(crate) fn prevent(&self, runtime: &Runtime, frames: Vec<Frame>) {
        let (finding, settings) = (self.finding(frames), &runtime.settings);
        let must_end =
            self.is_written && !settings.keep_going && !settings.suppressions.matches(&finding);
        runtime.machine.state.findings.report(finding);
        if must_end {
            runtime.flush();
            say(
                "ending the process before the copy corrupts its heap; `--keep-going` lets it go on",
            );
            Process::vitals().inspect(|(_, vitals)| vitals.leave());
            exit_now(ERROR_FINDING);
        }
    }

    fn finding(&self, frames: Vec<Frame>) -> Finding {
        let Self { bytes, is_written, block } = self;
        let message = format!(
            "a copy {} {} bytes from byte {} of a heap block of {} bytes",
            if *is_written { "writes" } else { "reads" },
            bytes.end - bytes.start,
            bytes.start - block.start,
            block.size
        );
        let mut finding = Finding::new(Hazard::CopyOutOfBounds, Severity::Error, message);
        finding.labels.push(Label::new("the copy was asked for here", frames));
        finding.notes.push(format!("the block is at {:#x}", block.start));
        finding
    }
}
