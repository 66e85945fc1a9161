//! A simulated signal.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use doorbell::{
    AgentId, Condition, Deadline, Error, ErrorKind, Result, Signal, SignalHandle, SignalHandler,
    SignalOp,
};
use doorbell_host::{Call, Callback, Hidden};

use super::site::{here, hold_back};
use crate::base::Site;
use crate::event::Awaited;
use crate::runtime::{Machine, SignalChange};
use crate::state::SignalCell;

/// A signal of a [`Sim`](crate::Sim).
#[derive(Debug)]
pub struct SimSignal {
    machine: Arc<Machine>,
    handle: SignalHandle,
    dropping: Hidden,
}

impl SimSignal {
    pub(super) fn create(machine: &Arc<Machine>, value: i64, site: Site) -> Result<Self> {
        Ok(Self {
            handle: machine.signals.create(value, true, site)?,
            machine: machine.clone(),
            dropping: Hidden::default(),
        })
    }

    #[inline]
    fn cell(&self) -> SignalCell<'_> {
        self.machine.state.signals.get(self.handle).expect("only drop destroys the signal")
    }

    #[track_caller]
    fn change(&self, change: SignalChange, order: Ordering) -> i64 {
        let _call = Call::begin();
        self.machine.signals.change(self.cell(), change, order, Site::caller())
    }
}

impl Signal for SimSignal {
    fn handle(&self) -> SignalHandle {
        self.handle
    }

    fn load(&self, order: Ordering) -> i64 {
        let _call = Call::begin();
        let value = self.machine.signals.load(self.cell(), order, Site::caller());
        if value == 0 {
            hold_back(&self.machine, Site::caller());
        }
        value
    }

    fn store(&self, value: i64, order: Ordering) {
        self.change(SignalChange::Store(value), order);
    }

    fn silent_store(&self, value: i64, order: Ordering) {
        self.store(value, order);
    }

    fn update(&self, op: SignalOp, operand: i64, order: Ordering) {
        self.change(SignalChange::Update(op, operand), order);
    }

    fn exchange(&self, value: i64, order: Ordering) -> i64 {
        self.change(SignalChange::Exchange(value), order)
    }

    fn compare_exchange(&self, expected: i64, value: i64, order: Ordering) -> Result<i64, i64> {
        let old = self.change(SignalChange::CompareExchange(expected, value), order);
        if old == expected { Ok(old) } else { Err(old) }
    }

    fn wait(
        &self,
        condition: Condition,
        operand: i64,
        deadline: Deadline,
        order: Ordering,
    ) -> Result<i64> {
        here(|site| {
            loop {
                let (value, timed_out) = self.machine.signals.wait(
                    self.cell(),
                    condition,
                    operand,
                    deadline,
                    order,
                    site,
                )?;
                if condition.holds(value, operand) {
                    hold_back(&self.machine, site);
                    return Ok(value);
                } else if timed_out {
                    let awaited =
                        Awaited::Signal { signal: self.cell().name(), condition, operand };
                    return Err(Error::new(
                        ErrorKind::TimedOut,
                        "wait",
                        format!("the deadline came before {awaited}; it is {value}"),
                    ));
                }
            }
        })
    }

    fn watch(&self, condition: Condition, operand: i64, handler: SignalHandler) -> Result<()> {
        here(|_| {
            let mut handler = Callback::new(handler);
            let handler = Box::new(move |value| handler.call(|it| it(value)));
            self.machine.signals.watch(self.cell(), condition, operand, handler, Site::Unknown)
        })
    }

    fn times(&self, _: AgentId) -> Result<Range<Duration>> {
        let _hidden = Hidden::now();
        let (start, end) = self.cell().times();
        Ok(Duration::from_nanos(start)..Duration::from_nanos(end))
    }
}

impl Drop for SimSignal {
    fn drop(&mut self) {
        self.dropping.begin();
        // It is live, so this cannot fail.
        let _ = self.machine.signals.destroy(self.handle, Site::Unknown);
    }
}
