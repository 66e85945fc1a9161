//! Runs a scenario under both searches.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use doorbell_host::Host;
use doorbell_host::search::{
    Cause, Courier, Exhaustive, Failed, Outcome, Scenario, Seeded, Strategy,
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Search {
    Exhaustive(Exhaustive),
    Seeds(Seeded, u64, u64),
}

pub(crate) const fn within(bound: Option<usize>) -> Search {
    Search::Exhaustive(Exhaustive {
        bound,
        racing_time_outs: false,
        splits_whole_calls: false,
        max_executions: 200_000,
        end: None,
        jobs: 1,
    })
}

pub(crate) const fn seeds(count: u64) -> Search {
    these_seeds(0..count)
}

pub(crate) const fn these_seeds(seeds: Range<u64>) -> Search {
    let search = Seeded {
        strategy: Strategy::Mixed,
        racing_time_outs: false,
        splits_whole_calls: false,
        jobs: 1,
    };
    Search::Seeds(search, seeds.start, seeds.end)
}

pub(crate) const ALL: Search = within(None);
pub(crate) const BOTH: [Search; 2] = [ALL, seeds(300)];

impl Search {
    pub(crate) fn racing(mut self) -> Self {
        match &mut self {
            Self::Exhaustive(search) => search.racing_time_outs = true,
            Self::Seeds(search, ..) => search.racing_time_outs = true,
        }
        self
    }

    pub(crate) fn run(self, body: impl Fn() + Send + Sync + 'static) -> Outcome {
        let (scenario, courier): (Scenario, Arc<dyn Courier>) =
            (Arc::new(move |_| body()), Arc::new(()));
        match self {
            Self::Exhaustive(search) => search.run(&scenario, &courier),
            Self::Seeds(search, start, end) => search.run(start..end, &scenario, &courier),
        }
    }

    /// Returns the number of executions.
    #[track_caller]
    pub(crate) fn passes(self, body: impl Fn() + Send + Sync + 'static) -> u64 {
        let outcome = self.run(body);
        let failed = outcome.failed.as_ref();
        let steps = failed.iter().flat_map(|it| &it.steps).rev().take(40);
        let story: Vec<_> =
            steps.map(|it| format!("{:?} {it} at {}", it.thread, it.line)).collect();
        assert!(outcome.finished, "{self:?}: {:?} after {story:#?}", failed.map(|it| &it.cause));
        outcome.executions
    }

    #[track_caller]
    pub(crate) fn fails(self, body: impl Fn() + Send + Sync + 'static) -> Failed {
        self.run(body).failed.unwrap_or_else(|| panic!("{self:?} found no failure"))
    }

    /// What the search says of a scenario that it cannot follow.
    #[track_caller]
    pub(crate) fn refuses(self, body: impl Fn() + Send + Sync + 'static) -> String {
        match self.fails(body).cause {
            Cause::Misuse(advice) => advice,
            cause => panic!("{self:?} failed by {cause:?}"),
        }
    }

    /// Every value that `body` returns.
    #[track_caller]
    pub(crate) fn outcomes<T: Ord + Send + 'static>(
        self,
        body: impl Fn() -> T + Send + Sync + 'static,
    ) -> BTreeSet<T> {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let theirs = seen.clone();
        self.passes(move || {
            let outcome = body();
            theirs.lock().unwrap().insert(outcome);
        });
        std::mem::take(&mut seen.lock().unwrap())
    }
}

/// Asserts that both searches see just these outcomes.
#[track_caller]
pub(crate) fn assert_outcomes<T: Ord + Debug + Send + 'static>(
    expected: impl IntoIterator<Item = T>,
    body: impl Fn() -> T + Copy + Send + Sync + 'static,
) {
    let expected = BTreeSet::from_iter(expected);
    for search in BOTH {
        assert_eq!(search.outcomes(body), expected, "{search:?}");
    }
}

/// Whether what `give` does happens before the end of `take`, which runs on another thread.
pub(crate) fn orders(give: impl FnOnce() + Send, take: impl FnOnce()) -> bool {
    let now = || Host::current().moment().unwrap();
    let (before, after) = beside(|| (now(), give()).0, || (take(), now()).1);
    after.unordered_with(before.stamp()).is_none()
}

/// Runs `theirs` on a new thread and `ours` on this one.
pub(crate) fn beside<A: Send, B>(
    theirs: impl FnOnce() -> A + Send,
    ours: impl FnOnce() -> B,
) -> (A, B) {
    doorbell_host::thread::scope(|scope| {
        let (other, ours) = (scope.spawn(theirs), ours());
        (other.join().unwrap(), ours)
    })
}
