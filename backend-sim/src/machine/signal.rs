//! Operations on signals.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, SeqCst};

use doorbell::{
    Condition, Deadline, Error, ErrorKind, Result, SignalHandle, SignalHandler, SignalOp, Status,
};

use super::{Awaited, Machine, SignalCell, Site, invalid};
use crate::check::explain;
use crate::host::{for_load, for_store, word};
use crate::observe::Event;
use crate::{Fault, FaultPoint};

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
    fn apply(self, old: i64) -> i64 {
        match self {
            Self::Store(value) | Self::Exchange(value) => value,
            Self::CompareExchange(expected, value) if old == expected => value,
            Self::Update(SignalOp::Add, operand) => old.wrapping_add(operand),
            Self::Update(SignalOp::Subtract, operand) => old.wrapping_sub(operand),
            Self::Update(SignalOp::And, operand) => old & operand,
            Self::Update(SignalOp::Or, operand) => old | operand,
            Self::Update(SignalOp::Xor, operand) => old ^ operand,
            Self::CompareExchange(..) | Self::Update(..) => old,
        }
    }
}

impl Machine {
    /// Creates a signal. One without `interrupts` refuses handlers.
    pub fn create_signal(&self, value: i64, interrupts: bool, site: Site) -> Result<SignalHandle> {
        let refuse = |why| Error::new(ErrorKind::OutOfResources, "create a signal", why);
        if self.injector.strikes(FaultPoint::Signal) {
            return Err(refuse("none are left (injected)"));
        }
        let signal = self.signals.create(value, interrupts, site);
        Ok(signal.ok_or_else(|| refuse("the limit of 1,048,576 is reached"))?.handle())
    }

    /// The signal or doorbell with this handle. A destroyed one is a finding as well as an error.
    #[inline]
    pub fn signal(&self, handle: SignalHandle, site: Site) -> Result<SignalCell<'_>> {
        match self.signals.get(handle) {
            Some(signal) if !signal.is_destroyed() => Ok(signal),
            stale => Err(self.bad_signal(handle, stale, site)),
        }
    }

    #[cold]
    fn bad_signal(&self, handle: SignalHandle, stale: Option<SignalCell<'_>>, site: Site) -> Error {
        if let Some(queue) = stale.and_then(SignalCell::doorbell_of) {
            _ = self.check_queue(&queue, site);
        } else if let Some(signal) = stale {
            self.report_if_checking(|| explain::stale_signal(self, signal, "a call", site));
        }
        invalid("use a signal", format!("{handle} is not a live signal"))
            .with_status(Status::INVALID_SIGNAL)
    }

    /// Destroys a signal, and ends the waits on it.
    pub fn destroy_signal(&self, handle: SignalHandle, site: Site) -> Result<()> {
        if handle.is_null() {
            return Err(invalid("destroy a signal", "the handle is null"));
        }
        let signal = self.signal(handle, site)?;
        self.host.touch(word(signal.word()), Ordering::Relaxed);
        let destroyed = signal.is_live()
            && self.atomically(site, |emit| {
                emit(Event::SignalDestroyed(signal));
                self.signals.destroy(signal, site)
            });
        if !destroyed {
            return Err(self.bad_signal(handle, None, site));
        }
        self.signal_changed(signal);
        Ok(())
    }

    /// Loads a signal. A doorbell reads as 0.
    #[inline]
    pub fn load_signal(&self, signal: SignalCell<'_>, order: Ordering, site: Site) -> i64 {
        self.host.poll(word(signal.word()), for_load(order));
        self.glance_at_results();
        if signal.is_live() { self.observe_load(signal, order, site) } else { 0 }
    }

    #[inline]
    pub(crate) fn observe_load(&self, signal: SignalCell<'_>, order: Ordering, site: Site) -> i64 {
        let value = signal.peek();
        // News is flagged before the value changes, so a new value is never taken for an old one.
        if !signal.has_news().load(SeqCst) && !self.config.narrate {
            return value;
        }
        self.atomically(site, |emit| {
            let value = signal.peek();
            emit(Event::SignalRead { signal, value, order });
            value
        })
    }

    /// Changes a signal and returns its old value. A store to a doorbell rings it.
    #[inline]
    pub fn change_signal(
        &self,
        signal: SignalCell<'_>,
        change: SignalChange,
        order: Ordering,
        site: Site,
    ) -> i64 {
        if !signal.is_live() {
            if let (Some(queue), SignalChange::Store(id)) = (signal.doorbell_of(), change) {
                self.ring_doorbell(&queue, id as u64, order, site);
            }
            return 0;
        }
        let is_store = matches!(change, SignalChange::Store(_));
        self.host.touch(word(signal.word()), if is_store { for_store(order) } else { order });
        let old = self.atomically(site, |emit| {
            signal.has_news().store(self.is_observed(), Ordering::Relaxed);
            let update = |old: u64| Some(change.apply(old as i64) as u64);
            let (Ok(old) | Err(old)) = signal.word().fetch_update(SeqCst, SeqCst, update);
            let (old, new) = (old as i64, change.apply(old as i64));
            if !is_store {
                emit(Event::SignalRead { signal, value: old, order });
            }
            emit(Event::SignalChanged { signal, old, new, is_store });
            old
        });
        if signal.is_watched() || self.has_waiters() {
            self.note_progress();
        }
        self.signal_changed(signal);
        old
    }

    /// Wakes whoever may be waiting for the signal.
    #[inline]
    pub(crate) fn signal_changed(&self, signal: SignalCell<'_>) {
        self.host.wake(signal.bell());
        if signal.is_watched() {
            self.host.wake(&self.watched_bell);
            self.kick();
        }
        self.host.changed();
    }

    /// Waits as `hsa_signal_wait` does, and returns the last value seen. That fails the condition
    /// after a time-out or an injected early waking, and is 0 if the signal was destroyed.
    ///
    /// # Errors
    /// [`ErrorKind::Hang`] from the watchdog, or if the machine has stopped.
    pub fn wait_signal(
        &self,
        signal: SignalCell<'_>,
        condition: Condition,
        operand: i64,
        deadline: Deadline,
        order: Ordering,
        site: Site,
    ) -> Result<i64> {
        self.await_signal(signal, condition, operand, deadline, order, site).map(|(value, _)| value)
    }

    /// The last value seen, and whether the deadline passed.
    pub(crate) fn await_signal(
        &self,
        signal: SignalCell<'_>,
        condition: Condition,
        operand: i64,
        deadline: Deadline,
        order: Ordering,
        site: Site,
    ) -> Result<(i64, bool)> {
        let mut value = self.load_signal(signal, order, site);
        let early = || self.config.faults.contains(&Fault::SpuriousWakeups) && self.injector.toss();
        while !condition.holds(value, operand) && signal.is_live() && !early() {
            let awaited = Awaited::Signal { signal: signal.handle(), condition, operand };
            let mut ready = || condition.holds(signal.peek(), operand) || !signal.is_live();
            if !self.wait(signal.bell(), deadline, awaited, site, &mut ready)? {
                return Ok((value, true));
            }
            self.host.touch(word(signal.word()), for_load(order));
            value = if signal.is_live() { self.observe_load(signal, order, site) } else { 0 };
        }
        Ok((value, false))
    }

    /// Waits until one of the signals meets its condition, and returns the lowest such index and
    /// that value, or `None` after a time-out. It fails as [`Machine::wait_signal`] does.
    pub fn wait_any(
        &self,
        waits: &[(SignalCell<'_>, Condition, i64)],
        deadline: Deadline,
        order: Ordering,
        site: Site,
    ) -> Result<Option<(usize, i64)>> {
        let Some(&(first, condition, operand)) = waits.first() else { return Ok(None) };
        waits.iter().for_each(|wait| wait.0.watch());
        let met = || {
            waits.iter().position(|&(it, condition, operand)| {
                condition.holds(it.peek(), operand) || !it.is_live()
            })
        };
        let awaited = Awaited::Signal { signal: first.handle(), condition, operand };
        while self.wait(&self.watched_bell, deadline, awaited, site, &mut || met().is_some())? {
            if let Some(index) = met() {
                let (signal, condition, operand) = waits[index];
                let value = self.load_signal(signal, order, site);
                if condition.holds(value, operand) || !signal.is_live() {
                    return Ok(Some((index, value)));
                }
            }
        }
        Ok(None)
    }

    /// Runs `handler` on the handler thread whenever the condition holds, until it returns false.
    pub fn watch_signal(
        self: &Arc<Self>,
        signal: SignalCell<'_>,
        condition: Condition,
        operand: i64,
        handler: SignalHandler,
    ) -> Result<()> {
        if !signal.is_live() || !signal.interrupts() {
            return Err(invalid("watch a signal", "it raises no interrupts")
                .with_status(Status::INVALID_SIGNAL));
        }
        signal.watch();
        self.add_handler(signal.handle(), condition, operand, handler)
    }
}
