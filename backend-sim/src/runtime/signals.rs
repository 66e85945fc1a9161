//! Operations on signals.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::Duration;

use doorbell::{
    Condition, Deadline, Error, ErrorKind, Result, SignalHandle, SignalHandler, SignalOp, Status,
};

use super::waits::Waits;
use crate::base::{Fault, FaultPoint, Site, invalid};
use crate::device::{AroundNews, Handlers, Link};
use crate::event::{Awaited, Event};
use crate::sink::Origin;
use crate::state::{SignalCell, State};

/// An atomic change to a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalChange {
    /// A plain or silent store.
    Store(i64),
    /// A store that returns the old value.
    Exchange(i64),
    /// The expected value, and its replacement.
    CompareExchange(i64, i64),
    /// Arithmetic.
    Update(SignalOp, i64),
}

impl SignalChange {
    /// `None` if a compare-and-swap fails, which makes it a mere load.
    fn apply(self, old: i64) -> Option<i64> {
        Some(match self {
            Self::Store(value) | Self::Exchange(value) => value,
            Self::CompareExchange(expected, value) => return (old == expected).then_some(value),
            Self::Update(SignalOp::Add, operand) => old.wrapping_add(operand),
            Self::Update(SignalOp::Subtract, operand) => old.wrapping_sub(operand),
            Self::Update(SignalOp::And, operand) => old & operand,
            Self::Update(SignalOp::Or, operand) => old | operand,
            Self::Update(SignalOp::Xor, operand) => old ^ operand,
            Self::Update(..) => old,
        })
    }
}

/// Creates, changes and waits for signals.
pub struct Signals {
    pub(super) link: Arc<Link>,
    pub(super) waits: Arc<Waits>,
    pub(super) handlers: Arc<Handlers>,
}

impl Signals {
    /// Creates a signal. One without `interrupts` refuses handlers.
    pub fn create(&self, value: i64, interrupts: bool, site: Site) -> Result<SignalHandle> {
        let State { faults, findings, signals, host, .. } = &*self.link.state;
        let refuse = |why| Error::new(ErrorKind::OutOfResources, "create a signal", why);
        if faults.strikes(FaultPoint::Signal) {
            return Err(refuse("none are left (injected)"));
        }
        let signal = signals.create(findings, value, interrupts, site);
        let signal = signal.ok_or_else(|| refuse("the limit of 1,048,576 is reached"))?;
        host.forget_words(signal.addresses());
        Ok(signal.handle())
    }

    /// The signal or doorbell with this handle. A destroyed one is a finding as well as an error.
    #[inline]
    pub fn get(&self, handle: SignalHandle, site: Site) -> Result<SignalCell<'_>> {
        match self.link.state.signals.get(handle) {
            Some(signal) if !signal.is_destroyed() => Ok(signal),
            stale => Err(self.refuse(handle, stale, site)),
        }
    }

    /// The signal with this handle, if it is an ordinary one that is alive.
    pub fn live(&self, handle: SignalHandle) -> Option<SignalCell<'_>> {
        self.link.state.signals.get(handle).filter(|it| it.is_live())
    }

    #[cold]
    fn refuse(&self, handle: SignalHandle, stale: Option<SignalCell<'_>>, site: Site) -> Error {
        let findings = &self.link.state.findings;
        if let Some(queue) = stale.and_then(SignalCell::doorbell_of) {
            _ = queue.check_live(findings, site);
        } else if let Some(signal) = stale {
            findings.report_if_checking(|| {
                signal.name().used_late(findings, "a call", [site, signal.destroyed_at()])
            });
        }
        invalid("use a signal", format!("{handle} is not a live signal"))
            .with_status(Status::INVALID_SIGNAL)
    }

    /// Destroys a signal, and ends the waits on it.
    pub fn destroy(&self, handle: SignalHandle, site: Site) -> Result<()> {
        if handle.is_null() {
            return Err(invalid("destroy a signal", "the handle is null"));
        }
        let (signal, state) = (self.get(handle, site)?, &self.link.state);
        let mut batch = self.link.sink.begin(Origin::Call(site));
        // To a checker this is a write, which conflicts with every other use of the signal.
        signal.word(&state.host).store_part(Relaxed, |value| value);
        let (name, made_at) = (signal.name(), signal.made_at());
        if !(signal.is_live() && state.signals.destroy(signal, site)) {
            return Err(self.refuse(handle, None, site));
        }
        batch.push(|| Event::SignalDestroyed { signal: name, made_at });
        drop(batch);
        self.link.signal_changed(signal);
        Ok(())
    }

    /// Loads a signal. A doorbell reads as 0.
    #[inline]
    pub fn load(&self, signal: SignalCell<'_>, order: Ordering, site: Site) -> i64 {
        self.link.alarm.poll_results();
        let load = || self.link.read_signal(signal, order, site, |word| Some(word.load(order)));
        signal.is_live().then(load).flatten().unwrap_or(0)
    }

    /// From now on `around` makes each load outside HIP that can tell a thread something.
    pub fn follow_threads(&self, around: AroundNews) {
        self.link.around_news.get_or_init(|| around);
    }

    /// Whether waits may return before their condition holds.
    pub fn may_wake_early(&self) -> bool {
        self.link.state.config.injects(Fault::SpuriousWakeups)
    }

    /// Stands for a wait that returns early, to a caller who throws its result away.
    pub fn ignore_wait(&self, signal: SignalCell<'_>, site: Site) {
        self.link.alarm.expect_results();
        self.link.sink.emit(Origin::Call(site), || Event::WaitIgnored(signal.name()));
    }

    /// Changes a signal and returns its old value. A store to a doorbell rings it.
    #[inline]
    pub fn change(
        &self,
        signal: SignalCell<'_>,
        change: SignalChange,
        order: Ordering,
        site: Site,
    ) -> i64 {
        let Link { state, sink, alarm, .. } = &*self.link;
        if !signal.is_live() {
            if let (Some(queue), SignalChange::Store(id)) = (signal.doorbell_of(), change) {
                self.link.ring(&queue, id as u64, order, Origin::Call(site));
            }
            return 0;
        }
        let (word, name) = (signal.word(&state.host), signal.name());
        let mut batch = sink.begin(Origin::Call(site));
        signal.set_unacquired(sink.is_watched());
        let (old, new) = match change {
            SignalChange::Store(value) => (word.store(value as u64, order), Some(value as u64)),
            _ => word.update(order, |old| change.apply(old as i64).map(|new| new as u64)),
        };
        let (old, is_store) = (old as i64, matches!(change, SignalChange::Store(_)));
        if !is_store {
            batch.push(|| Event::SignalRead { signal: name, value: old, order, is_stale: false });
        }
        let Some(new) = new else { return old };
        batch.push(|| Event::SignalChanged { signal: name, old, new: new as i64, is_store });
        drop(batch);
        if signal.is_watched() || self.waits.has_waiters() {
            alarm.note_progress();
        }
        self.link.signal_changed(signal);
        old
    }

    /// One look of a wait, which goes on for `span` if it is in vain. A destroyed signal ends it with 0.
    #[inline]
    fn look(
        &self,
        (signal, condition, operand): (SignalCell<'_>, Condition, i64),
        span: Option<Duration>,
        order: Ordering,
        site: Site,
    ) -> Option<i64> {
        let holds = |value| condition.holds(value as i64, operand);
        match signal.is_live() {
            true => self.link.read_signal(signal, order, site, |word| {
                word.awaited_for(span).load_if(order, holds)
            }),
            false => Some(0),
        }
    }

    /// Waits as `hsa_signal_wait` does, and returns the last value seen and whether time ran out.
    /// The value may fail the condition then, or after an injected early waking. It is 0 if the
    /// signal was destroyed.
    ///
    /// # Errors
    /// [`ErrorKind::Hang`] from the watchdog, or if the machine has stopped.
    pub fn wait(
        &self,
        signal: SignalCell<'_>,
        condition: Condition,
        operand: i64,
        deadline: Deadline,
        order: Ordering,
        site: Site,
    ) -> Result<(i64, bool)> {
        let state = &self.link.state;
        let may_wake_early = state.config.injects(Fault::SpuriousWakeups);
        let span = if may_wake_early { Some(Duration::ZERO) } else { deadline.span() };
        loop {
            if let Some(value) = self.look((signal, condition, operand), span, order, site) {
                return Ok((value, false));
            }
            let wakes_early = may_wake_early && state.faults.toss();
            let awaited = Awaited::Signal { signal: signal.name(), condition, operand };
            let ready = || condition.holds(signal.peek(), operand) || !signal.is_live();
            if wakes_early
                || !self.waits.block(signal.waiters(), deadline, awaited, site, &ready)?
            {
                // Giving up depends on the schedule, so a checker must see this last look.
                return Ok((self.load(signal, order, site), !wakes_early));
            }
        }
    }

    /// Waits until one of the signals meets its condition, and returns the lowest such index and
    /// that value, or `None` after a time-out. It fails as [`Signals::wait`] does.
    pub fn wait_any(
        &self,
        waits: &[(SignalCell<'_>, Condition, i64)],
        deadline: Deadline,
        order: Ordering,
        site: Site,
    ) -> Result<Option<(usize, i64)>> {
        let Some(&(first, condition, operand)) = waits.first() else { return Ok(None) };
        waits.iter().for_each(|wait| wait.0.watch());
        let ready = || {
            waits.iter().any(|&(it, condition, operand)| {
                condition.holds(it.peek(), operand) || !it.is_live()
            })
        };
        let awaited = Awaited::Signal { signal: first.name(), condition, operand };
        while self.waits.block(&self.link.watchers, deadline, awaited, site, &ready)? {
            let mut looks = waits.iter().enumerate().filter_map(|(index, &wait)| {
                Some((index, self.look(wait, Some(Duration::ZERO), order, site)?))
            });
            if let Some(met) = looks.next() {
                return Ok(Some(met));
            }
        }
        Ok(None)
    }

    /// Runs `handler` on the handler thread whenever the condition holds, until it returns false.
    /// Its loads of the signal count as made at `site`.
    pub fn watch(
        &self,
        signal: SignalCell<'_>,
        condition: Condition,
        operand: i64,
        handler: SignalHandler,
        site: Site,
    ) -> Result<()> {
        if !signal.is_live() || !signal.interrupts() {
            return Err(invalid("watch a signal", "it raises no interrupts")
                .with_status(Status::INVALID_SIGNAL));
        }
        signal.watch();
        self.handlers.watch(signal.handle(), condition, operand, handler, site);
        Ok(())
    }

    /// Runs `task` once on the handler thread, as `hsa_amd_async_function` does.
    pub fn run_on_handler_thread(&self, task: Box<dyn FnOnce() + Send>) {
        self.handlers.run_once(task);
    }
}
