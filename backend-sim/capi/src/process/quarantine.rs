//! Managed memory that HIP has unmapped, as it does when memory is unified. Its addresses are held
//! back, so that the host's next access there faults and can be explained.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use doorbell_sim::internal::{Site, Unchecked};
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::base::lock;
use crate::runtime::Runtime;

const CAPACITY: usize = 4096;

/// Oldest first, each with the call that freed it.
static HELD: Mutex<VecDeque<(Range<u64>, Site)>> = Mutex::new(VecDeque::new());

/// Does nothing if any of `range` is still mapped.
pub(crate) fn hold(runtime: &Runtime, range: Range<u64>, freed_at: Site) {
    let size = |it: &Range<u64>| (it.end - it.start) as usize;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: it replaces nothing.
    if unsafe { mm::mmap_anonymous(range.start as _, size(&range), ProtFlags::empty(), flags) }
        .is_err()
    {
        return;
    }
    let mut held = lock(&HELD);
    held.push_back((range, freed_at));
    if held.len() > CAPACITY
        && let Some((oldest, _)) = held.pop_front()
    {
        // SAFETY: this module mapped it, and nothing can be in it.
        _ = unsafe { mm::munmap(oldest.start as _, size(&oldest)) };
        runtime.machine.state.findings.give_up(Unchecked::Reused("memory"));
    }
}

/// What held `address`, and where that was freed.
pub(super) fn find(address: u64) -> Option<(Range<u64>, Site)> {
    lock(&HELD).iter().find(|it| it.0.contains(&address)).cloned()
}
