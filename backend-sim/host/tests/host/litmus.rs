//! The memory model in both directions: allowed outcomes are seen, and forbidden ones never.

mod catalogue;
mod program;
mod reference;

use std::sync::atomic::Ordering;

use doorbell_host::sync::atomic::AtomicU64;
use program::{Program, Word};
use reference::Verdicts;

use crate::generate::Random;
use crate::searching::{ALL, Search, seeds, these_seeds};

impl Word for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    fn compare_and_swap(&self, expected: u64, value: u64, order: Ordering) -> u64 {
        let failure = program::on_failure(order);
        self.compare_exchange(expected, value, order, failure).unwrap_or_else(|found| found)
    }
}

fn outcomes(search: Search, program: &Program) -> program::Outcomes {
    let program = program.clone();
    search.outcomes(move || program.run(|| AtomicU64::new(0)))
}

catalogue::tests!(|program, verdicts| {
    verdicts.assert_complete(&outcomes(ALL, program));
    verdicts.assert_sampled(|range| outcomes(these_seeds(range), program));
});

#[test]
fn the_model_leaves_out_load_buffering_and_stores_that_overtake() {
    for (text, loaded, last) in [
        ("load x rlx; store y 1 rlx | load y rlx; store x 1 rlx", &[1, 1][..], [1, 1]),
        ("store x 1 rlx; store y 2 rlx | store y 1 rlx; store x 2 rlx", &[], [1, 1]),
        ("store x 1 rlx; store y 1 rlx | load y rlx; store x 2 rlx", &[1], [1, 1]),
    ] {
        let program = Program::parse(text, &[]);
        let has_it = |outcomes: &program::Outcomes| {
            outcomes.iter().any(|it| it.loaded == loaded && it.last == last)
        };
        assert!(has_it(&Verdicts::of(&program).allowed), "{text}");
        assert!(!has_it(&outcomes(ALL, &program)), "{text} is now seen: update the deviations");
    }
}

fn generate(random: &mut Random) -> Program {
    let (threads, mut values) = (2 + random.below(2), 1..);
    // Mixed orderings seldom forbid anything, so some programs lean to the strong ones.
    let strong = random.below(3);
    let mut operation = |random: &mut Random| {
        let (word, value) = (random.pick(&["x", "y"]), values.next().unwrap());
        let (text, orders): (_, &[_]) = match random.below(10) {
            0..3 => (format!("load {word}"), &["rlx", "acq"]),
            3..6 => (format!("store {word} {value}"), &["rlx", "rel"]),
            6 => (format!("swap {word} {value}"), &["rlx", "acq", "rel", "acqrel"]),
            7 => (format!("cas {word} {} {value}", random.below(3)), &["rlx", "acq", "rel"]),
            _ => ("fence".to_owned(), &["acq", "rel", "acqrel", "sc"]),
        };
        format!("{text} {}", if random.below(3) < strong { "sc" } else { random.pick(orders) })
    };
    let thread = |_| {
        let count = 2 + random.below(5 - threads);
        Vec::from_iter((0..count).map(|_| operation(random))).join("; ")
    };
    Program::parse(&Vec::from_iter((0..threads).map(thread)).join(" | "), &[])
}

#[test]
fn generated_programs_have_the_outcomes_that_the_axioms_give() {
    for mut random in Random::cases(150) {
        let program = generate(&mut random);
        let verdicts = Verdicts::of(&program);
        verdicts.assert_complete(&outcomes(ALL, &program));
        verdicts.assert_allowed(&outcomes(seeds(20), &program));
    }
}
