//! Words of host memory by which work may tell the host how far it has come, with no signal.

use std::ops::Range;

use doorbell_isa::Access;

use super::act::Act;
use crate::event::{AllocationKind, Touch};

/// No flag is larger.
const FLAG_SIZE: u64 = 8;

pub(super) fn is_small(range: &Range<u64>) -> bool {
    range.end - range.start <= FLAG_SIZE
}

fn may_be_flag(touch: &Touch, is_kernel: bool) -> bool {
    let has_small_store = is_kernel && touch.hulls.iter().map(|it| &it.range).any(is_small)
        || touch.ranges.iter().all(is_small);
    (touch.region.is_guarded() || touch.region.kind == AllocationKind::Locked)
        && (touch.access == Access::Atomic || touch.modifies && has_small_store)
}

/// The touches that the host may have seen as a flag already, and with them all that came before.
pub(super) fn unseen_flags<'a>(
    act: &Act,
    touches: &'a [Touch],
) -> impl Iterator<Item = &'a Touch> + use<'a> {
    let is_kernel = act.is_programs_kernel();
    let is_unwatched = move |it: &Touch| {
        is_kernel || it.ranges.iter().any(|range| it.region.whole_pages(range).is_none())
    };
    touches.iter().filter(move |it| may_be_flag(it, is_kernel) && is_unwatched(it))
}
