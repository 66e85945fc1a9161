//! The classic litmus tests, each under every ordering, with the textbook's verdict.
//!
//! The verdicts here check the reference, and the reference checks every outcome of the searches.

use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

use doorbell_host::{acquires, releases};

use self::Verdict::{Forbidden, LeftOut, Seen};
use super::program::Program;
use super::reference::Verdicts;

const LOAD: &[Ordering] = &[Relaxed, Acquire, SeqCst];
const STORE: &[Ordering] = &[Relaxed, Release, SeqCst];
/// A relaxed fence stands for none.
const ANY: &[Ordering] = &[Relaxed, Acquire, Release, AcqRel, SeqCst];

/// Runs one program under a search, and holds it to its verdicts.
pub(crate) type Check = fn(&Program, &Verdicts<'_>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Forbidden,
    Seen,
    /// Allowed, but one of the model's deviations.
    LeftOut,
}

/// Checks `text` with each choice of orderings for `A`, `B` and so on. The loads may return
/// `loaded` unless that choice `forbids` it.
fn litmus<const N: usize>(
    check: Check,
    programs: (&str, [&[Ordering]; N]),
    loaded: &[u64],
    forbids: impl Fn([Ordering; N]) -> bool,
) {
    judge(check, programs, loaded, |it| if forbids(it) { Forbidden } else { Seen });
}

fn judge<const N: usize>(
    check: Check,
    (text, choices): (&str, [&[Ordering]; N]),
    loaded: &[u64],
    verdict: impl Fn([Ordering; N]) -> Verdict,
) {
    for mut number in 0..choices.iter().map(|it| it.len()).product() {
        let orders = choices.map(|choice| {
            let order = choice[number % choice.len()];
            number /= choice.len();
            order
        });
        let program = Program::parse(text, &orders);
        let verdicts = Verdicts::of(&program);
        let found = [&verdicts.allowed, &verdicts.required]
            .map(|outcomes| outcomes.iter().any(|it| it.loaded == loaded));
        let expected = [verdict(orders) != Forbidden, verdict(orders) == Seen];
        assert_eq!(found, expected, "the reference errs on {}", program.text);
        check(&program, &verdicts);
    }
}

fn all_seq_cst<const N: usize>(orders: [Ordering; N]) -> bool {
    orders == [SeqCst; N]
}

fn pair_up([store, load]: [Ordering; 2]) -> bool {
    releases(store) && acquires(load)
}

pub(crate) fn message_passing(check: Check) {
    let text = "store x 1 A; store y 1 B | load y C; load x D";
    judge(check, (text, [STORE, STORE, LOAD, LOAD]), &[1, 0], |orders| match orders {
        [_, b, c, _] if pair_up([b, c]) => Forbidden,
        [SeqCst, _, _, SeqCst] => LeftOut,
        _ => Seen,
    });
    let text = "store x 1 rlx; swap y 1 A | swap y 2 B; load x rlx";
    litmus(check, (text, [ANY, ANY]), &[0, 1, 0], pair_up);
}

pub(crate) fn store_buffering(check: Check) {
    let text = "store x 1 A; load y B | store y 1 C; load x D";
    litmus(check, (text, [STORE, LOAD, STORE, LOAD]), &[0, 0], all_seq_cst);
    let text = "swap x 1 A; load y B | swap y 1 A; load x B";
    litmus(check, (text, [ANY, LOAD]), &[0, 0, 0, 0], all_seq_cst);
    let text = "store x 1 A; load y B; load y B | store y 1 A; load x B; load x B";
    litmus(check, (text, [STORE, LOAD]), &[0, 0, 0, 0], all_seq_cst);
}

pub(crate) fn coherence(check: Check) {
    for (text, loaded) in [
        ("store x 1 A; store x 2 A | load x B; load x B", &[2, 1][..]),
        ("store x 1 A; load x B | store x 2 A; load x B", &[2, 1]),
        ("load x B; store x 1 A | load x B; store x 2 A", &[2, 1]),
        ("store x 1 A | load x B; store y 1 rel | load y acq; load x B", &[1, 1, 0]),
    ] {
        litmus(check, (text, [STORE, LOAD]), loaded, |_| true);
    }
    litmus(check, ("swap x 1 A | swap x 2 A", [ANY]), &[0, 0], |_| true);
}

pub(crate) fn write_to_read_causality(check: Check) {
    let text = "store x 1 A | load x B; store y 1 C | load y D; load x rlx";
    litmus(check, (text, [STORE, LOAD, STORE, LOAD]), &[1, 1, 0], |[_, _, c, d]| pair_up([c, d]));
}

pub(crate) fn independent_reads_of_independent_writes(check: Check) {
    let text = "store x 1 A | store y 1 A | load x B; load y C | load y B; load x C";
    // The readers agree even on relaxed stores, if their own loads are in the total order.
    judge(check, (text, [STORE, LOAD, LOAD]), &[1, 0, 1, 0], |orders| match orders {
        [_, SeqCst, SeqCst] => Forbidden,
        [SeqCst, _, SeqCst] => LeftOut,
        _ => Seen,
    });
    let text = "store x 1 rlx | store y 1 rlx | load x rlx; fence A; load y rlx \
        | load y rlx; fence A; load x rlx";
    litmus(check, (text, [ANY]), &[1, 0, 1, 0], all_seq_cst);
}

pub(crate) fn release_sequences(check: Check) {
    let text = "store x 1 rlx; store y 1 A | swap y 2 B | load y C; load x rlx";
    litmus(check, (text, [STORE, ANY, LOAD]), &[1, 2, 0], |[a, _, c]| pair_up([a, c]));
    // Another thread's store ends the sequence.
    let text = "store x 1 rlx; store y 1 rel | load y A; store y 2 B | load y acq; load x rlx";
    litmus(check, (text, [LOAD, STORE]), &[1, 2, 0], |[a, b]| pair_up([b, a]));
    // Since C++20, so does the thread's own.
    let text = "store x 1 rlx; store y 1 rel; store y 2 A | load y acq; load x rlx";
    litmus(check, (text, [STORE]), &[2, 0], |[a]| releases(a));
}

pub(crate) fn failed_compare_and_swap(check: Check) {
    // It releases nothing, whatever its ordering.
    let text = "store x 1 rlx; cas y 7 8 A | store y 1 rlx | swap y 2 acq; load x rlx";
    litmus(check, (text, [ANY]), &[0, 1, 0], |_| false);
    // It acquires as a load does, and may be as stale.
    let text = "store x 1 rlx; store y 1 A | cas y 7 8 B; cas x 7 8 rlx";
    litmus(check, (text, [STORE, ANY]), &[1, 0], pair_up);
    let text = "store x 1 A; cas y 7 8 B | store y 1 A; cas x 7 8 B";
    litmus(check, (text, [STORE, ANY]), &[0, 0], all_seq_cst);
}

pub(crate) fn fences(check: Check) {
    for (text, choices) in [
        ("store x 1 rlx; fence A; store y 1 rlx | load y rlx; fence B; load x rlx", [ANY, ANY]),
        ("store x 1 rlx; fence A; store y 1 rlx | load y B; load x rlx", [ANY, LOAD]),
        ("store x 1 rlx; store y 1 A | load y rlx; fence B; load x rlx", [STORE, ANY]),
    ] {
        litmus(check, (text, choices), &[1, 0], pair_up);
    }
    let misplaced = "fence A; store x 1 rlx; store y 1 rlx | load y rlx; fence B; load x rlx";
    litmus(check, (misplaced, [ANY, ANY]), &[1, 0], |_| false);
    let text = "store x 1 rlx; fence A; load y rlx | store y 1 rlx; fence B; load x rlx";
    litmus(check, (text, [ANY, ANY]), &[0, 0], all_seq_cst);
    let text = "store x 1 rlx; fence A; load y rlx | store y 1 B; load x C";
    litmus(check, (text, [ANY, STORE, LOAD]), &[0, 0], all_seq_cst);
}

/// One test for each family, which runs its programs by this [`Check`].
macro_rules! tests {
    ($check:expr) => {
        catalogue::tests!($check => message_passing, store_buffering, coherence,
            write_to_read_causality, independent_reads_of_independent_writes, release_sequences,
            failed_compare_and_swap, fences);
    };
    ($check:expr => $($family:ident),*) => {$(
        #[test]
        fn $family() {
            catalogue::$family($check);
        }
    )*};
}

pub(crate) use tests;
