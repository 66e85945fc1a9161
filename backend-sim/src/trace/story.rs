//! The story of a run, in HSA's words. It holds no address or time, so a seed gives one story.
//!
//! Most runs are never read, so events are kept as they are and put into words on request.

use std::collections::VecDeque;
use std::fmt;
use std::panic::Location;

use doorbell::aql::{Header, PacketType};
use doorbell_host::{Subject, ThreadNumber};
use rustc_hash::FxHashMap;

use crate::base::{Actor, Frame, Site, WorkId, printable};
use crate::event::{Awaited, Event, Record, Region, RingEvent, RingStep, SignalName, Submission};

/// The oldest steps are dropped past this many.
const MAX_STEPS: usize = 100_000;

/// One thing that a thread or the device did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// `device`, `handler`, or `thread N`, numbered from 0.
    pub actor: String,
    /// What it did, such as `rings queue 0 with 3 (Release)`.
    pub action: String,
    /// The line of the program that did it.
    pub location: Option<&'static Location<'static>>,
    /// The same for a step of instrumented code, which has no `location`.
    pub frame: Option<Frame>,
}

impl Step {
    /// `file:line`.
    pub(crate) fn line(&self) -> Option<String> {
        let frame = || self.frame.as_ref().and_then(|it| Some((it.file.as_deref()?, it.line)));
        let (file, line) = self.location.map(|it| (it.file(), it.line())).or_else(frame)?;
        Some(format!("{file}:{line}"))
    }
}

/// A step, with what is needed to merge it with others and to judge whether it matters.
pub(crate) struct Entry {
    pub(crate) step: Step,
    pub(crate) site: Site,
    /// Its place among a scenario's steps.
    pub(crate) time: u64,
    pub(crate) role: Role,
    /// What it acts on.
    pub(crate) subjects: [Option<Subject>; 2],
}

/// What kind of thing a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Change,
    /// It loads a value that threads pass news by.
    Look,
    Wait,
    Lock,
    Unlock,
    Send,
    Receive,
    Submit(WorkId),
    Complete(WorkId),
    /// Any other step of a ring's protocol.
    Protocol,
}

impl Role {
    fn of(event: &Event) -> Self {
        match *event {
            Event::Ring(RingEvent { queue, step: RingStep::HeaderStored { id, header, .. } })
                if !header.is_invalid() =>
            {
                Self::Submit(WorkId::Packet { queue, id })
            }
            Event::Ring(_) | Event::QueueCreated(_) => Self::Protocol,
            Event::Submitted(ref copy) => Self::Submit(copy.work),
            Event::Completed(ref done) => Self::Complete(done.work),
            Event::SignalRead { .. } => Self::Look,
            Event::WaitBegan(_) | Event::WaitEnded { .. } => Self::Wait,
            _ => Self::Change,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<9} {}", self.actor, printable(&self.action))?;
        self.line().map_or(Ok(()), |it| write!(f, "  at {it}"))
    }
}

pub(crate) struct Story {
    records: VecDeque<Record>,
    /// A scenario numbers its own threads. The process's numbers would differ from run to run.
    renumbers_threads: bool,
    words: Words,
}

impl Story {
    pub(crate) fn new(renumbers_threads: bool) -> Self {
        Self { records: VecDeque::new(), renumbers_threads, words: Words::default() }
    }

    pub(crate) fn notice(&mut self, mut record: Record) {
        if let Event::QueueCreated(queue) = record.event {
            self.words.sizes.insert(queue.id, queue.size);
        }
        if tracing::enabled!(tracing::Level::TRACE)
            && let Some((action, _)) = self.words.of(&record.event, &|_| None)
        {
            tracing::trace!(actor = %record.actor, "{action}");
        }
        if self.records.len() == MAX_STEPS {
            self.records.pop_front();
        }
        record.moment = None;
        self.records.push_back(record);
    }

    pub(crate) fn steps(&self) -> Vec<Entry> {
        let (mut submissions, mut threads) = (FxHashMap::<_, &Submission>::default(), Vec::new());
        let steps = self.records.iter().filter_map(|record| {
            if let Event::Submitted(submission) = &record.event {
                submissions.insert(submission.work, submission);
            }
            let (action, subjects) =
                self.words.of(&record.event, &|work| submissions.get(&work).copied())?;
            let mut actor = record.actor;
            if let (Actor::Thread(thread), true) = (actor, self.renumbers_threads) {
                let number = threads.iter().position(|&it| it == thread).unwrap_or_else(|| {
                    threads.push(thread);
                    threads.len() - 1
                });
                actor = Actor::Thread(ThreadNumber(number as u32));
            }
            let location =
                if let Site::Rust(location) = record.site { Some(location) } else { None };
            Some(Entry {
                step: Step { actor: actor.to_string(), action, location, frame: None },
                site: record.site,
                time: record.step,
                role: Role::of(&record.event),
                subjects,
            })
        });
        steps.collect()
    }
}

pub(super) fn kind(header: Header) -> &'static str {
    match header.packet_type() {
        Some(PacketType::Invalid) => "INVALID",
        Some(PacketType::KernelDispatch) => "kernel dispatch",
        Some(PacketType::AgentDispatch) => "agent dispatch",
        Some(PacketType::BarrierAnd) => "barrier-AND",
        Some(PacketType::BarrierOr) => "barrier-OR",
        Some(PacketType::Vendor) => "vendor",
        _ => "unknown",
    }
}

#[derive(Default)]
struct Words {
    /// Of each queue.
    sizes: FxHashMap<u64, u64>,
}

fn about(kind: &'static str, number: u64) -> Option<Subject> {
    Some(Subject { kind, number: number as u32 })
}

fn about_signal(signal: &SignalName) -> Option<Subject> {
    about("signal", signal.number)
}

fn about_memory(region: &Region) -> Option<Subject> {
    about("allocation", region.number)
}

fn about_work(work: &WorkId) -> Option<Subject> {
    match *work {
        WorkId::Packet { queue, .. } => about("queue", queue),
        WorkId::Copy(number) => about("copy", number),
    }
}

type Lookup<'a, 'b> = &'b dyn Fn(WorkId) -> Option<&'a Submission>;

impl Words {
    fn of(
        &self,
        event: &Event,
        submission: Lookup<'_, '_>,
    ) -> Option<(String, [Option<Subject>; 2])> {
        let one = |text: String, subject| (text, [subject, None]);
        Some(match event {
            Event::QueueCreated(queue) => {
                one(format!("creates {queue} with {} slots", queue.size), about("queue", queue.id))
            }
            Event::QueueFailed { queue, .. } => {
                one(format!("stops queue {queue} with an error"), about("queue", *queue))
            }
            Event::QueueDestroyed { queue, .. } => {
                one(format!("destroys queue {queue}"), about("queue", *queue))
            }
            Event::Ring(ring) => one(self.of_ring(ring, submission)?, about("queue", ring.queue)),
            Event::Fenced(order) => one(format!("fences ({order:?})"), None),
            Event::Submitted(copy) if copy.packet.is_none() => one(
                format!("submits {}, of {} bytes", copy.work, copy.bytes),
                about_work(&copy.work),
            ),
            Event::DependencyMet { work, signal, .. } => {
                (format!("sees {signal} met, for {work}"), [about_work(work), about_signal(signal)])
            }
            Event::KernelSignalled { work, signal } => (
                format!("changes {signal} from inside {work}"),
                [about_work(work), about_signal(signal)],
            ),
            Event::Completed(done) => {
                let then = done.signal.map(|signal| format!(", and decrements {signal}"));
                let subjects =
                    [about_work(&done.work), done.signal.as_ref().and_then(about_signal)];
                (format!("completes {}{}", done.work, then.unwrap_or_default()), subjects)
            }
            Event::SignalRead { signal, value, order, is_stale } => {
                let remark = if *is_stale { ", stale" } else { "" };
                one(format!("sees {signal} at {value} ({order:?}{remark})"), about_signal(signal))
            }
            Event::SignalChanged { signal, old, new, .. } => {
                one(format!("changes {signal} from {old} to {new}"), about_signal(signal))
            }
            Event::SignalDestroyed { signal, .. } => {
                one(format!("destroys {signal}"), about_signal(signal))
            }
            Event::WaitBegan(what @ Awaited::Signal { signal, .. }) => {
                one(format!("waits for {what}"), about_signal(signal))
            }
            Event::WaitBegan(what @ Awaited::Space { queue, .. }) => {
                one(format!("waits for {what}"), about("queue", *queue))
            }
            Event::WaitEnded { is_met: false } => one("times out".to_owned(), None),
            Event::HostAccess { region, offsets, write } => {
                let verb = if *write { "writes" } else { "reads" };
                one(format!("{verb} bytes {offsets:?} of {region}"), about_memory(region))
            }
            Event::Revoked { region, .. } => {
                one(format!("withdraws access to {region}"), about_memory(region))
            }
            Event::Unregistered(region) => {
                one(format!("unregisters {region}"), about_memory(region))
            }
            Event::Freed { region, .. } | Event::FreedWhileLocked(region) => {
                one(format!("frees {region}"), about_memory(region))
            }
            Event::BlockDeclared { region, offsets } => one(
                format!("declares a block at bytes {offsets:?} of {region}"),
                about_memory(region),
            ),
            Event::BlockReleased { region, offset } => one(
                format!("releases the block at byte {offset} of {region}"),
                about_memory(region),
            ),
            Event::ExecutableDestroyed(handle) => {
                one(format!("destroys executable {handle}"), about("executable", *handle))
            }
            _ => return None,
        })
    }

    fn of_ring(
        &self,
        &RingEvent { queue, ref step }: &RingEvent,
        submission: Lookup<'_, '_>,
    ) -> Option<String> {
        Some(match *step {
            RingStep::ReadIndexLoaded { index, order } => {
                format!("sees the read index of queue {queue} at {index} ({order:?})")
            }
            RingStep::Claimed { ref ids, .. } if ids.end.wrapping_sub(ids.start) == 1 => {
                format!("claims packet {} of queue {queue}", ids.start)
            }
            RingStep::Claimed { ref ids, .. } => format!("claims packets {ids:?} of queue {queue}"),
            RingStep::Written { id, header, .. } => {
                let part = if header.is_some() { "all" } else { "the body" };
                format!(
                    "writes {part} of packet {id} to slot {} of queue {queue}",
                    id % self.sizes.get(&queue)?
                )
            }
            RingStep::HeaderStored { id, header, order, .. } if header.is_invalid() => {
                format!("resets the header of packet {id} of queue {queue} ({order:?})")
            }
            RingStep::HeaderStored { id, header, order, .. } => {
                format!("publishes packet {id} of queue {queue} as {} ({order:?})", kind(header))
            }
            RingStep::Rung { id, order, .. } => {
                format!("rings queue {queue} with {id} ({order:?})")
            }
            RingStep::Fetched { id, packet, .. } => {
                let work = submission(WorkId::Packet { queue, id });
                let kernel =
                    work.and_then(|it| Some(format!(" of `{}`", it.kernel.as_ref()?.name())));
                let signal = work.and_then(|it| Some(format!(", completing {}", it.completion?)));
                let [kernel, signal] = [kernel, signal].map(Option::unwrap_or_default);
                format!(
                    "reads packet {id} of queue {queue}: {}{kernel}{signal}",
                    kind(packet.header)
                )
            }
            RingStep::Read { id } => format!("copies packet {id} of queue {queue}"),
            RingStep::ReadIndexMoved { index } => {
                format!("moves the read index of queue {queue} to {index}")
            }
            RingStep::StoreTrapped { .. } | RingStep::Changed { .. } | RingStep::Reset { .. } => {
                return None;
            }
        })
    }
}
