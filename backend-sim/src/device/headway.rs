//! How far the device has come, for a host thread that waits for it to run out of work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Kernels that run this many slices, and neither end nor begin a work-group, may be waiting for the host.
const SLICES_IN_VAIN: u64 = 128;

/// A lost increment only makes a wait longer.
#[derive(Default)]
pub(super) struct Headway {
    /// Packets and copies.
    completed: AtomicU64,
    slices: AtomicU64,
    /// What `slices` was when something last came nearer its end.
    slices_at_advance: AtomicU64,
}

impl Headway {
    pub(super) fn note_completion(&self) {
        self.completed.store(self.completed.load(Relaxed) + 1, Relaxed);
        self.slices_at_advance.store(self.slices.load(Relaxed), Relaxed);
    }

    /// A kernel has used up a slice.
    pub(super) fn note_slice(&self, began_a_group: bool) {
        let slices = self.slices.fetch_add(1, Relaxed) + 1;
        if began_a_group {
            self.slices_at_advance.store(slices, Relaxed);
        }
    }

    /// Tells when to stop waiting, counting from now. A grid has an end, so that time always comes.
    pub(super) fn limit(&self, completions: u64) -> impl Fn() -> bool {
        let (completed, slices) = (self.completed.load(Relaxed), self.slices.load(Relaxed));
        move || {
            let since = self.slices_at_advance.load(Relaxed).max(slices);
            self.slices.load(Relaxed).saturating_sub(since) >= SLICES_IN_VAIN
                || self.completed.load(Relaxed).saturating_sub(completed) >= completions
        }
    }
}
