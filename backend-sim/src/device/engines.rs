//! The device thread, which gives each engine its turn and sleeps when none has work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use doorbell_host::{Timeline, lock};

use super::catch_up::mark_device_thread;
use super::choices::Choices;
use super::copy::{AcceptedCopy, CopyEngines};
use super::handlers::Handlers;
use super::job::Jobs;
use super::link::Link;
use super::processor::{Processor, Shared};
use super::run::ComputeUnits;
use super::step::Step;
use crate::event::Event;
use crate::sink::Origin;
use crate::state::Queue;

/// A scenario's time passes only when no thread can run, so this sleep ends just then.
const UNTIL_ALL_ARE_BLOCKED: Duration = Duration::from_nanos(1);

/// An idle device looks for work this often, and then naps.
const LOOKS_BEFORE_NAP: u32 = 2;

/// In a scheduled process, kernels that spin get this many turns before they count as blocked.
const TURNS_OF_SPINNER: u32 = 64;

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

/// Whether a callback of the program's may be holding work back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Callback {
    None,
    /// One is due, or will end by itself.
    Running,
    Blocked,
}

struct Engines<'a> {
    shared: Shared,
    processors: Vec<(Processor, Timeline)>,
    copies: CopyEngines,
    /// For handlers that have no thread of their own.
    handler_timeline: Timeline,
    received: u64,
    jobs: Arc<Jobs>,
    /// While a host thread waits for the device to catch up: whether it has waited long enough, and since when.
    patience: Option<(Box<dyn Fn() -> bool + 'a>, Instant)>,
    /// After this, a callback is taken to be spinning until the host goes on. It is short once one has.
    longest_callback: Duration,
    /// How many looks in a row have found a callback blocked.
    blocked_looks: u32,
    /// In a scheduled process: how often it has slept until all were blocked, since it last worked.
    naps_in_vain: u32,
}

/// The body of the device thread.
pub(crate) fn run_engines(
    link: &Arc<Link>,
    mailbox: &Mailbox,
    handlers: Arc<Handlers>,
    jobs: Arc<Jobs>,
) {
    let (choices, compute) = (Choices::new(&link.state), ComputeUnits::new(link, jobs.clone()));
    let (processors, copies, handler_timeline) = Default::default();
    let shared = Shared { link: link.clone(), handlers, choices, compute };
    let mut engines = Engines {
        shared,
        processors,
        copies,
        handler_timeline,
        received: 0,
        jobs,
        patience: None,
        longest_callback: Duration::from_secs(1),
        blocked_looks: 0,
        naps_in_vain: 0,
    };
    let host = &link.state.host;
    if !host.is_scenario() || host.is_process() {
        mark_device_thread();
    }
    let (alarm, mut is_last_look) = (&link.alarm, false);
    while !alarm.is_stopping() {
        let slices = host.is_process().then(|| link.slices_run());
        let step = host.in_one_step("device", || {
            let question = alarm.catch_up.question();
            // A callback that is seen idle before the step has let all go on that it will.
            let callback = question.map_or(Callback::None, |_| engines.callback());
            // Work cannot be slow for a host that waits to see it done.
            engines.shared.choices.is_catching_up |= question.is_some();
            engines.receive(mailbox);
            let step = engines.step();
            question
                .into_iter()
                .for_each(|it| engines.answer_if_caught_up(link, it, step, callback));
            step
        });
        match step {
            Step::Worked => {
                engines.naps_in_vain = 0;
                alarm.note_progress();
                // A kernel may go on until it is told to stop, and a slice is too slow to starve the host for long.
                if slices.is_some_and(|it| it != link.slices_run()) {
                    host.pause(UNTIL_ALL_ARE_BLOCKED);
                }
            }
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

impl<'a> Engines<'a> {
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

    fn callback(&mut self) -> Callback {
        let Shared { link, handlers, .. } = &self.shared;
        let catch_up = &link.alarm.catch_up;
        if !catch_up.expects_callback.load(SeqCst) || catch_up.is_handler_waiting() {
            return Callback::None;
        } else if !handlers.is_busy() {
            self.blocked_looks = 0;
            // One may have begun between the two looks.
            return if handlers.has_work() || handlers.is_busy() {
                Callback::Running
            } else {
                Callback::None
            };
        }
        if link.state.host.is_process() {
            return if self.naps_in_vain > LOOKS_BEFORE_NAP {
                Callback::Blocked
            } else {
                Callback::Running
            };
        }
        self.blocked_looks = if handlers.is_blocked() { self.blocked_looks + 1 } else { 0 };
        // A lock of the simulator's own does not block it through a nap.
        let is_blocked = self.blocked_looks > LOOKS_BEFORE_NAP;
        let has_spun =
            self.patience.as_ref().is_some_and(|it| it.1.elapsed() > self.longest_callback);
        if has_spun {
            self.longest_callback = link.state.config.pacing.longest_nap;
        }
        if is_blocked || has_spun { Callback::Blocked } else { Callback::Running }
    }

    /// Lets the threads that asked this question go on, unless a further step would help them.
    fn answer_if_caught_up(
        &mut self,
        link: &'a Link,
        question: u32,
        step: Step,
        callback: Callback,
    ) {
        let (has_run_out, _) =
            self.patience.get_or_insert_with(|| (Box::new(link.patience()), Instant::now()));
        let is_idle = step < Step::Gathering && !link.alarm.has_busy_workers();
        let is_ready = is_idle || step != Step::Gathering && self.jobs.has_poller();
        if is_ready && callback != Callback::Running || has_run_out() {
            link.sink.emit(Origin::Device, || Event::CaughtUp {
                has_blocked_callback: callback != Callback::None,
            });
            link.sink.flush();
            link.alarm.catch_up.answer(question);
            (self.patience, self.naps_in_vain) = (None, 0);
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
                if processor.has_stopped || !processor.may_step(&link) {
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
        if link.firmware().is_some_and(|it| it.step()) {
            step = Step::Worked;
        }
        shared.choices.is_catching_up = false;
        if shared.handlers.are_inline() && shared.handlers.step(handler_timeline) {
            Step::Worked
        } else {
            step
        }
    }

    fn sleep(&mut self, step: Step) {
        let Self {
            shared: Shared { link, handlers, choices, .. },
            processors,
            copies,
            naps_in_vain,
            ..
        } = self;
        let (state, look_every) = (&*link.state, link.state.config.pacing.look_every);
        // A busy host runs the checks itself, so a device that naps leaves them until after the first.
        if look_every.is_none() {
            link.sink.flush();
        }
        let has_stored = |processors: &[(Processor, Timeline)]| {
            step == Step::Spinning
                || link.alarm.catch_up.question().is_some()
                || processors.iter().any(|it| it.0.has_news(link))
                || link.firmware().is_some_and(|it| it.has_news())
                || copies.has_news(state)
                || handlers.are_inline() && handlers.has_work()
        };
        let is_watching_slots = state.config.allowances.direct_stores && link.sink.is_watched();
        if state.host.is_process() {
            let mut needs_second_look = false;
            for (processor, _) in processors.iter_mut().filter(|_| is_watching_slots) {
                needs_second_look |= processor.note_waiting_packet();
            }
            // Only the program's code stores with no call, and a kernel that spins may need a few more turns.
            let (runs, is_asked) =
                (state.host.program_runs(), link.alarm.catch_up.question().is_some());
            let is_brief = step == Step::Slow
                || is_asked
                || needs_second_look
                || step == Step::Spinning && *naps_in_vain < TURNS_OF_SPINNER;
            let mut nap = Some(if is_brief { UNTIL_ALL_ARE_BLOCKED } else { Duration::MAX });
            let has_published = || {
                is_watching_slots
                    && !needs_second_look
                    && processors.iter().any(|it| it.0.has_unnoted_packet())
            };
            let has_news =
                || state.host.program_runs() != runs && (has_stored(processors) || has_published());
            choices.is_catching_up =
                !link.alarm.sleep(step != Step::Idle, &has_news, || nap.take());
            *naps_in_vain += u32::from(choices.is_catching_up);
            return;
        }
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
                state.memory.host_pages.open_unclaimed();
            }
            let has_news = has_stored(processors);
            backoff = backoff.saturating_mul(2);
            for (processor, _) in processors.iter_mut().filter(|_| is_watching_slots) {
                backoff = if processor.note_waiting_packet() { 2 } else { backoff };
            }
            (!has_news)
                .then_some(shortest.saturating_mul(backoff).min(state.config.pacing.longest_nap))
        };
        choices.is_catching_up = !link.alarm.sleep(step != Step::Idle, &|| false, next_nap);
    }
}
