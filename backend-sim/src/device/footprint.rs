//! What a kernel or copy has touched, gathered as it runs.

use std::ops::Range;
use std::sync::Arc;

use doorbell_isa::{Access, Touched};

use crate::event::{Contents, Touch};
use crate::state::Allocation;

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
            let (region, modifies) = (allocation.region, access != Access::Read);
            let touch = Touch {
                region,
                freed_at: None,
                access,
                modifies,
                ranges: vec![range],
                hulls: Vec::new(),
                uncovered: Vec::new(),
            };
            return self.0.push((allocation.clone(), touch));
        };
        match touch.ranges.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(range.end)
            }
            _ => touch.ranges.push(range),
        }
    }

    /// Adds what the emulator saw.
    pub(super) fn adopt(&mut self, allocation: &Arc<Allocation>, touched: Touched) {
        let Touched { access, modifies, ranges, hulls, .. } = touched;
        let touch = Touch {
            region: allocation.region,
            freed_at: None,
            access,
            modifies,
            ranges,
            hulls,
            uncovered: Vec::new(),
        };
        self.0.push((allocation.clone(), touch));
    }

    /// Call it with the event log held, so that a later free is a later event.
    pub(super) fn seal(self) -> Vec<Touch> {
        let seal = |(allocation, mut touch): (Arc<Allocation>, Touch)| {
            touch.freed_at = allocation.freed_at.get().copied();
            touch.ranges.sort_unstable_by_key(|range| range.start);
            touch.ranges.dedup_by(|next, kept| {
                let joins = next.start <= kept.end;
                if joins {
                    kept.end = kept.end.max(next.end);
                }
                joins
            });
            if allocation.is_guarded() && touch.freed_at.is_none() {
                touch.uncovered = uncovered(&allocation, &touch.ranges);
            }
            touch
        };
        self.0.into_iter().map(seal).collect()
    }
}

/// The contents of `ranges`, but for their whole pages.
fn uncovered(allocation: &Allocation, ranges: &[Range<u64>]) -> Vec<Contents> {
    let edges = |range: &Range<u64>| {
        let pages = allocation.whole_pages(range).unwrap_or(range.end..range.end);
        [range.start..pages.start, pages.end..range.end]
    };
    let read = |Range { start, end }| {
        let (mut bytes, _open) =
            (vec![0; MAX_PART_SIZE.min(end - start) as usize], allocation.open());
        allocation.contents().read(start - allocation.address.0, &mut bytes);
        Contents { address: start, bytes }
    };
    ranges.iter().flat_map(edges).filter(|it| !it.is_empty()).take(MAX_PARTS).map(read).collect()
}
