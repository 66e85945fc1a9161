//! Which of a block's loads each register's value comes from.

use rustc_hash::FxHashMap;

use crate::instruction::effects::{Effects, Place};
use crate::instruction::transfer::LOAD_SLOTS;
use crate::records::counters::slots;

/// Sets of loads, by slot.
#[derive(Clone, Copy, Default)]
pub(super) struct Sources {
    all: u16,
    /// Those that arithmetic has been done on.
    pub(super) computed: u16,
}

#[derive(Default)]
pub(super) struct Dataflow {
    /// By the slot that the wait counters give a register.
    registers: FxHashMap<u16, Sources>,
    next_slot: u8,
    /// The loads of the step being lowered.
    loading: u16,
    /// The loads that each lane makes for itself.
    pub(super) by_lane: u16,
}

impl Dataflow {
    /// Gives a load its slot.
    pub(super) fn load(&mut self, by_lane: bool) -> u8 {
        let slot = self.next_slot;
        self.next_slot = (slot + 1) % LOAD_SLOTS as u8;
        let others = !(1 << slot);
        self.registers.retain(|_, it| {
            *it = Sources { all: it.all & others, computed: it.computed & others };
            it.all != 0
        });
        self.loading |= 1 << slot;
        self.by_lane = self.by_lane & others | u16::from(by_lane) << slot;
        slot
    }

    pub(super) fn of(&self, places: &[Place]) -> Sources {
        let each = places.iter().flat_map(|&it| slots(it)).filter_map(|it| self.registers.get(&it));
        each.fold(Sources::default(), |sum, it| Sources {
            all: sum.all | it.all,
            computed: sum.computed | it.computed,
        })
    }

    /// Follows the step just lowered. It `accumulates` if doing it twice differs from doing it once.
    pub(super) fn step(&mut self, effects: &Effects, accumulates: bool) {
        let mut sources = match effects.issue {
            Some(_) => Sources { all: std::mem::take(&mut self.loading), computed: 0 },
            None => self.of(&effects.sources),
        };
        if accumulates {
            sources.computed = sources.all;
        }
        for register in effects.results.iter().flat_map(|&place| slots(place)) {
            match sources.all {
                0 => self.registers.remove(&register),
                _ => self.registers.insert(register, sources),
            };
        }
    }
}
