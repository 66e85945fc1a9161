//! Whether a write releases a word to the host, as far as machine code shows.
//!
//! Where a release of system scope is a write-back of the cache, the first write of a word after one
//! is the flag. Other targets only wait for the wave's earlier stores, which code also does for other
//! reasons, and not at all if there are none. There a flag is taken to be written by one lane.

use crate::arch::Arch;
use crate::base::report::Release;
use crate::instruction::transfer::Transfer;
use crate::state::wave::Wave;

/// Judges the write that `lanes` are about to make.
pub(super) fn release(arch: &Arch, wave: &Wave, transfer: &Transfer, lanes: u64) -> Release {
    let (recent, fence) = (&wave.checks.recent, wave.checks.horizons.fence);
    let may_be_hidden = !arch.caches.writes_back_for_host && lanes.is_power_of_two();
    let has_waited = recent.wrote.max(fence) > 0 && !recent.has_unretired();
    if !transfer.writes_memory() || transfer.bytes > 8 {
        Release::Absent
    } else if recent.wrote_back == Some(recent.wrote) || may_be_hidden && has_waited {
        Release::Shown
    } else if may_be_hidden || transfer.hints.direct && !transfer.writes_registers() {
        Release::Possible
    } else {
        Release::Absent
    }
}
