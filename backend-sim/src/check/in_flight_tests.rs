//! Random recorded accesses of the host's, judged by the check and by a plain comparison of bytes.

use std::sync::Arc;

use doorbell::Address;
use doorbell_host::Host;
use doorbell_isa::Access;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use smallvec::smallvec;

use super::Suite;
use crate::base::{
    Actor, CPU, Config, Findings, Hazard, Purpose, Site, Stream, StreamKind, Traced, WorkId,
};
use crate::event::{
    AllocationKind, Claim, Completion, Event, HostTouch, Outcome, Record, Region, StreamEvent,
    Submission, Target, Task, Touch, TouchKind, Value,
};

const BASE: u64 = 0x1000;
/// Each stream writes a word of its own as a value, after the 64 bytes that are shared.
const FLAGS: u64 = BASE + 64;

/// The first byte, the bytes of an element, the distance between elements, and their number.
type Span = [u64; 4];

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A stream, and whether it writes.
    Work(usize, Span, bool),
    Host(Span, bool),
    Wait(usize),
    Release(usize),
    Poll(usize),
}

fn elements([start, size, stride, count]: Span) -> impl Iterator<Item = std::ops::Range<u64>> {
    (0..count).map(move |index| start + index * stride).map(move |it| it..it + size)
}

fn bytes(span: Span) -> u64 {
    elements(span).flatten().fold(0, |all, byte| all | 1 << byte)
}

fn program(random: &mut ChaCha8Rng) -> Vec<Step> {
    let mut below = |count: u64| random.next_u64() % count;
    let step = |_| {
        let (stream, size, writes) = (below(2) as usize, 1 + below(3), below(2) == 0);
        let span = [below(40), size, size + 1 + below(4), 1 + below(3)];
        match below(8) {
            0 | 1 => Step::Work(stream, span, writes),
            2 | 3 => Step::Host(span, writes),
            4 => Step::Wait(stream),
            5 => Step::Release(stream),
            _ => Step::Poll(stream),
        }
    };
    (0..12).map(step).collect()
}

fn has_early_access(program: &[Step]) -> bool {
    // For each stream: the work that is unfinished, and how much of that its flag follows.
    let (mut unfinished, mut released) = ([Vec::new(), Vec::new()], [0; 2]);
    program.iter().any(|&step| {
        match step {
            Step::Work(stream, span, writes) => unfinished[stream].push((bytes(span), writes)),
            Step::Wait(stream) => (unfinished[stream], released[stream]) = (Vec::new(), 0),
            Step::Release(stream) => released[stream] = unfinished[stream].len(),
            Step::Poll(stream) => {
                _ = unfinished[stream].drain(..std::mem::take(&mut released[stream]))
            }
            Step::Host(span, stores) => {
                let conflicts =
                    |&(used, writes): &(u64, bool)| used & bytes(span) != 0 && (writes || stores);
                return unfinished.iter().flatten().any(conflicts);
            }
        }
        false
    })
}

fn completion(index: usize, ranges: Vec<std::ops::Range<u64>>, writes: bool) -> Event {
    let region = Region {
        number: 1,
        kind: AllocationKind::Pool,
        address: Address(BASE),
        host_address: BASE,
        size: 128,
        owner: CPU,
        coarse: false,
        is_watched: true,
        made_at: Site::Unknown,
    };
    let touches =
        vec![Touch::new(region, if writes { Access::Write } else { Access::Read }, ranges)];
    let work = WorkId::Copy(index as u64);
    Event::Completed(Completion { work, touches, kernel: None, signal: None, is_exposed: false })
}

/// Whether an early access is found, when work ends at random moments that the program allows.
fn judge(program: &[Step], random: &mut ChaCha8Rng) -> bool {
    let config = Config::new(|| Ok(()));
    let (findings, mut suite) = (Findings::new(&config, &Host::current()), Suite::new(&config));
    let mut tell = |site, event| {
        suite.notice(
            &findings,
            &Record { actor: Actor::Device, site, step: 0, moment: None, event },
        );
        suite.changed_claims().0.count()
    };
    let stream = |number: usize| Stream {
        device: 0,
        kind: StreamKind::NonBlocking,
        number: number as u32 + 1,
    };
    let flag = |stream: usize| FLAGS + 8 * stream as u64..FLAGS + 8 * stream as u64 + 8;
    let mut running = [Vec::new(), Vec::new()];
    for (index, &step) in program.iter().chain(&[Step::Wait(0), Step::Wait(1)]).enumerate() {
        for (number, running) in running.iter_mut().enumerate() {
            let is_awaited = matches!(step, Step::Wait(awaited) if awaited == number);
            while !running.is_empty() && (is_awaited || random.next_u32().is_multiple_of(3)) {
                tell(Site::Unknown, running.remove(0));
            }
        }
        let call = 1 << Traced::COUNT_BITS | index as u64;
        let site = Site::Hip(Traced { call, stack: 0, purpose: Purpose::Other });
        let (number, task, ranges, writes) = match step {
            Step::Work(number, span, writes) => (
                number,
                Task::Transfer,
                elements(span).map(|it| BASE + it.start..BASE + it.end).collect(),
                writes,
            ),
            Step::Release(number) => (
                number,
                Task::Values(vec![Value::Write(flag(number).start, 1)]),
                vec![flag(number)],
                true,
            ),
            Step::Wait(number) => {
                tell(site, Event::Stream(StreamEvent::HostWait(Target::Stream(stream(number)))));
                tell(site, Event::Stream(StreamEvent::HostResumed(Outcome::Promised)));
                continue;
            }
            Step::Poll(number) => {
                tell(
                    Site::Unknown,
                    Event::HostTouched(HostTouch::new(flag(number), TouchKind::Load), None),
                );
                continue;
            }
            Step::Host([start, size, stride, count], stores) => {
                let kind = if stores { TouchKind::Store } else { TouchKind::Load };
                let first = HostTouch::new(BASE + start..BASE + start + size, kind);
                tell(Site::Unknown, Event::HostTouched(HostTouch { stride, count, ..first }, None));
                continue;
            }
        };
        let streams = smallvec![stream(number)];
        tell(site, Event::Stream(StreamEvent::Enqueue { streams, task, escapes: None }));
        let plain = Submission::new(WorkId::Copy(index as u64), CPU);
        tell(
            site,
            Event::Submitted(Arc::new(Submission { claims: smallvec![Claim::Anything], ..plain })),
        );
        running[number].push(completion(index, ranges, writes));
    }
    assert_eq!(findings.unchecked(), [].into());
    findings.all().iter().any(|it| it.hazard == Hazard::HostAccessInFlight)
}

#[test]
fn an_access_is_reported_just_when_it_shares_a_byte_with_unfinished_work() {
    let mut early = 0;
    for seed in 0..10_000 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let program = program(&mut random);
        let expected = has_early_access(&program);
        assert_eq!(judge(&program, &mut random), expected, "seed {seed}: {program:?}");
        early += u32::from(expected);
    }
    assert!((1000..9000).contains(&early), "{early}");
}
