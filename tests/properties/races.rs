//! The checker reports a race exactly when the reference finds one, whatever the device does first.

use std::cell::Cell;

use doorbell::Deadline;
use doorbell::aql::{Header, PacketType};
use doorbell_sim::strategy::{self, Operation, Program};
use doorbell_sim::{Finding, Hazard};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::reference::{Graph, Or};
use super::{BASIC, Timing, check};

/// The checker tells apart 16 unordered packets of one queue, and 16 readers of one byte.
const WITHIN_LIMITS: usize = 15;

fn findings(program: &Program, timing: &Timing, code: &[u8]) -> doorbell::Result<Vec<Finding>> {
    let sim = timing.builder().build()?;
    if code.is_empty() {
        strategy::add_stand_ins(&sim);
    }
    // SAFETY: these are the expected kernels, and on the simulator a race is only a finding.
    unsafe { program.run(&sim, code, Deadline::NEVER)? };
    Ok(sim.finish())
}

/// How many cases had each verdict, so that a lopsided generator cannot pass unnoticed.
#[derive(Default, Debug)]
struct Tally {
    racy: Cell<u32>,
    stale: Cell<u32>,
    legal: Cell<u32>,
}

fn agree(program: &Program, findings: &[Finding], tally: &Tally) -> TestCaseResult {
    let (least, most) = (Graph::new(program, Or::Least), Graph::new(program, Or::Most));
    let (possible, certain) = (least.races(), most.races());
    let found = |hazard| findings.iter().any(|it| it.hazard == hazard && it.is_error());
    let in_one_queue = |&(a, b): &(usize, usize)| {
        let queue = |it: usize| program.operations[it].packet().map(|it| it.0);
        queue(a).is_some() && queue(a) == queue(b)
    };
    let (race, bit, stale) =
        (Hazard::MissingDependency, Hazard::BarrierBitMissing, Hazard::FenceScopeTooWeak);
    let count = |cell: &Cell<u32>| cell.set(cell.get() + 1);

    prop_assert!(
        findings.iter().all(|it| [race, bit, stale].contains(&it.hazard)),
        "{findings:#?}"
    );
    if !certain.is_empty() {
        count(&tally.racy);
        prop_assert!(found(race) || found(bit), "missed {certain:?}");
        prop_assert!(!possible.iter().all(in_one_queue) || !found(race), "misnamed {findings:#?}");
    } else if possible.is_empty() {
        prop_assert!(!found(race) && !found(bit), "false alarm: {findings:#?}");
        let unfenced = most.stale_reads();
        if !unfenced.is_empty() {
            count(&tally.stale);
            prop_assert!(found(stale), "missed the stale reads {unfenced:?}");
        } else if least.stale_reads().is_empty() {
            count(&tally.legal);
            prop_assert!(findings.is_empty(), "false alarm: {findings:#?}");
        }
    }
    Ok(())
}

/// Takes the accesses out of each operation that `flaws` blames, until `keep` such flaws or fewer
/// remain. What is left is ordered by accident, in ways that no generator would think of.
fn pruned(mut program: Program, keep: usize, flaws: fn(&Graph) -> Vec<(usize, usize)>) -> Program {
    while let Some(&(_, index)) = flaws(&Graph::new(&program, Or::Least)).get(keep) {
        let operation = &mut program.operations[index];
        *operation = match operation.packet() {
            None if !operation.has_signal() => Operation::HostRead(0..0),
            packet => {
                let (queue, old) = packet.unwrap_or((0, Header::INVALID));
                let header = Header(old.0 & !0xff | PacketType::BarrierAnd as u16);
                Operation::Barrier { queue, header, after: Vec::new() }
            }
        };
    }
    program
}

fn holds(cases: u32, programs: impl Strategy<Value = Program>, code: &[u8]) -> Tally {
    let tally = Tally::default();
    check(cases, (programs, Timing::any(), Timing::any()), |(program, one, other)| {
        agree(&program, &findings(&program, &one, code)?, &tally)?;
        agree(&program, &findings(&program, &other, code)?, &Tally::default())
    });
    tally
}

#[test]
fn findings_match_the_reference() {
    let tally = holds(200, strategy::programs(WITHIN_LIMITS, 2), &[]);
    assert!(tally.racy.get() >= 20 && tally.legal.get() >= 20, "{tally:?}");
}

#[test]
fn findings_match_the_reference_with_compiled_kernels() {
    let tally = holds(40, strategy::programs(WITHIN_LIMITS, 2), BASIC);
    assert!(tally.racy.get() >= 5 && tally.legal.get() >= 5, "{tally:?}");
}

#[test]
fn a_lone_race_is_found() {
    let programs =
        strategy::programs(WITHIN_LIMITS, 2).prop_map(|it| pruned(it, 1, |it| it.races()));
    let tally = holds(120, programs, &[]);
    assert!(tally.racy.get() >= 20, "{tally:?}");
}

#[test]
fn a_weak_fence_is_found_where_nothing_races() {
    let programs =
        strategy::programs(WITHIN_LIMITS, 2).prop_map(|it| pruned(it, 0, |it| it.races()));
    let tally = holds(200, programs, &[]);
    assert!(tally.stale.get() >= 10 && tally.legal.get() >= 20, "{tally:?}");
}

#[test]
fn long_programs_raise_no_false_alarm() {
    let programs = strategy::programs(48, 2)
        .prop_map(|it| pruned(pruned(it, 0, |it| it.races()), 0, |it| it.stale_reads()))
        .prop_map(|it| pruned(it, 0, |it| it.races()));
    let tally = holds(16, programs, &[]);
    assert!(tally.legal.get() >= 8, "{tally:?}");
}
