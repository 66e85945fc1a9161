//! Users' callbacks. As on ROCr, one thread runs them all, one at a time.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use doorbell::{Condition, SignalHandle, SignalHandler};
use doorbell_host::{Timeline, lock, panic_text};
use rustix::thread::Pid;

use super::link::Link;
use crate::base::{PageFault, Site};

type Task = Box<dyn FnOnce() + Send>;

struct Watch {
    signal: SignalHandle,
    condition: Condition,
    operand: i64,
    handler: SignalHandler,
    site: Site,
}

pub(crate) struct Handlers {
    link: Arc<Link>,
    watches: Mutex<VecDeque<Watch>>,
    tasks: Mutex<VecDeque<Task>>,
    /// How many were ever added. It passes each adder's past on to the handlers.
    added: AtomicU64,
    /// No thread was to be had, so the device runs them between its steps.
    are_inline: AtomicBool,
    is_running: AtomicBool,
    /// The system's number for the thread that runs them.
    thread: OnceLock<Pid>,
    /// The first handler that panicked, to fail the test with.
    pub(crate) panic: Mutex<Option<String>>,
}

impl Handlers {
    pub(crate) fn new(link: &Arc<Link>) -> Arc<Self> {
        let (watches, tasks, added, [are_inline, is_running], panic) = Default::default();
        Arc::new(Self {
            link: link.clone(),
            watches,
            tasks,
            added,
            are_inline,
            is_running,
            thread: OnceLock::new(),
            panic,
        })
    }

    pub(crate) fn watch(
        self: &Arc<Self>,
        signal: SignalHandle,
        condition: Condition,
        operand: i64,
        handler: SignalHandler,
        site: Site,
    ) {
        let watch = Watch { signal, condition, operand, handler, site };
        self.add(|| lock(&self.watches).push_back(watch));
    }

    pub(crate) fn run_once(self: &Arc<Self>, task: Task) {
        self.add(|| lock(&self.tasks).push_back(task));
    }

    pub(super) fn announce_page_fault(self: &Arc<Self>, fault: Option<PageFault>) {
        if let (Some(fault), Some(client)) = (fault, self.link.state.config.client.clone()) {
            self.run_once(Box::new(move || client.page_fault(&fault)));
        }
    }

    fn add(self: &Arc<Self>, push: impl FnOnce()) {
        let Link { state, threads, alarm, watchers, .. } = &*self.link;
        let (earlier, _) = state.host.counter(&self.added).update(Release, |count| Some(count + 1));
        push();
        if earlier == 0 {
            let handlers = self.clone();
            let is_refused = threads.spawn("handlers", true, move || handlers.serve()).is_err();
            self.are_inline.store(is_refused, SeqCst);
        }
        if self.are_inline() { alarm.wake() } else { state.host.wake(watchers) }
    }

    /// Drops the handlers that are left, which may own the simulator's resources.
    pub(crate) fn forget(&self) {
        let watches = std::mem::take(&mut *lock(&self.watches));
        let tasks = std::mem::take(&mut *lock(&self.tasks));
        drop((watches, tasks));
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.is_running.load(SeqCst) || !lock(&self.tasks).is_empty()
    }

    /// Whether their thread is waiting for a lock or a condition. One that sleeps is not.
    pub(super) fn is_blocked(&self) -> bool {
        let path =
            self.thread.get().map(|it| format!("/proc/self/task/{}/syscall", it.as_raw_pid()));
        let call = path.and_then(|it| std::fs::read_to_string(it).ok()).unwrap_or_default();
        call.split(' ').next().and_then(|it| it.parse().ok()) == Some(libc::SYS_futex)
    }

    pub(super) fn are_inline(&self) -> bool {
        self.are_inline.load(SeqCst)
    }

    /// Whether the caller is the program's code on the device thread, and so cannot wait for it.
    pub(crate) fn is_on_device_thread(&self) -> bool {
        self.link.state.host.thread().is_none()
            && (self.are_inline() || !self.is_running.load(SeqCst))
    }

    /// The first watch whose condition holds, or whose signal is gone.
    fn due(&self, watches: &VecDeque<Watch>) -> Option<usize> {
        watches.iter().position(|watch| {
            let signal = self.link.state.signals.get(watch.signal);
            signal.is_none_or(|it| !it.is_live() || watch.condition.holds(it.peek(), watch.operand))
        })
    }

    pub(crate) fn has_work(&self) -> bool {
        !lock(&self.tasks).is_empty() || self.due(&lock(&self.watches)).is_some()
    }

    fn serve(&self) {
        let (Link { state, alarm, watchers, .. }, mut timeline) =
            (&*self.link, Timeline::default());
        self.thread.get_or_init(rustix::thread::gettid);
        while !alarm.is_stopping() {
            if !self.step(&mut timeline) {
                alarm.catch_up.question().inspect(|_| alarm.wake());
                state.host.block(watchers, None, &|| alarm.is_stopping() || self.has_work());
            }
        }
    }

    /// Runs one handler, if one is due.
    pub(super) fn step(&self, timeline: &mut Timeline) -> bool {
        if !self.has_work() {
            return false;
        }
        let host = &self.link.state.host;
        self.is_running.store(true, SeqCst);
        let outcome =
            host.acting_for(timeline, || catch_unwind(AssertUnwindSafe(|| self.run_next())));
        match outcome {
            // A checker must see the panic itself, to end the execution.
            Err(panic) if host.is_scenario() => resume_unwind(panic),
            Err(panic) => _ = lock(&self.panic).get_or_insert_with(|| panic_text(&*panic)),
            Ok(()) => {}
        }
        self.link.alarm.note_progress();
        self.is_running.store(false, SeqCst);
        true
    }

    fn run_next(&self) {
        let acquire_adders = || self.link.state.host.counter(&self.added).load_newest(Acquire);
        let task = lock(&self.tasks).pop_front();
        if let Some(task) = task {
            acquire_adders();
            return task();
        }
        let mut watches = lock(&self.watches);
        let watch = self.due(&watches).and_then(|index| watches.remove(index));
        drop(watches);
        let Some(mut watch) = watch else { return };
        let Some(signal) = self.link.state.signals.get(watch.signal) else { return };
        acquire_adders();
        let holds = |value| watch.condition.holds(value as i64, watch.operand);
        let value =
            self.link.read_signal(signal, Acquire, watch.site, |word| word.load_if(Acquire, holds));
        if value.is_none_or(&mut watch.handler) && signal.is_live() {
            lock(&self.watches).push_back(watch);
        }
    }
}
