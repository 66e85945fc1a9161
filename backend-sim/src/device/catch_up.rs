//! How a host thread has the device and the checks catch up with what it has submitted.
//!
//! No verdict needs this. It lets pages be opened that would otherwise be stepped through, so it may
//! be cut short at any time. The host's side takes no lock, since it runs in the fault handler.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::thread::futex::{self, Flags, Timespec};

/// A device that does nothing for this long may need a lock that the waiting thread holds.
const PATIENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
/// Most answers come within this many looks.
const SPINS: u32 = 1000;

thread_local!(static IS_DEVICE: Cell<bool> = const { Cell::new(false) });

/// Marks the calling thread as one that runs kernels or copies, and so is no part of the host.
pub(super) fn mark_device_thread() {
    IS_DEVICE.set(true);
}

pub(crate) fn is_device_thread() -> bool {
    IS_DEVICE.get()
}

#[derive(Default)]
pub(crate) struct CatchUp {
    asked: AtomicU32,
    answered: AtomicU32,
    /// Nobody waits until the device has answered again.
    is_stuck: AtomicBool,
    /// The program has enqueued a callback, or a graph, which may have one.
    pub(crate) expects_callback: AtomicBool,
    /// A handler is among those who wait.
    is_handler_waiting: AtomicBool,
}

impl CatchUp {
    /// Returns once the work that is submitted has ended or is waiting, and has been checked.
    pub(super) fn wait(
        &self,
        is_handler: bool,
        wake_device: impl Fn(),
        progress: impl Fn() -> u64,
    ) {
        if is_device_thread() || self.is_stuck.load(SeqCst) {
            return;
        }
        self.is_handler_waiting.fetch_or(is_handler, SeqCst);
        let ticket = self.asked.fetch_add(1, SeqCst).wrapping_add(1);
        wake_device();
        let awaited = || {
            let answered = self.answered.load(SeqCst);
            (ticket.wrapping_sub(answered) as i32 > 0).then_some(answered)
        };
        (0..SPINS).take_while(|_| awaited().is_some()).for_each(|_| std::hint::spin_loop());
        while let Some(answered) = awaited() {
            let before = progress();
            let waited = futex::wait(&self.answered, Flags::PRIVATE, answered, Some(&PATIENCE));
            if waited == Err(rustix::io::Errno::TIMEDOUT) && before == progress() {
                self.is_stuck.store(true, SeqCst);
                break;
            }
        }
        self.is_handler_waiting.fetch_and(!is_handler, SeqCst);
    }

    /// The same for a scheduled thread, which must then block until the result says so.
    pub(super) fn ask(&self, is_handler: bool) -> impl Fn() -> bool {
        self.is_handler_waiting.fetch_or(is_handler, SeqCst);
        let ticket = self.asked.fetch_add(u32::from(!is_device_thread()), SeqCst).wrapping_add(1);
        let is_device = is_device_thread();
        move || {
            let is_answered =
                is_device || ticket.wrapping_sub(self.answered.load(SeqCst)) as i32 <= 0;
            self.is_handler_waiting.fetch_and(!(is_handler && is_answered), SeqCst);
            is_answered
        }
    }

    /// The latest question, if it has no answer.
    #[inline]
    pub(super) fn question(&self) -> Option<u32> {
        Some(self.asked.load(SeqCst)).filter(|&it| it != self.answered.load(SeqCst))
    }

    pub(super) fn is_handler_waiting(&self) -> bool {
        self.is_handler_waiting.load(SeqCst)
    }

    pub(super) fn answer(&self, question: u32) {
        self.answered.store(question, SeqCst);
        self.is_stuck.store(false, SeqCst);
        _ = futex::wake(&self.answered, Flags::PRIVATE, i32::MAX as u32);
    }
}
