//! Rust's memory orderings in HSA's terms.

use doorbell::sync::atomic::{Ordering, fence};

/// Keep it until the operation is done.
///
/// ROCr's functions are no more than acquire and release, so a later load could pass an earlier
/// store. For `SeqCst` there is a fence on each side, which orders it with Rust's own atomics too.
#[must_use]
pub(crate) struct Fences(());

impl Fences {
    #[inline]
    fn around(order: Ordering) -> Option<Self> {
        (order == Ordering::SeqCst).then(|| {
            fence(Ordering::SeqCst);
            Self(())
        })
    }
}

impl Drop for Fences {
    fn drop(&mut self) {
        fence(Ordering::SeqCst);
    }
}

/// Picks from the functions for relaxed, acquire, release and both.
#[inline]
pub(crate) fn update<F>(
    order: Ordering,
    [relaxed, acquire, release, both]: [F; 4],
) -> (F, Option<Fences>) {
    let function = match order {
        Ordering::Relaxed => relaxed,
        Ordering::Acquire => acquire,
        Ordering::Release => release,
        _ => both,
    };
    (function, Fences::around(order))
}

/// A load ignores the release half of `order`.
#[inline]
pub(crate) fn load<F: Copy>(order: Ordering, [relaxed, acquire]: [F; 2]) -> (F, Option<Fences>) {
    update(order, [relaxed, acquire, relaxed, acquire])
}

/// A store ignores the acquire half of `order`.
#[inline]
pub(crate) fn store<F: Copy>(order: Ordering, [relaxed, release]: [F; 2]) -> (F, Option<Fences>) {
    update(order, [relaxed, relaxed, release, release])
}
