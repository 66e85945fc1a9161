//! Operations by which the host may hold a stream back: a callback that blocks, and a kernel that
//! polls host memory.
//!
//! What opens such a gate cannot be seen. If the host ends a wait while one is running, it may have
//! opened the gate only afterwards. That orders nothing, but a mistake that it covers is only a warning.

use super::Operation;
use crate::check::chains::Chains;
use crate::check::clock::{Clock, Epoch};

#[derive(Default)]
pub(in crate::check) struct Gates {
    /// The callback that is due or running, and whether a thread has ended a wait since then.
    callback: Option<(Epoch, bool)>,
    /// Each with what the host knew at its end.
    passed: Vec<(Epoch, Clock)>,
}

impl Gates {
    pub(super) fn begin_callback(&mut self, epoch: Epoch) {
        self.callback = Some((epoch, false));
    }

    /// A thread has ended a wait.
    pub(super) fn note_wait(&mut self) {
        self.callback.iter_mut().for_each(|it| it.1 = true);
    }

    /// HIP is letting the stream go on.
    pub(in crate::check) fn end_callback(&mut self, chains: &Chains) {
        if let Some((epoch, true)) = self.callback.take() {
            self.passed.push((epoch, chains.host().clone()));
        }
    }

    /// A gate has ended, which began at this `version` of the host's knowledge.
    pub(in crate::check) fn pass(&mut self, chains: &Chains, epoch: Epoch, version: u64) {
        if version != chains.host().version.known {
            self.passed.push((epoch, chains.host().clone()));
        }
    }

    /// Whether the host may have held `later` back until it had waited for `earlier`.
    pub(in crate::check) fn cover(
        &self,
        chains: &Chains,
        earlier: Epoch,
        later: &Operation,
    ) -> bool {
        let end = later.end();
        self.passed
            .iter()
            .any(|(gate, known)| chains.knows(&end, *gate) && chains.knows(known, earlier))
    }

    pub(super) fn forget_settled(&mut self, chains: &Chains) {
        self.passed.retain(|&(gate, _)| !chains.is_settled(gate));
    }
}
