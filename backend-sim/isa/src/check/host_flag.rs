//! Whether a write releases a word to the host, as far as machine code shows.
//!
//! Where a release of system scope is a write-back of the cache, the first write of a word after one
//! is the flag. Other targets only wait for the wave's earlier stores, which code also does for other
//! reasons, and not at all if there are none.
//!
//! An atomic or volatile store may be encoded like a plain one. Where that leaves a doubt, a store that
//! several lanes make together is taken for data.

use crate::arch::Arch;
use crate::base::report::Release;
use crate::base::vector::first_lane;
use crate::instruction::transfer::{Action, Transfer};
use crate::state::span::Span;
use crate::state::wave::Wave;

/// Judges the write that the wave is about to make.
pub(super) fn release(arch: &Arch, wave: &Wave, transfer: &Transfer) -> Release {
    let (recent, fence) = (&wave.checks.recent, wave.checks.horizons.fence);
    let (is_alone, is_hidden) = (wave.exec().is_power_of_two(), !arch.caches.writes_back_for_host);
    let has_waited = recent.wrote.max(fence) > 0 && !recent.has_unretired() && !recent.has_read;
    let is_marked = transfer.synchronises
        || transfer.hints.direct
        || matches!(transfer.action, Action::Atomic { .. });
    // A whole fence invalidates the cache too. With no invalidation, the write-back is the store's own.
    let follows_write_back = recent.wrote_back == Some(recent.wrote);
    let is_certain = follows_write_back && (is_marked || !recent.has_invalidated);
    if !transfer.writes_memory() || transfer.bytes > 8 {
        Release::Absent
    } else if is_certain || is_hidden && is_alone && has_waited {
        Release::Shown
    } else if is_alone && (is_hidden || transfer.hints.direct || follows_write_back) {
        Release::Possible
    } else {
        Release::Absent
    }
}

/// Whether the write that the wave is about to make could be a flag for another kernel.
///
/// Some of a wave's lanes set flags, or all do after a release. Otherwise a whole wave stores data.
pub(super) fn may_be_flag(arch: &Arch, wave: &Wave, transfer: &Transfer) -> bool {
    let recent = &wave.checks.recent;
    let is_few = wave.exec().is_power_of_two() || wave.exec() != wave.launched;
    let has_waited = recent.wrote > 0 && !recent.has_unretired() && !recent.has_read;
    let looks_atomic =
        transfer.synchronises || transfer.hints.direct || !arch.caches.marks_atomic_stores;
    match transfer.action {
        Action::Load { .. } => false,
        Action::Store { .. } => transfer.bytes <= 8 && looks_atomic && (is_few || has_waited),
        Action::Atomic { .. } => true,
    }
}

/// Whether the wave is about to write one word, and to leave it as it is.
#[inline(never)]
pub(super) fn is_silent(wave: &Wave, transfer: &Transfer, span: &Span<'_>) -> bool {
    if !transfer.writes_memory() || transfer.bytes > 8 || !span.lanes().is_power_of_two() {
        return false;
    }
    let (lane, is_wide) = (first_lane(span.lanes()), transfer.bytes == 8);
    let joined = |words: [u32; 4]| u64::from(words[0]) | u64::from(words[1]) << 32;
    let old = joined(span.peek(lane));
    let new = match transfer.action {
        Action::Atomic { atomic, .. } => {
            let (data, second) = transfer.operands(wave, lane);
            atomic.apply(is_wide, old, data, second)
        }
        _ => joined(transfer.outgoing(wave, lane)),
    };
    if is_wide { new == old } else { new as u32 == old as u32 }
}
