//! The device thread, which gives each engine its turn and sleeps when none has work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use doorbell_host::{Timeline, lock};

use super::choices::Choices;
use super::copy::{AcceptedCopy, CopyEngines};
use super::handlers::Handlers;
use super::job::Jobs;
use super::link::Link;
use super::processor::{Processor, Shared};
use super::run::ComputeUnits;
use super::step::Step;
use crate::state::Queue;

/// An idle device looks ever more rarely for what was stored with no call, up to this.
const LONGEST_NAP: Duration = Duration::from_millis(16);
/// A scenario's time passes only when no thread can run, so this sleep ends just then.
const UNTIL_ALL_ARE_BLOCKED: Duration = Duration::from_nanos(1);

pub(crate) enum Mail {
    Queue(Arc<Queue>),
    Copy(AcceptedCopy),
}

/// How new queues and copies reach the device thread.
#[derive(Default)]
pub(crate) struct Mailbox {
    /// Each with a timeline that starts after its sender's past.
    mail: Mutex<Vec<(Mail, Timeline)>>,
    sent: AtomicU64,
}

impl Mailbox {
    pub(crate) fn send(&self, link: &Link, mail: Mail) {
        let timeline = link.state.host.timeline();
        lock(&self.mail).push((mail, timeline));
        link.state.host.counter(&self.sent).update(Release, |count| Some(count + 1));
        link.alarm.wake();
    }
}

struct Engines {
    shared: Shared,
    processors: Vec<(Processor, Timeline)>,
    copies: CopyEngines,
    /// For handlers that have no thread of their own.
    handler_timeline: Timeline,
    received: u64,
}

/// The body of the device thread.
pub(crate) fn run_engines(
    link: &Arc<Link>,
    mailbox: &Mailbox,
    handlers: Arc<Handlers>,
    jobs: Arc<Jobs>,
) {
    let (choices, compute) = (Choices::new(&link.state), ComputeUnits::new(link, jobs));
    let (processors, copies, handler_timeline) = Default::default();
    let shared = Shared { link: link.clone(), handlers, choices, compute };
    let mut engines = Engines { shared, processors, copies, handler_timeline, received: 0 };
    let (alarm, mut is_last_look) = (&link.alarm, false);
    while !alarm.is_stopping() {
        engines.receive(mailbox);
        match engines.step() {
            Step::Worked => alarm.note_progress(),
            Step::Gathering => {
                alarm.clear();
                alarm.gather();
            }
            _ if !is_last_look => {
                is_last_look = true;
                alarm.set();
                continue;
            }
            step => engines.sleep(step),
        }
        if std::mem::take(&mut is_last_look) {
            alarm.clear();
        }
    }
    for (processor, timeline) in &mut engines.processors {
        link.state.host.acting_for(timeline, || processor.halt(&engines.shared));
    }
}

impl Engines {
    fn receive(&mut self, mailbox: &Mailbox) {
        let Shared { link, choices, .. } = &self.shared;
        let sent = link.state.host.counter(&mailbox.sent);
        if sent.peek() == self.received {
            return;
        }
        self.received = sent.load_newest(Acquire);
        let mail = std::mem::take(&mut *lock(&mailbox.mail));
        for (mail, timeline) in mail {
            match mail {
                Mail::Queue(queue) => {
                    self.processors.push((Processor::new(&link.state, queue), timeline))
                }
                Mail::Copy(copy) => self.copies.accept(copy, timeline, choices),
            }
        }
    }

    fn step(&mut self) -> Step {
        let Self { shared, processors, copies, handler_timeline, .. } = self;
        let (mut step, link) =
            (copies.step(&shared.link, &shared.handlers, &mut shared.choices), shared.link.clone());
        let first = shared.choices.below(processors.len());
        // Among many queues a busy one gets several steps, to pay for the look at all the others.
        let turns = processors.len().div_ceil(8);
        let (later, sooner) = processors.split_at_mut(first);
        for (processor, timeline) in sooner.iter_mut().chain(later) {
            for _ in 0..turns {
                if processor.has_stopped || !processor.may_step(&link.state) {
                    break;
                }
                let taken = link.state.host.acting_for(timeline, || processor.step(shared));
                step = step.max(taken);
                if taken != Step::Worked {
                    break;
                }
            }
        }
        processors.retain(|it| !it.0.has_stopped);
        shared.choices.is_catching_up = false;
        if shared.handlers.are_inline() && shared.handlers.step(handler_timeline) {
            Step::Worked
        } else {
            step
        }
    }

    fn sleep(&mut self, step: Step) {
        let Self { shared: Shared { link, handlers, choices, .. }, processors, copies, .. } = self;
        let (state, look_every) = (&*link.state, link.state.config.pacing.look_every);
        // A busy host runs the checks itself, so a device that naps leaves them until after the first.
        if look_every.is_none() {
            link.sink.flush();
        }
        let is_watching_slots = state.config.allowances.direct_stores && link.sink.is_watched();
        let (mut naps, mut backoff) = (0, 1_u32);
        let next_nap = || {
            naps += 1;
            let Some(shortest) = look_every else {
                return (naps == 1).then_some(if step == Step::Slow {
                    UNTIL_ALL_ARE_BLOCKED
                } else {
                    Duration::MAX
                });
            };
            if naps == 1 {
                return Some(shortest);
            } else if naps == 2 {
                link.sink.flush();
            }
            let has_news = step == Step::Spinning
                || processors.iter().any(|it| it.0.has_news(state))
                || copies.has_news(state)
                || handlers.are_inline() && handlers.has_work();
            backoff = backoff.saturating_mul(2);
            for (processor, _) in processors.iter_mut().filter(|_| is_watching_slots) {
                backoff = if processor.note_waiting_packet() { 2 } else { backoff };
            }
            (!has_news).then_some(shortest.saturating_mul(backoff).min(LONGEST_NAP))
        };
        choices.is_catching_up = !link.alarm.sleep(step != Step::Idle, next_nap);
    }
}
