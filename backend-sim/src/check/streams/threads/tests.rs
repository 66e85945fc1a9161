//! Random threads that use HSA itself, judged by the checks and by a plain search for paths.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use doorbell::SignalHandle;
use doorbell_host::{Host, ThreadNumber};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::base::{Actor, CPU, Config, Findings, Severity, Site, WorkId};
use crate::check::Suite;
use crate::check::streams::tests::touch;
use crate::event::{Completion, Event, Milestone, Record, SignalName, Submission, ThreadEvent};

const THREADS: usize = 3;

/// Each has a signal of its own, which goes by the step's index.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// A copy of this buffer, whether it is written, and an earlier step whose signal it waits for.
    Copy(u64, bool, Option<usize>),
    /// The thread stores to the step's signal.
    Store,
    /// It waits for an earlier step's signal.
    Wait(usize),
    /// It hands over to another thread, as by a lock.
    Tell(usize),
}

fn program(random: &mut ChaCha8Rng) -> Vec<(usize, Step)> {
    let mut below = |count: usize| random.next_u32() as usize % count;
    let mut signals = Vec::new();
    let step = |index| {
        let recent = signals.iter().rev().nth(below(2)).copied();
        let step = match (below(10), recent) {
            (0..=4, Some(signal)) => Step::Wait(signal),
            (5, _) => Step::Store,
            (6, _) => Step::Tell(below(THREADS)),
            _ => Step::Copy(below(2) as u64, below(2) == 0, recent.filter(|_| below(2) == 0)),
        };
        signals.extend(matches!(step, Step::Copy(..) | Step::Store).then_some(index));
        (below(THREADS), step)
    };
    (0..14).map(step).collect()
}

/// Whether no path orders two copies that conflict. With `as_one`, each thread's waits count for all.
fn has_race(program: &[(usize, Step)], as_one: bool) -> bool {
    let (mut hosts, mut paths) = ([0_u32; THREADS], Vec::<u32>::new());
    program.iter().enumerate().any(|(index, &(thread, step))| {
        let thread = if as_one { 0 } else { thread };
        paths.push(hosts[thread] | 1 << index);
        match step {
            Step::Copy(_, _, Some(signal)) => paths[index] |= paths[signal],
            Step::Wait(signal) => hosts[thread] |= paths[signal],
            Step::Tell(to) => hosts[to] |= hosts[thread],
            _ => {}
        }
        (0..index).any(|earlier| {
            matches!((program[earlier].1, step), (Step::Copy(one, writes, _), Step::Copy(other, also, _)) if one == other && (writes || also))
                && paths[index] >> earlier & 1 == 0
        })
    })
}

/// The gravest finding.
fn judge(program: &[(usize, Step)]) -> Option<Severity> {
    let config = Config::new(|| Ok(()));
    let (findings, mut suite) = (Findings::new(&config, &Host::current()), Suite::new(&config));
    let signal = |step: usize| SignalName { handle: SignalHandle(step as u64 + 1), number: 0 };
    // For each thread, how many of each one's waits it comes after.
    let mut counts = [[0; THREADS]; THREADS];
    for (index, &(thread, step)) in program.iter().enumerate() {
        let milestone = |chain: usize, count| Milestone { chain: chain as u8, count };
        let known = counts[thread].iter().enumerate().filter(|it| *it.1 > 0);
        let mut events =
            Vec::from_iter(known.map(|(chain, &count)| {
                Event::Thread(ThreadEvent::Acquired(milestone(chain, count)))
            }));
        match step {
            Step::Copy(buffer, writes, after) => {
                let (work, touches) = (WorkId::Copy(index as u64), vec![touch(buffer, writes)]);
                events.push(Event::Submitted(Arc::new(Submission::new(work, CPU))));
                events.extend(after.map(|it| Event::DependencyMet {
                    work,
                    signal: signal(it),
                    value: 0,
                }));
                events.push(Event::CopyStarted { work, agent: CPU, bytes: 64 });
                let signal = Some(signal(index));
                events.push(Event::Completed(Completion {
                    work,
                    touches,
                    kernel: None,
                    signal,
                    is_exposed: false,
                }));
            }
            Step::Store => events.push(Event::SignalChanged {
                signal: signal(index),
                old: 1,
                new: 0,
                is_store: true,
            }),
            Step::Wait(step) => {
                counts[thread][thread] += 1;
                events.extend([
                    Event::Thread(ThreadEvent::Waited { is_confirmed: None }),
                    Event::SignalRead {
                        signal: signal(step),
                        value: 0,
                        order: Acquire,
                        is_stale: false,
                    },
                    Event::Thread(ThreadEvent::Reached(milestone(thread, counts[thread][thread]))),
                ]);
            }
            Step::Tell(to) => {
                counts[to] = std::array::from_fn(|it| counts[to][it].max(counts[thread][it]))
            }
        }
        let (actor, site) = (Actor::Thread(ThreadNumber(thread as u32)), Site::Unknown);
        for event in events {
            suite.notice(&findings, &Record { actor, site, step: 0, moment: None, event });
        }
    }
    assert_eq!(findings.unchecked(), [].into());
    findings.all().iter().map(|it| it.severity).max()
}

#[test]
fn a_race_that_only_another_threads_wait_covers_is_a_warning() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..9000 {
        let program = program(&mut ChaCha8Rng::seed_from_u64(seed));
        let gravest = if has_race(&program, true) { Severity::Error } else { Severity::Warning };
        let expected = has_race(&program, false).then_some(gravest);
        assert_eq!(judge(&program), expected, "seed {seed}: {program:?}");
        seen.insert(expected);
    }
    assert_eq!(seen.len(), 3);
}
