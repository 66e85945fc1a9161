//! Random recorded accesses of the host's, judged by the check and by a plain comparison of bytes.

use std::ops::Range;
use std::sync::Arc;

use doorbell::Address;
use doorbell_host::Host;
use doorbell_isa::{Access, Hull, Release};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use smallvec::smallvec;

use crate::base::{
    Actor, CPU, Config, Findings, Hazard, Purpose, Site, Stream, StreamKind, Traced, WorkId, merged,
};
use crate::check::Suite;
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

fn elements([start, size, stride, count]: Span) -> impl Iterator<Item = Range<u64>> {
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

const REGION: Region = Region {
    number: 1,
    kind: AllocationKind::Pool,
    address: Address(BASE),
    host_address: BASE,
    size: 128,
    owner: CPU,
    coarse: false,
    uncached: false,
    is_watched: true,
    made_at: Site::Unknown,
};

fn stream(number: usize) -> Stream {
    Stream { device: 0, kind: StreamKind::NonBlocking, number: number as u32 + 1 }
}

fn site(index: usize) -> Site {
    let call = 1 << Traced::COUNT_BITS | index as u64;
    Site::Hip(Traced { call, stack: 0, purpose: Purpose::Other })
}

fn submission(index: usize, number: usize, task: Task) -> [Event; 2] {
    let (streams, plain) =
        (smallvec![stream(number)], Submission::new(WorkId::Copy(index as u64), CPU));
    [
        Event::Stream(StreamEvent::Enqueue { streams, task, escapes: None }),
        Event::Submitted(Arc::new(Submission { claims: smallvec![Claim::Anything], ..plain })),
    ]
}

fn completion(index: usize, touches: Vec<Touch>) -> Event {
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
    let flag = |stream: usize| FLAGS + 8 * stream as u64..FLAGS + 8 * stream as u64 + 8;
    let mut running = [Vec::new(), Vec::new()];
    for (index, &step) in program.iter().chain(&[Step::Wait(0), Step::Wait(1)]).enumerate() {
        for (number, running) in running.iter_mut().enumerate() {
            let is_awaited = matches!(step, Step::Wait(awaited) if awaited == number);
            while !running.is_empty() && (is_awaited || random.next_u32().is_multiple_of(3)) {
                tell(Site::Unknown, running.remove(0));
            }
        }
        let site = site(index);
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
        submission(index, number, task).into_iter().for_each(|event| _ = tell(site, event));
        let access = if writes { Access::Write } else { Access::Read };
        running[number].push(completion(index, vec![Touch::new(REGION, access, ranges)]));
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

/// Each of four work-groups writes 16 bytes, and may then set one of four flags, or leave it as it was.
#[test]
fn a_flag_orders_the_groups_that_change_it() {
    let mut early = 0;
    for seed in 0..3000 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut below = |count: u64| random.next_u64() % count;
        let flags = [(); 4].map(|()| Some(below(5)).filter(|&it| it < 4));
        let (polled, is_stale, ends_first) = (below(16), below(8) == 0, below(2) == 0);
        let read = [below(40), 1 + below(8), 8 + below(4), 1 + below(2)];
        let is_heard = |group: u64| {
            !is_stale && flags[group as usize].is_some_and(|flag| polled >> flag & 1 == 1)
        };
        let expected = elements(read).flatten().any(|byte| !is_heard(byte / 16));

        let word = |flag: u64| FLAGS + 8 * flag..FLAGS + 8 * flag + 8;
        let data = (0..4).map(|it| (it as u32, BASE + 16 * it..BASE + 16 * it + 16));
        let words = (0..).zip(flags).filter_map(|(group, flag)| Some((group, word(flag?))));
        let hull = |by_group: Vec<(u32, Range<u64>)>, release| {
            let ranges = merged(by_group.iter().map(|it| it.1.clone()).collect());
            let range = ranges.first()?.start..ranges.last()?.end;
            let (by_wave, is_silent) =
                (Some(by_group.into_iter().map(|it| (Some(it.0), it.1)).collect()), is_stale);
            let plain = Hull::new(range, (Default::default(), release), 8);
            let hull = Hull { by_wave, is_silent, is_released: true, ..plain };
            Some(Touch { hulls: vec![hull], ..Touch::new(REGION, Access::Write, ranges) })
        };
        let touches =
            [hull(data.collect(), Release::Absent), hull(words.collect(), Release::Shown)];

        let config = Config::new(|| Ok(()));
        let (findings, mut suite) = (Findings::new(&config, &Host::current()), Suite::new(&config));
        let [start, size, stride, count] = read;
        let load = |range| HostTouch::new(range, TouchKind::Load);
        let polls = (0..4).filter(|flag| polled >> flag & 1 == 1).map(|it| load(word(it)));
        let reading = HostTouch { stride, count, ..load(BASE + start..BASE + start + size) };
        let mut events =
            Vec::from_iter(polls.chain([reading]).map(|it| Event::HostTouched(it, None)));
        let end = completion(0, touches.into_iter().flatten().collect());
        events.insert(if ends_first { 0 } else { events.len() }, end);
        for event in submission(0, 0, Task::Transfer).into_iter().chain(events) {
            let (actor, site) = (Actor::Device, site(0));
            let site = if let Event::HostTouched(..) = event { Site::Unknown } else { site };
            suite.notice(&findings, &Record { actor, site, step: 0, moment: None, event });
        }
        assert_eq!(!findings.all().is_empty(), expected, "seed {seed}");
        early += u32::from(expected);
    }
    assert!((300..2700).contains(&early), "{early}");
}

/// A graph's launch sets several handlers, and those that hold nothing back change no signal.
#[test]
fn a_callback_that_has_returned_excuses_no_later_access() {
    let config = Config::new(|| Ok(()));
    let (findings, mut suite) = (Findings::new(&config, &Host::current()), Suite::new(&config));
    let (streams, data) = (smallvec![stream(0)], BASE..BASE + 8);
    let callback = [
        StreamEvent::Enqueue { streams, task: Task::Callback, escapes: None },
        StreamEvent::Callback(site(1).call().unwrap()),
        StreamEvent::CallbackEnded,
    ];
    let rest = [
        completion(2, vec![Touch::new(REGION, Access::Write, vec![data.clone()])]),
        Event::CaughtUp { has_blocked_callback: true },
        Event::HostTouched(HostTouch::new(data, TouchKind::Load), None),
    ];
    let events = (callback.map(|it| (site(1), Event::Stream(it))).into_iter())
        .chain(submission(2, 0, Task::Transfer).map(|it| (site(2), it)))
        .chain(rest.map(|it| (Site::Unknown, it)));
    for (site, event) in events {
        suite.notice(
            &findings,
            &Record { actor: Actor::Device, site, step: 0, moment: None, event },
        );
        suite.changed_claims().0.count();
    }
    assert_eq!(
        Vec::from_iter(findings.all().iter().map(|it| it.hazard)),
        [Hazard::HostAccessInFlight]
    );
}
