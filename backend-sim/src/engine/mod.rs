//! What the device does: packet processors, the copy engine and handlers.
//!
//! Each engine is a state machine with a `step`. One device thread drives them all, since loom
//! allows few threads. On OS threads, handlers get a thread of their own and a pool helps with
//! large kernels. Engines emit events and judge nothing but what hardware itself refuses.

mod copy;
mod handlers;
mod job;
mod processor;
mod refusal;
mod workers;

use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use doorbell::{Deadline, SignalHandle};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(crate) use handlers::Handlers;
pub(crate) use job::{Ended, Failure, Job};

use crate::Checks;
use crate::host::{Bell, Dyn, lock, word};
use crate::machine::{Copy, Machine, Queue, SignalCell, Site};
use crate::observe::{Event, Touch, WorkId};

/// How long the device rests when its kernels only spin, or its work is being held back.
const NAP: Duration = Duration::from_millis(1);
/// How long packets gather while nobody waits for them. A device that kept step with a producer
/// would take every shared cache line from it once for each packet.
const GATHER: Duration = Duration::from_micros(30);

/// What a step came to. The greatest of all engines' decides whether the device rests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// Nothing can happen until the device is kicked.
    Idle,
    /// A kernel is waiting for memory to change.
    Spinning,
    /// There is work, which is being started late.
    Holding,
    Worked,
}

enum Mail {
    Queue(Arc<Queue>),
    Copy(Arc<Copy>),
}

/// How the host reaches the device thread.
#[derive(Default)]
pub(crate) struct Inbox {
    mail: Mutex<Vec<Mail>>,
    has_mail: AtomicBool,
    /// Set by the device before its last look for work, and cleared by whoever brings some.
    drowsy: CachePadded<AtomicBool>,
    bell: CachePadded<Bell>,
    /// The host has waited for a result since the device last rested.
    expected: CachePadded<AtomicBool>,
    resting: CachePadded<AtomicBool>,
    /// Other threads that are running a kernel which makes progress.
    busy_workers: AtomicU64,
    /// One more than the device thread's number.
    thread: AtomicU32,
}

impl Inbox {
    pub(crate) fn is_device_thread(&self, host: Dyn) -> bool {
        self.thread.load(Relaxed) == host.thread() + 1
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.resting.load(SeqCst) && self.drowsy.load(SeqCst) && self.busy_workers.load(SeqCst) == 0
    }
}

impl Machine {
    /// Has the device look for work.
    #[inline]
    pub(crate) fn kick(&self) {
        if self.inbox.drowsy.load(SeqCst) && self.inbox.drowsy.swap(false, SeqCst) {
            self.host.wake(&self.inbox.bell);
        }
    }

    /// A C program's plain stores are checked by comparing snapshots, which shows most when its
    /// work starts late. Work starts at once when the program looks for a result.
    fn starts_late(&self) -> bool {
        !self.sees_everything() && self.config.checks != Checks::Off
    }

    /// How long a ring may go unanswered while the host expects nothing.
    fn hold(&self) -> Option<Duration> {
        let holds = !self.host.is_model() && !self.inbox.expected.load(SeqCst);
        holds.then(|| if self.starts_late() { 2 * NAP } else { GATHER })
    }

    /// The host is about to wait.
    #[inline]
    pub(crate) fn expect_results(&self) {
        if !self.host.is_model() && !self.inbox.expected.load(Relaxed) {
            self.inbox.expected.store(true, SeqCst);
            self.host.wake(&self.inbox.bell);
        }
    }

    /// The host looks for a result and may not come back, so only a long hold is worth ending.
    #[inline]
    pub(crate) fn glance_at_results(&self) {
        if self.starts_late() {
            self.expect_results();
        }
    }

    fn send(&self, mail: Mail) {
        self.host.touch(word(&self.inbox.has_mail), Ordering::Release);
        lock(&self.inbox.mail).push(mail);
        self.inbox.has_mail.store(true, SeqCst);
        self.kick();
    }

    pub(crate) fn send_queue(&self, queue: Arc<Queue>) {
        self.send(Mail::Queue(queue));
    }

    pub(crate) fn send_copy(&self, copy: Arc<Copy>) {
        self.send(Mail::Copy(copy));
    }

    /// Whether a packet or copy that waits on `handle` can go on. If so, it acquires the signal.
    fn dependency_met(
        &self,
        work: WorkId,
        handle: SignalHandle,
        holds: impl Fn(i64) -> bool,
    ) -> bool {
        let Some(signal) = self.signals.get(handle) else { return false };
        signal.watch();
        // Looking and finding it unmet has no effect, so a model checker need not know.
        if !holds(signal.peek()) {
            return false;
        }
        self.host.touch(word(signal.word()), Ordering::Acquire);
        self.atomically(Site::Unknown, |emit| {
            let met = holds(signal.peek());
            if met {
                emit(Event::DependencyMet { work, signal });
            }
            met
        })
    }

    /// The completion phase: observers learn what the work touched, and then its signal changes.
    fn complete(
        &self,
        work: WorkId,
        touches: Vec<Touch>,
        completion: SignalHandle,
        started: Option<u64>,
        failed: bool,
    ) {
        let stamp = self.host.stamp();
        let signal = self.signals.get(completion);
        if let Some(signal) = signal {
            // Release pairs with the acquire of whoever waits for this work.
            self.host.touch(word(signal.word()), Ordering::Release);
            if let Some(started) = started {
                signal.set_times(started, Self::timestamp());
            }
        }
        self.atomically(Site::Unknown, |emit| {
            let signal = signal.filter(|it| it.is_live());
            if let Some(signal) = signal.filter(|_| self.is_observed()) {
                signal.has_news().store(true, Relaxed);
            }
            emit(Event::Completed { work, touches: &touches, signal, stamp });
            match signal.map(SignalCell::word) {
                Some(value) if failed => value.store(-1_i64 as u64, SeqCst),
                Some(value) => _ = value.fetch_sub(1, SeqCst),
                None => {}
            }
        });
        if let Some(signal) = signal {
            self.signal_changed(signal);
        }
    }
}

/// What the engines share on the device thread.
struct Device {
    choices: ChaCha8Rng,
    worker: Box<doorbell_isa::Worker>,
    pool: workers::Pool,
}

impl Device {
    /// A seeded number below `count`.
    fn choose(&mut self, count: usize) -> usize {
        if count < 2 { 0 } else { self.choices.next_u32() as usize % count }
    }
}

/// The body of the device thread.
pub(crate) fn run_device(machine: Arc<Machine>) {
    let (inbox, host) = (&machine.inbox, machine.host);
    inbox.thread.store(host.thread() + 1, Relaxed);
    let mut device = Device {
        choices: ChaCha8Rng::seed_from_u64(machine.config.seed),
        worker: Box::default(),
        pool: workers::Pool::default(),
    };
    let mut processors = Vec::<processor::Processor>::new();
    let mut copies = copy::CopyEngine::default();
    let mut last_look = false;
    while !machine.stopping.load(SeqCst) {
        if inbox.has_mail.load(SeqCst) && inbox.has_mail.swap(false, SeqCst) {
            host.touch(word(&inbox.has_mail), Ordering::Acquire);
            for mail in std::mem::take(&mut *lock(&inbox.mail)) {
                match mail {
                    Mail::Queue(queue) => processors.push(processor::Processor::new(queue)),
                    Mail::Copy(copy) => copies.accept(copy),
                }
            }
        }
        let mut step = copies.step(&mut device, &machine);
        let first = device.choose(processors.len());
        // Among many queues a busy one gets several steps, to pay for the look at all the others.
        let turns = processors.len().div_ceil(8);
        let (later, sooner) = processors.split_at_mut(first);
        for processor in sooner.iter_mut().chain(later) {
            for _ in 0..turns {
                let taken = processor.step(&mut device, &machine);
                step = step.max(taken);
                if taken != Step::Worked || processor.has_stopped() {
                    break;
                }
            }
        }
        processors.retain(|processor| !processor.has_stopped());
        if host.is_model() && machine.handlers.step(&machine) {
            step = Step::Worked;
        }

        if step == Step::Worked {
            machine.note_progress();
            if std::mem::take(&mut last_look) {
                inbox.drowsy.store(false, Relaxed);
            }
        } else if step == Step::Holding {
            // Not drowsy, so further rings cost their producers nothing.
            inbox.drowsy.store(false, Relaxed);
            last_look = false;
            let deadline = Deadline::after(machine.hold().unwrap_or_default().min(NAP));
            host.block(&inbox.bell, deadline, &mut || inbox.expected.load(SeqCst));
        } else if !std::mem::replace(&mut last_look, true) {
            // Work that comes after this is seen by the next look, or clears the flag.
            inbox.drowsy.store(true, SeqCst);
        } else {
            let naps = step != Step::Idle && !host.is_model();
            let deadline = if naps { Deadline::after(NAP) } else { Deadline::NEVER };
            if inbox.drowsy.load(SeqCst) && inbox.expected.load(Relaxed) {
                inbox.expected.store(false, SeqCst);
            }
            inbox.resting.store(true, SeqCst);
            let mut looks = 0_u32;
            host.block(&inbox.bell, deadline, &mut || {
                // Stores that come with no call are rare, and looking for them is slow.
                looks = looks.wrapping_add(1);
                let silent = || {
                    processors.iter().any(|it| it.has_news(&machine)) || copies.has_news(&machine)
                };
                !inbox.drowsy.load(SeqCst) || looks > 48 && !host.is_model() && silent()
            });
            inbox.resting.store(false, Relaxed);
            inbox.drowsy.store(false, Relaxed);
            last_look = false;
        }
    }
    processors.iter_mut().for_each(|processor| processor.halt(&device, &machine));
}
