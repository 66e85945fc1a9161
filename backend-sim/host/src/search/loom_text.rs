//! What loom tells only in text: why it panicked.

use crate::scenario::Cause;

pub(super) const STRAYED: &str = "the scenario did something different under the same schedule. It \
    must not depend on a static that an earlier execution changed, std's clock, randomness or addresses";

/// What a panic means, if it is one of loom's own.
pub(super) fn cause_of(panic: &str) -> Option<Cause> {
    let misuse = |advice: &str| Some(Cause::Misuse(advice.to_owned()));
    if panic.contains("deadlock; threads = ") {
        Some(Cause::Deadlock)
    } else if panic.contains("Model exceeded maximum number of branches") {
        misuse(
            "the execution has too many steps for loom. Either a thread polls one of loom's own \
             types for something that never comes, or the scenario needs `model::Seeds`",
        )
    } else if panic.contains("Is the model fully deterministic?") {
        misuse(STRAYED)
    } else if panic.contains("self.threads.len() < self.max()") {
        misuse("the scenario starts more threads than loom can run. `model::Seeds` has no limit")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    fn cause(body: fn()) -> Option<Cause> {
        let panic = std::panic::catch_unwind(|| loom::model::Builder::new().check(body));
        cause_of(&crate::panic_text(&*panic.unwrap_err()))
    }

    fn advice(body: fn()) -> String {
        let Some(Cause::Misuse(advice)) = cause(body) else { panic!("loom said something new") };
        advice
    }

    #[test]
    fn each_of_looms_panics_is_recognised() {
        assert_eq!(cause(loom::thread::park), Some(Cause::Deadlock));
        assert_eq!(cause(|| panic!("a deadlock of the user's")), None);
        assert!(advice(|| (0..5000).for_each(|_| loom::thread::yield_now())).contains("steps"));
        assert!(
            advice(|| (0..5).for_each(|_| drop(loom::thread::spawn(|| ())))).contains("threads")
        );
        let forgetful = || {
            static HAS_RUN: std::sync::atomic::AtomicBool =
                std::sync::atomic::AtomicBool::new(false);
            let word = std::sync::Arc::new(loom::sync::atomic::AtomicU8::new(0));
            if HAS_RUN.swap(true, Relaxed) {
                loom::thread::yield_now();
            }
            word.fetch_add(1, Relaxed);
            let theirs = word.clone();
            loom::thread::spawn(move || theirs.fetch_add(1, Relaxed));
            word.fetch_add(1, Relaxed);
        };
        assert!(advice(forgetful).contains("same schedule"));
    }
}
