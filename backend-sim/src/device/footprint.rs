//! What a kernel or copy has touched, gathered as it runs.

use std::ops::Range;
use std::sync::Arc;

use doorbell_isa::{Access, Touched};

use crate::base::merged;
use crate::event::{Contents, Touch};
use crate::state::{Allocation, HostPages};

/// The most parts of one touch that are kept for comparing, and the most bytes of each.
const MAX_PARTS: usize = 8;
const MAX_PART_SIZE: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Footprint(Vec<(Arc<Allocation>, Touch)>);

impl Footprint {
    /// Adds a plain access to these device addresses.
    pub(super) fn add(&mut self, allocation: &Arc<Allocation>, access: Access, range: Range<u64>) {
        let same = |it: &&mut (_, Touch)| it.1.access == access && Arc::ptr_eq(&it.0, allocation);
        let Some((_, touch)) = self.0.iter_mut().find(same) else {
            return self
                .0
                .push((allocation.clone(), Touch::new(allocation.region, access, vec![range])));
        };
        match touch.ranges.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(range.end)
            }
            _ => touch.ranges.push(range),
        }
    }

    /// Adds what the emulator saw. If the kernel `had_loan` of the pages, the host went unseen in them.
    pub(super) fn adopt(&mut self, allocation: &Arc<Allocation>, touched: Touched, had_loan: bool) {
        let Touched { access, modifies, ranges, hulls, .. } = touched;
        let unprotected =
            ranges.iter().filter(|_| had_loan).map(|it| allocation.in_program(it)).collect();
        let touch = Touch {
            modifies,
            hulls,
            unprotected,
            ..Touch::new(allocation.region_at(&ranges), access, ranges)
        };
        self.0.push((allocation.clone(), touch));
    }

    pub(super) fn has_watched(&self) -> bool {
        self.0.iter().any(|it| it.0.is_watched)
    }

    /// Call it with the event log held, so that a later free is a later event.
    pub(super) fn seal(self, host_pages: &HostPages) -> Vec<Touch> {
        let seal = |(allocation, mut touch): (Arc<Allocation>, Touch)| {
            touch.freed_at = allocation.freed_at.get().copied();
            touch.ranges = merged(touch.ranges);
            if allocation.is_watched && touch.freed_at.is_none() {
                let gaps = host_pages
                    .gaps(&Vec::from_iter(touch.ranges.iter().map(|it| allocation.in_program(it))));
                touch.snapshots =
                    gaps.iter().take(MAX_PARTS).map(|it| snapshot(&allocation, it)).collect();
                if touch.unprotected.is_empty() {
                    touch.unprotected = gaps;
                }
            }
            touch
        };
        self.0.into_iter().map(seal).collect()
    }
}

/// The contents of these addresses of the program's.
fn snapshot(allocation: &Allocation, range: &Range<u64>) -> Contents {
    let offset = range.start - allocation.in_program(&(allocation.address.0..0)).start;
    let mut bytes = vec![0; MAX_PART_SIZE.min(range.end - range.start) as usize];
    allocation.open(offset, bytes.len() as u64).bytes().read(0, &mut bytes);
    Contents { address: allocation.address.0 + offset, bytes }
}
