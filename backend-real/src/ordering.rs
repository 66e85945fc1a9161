//! Rust's memory orderings in HSA's terms.

use std::sync::atomic::{Ordering, fence};

/// Calls one of the functions for relaxed, acquire, release and both, as `order` asks.
pub(crate) fn update<F, T>(order: Ordering, functions: [F; 4], call: impl FnOnce(F) -> T) -> T {
    with_fence(order, functions, call, || fence(Ordering::SeqCst))
}

/// A load, which ignores the release half of `order`.
pub(crate) fn load<F: Copy, T>(
    order: Ordering,
    [relaxed, acquire]: [F; 2],
    call: impl FnOnce(F) -> T,
) -> T {
    update(order, [relaxed, acquire, relaxed, acquire], call)
}

/// A store, which ignores the acquire half of `order`.
pub(crate) fn store<F: Copy>(order: Ordering, [relaxed, release]: [F; 2], call: impl FnOnce(F)) {
    update(order, [relaxed, relaxed, release, release], call);
}

fn with_fence<F, T>(
    order: Ordering,
    [relaxed, acquire, release, both]: [F; 4],
    call: impl FnOnce(F) -> T,
    full_fence: impl Fn(),
) -> T {
    match order {
        Ordering::Relaxed => call(relaxed),
        Ordering::Acquire => call(acquire),
        Ordering::Release => call(release),
        Ordering::AcqRel => call(both),
        // ROCr's functions are no more than acquire and release, so a later load could pass an
        // earlier store. A fence on each side orders this with Rust's own atomics too.
        _ => {
            full_fence();
            let result = call(both);
            full_fence();
            result
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn only_seq_cst_is_fenced() {
        let steps = |order| {
            let steps = RefCell::new(Vec::new());
            let note = |step| steps.borrow_mut().push(step);
            with_fence(order, ["relaxed", "acquire", "release", "both"], note, || note("fence"));
            steps.take()
        };
        assert_eq!(steps(Ordering::SeqCst), ["fence", "both", "fence"]);
        assert_eq!(steps(Ordering::AcqRel), ["both"]);
        assert_eq!(steps(Ordering::Release), ["release"]);
    }
}
