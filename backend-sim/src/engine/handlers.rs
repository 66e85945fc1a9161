//! Users' callbacks. As on ROCr, one thread runs them all, one at a time.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use doorbell::{Condition, Deadline, Result, SignalHandle, SignalHandler};

use crate::host::{Dyn, Task, lock, word};
use crate::machine::{Machine, PageFault, Site, out_of_resources};

struct Watch {
    signal: SignalHandle,
    condition: Condition,
    operand: i64,
    handler: SignalHandler,
}

#[derive(Default)]
pub(crate) struct Handlers {
    watches: Mutex<VecDeque<Watch>>,
    tasks: Mutex<VecDeque<Task>>,
    started: Mutex<bool>,
    busy: AtomicBool,
    /// One more than the number of the thread that is running a handler.
    thread: AtomicU32,
    /// The first handler that panicked, to fail the test with.
    pub(crate) panic: Mutex<Option<String>>,
}

impl Handlers {
    pub(crate) fn is_busy(&self) -> bool {
        self.busy.load(SeqCst) || !lock(&self.tasks).is_empty()
    }

    pub(crate) fn is_running_on(&self, thread: u32) -> bool {
        self.thread.load(Relaxed) == thread + 1
    }

    /// The first watch whose condition holds, or whose signal is gone.
    fn due(&self, machine: &Machine) -> Option<usize> {
        lock(&self.watches).iter().position(|watch| {
            let signal = machine.signals.get(watch.signal);
            signal.is_none_or(|it| !it.is_live() || watch.condition.holds(it.peek(), watch.operand))
        })
    }

    /// Runs one handler, if one is due.
    pub(super) fn step(&self, machine: &Machine) -> bool {
        self.busy.store(true, SeqCst);
        let task = lock(&self.tasks).pop_front();
        let ran = if let Some(task) = task {
            self.run(machine.host, task);
            true
        } else if let Some(watch) =
            self.due(machine).and_then(|index| lock(&self.watches).remove(index))
        {
            self.run(machine.host, || self.fire(machine, watch));
            true
        } else {
            false
        };
        if ran {
            machine.note_progress();
        }
        self.busy.store(false, SeqCst);
        ran
    }

    fn fire(&self, machine: &Machine, mut watch: Watch) {
        let Some(signal) = machine.signals.get(watch.signal) else { return };
        machine.host.touch(word(signal.word()), Ordering::Acquire);
        let value = machine.observe_load(signal, Ordering::Acquire, Site::Unknown);
        let keep = !watch.condition.holds(value, watch.operand) || (watch.handler)(value);
        if keep && signal.is_live() {
            lock(&self.watches).push_back(watch);
        }
    }

    fn run(&self, host: Dyn, handler: impl FnOnce()) {
        // Acquire pairs with the release of whoever registered the handler.
        host.touch(word(&self.busy), Ordering::Acquire);
        self.thread.store(host.thread() + 1, Relaxed);
        if host.is_model() {
            handler();
        } else if let Err(panic) = catch_unwind(AssertUnwindSafe(handler)) {
            lock(&self.panic).get_or_insert_with(|| crate::sim::panic_text(&*panic));
        }
        self.thread.store(0, Relaxed);
    }
}

impl Machine {
    fn rouse_handlers(self: &Arc<Self>) -> Result<()> {
        if self.host.is_model() {
            self.kick();
            return Ok(());
        }
        let mut started = lock(&self.handlers.started);
        if !*started {
            self.spawn("handlers", serve)
                .map_err(|error| out_of_resources("start the handler thread", &error))?;
            *started = true;
        }
        self.host.wake(&self.watched_bell);
        Ok(())
    }

    pub(crate) fn add_handler(
        self: &Arc<Self>,
        signal: SignalHandle,
        condition: Condition,
        operand: i64,
        handler: SignalHandler,
    ) -> Result<()> {
        self.host.touch(word(&self.handlers.busy), Ordering::Release);
        lock(&self.handlers.watches).push_back(Watch { signal, condition, operand, handler });
        self.rouse_handlers()
    }

    /// Runs `task` once on the handler thread, as `hsa_amd_async_function` does.
    pub fn run_on_handler_thread(self: &Arc<Self>, task: Box<dyn FnOnce() + Send>) {
        lock(&self.handlers.tasks).push_back(task);
        // With no thread to be had, the task stays queued for the next try.
        if let Err(error) = self.rouse_handlers() {
            tracing::error!("{error}");
        }
    }

    pub(super) fn announce_page_fault(self: &Arc<Self>, fault: Option<PageFault>) {
        if let (Some(fault), Some(hooks)) = (fault, self.config.hooks.clone()) {
            self.run_on_handler_thread(Box::new(move || hooks.page_fault(&fault)));
        }
    }

    /// Drops the handlers that are left, which may own the machine's resources.
    pub(crate) fn forget_handlers(&self) {
        let watches = std::mem::take(&mut *lock(&self.handlers.watches));
        let tasks = std::mem::take(&mut *lock(&self.handlers.tasks));
        drop((watches, tasks));
    }
}

fn serve(machine: Arc<Machine>) {
    let handlers = &machine.handlers;
    while !machine.stopping.load(SeqCst) {
        if !handlers.step(&machine) {
            let mut due = || {
                machine.stopping.load(SeqCst)
                    || !lock(&handlers.tasks).is_empty()
                    || handlers.due(&machine).is_some()
            };
            machine.host.block(&machine.watched_bell, Deadline::NEVER, &mut due);
        }
    }
}
