//! How far the device has come, for a host thread that waits for it to run out of work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Kernels that run this many slices, and neither end nor begin a work-group, are taken to be endless.
const SLICES_IN_VAIN: u64 = 32_768;
/// A slice counts this much if its kernel may be waiting for the host.
const WEIGHT_IF_WAITING: u64 = 256;
/// Other threads may keep the device busy for ever, so only this many completions are waited for.
const COMPLETIONS: u64 = 128;
/// And this many more for each packet that is queued, since their work takes turns with the caller's.
const COMPLETIONS_PER_PACKET: u64 = 4;

#[derive(Default)]
pub(super) struct Headway {
    /// Packets and copies.
    completed: AtomicU64,
    slices: AtomicU64,
    /// What `slices` was when something last came nearer its end.
    slices_at_advance: AtomicU64,
    /// Slices in which a kernel stored to a signal or a queue, as it does to call the host.
    signalling_slices: AtomicU64,
}

impl Headway {
    pub(super) fn note_completion(&self) {
        // A lost increment only makes a wait longer.
        self.completed.store(self.completed.load(Relaxed) + 1, Relaxed);
        self.note_advance();
    }

    pub(super) fn note_advance(&self) {
        self.slices_at_advance.store(self.slices.load(Relaxed), Relaxed);
    }

    pub(super) fn note_signalling(&self) {
        self.signalling_slices.fetch_add(1, Relaxed);
    }

    pub(super) fn signalling_slices(&self) -> u64 {
        self.signalling_slices.load(Relaxed)
    }

    pub(super) fn slices(&self) -> u64 {
        self.slices.load(Relaxed)
    }

    pub(super) fn note_slice(&self, may_be_waiting: bool) {
        self.slices.fetch_add(if may_be_waiting { WEIGHT_IF_WAITING } else { 1 }, Relaxed);
    }

    /// Tells when to stop waiting, counting from now. A grid has an end, so that time always comes.
    pub(super) fn limit(&self, backlog: u64) -> impl Fn() -> bool {
        let completions = COMPLETIONS + COMPLETIONS_PER_PACKET * backlog;
        let (completed, slices) = (self.completed.load(Relaxed), self.slices.load(Relaxed));
        move || {
            let since = self.slices_at_advance.load(Relaxed).max(slices);
            self.slices.load(Relaxed).saturating_sub(since) >= SLICES_IN_VAIN
                || self.completed.load(Relaxed).saturating_sub(completed) >= completions
        }
    }
}
