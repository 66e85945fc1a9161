//! The memory model: C++20's, which is also Rust's.
//!
//! HSA adds scopes to it. Signals, queue indices and packet headers are always at system scope, so
//! they follow this module alone. The scopes of a packet's fences say how far its *data* travels,
//! and the simulator's ordering check judges those.
//!
//! # What holds
//!
//! - An acquire that reads from a release, or from its release sequence, happens after it. Only
//!   read-modify-writes continue a sequence. A store ends it, whichever thread makes it.
//! - A failed compare-and-swap is a load: it releases nothing, and may be stale.
//! - Fences work with relaxed accesses as the standard says.
//! - A load may return any store that coherence allows, so it can be stale. `SeqCst` accesses and
//!   fences have one total order, which narrows that choice and adds no happens-before of its own.
//! - Nothing else orders. In particular, waking a thread or letting time pass does not.
//!
//! # Deviations
//!
//! Each of these leaves out outcomes that the standard allows. None adds one that it forbids.
//!
//! 1. A load never reads a store that runs later, so there is no load buffering.
//! 2. The stores to a word are ordered as they ran. So two threads that each store to two words in
//!    opposite orders never both end up first ("2+2W"), and a thread that has seen another's flag
//!    always overwrites what that one stored before it ("S").
//! 3. `SeqCst` operations are ordered as they ran too. So one that follows a load of another
//!    thread's store comes after all that thread's earlier ones, even if the load was relaxed.
//! 4. After [`history::STALE_LOADS`] stale loads of a word, a thread gets its newest value. So a
//!    loop always makes progress.
//! 5. A load goes back at most [`history::STORES_KEPT`] stores.
//! 6. A clock tells [`clock::TIMELINES_KEPT`] timelines apart, and takes older ones as ordered.
//! 7. On the operating system's threads values come from the real processor, and only
//!    happens-before is tracked.
//! 8. A scenario that makes any of loom's own objects also gets loom's ordering, in which waking a
//!    thread, a failed compare-and-swap, and a store after a release all pass ordering on.
//!
//! The litmus tests hold both searches to this list: they compare every outcome, with what happens
//! before what, to a brute-force reading of the standard's axioms.

pub(crate) mod clock;
pub(crate) mod history;
mod timeline;

use std::sync::atomic::Ordering;

pub(crate) use history::{Fences, History};
pub(crate) use timeline::{Knowledge, Owner, TimelineState};
pub use timeline::{Moment, Stamp, Unordered};

/// Whether a load or fence with this ordering acquires.
pub fn acquires(order: Ordering) -> bool {
    !matches!(order, Ordering::Relaxed | Ordering::Release)
}

/// Whether a store or fence with this ordering releases.
pub fn releases(order: Ordering) -> bool {
    !matches!(order, Ordering::Relaxed | Ordering::Acquire)
}
