//! Searches of code that was not written for them. Each mistake has a twin that is right.

#[cfg(not(doorbell_instrumented))]
compile_error!("run this with `doorbell instrument -- cargo test`");

mod launching;
mod libraries;
mod litmus;
mod memory;
mod native;
mod processes;
mod standard;

use std::thread;

use doorbell_sim::Hazard;
use doorbell_sim::model::{Failure, Model, Search, Seeds};

fn searches(body: impl Fn() + Copy + Send + Sync + 'static) -> [Search; 2] {
    let run = move || {
        body();
        Ok(())
    };
    [Model::new().run(move |_| run()), Seeds::new(0..SEEDS).run(move |_| run())]
}

const SEEDS: u64 = 30;

#[track_caller]
fn passes(body: impl Fn() + Copy + Send + Sync + 'static) {
    for search in searches(body) {
        assert!(search.passed() && search.warnings.is_empty(), "{search}");
    }
}

/// `Model` finds `hazard`, or with `None` a panic, and its report has each of `words`.
#[track_caller]
fn fails(
    hazard: Option<Hazard>,
    words: &[&str],
    body: impl Fn() + Send + Sync + 'static,
) -> Failure {
    let search = Model::new().run(move |_| {
        body();
        Ok(())
    });
    let report = search.to_string();
    assert_eq!(search.failure.as_ref().map(Failure::hazard), Some(hazard), "{report}");
    words.iter().for_each(|it| assert!(report.contains(it), "`{it}` is not in:\n{report}"));
    search.failure.unwrap()
}

/// Runs `theirs` on a new thread and `ours` on this one.
fn beside(theirs: impl FnOnce() + Send, ours: impl FnOnce()) {
    thread::scope(|scope| {
        scope.spawn(theirs);
        ours();
    });
}

/// Memory that only its users keep apart.
#[derive(Default)]
struct Plain(std::cell::UnsafeCell<u32>);

// SAFETY: it is not, unless the test orders the accesses. A search stops at the first race.
unsafe impl Sync for Plain {}

impl Plain {
    fn get(&self) -> u32 {
        // SAFETY: as above.
        unsafe { *self.0.get() }
    }

    fn set(&self, value: u32) {
        // SAFETY: as above.
        unsafe { *self.0.get() = value }
    }
}
