//! Where values loaded from LDS lie while nothing has used them.

use rustc_hash::FxHashMap;

use super::log::Details;
use super::sieve::Sieve;
use crate::base::report::Level;
use crate::instruction::registers::Register;
use crate::instruction::transfer::{Action, Transfer};

/// The lanes of a register, or of a word of scratch, that hold an unused value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holder {
    pub(crate) load: u64,
    pub(crate) lanes: u64,
}

/// One wave's unused values.
#[derive(Default)]
pub(crate) struct Holders {
    registers: Vec<Holder>,
    /// The registers that hold any.
    sieve: Sieve,
    scratch: Vec<Holder>,
    /// The data of the store in progress. Whatever does not go to scratch counts as used.
    pub(crate) leaving: [Holder; 4],
    /// Loads whose values were used, or lost sight of, since the group was last told.
    pub(crate) used: Vec<u64>,
}

/// One work-group's followed loads.
#[derive(Default)]
pub(crate) struct Loads {
    /// By instruction and wave: whether any of its values was used.
    pub(crate) used: FxHashMap<(u64, u32), bool>,
    pub(crate) held: Vec<Held>,
}

pub(crate) struct Held {
    pub(crate) reader: (u64, u32),
    pub(crate) pcs: [u64; 2],
    pub(crate) level: Level,
    pub(crate) details: Details,
}

impl Loads {
    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        self.used.clear();
        self.held.clear();
    }

    /// Keeps a race back if its `reader` has used nothing so far. Returns whether it did.
    pub(crate) fn hold(
        &mut self,
        reader: (u64, u32),
        pcs: [u64; 2],
        level: Level,
        describe: impl FnOnce() -> Details,
    ) -> bool {
        let unused = self.used.get(&reader) == Some(&false);
        if unused && !self.held.iter().any(|held| (held.reader, held.pcs) == (reader, pcs)) {
            self.held.push(Held { reader, pcs, level, details: describe() });
        }
        unused
    }
}

/// Gives `lanes` of one slot the value `new`.
fn assign(slots: &mut Vec<Holder>, index: usize, lanes: u64, new: Holder, used: &mut Vec<u64>) {
    let arriving = new.lanes & lanes;
    if arriving != 0 && slots.len() <= index {
        slots.resize(index + 1, Holder::default());
    }
    let Some(slot) = slots.get_mut(index) else { return };
    slot.lanes &= !lanes;
    if arriving != 0 {
        // A slot remembers one load, so the other must be taken as used.
        if slot.lanes != 0 && slot.load != new.load {
            used.push(std::mem::take(slot).load);
        }
        *slot = Holder { load: new.load, lanes: slot.lanes | arriving };
    }
}

impl Holders {
    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        self.registers.clear();
        self.sieve = Sieve::default();
        self.scratch.clear();
        self.used.clear();
        self.leaving = Default::default();
    }

    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        !self.registers.is_empty()
    }

    /// Whether an instruction with these registers has anything to follow or to settle.
    #[inline(always)]
    pub(crate) fn concern(&self, registers: Sieve) -> bool {
        let leaving = self.leaving.iter().fold(0, |lanes, holder| lanes | holder.lanes);
        self.sieve.0 & registers.0 | leaving != 0 || !self.used.is_empty()
    }

    /// Gives `lanes` of a register the value `new`.
    pub(crate) fn set(&mut self, register: Register, lanes: u64, new: Holder) {
        assign(&mut self.registers, register.into(), lanes, new, &mut self.used);
        self.sieve.update(&self.registers, register.into(), |holder| holder.lanes != 0);
    }

    pub(crate) fn register(&self, register: Register, lanes: u64) -> Holder {
        let holder = self.registers.get(usize::from(register)).copied().unwrap_or_default();
        Holder { lanes: holder.lanes & lanes, ..holder }
    }

    /// Follows the current store or load of `lanes` in the `word`th word that it has at `row`.
    pub(crate) fn through_scratch(
        &mut self,
        transfer: &Transfer,
        word: u16,
        row: usize,
        lanes: u64,
    ) {
        let stored = self.scratch.get(row).copied().unwrap_or_default();
        match transfer.action {
            Action::Load { .. } => {
                let register = transfer.dst + word.min(transfer.words() - 1);
                if lanes & stored.lanes != 0 {
                    self.set(register, lanes & stored.lanes, stored);
                }
            }
            Action::Store { .. } if transfer.bytes >= 4 && word < transfer.words() => {
                let leaving = &mut self.leaving[usize::from(word)];
                assign(&mut self.scratch, row, lanes, *leaving, &mut self.used);
                leaving.lanes &= !lanes;
            }
            Action::Store { .. } => {}
            Action::Atomic { .. } => self.used.push(stored.load),
        }
    }
}
