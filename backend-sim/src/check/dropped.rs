//! Results of OpenMP's target regions that nothing ever uses.
//!
//! A byte of a mapped variable's device copy is *dropped* if a kernel wrote it last, and no later
//! kernel or copy has read it when the mapping or the program ends. That is a warning, since a
//! program may use its input as scratch space.
//!
//! A kernel's footprint does not tell whether it read a byte before it wrote it or after. So a byte
//! that one kernel both reads and writes is a result if it had been uploaded, and scratch space if not.

use std::collections::BTreeMap;
use std::ops::Range;

use doorbell_isa::Access;

use super::act::{Act, Context};
use crate::base::{Hazard, Severity, merged, split};
use crate::event::{CallEvent, Event, Touch};

type Ranges = Vec<Range<u64>>;

#[derive(Default)]
pub(super) struct Dropped {
    /// By the address of the allocation.
    mappings: BTreeMap<u64, Mapping>,
}

/// Its ranges are device addresses, sorted and merged.
#[derive(Default)]
struct Mapping {
    /// If not, only the bytes that were uploaded are known to be the program's.
    is_one_variable: bool,
    uploaded: Ranges,
    /// The kernels that have unread results, oldest first.
    results: Vec<(Act, Ranges)>,
}

/// More writers than this are remembered as one, which changes only which of them is named.
const MAX_WRITERS: usize = 16;

impl Mapping {
    /// Takes in the footprint of a `kernel`, or else of a copy.
    fn touch(&mut self, kernel: Option<&Act>, read: &[Range<u64>], written: &[Range<u64>]) {
        self.results.retain_mut(|(_, unread)| {
            *unread = split(&split(unread, read).1, written).1;
            !unread.is_empty()
        });
        let Some(kernel) = kernel else {
            return self.uploaded = merged([&self.uploaded, written].concat());
        };
        let (mut results, fresh) = split(written, &self.uploaded);
        if self.is_one_variable {
            results = merged([results, split(&fresh, read).1].concat());
        }
        if !results.is_empty() {
            let oldest = self.results.split_off(self.results.len().min(MAX_WRITERS - 1));
            results.extend(oldest.into_iter().flat_map(|it| it.1));
            self.results.push((kernel.clone(), merged(results)));
        }
    }

    fn end(self, context: Context<'_>, start: u64) {
        let Some((kernel, unread)) = self.results.last() else { return };
        let bytes: u64 = unread.iter().map(|it| it.end - it.start).sum();
        let message = format!(
            "{kernel} wrote {bytes} bytes of a mapped variable, which were never copied back or read"
        );
        let here = "the mapping ends here";
        let mut finding = context.finding(Hazard::ResultDropped, Severity::Warning, message, here);
        if self.is_one_variable {
            let first = unread[0].start - start;
            finding.notes.push(format!("the first is byte {first} of what was mapped"));
        }
        kernel.blame(context.findings, finding, None);
    }
}

impl Dropped {
    pub(super) fn notice(&mut self, context: Context<'_>, event: &Event) {
        match *event {
            Event::Call(CallEvent::Mapped { address, is_one_variable }) => {
                self.mappings.entry(address).or_default().is_one_variable = is_one_variable
            }
            Event::Call(CallEvent::Unmapped(address)) => self.end(context, address),
            Event::Freed { ref region, .. } => self.end(context, region.address.0),
            Event::Call(CallEvent::ProgramEnded) => {
                let mappings = std::mem::take(&mut self.mappings);
                mappings.into_iter().for_each(|(start, it)| it.end(context, start));
            }
            Event::HostAccess { ref region, ref offsets, write } => {
                let start = region.address.0;
                let range = Vec::from_iter(Some(start + offsets.start..start + offsets.end));
                let (read, written) = if write { (Vec::new(), range) } else { (range, Vec::new()) };
                self.mappings.entry(start).and_modify(|it| it.touch(None, &read, &written));
            }
            _ => {}
        }
    }

    fn end(&mut self, context: Context<'_>, start: u64) {
        self.mappings.remove(&start).into_iter().for_each(|it| it.end(context, start));
    }

    pub(super) fn completed(&mut self, act: &Act, touches: &[Touch]) {
        if self.mappings.is_empty() {
            return;
        }
        let mut footprints = BTreeMap::<u64, [Ranges; 2]>::new();
        for touch in touches.iter().filter(|it| self.mappings.contains_key(&it.region.address.0)) {
            let [read, written] = footprints.entry(touch.region.address.0).or_default();
            read.extend(touch.ranges.iter().filter(|_| touch.access != Access::Write).cloned());
            written.extend(touch.ranges.iter().filter(|_| touch.modifies).cloned());
        }
        let kernel = act.kernel.is_some().then_some(act);
        for (start, footprint) in footprints {
            let [read, written] = footprint.map(merged);
            self.mappings.entry(start).and_modify(|it| it.touch(kernel, &read, &written));
        }
    }
}
