//! A packet that has been launched and is not yet complete.

use doorbell::aql::{Decoded, Packet};
use doorbell::{Condition, SignalHandle};

use super::completion::dependency_met;
use super::link::Link;
use super::run::Run;
use crate::base::WorkId;

pub(super) struct Active {
    pub(super) id: u64,
    pub(super) packet: Packet,
    /// When it launched, on a queue that is profiled.
    pub(super) started: Option<u64>,
    /// Its slot may be given back before it completes.
    pub(super) frees_slot_early: bool,
    pub(super) is_slow: bool,
    /// `None` for a barrier.
    pub(super) run: Option<Run>,
    /// One bit for each dependency of a barrier that has been seen met.
    pub(super) met: u8,
}

impl Active {
    /// Each dependency that it still waits on, with its index and what would meet it.
    fn unmet(
        &self,
    ) -> impl Iterator<Item = (usize, SignalHandle, impl Fn(i64) -> bool + use<>)> + use<> {
        let (mut signals, mut test) = ([SignalHandle::NULL; 5], (Condition::Equal, 0, -1));
        match self.packet.decode() {
            Decoded::BarrierAnd(barrier) | Decoded::BarrierOr(barrier) => {
                signals = barrier.dependencies
            }
            Decoded::BarrierValue(barrier) => {
                signals[0] = barrier.signal;
                test = (
                    Condition::from_raw(barrier.condition).unwrap_or(test.0),
                    barrier.value,
                    barrier.mask,
                );
            }
            _ => {}
        }
        let met = self.met;
        let waiting = signals
            .into_iter()
            .enumerate()
            .filter(move |(n, it)| met >> n & 1 == 0 && !it.is_null());
        waiting
            .map(move |(n, signal)| (n, signal, move |value| test.0.holds(value & test.2, test.1)))
    }

    /// Whether a look at its dependencies would find one met.
    pub(super) fn has_news(&self, link: &Link) -> bool {
        self.unmet().any(|(_, it, holds)| link.peek_signal(it).is_some_and(holds))
    }

    /// Looks at a barrier's dependencies, and says whether it may complete.
    pub(super) fn is_barrier_open(&mut self, link: &Link, work: WorkId) -> bool {
        let any_will_do = matches!(self.packet.decode(), Decoded::BarrierOr(_));
        let mut is_open = !any_will_do;
        for (bit, signal, holds) in self.unmet() {
            match dependency_met(link, work, signal, holds) {
                true if any_will_do => return true,
                true => self.met |= 1 << bit,
                false => is_open = false,
            }
        }
        is_open
    }
}
