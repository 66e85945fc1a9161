//! Happens-before on the operating system's threads.
//!
//! A thread is tracked once it has started one through `doorbell::thread`, or was started that way.
//! Any other pays for one load of a flag.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::family::{self, Member};
use crate::order::{Knowledge, Owner, TimelineState};

/// Set before the first tracked thread starts, so every thread that needs to sees it.
static IS_ANY_TRACKED: AtomicBool = AtomicBool::new(false);

thread_local!(static TIMELINE: RefCell<Option<Box<TimelineState>>> = const { RefCell::new(None) });

#[inline]
pub(super) fn is_any_tracked() -> bool {
    IS_ANY_TRACKED.load(Relaxed)
}

/// Runs `action` on the caller's timeline, or with `None` if it has none.
#[inline]
pub(super) fn with_timeline<T>(action: impl FnOnce(Option<&mut TimelineState>) -> T) -> T {
    // It is taken out, since a thread-local may already be gone when another's destructor runs.
    let mut timeline = if is_any_tracked() { swap_timeline(None) } else { None };
    let result = action(timeline.as_deref_mut());
    if timeline.is_some() {
        swap_timeline(timeline);
    }
    result
}

pub(super) fn swap_timeline(new: Option<Box<TimelineState>>) -> Option<Box<TimelineState>> {
    TIMELINE.try_with(|timeline| timeline.replace(new)).ok().flatten()
}

/// All that one thread has done, for a thread that it starts.
pub(crate) struct Inheritance(Knowledge, Arc<Member>);

impl Inheritance {
    /// Starts tracking the caller, a new thread, from here.
    pub(crate) fn begin(self) {
        self.1.enter();
        swap_timeline(Some(Box::new(TimelineState::new(Owner::CheckedThread, self.0))));
    }
}

/// The caller's past. From now on it is tracked.
pub(crate) fn bequeath() -> Inheritance {
    IS_ANY_TRACKED.store(true, Relaxed);
    let mut timeline = swap_timeline(None).unwrap_or_else(|| Box::new(TimelineState::first()));
    timeline.become_checked();
    let (known, child) = (timeline.known.clone(), Member::for_child(timeline.family()));
    swap_timeline(Some(timeline));
    Inheritance(known, child)
}

/// The caller is about to run the program's own code, which may pass on what it knows unseen.
#[inline]
pub(super) fn return_to_program() {
    with_timeline(|timeline| {
        timeline.into_iter().for_each(|it| family::note_return(it.family(), it.moment()))
    });
}
