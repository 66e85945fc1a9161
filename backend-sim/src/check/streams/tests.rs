//! Random recorded events, judged by the checks and by a plain search for paths.

use std::sync::Arc;

use doorbell::Address;
use doorbell_host::{Host, ThreadNumber};
use doorbell_isa::Access;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use smallvec::smallvec;

use crate::base::{
    Actor, CPU, Config, Findings, Purpose, Severity, Site, Stream, StreamKind, Traced, WorkId,
};
use crate::check::Suite;
use crate::event::{
    AllocationKind, Comparison, Completion, Custom, Event, Milestone, Outcome, Record, Region,
    StreamEvent, Submission, Target, Task, ThreadEvent, Touch, Value,
};

const STREAMS: [Stream; 6] = [
    Stream { device: 0, kind: StreamKind::Null, number: 0 },
    Stream { device: 0, kind: StreamKind::PerThread, number: 1 },
    Stream { device: 0, kind: StreamKind::Blocking, number: 1 },
    Stream { device: 0, kind: StreamKind::NonBlocking, number: 2 },
    Stream { device: 1, kind: StreamKind::Null, number: 0 },
    Stream { device: 1, kind: StreamKind::Blocking, number: 3 },
];

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A stream, a buffer, and whether that is written.
    Use(usize, u64, bool),
    Record(usize, u64),
    StreamWait(usize, u64),
    HostWait(Target, Outcome),
    /// The first stream writes a new word, which the second waits for.
    HandOver(usize, usize),
    /// The thread hands over to another, as by a lock.
    Tell(usize),
}

/// Each step, with the thread that makes it.
type Program = [(usize, Step)];
const THREADS: usize = 3;

fn program(random: &mut ChaCha8Rng, threads: u32) -> Vec<(usize, Step)> {
    let mut below = |count: u32| random.next_u32() % count;
    let step = |_| {
        let (stream, event) = (below(6) as usize, u64::from(below(2)));
        let target =
            [Target::Stream(STREAMS[stream]), Target::Event(event), Target::Device(below(2))]
                [below(3) as usize];
        let step = match below(19) {
            0..=3 => Step::Use(stream, below(2).into(), below(2) == 0),
            4..=6 => Step::Record(stream, event),
            7..=9 => Step::StreamWait(stream, event),
            10 => Step::HandOver(stream, below(6) as usize),
            11 => Step::HostWait(target, Outcome::Failed),
            12 => Step::HostWait(target, Outcome::Customary(Custom::Undocumented)),
            13..=15 => Step::HostWait(target, Outcome::Promised),
            _ => Step::Tell(below(threads) as usize),
        };
        (below(threads) as usize, step)
    };
    (0..24).map(step).collect()
}

/// For each step, a bit for each step that has a path to its end. With `customs`, those waits count,
/// and each thread's waits count for all.
fn paths(program: &Program, customs: bool) -> Vec<u32> {
    let (mut hosts, mut streams, mut events) = ([0; THREADS], [0; 6], [0; 2]);
    let of = |streams: &[u32; 6], counts: &dyn Fn(Stream) -> bool| {
        STREAMS.iter().zip(streams).filter(|it| counts(*it.0)).fold(0, |all, it| all | it.1)
    };
    let takes_turns = |one: Stream, other: Stream| {
        let kinds = [one.kind, other.kind];
        one == other
            || one.device == other.device
                && kinds.contains(&StreamKind::Null)
                && !kinds.contains(&StreamKind::NonBlocking)
    };
    let step = |(index, &(thread, step)): (usize, &(usize, Step))| {
        let thread = if customs { 0 } else { thread };
        let mut host = hosts[thread];
        let mut enqueue = |stream: usize, more: u32| {
            streams[stream] = host | more | of(&streams, &|it| takes_turns(it, STREAMS[stream]));
            streams[stream]
        };
        match step {
            Step::Use(stream, ..) => return enqueue(stream, 1 << index),
            Step::Record(stream, event) => events[event as usize] = enqueue(stream, 0),
            Step::StreamWait(stream, event) => streams[stream] |= host | events[event as usize],
            Step::Tell(to) => hosts[to] |= host,
            Step::HandOver(from, to) => {
                let written = enqueue(from, 0);
                enqueue(to, written);
            }
            Step::HostWait(_, Outcome::Failed) => {}
            Step::HostWait(_, Outcome::Customary(_)) if !customs => {}
            Step::HostWait(Target::Event(event), _) => host |= events[event as usize],
            Step::HostWait(Target::Device(device), _) => {
                host |= of(&streams, &|it| it.device == device)
            }
            Step::HostWait(Target::Stream(stream), _) => {
                host |= of(&streams, &|it| {
                    it == stream || stream.kind == StreamKind::Null && takes_turns(it, stream)
                })
            }
        }
        hosts[thread] |= host;
        0
    };
    program.iter().enumerate().map(step).collect()
}

fn has_race(program: &Program, customs: bool) -> bool {
    let paths = paths(program, customs);
    (0..program.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later))).any(|(earlier, later)| {
        matches!((program[earlier].1, program[later].1), (Step::Use(_, one, writes), Step::Use(_, other, also)) if one == other && (writes || also))
            && paths[later] >> earlier & 1 == 0
    })
}

pub(super) fn touch(buffer: u64, modifies: bool) -> Touch {
    let address = 0x1000 * (buffer + 1);
    let region = Region {
        number: buffer,
        kind: AllocationKind::Pool,
        address: Address(address),
        host_address: address,
        size: 64,
        owner: CPU,
        coarse: false,
        uncached: false,
        is_watched: false,
        made_at: Site::Unknown,
    };
    let (access, ranges) = (
        if modifies { Access::Write } else { Access::Read },
        Vec::from_iter(Some(address..address + 64)),
    );
    Touch {
        region,
        freed_at: None,
        access,
        modifies,
        ranges,
        hulls: Vec::new(),
        unprotected: Vec::new(),
        snapshots: Vec::new(),
    }
}

/// The gravest finding, when work ends at random moments that the program allows.
fn judge(program: &Program, random: &mut ChaCha8Rng) -> Option<Severity> {
    let config = Config::new(|| Ok(()));
    let (findings, mut suite) = (Findings::new(&config, &Host::current()), Suite::new(&config));
    let (before, mut running) = (paths(program, true), Vec::new());
    let mut tell_as = |thread: usize, site, event| {
        let actor = Actor::Thread(ThreadNumber(thread as u32));
        suite.notice(&findings, &Record { actor, site, step: 0, moment: None, event })
    };
    // For each thread, how many of each one's waits it comes after.
    let mut counts = [[0; THREADS]; THREADS];
    let last = (0, Step::HostWait(Target::Event(9), Outcome::Failed));
    for (index, &(thread, step)) in program.iter().chain([&last]).enumerate() {
        let mut tell = |site, event| tell_as(thread, site, event);
        let milestone = |chain: usize, count| Milestone { chain: chain as u8, count };
        let site = Site::Hip(Traced {
            call: (thread as u64 + 1) << Traced::COUNT_BITS | index as u64,
            stack: 0,
            purpose: Purpose::Other,
        });
        let enqueue = |stream: usize, task| StreamEvent::Enqueue {
            streams: smallvec![STREAMS[stream]],
            task,
            escapes: None,
        };
        let (word, comparison) = (index as u64, Comparison { flags: 1, operand: 1, mask: 1 });
        for (chain, &count) in counts[thread].iter().enumerate().filter(|it| *it.1 > 0) {
            tell(site, Event::Thread(ThreadEvent::Acquired(milestone(chain, count))));
        }
        let events = match step {
            Step::Use(stream, ..) => vec![enqueue(stream, Task::Transfer)],
            Step::Record(stream, event) => {
                vec![StreamEvent::Record { event, stream: STREAMS[stream] }]
            }
            Step::StreamWait(stream, event) => {
                vec![StreamEvent::StreamWait { stream: STREAMS[stream], event }]
            }
            Step::HostWait(target, outcome) => {
                counts[thread][thread] += 1;
                tell(site, Event::Stream(StreamEvent::HostWait(target)));
                tell(site, Event::Stream(StreamEvent::HostResumed(outcome)));
                let reached = ThreadEvent::Reached(milestone(thread, counts[thread][thread]));
                tell(site, Event::Thread(reached));
                vec![]
            }
            Step::Tell(to) => {
                counts[to] = std::array::from_fn(|it| counts[to][it].max(counts[thread][it]));
                vec![]
            }
            Step::HandOver(from, to) => vec![
                enqueue(from, Task::Values(vec![Value::Write(word, 1)])),
                enqueue(to, Task::Values(vec![Value::Wait(word, comparison)])),
            ],
        };
        events.into_iter().for_each(|event| tell(site, Event::Stream(event)));
        if let Step::Use(_, buffer, writes) = step {
            tell(site, Event::Submitted(Arc::new(Submission::new(WorkId::Copy(word), CPU))));
            running.push((index, touch(buffer, writes)));
        }
        // Work may be judged long after the host has waited for it, which changes no verdict.
        while !running.is_empty() && (index == program.len() || random.next_u32().is_multiple_of(4))
        {
            let chosen = running[random.next_u32() as usize % running.len()].0;
            let first = running
                .iter()
                .position(|it| before[chosen] >> it.0 & 1 == 1)
                .expect("it has a path to itself");
            let (index, touch) = running.remove(first);
            let (work, touches) = (WorkId::Copy(index as u64), vec![touch]);
            tell(
                Site::Unknown,
                Event::Completed(Completion {
                    work,
                    touches,
                    kernel: None,
                    signal: None,
                    is_exposed: false,
                }),
            );
        }
    }
    assert_eq!(findings.unchecked(), [].into());
    findings.all().iter().map(|it| it.severity).max()
}

#[test]
fn a_race_is_reported_just_when_no_path_orders_it() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..9000 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let program = program(&mut random, 1 + seed as u32 % THREADS as u32);
        let gravest = if has_race(&program, true) { Severity::Error } else { Severity::Warning };
        let expected = has_race(&program, false).then_some(gravest);
        assert_eq!(judge(&program, &mut random), expected, "seed {seed}: {program:?}");
        seen.insert(expected);
    }
    assert_eq!(seen.len(), 3);
}
