//! Excuses a race in LDS whose reading side never uses the value.
//!
//! Unoptimised code loads every argument that its source names, even one that only another wave
//! goes on to use; rocPRIM's block scan does. An optimiser removes such a load. So the values of
//! flat loads from LDS, which is how unoptimised code reads it, are followed through moves and the
//! stack, and their races are held back until something else looks at one.

use rustc_hash::FxHashMap;

use super::log::Details;
use crate::FindingKind;
use crate::context::Scene;
use crate::exec::access::{Action, Transfer};
use crate::lower::{Effects, Place};
use crate::wave::{Register, Wave};

/// The lanes of a register, or of a word of scratch, that hold an unused value.
#[derive(Clone, Copy, Default)]
struct Holder {
    load: u64,
    lanes: u64,
}

/// One wave's unused values.
#[derive(Default)]
pub(super) struct Holders {
    registers: Vec<Holder>,
    scratch: Vec<Holder>,
    /// The data of the store in progress. Whatever does not go to scratch counts as used.
    leaving: [Holder; 4],
    /// Loads whose values were used, or lost sight of, since the group was last told.
    used: Vec<u64>,
}

/// One work-group's followed loads.
#[derive(Default)]
pub(super) struct Loads {
    /// By instruction and wave: whether any of its values was used.
    used: FxHashMap<(u64, u32), bool>,
    held: Vec<Held>,
}

struct Held {
    reader: (u64, u32),
    pcs: [u64; 2],
    details: Details,
}

impl Loads {
    pub(super) fn reset(&mut self) {
        self.used.clear();
        self.held.clear();
    }

    /// Keeps a race back if its `reader` has used nothing so far. Returns whether it did.
    pub(super) fn hold(
        &mut self,
        reader: (u64, u32),
        pcs: [u64; 2],
        describe: impl FnOnce() -> Details,
    ) -> bool {
        let unused = self.used.get(&reader) == Some(&false);
        if unused && !self.held.iter().any(|held| (held.reader, held.pcs) == (reader, pcs)) {
            self.held.push(Held { reader, pcs, details: describe() });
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

fn vector_registers(places: &[Place]) -> impl Iterator<Item = Register> + '_ {
    places.iter().flat_map(|&place| match place {
        Place::Vector(first, words) => first..first + words,
        _ => 0..0,
    })
}

impl Holders {
    pub(super) fn reset(&mut self) {
        self.registers.clear();
        self.scratch.clear();
        self.used.clear();
        self.leaving = Default::default();
    }

    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        !self.registers.is_empty()
    }

    fn register(&self, register: Register, lanes: u64) -> Holder {
        let holder = self.registers.get(usize::from(register)).copied().unwrap_or_default();
        Holder { lanes: holder.lanes & lanes, ..holder }
    }

    /// Follows the current store or load of `lanes` in the `word`th word that it has at `row`.
    pub(super) fn through_scratch(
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
                assign(
                    &mut self.registers,
                    register.into(),
                    lanes & stored.lanes,
                    stored,
                    &mut self.used,
                );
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

/// Starts to follow a load's values.
pub(super) fn watch(
    wave: &mut Wave,
    scene: &mut Scene<'_>,
    pc: u64,
    transfer: &Transfer,
    lanes: u64,
) {
    if *scene.group.loads.used.entry((pc, wave.index)).or_default() {
        return;
    }
    wave.checks.taint.activate();
    let Holders { registers, used, .. } = &mut wave.checks.unused;
    for register in transfer.dst..transfer.dst + transfer.words() {
        assign(registers, register.into(), lanes, Holder { load: pc, lanes }, used);
    }
}

/// Runs before each instruction. `moves` says that it only copies its vector sources.
pub(super) fn step(wave: &mut Wave, scene: &mut Scene<'_>, effects: &Effects, moves: bool) {
    let (exec, holders) = (wave.exec(), &mut wave.checks.unused);
    let missed = std::mem::take(&mut holders.leaving);
    holders.used.extend(missed.iter().filter(|holder| holder.lanes != 0).map(|holder| holder.load));

    let stores = effects.issue.is_some() && effects.results.is_empty();
    let mut carried = [Holder::default(); 4];
    let sources = vector_registers(&effects.sources)
        .enumerate()
        .map(|(index, register)| (Some(index), register));
    for (index, register) in
        sources.chain(vector_registers(&effects.steering).map(|register| (None, register)))
    {
        let holder = holders.register(register, exec);
        match index.and_then(|index| carried.get_mut(index)) {
            Some(slot) if moves || stores => *slot = holder,
            _ if holder.lanes != 0 => holders.used.push(holder.load),
            _ => {}
        }
    }
    if stores {
        holders.leaving = carried;
    }
    for (index, register) in
        vector_registers(&effects.results).enumerate().filter(|_| !effects.merges)
    {
        let new = carried.get(index).copied().unwrap_or_default();
        assign(&mut holders.registers, register.into(), exec, new, &mut holders.used);
    }

    let loads = &mut scene.group.loads;
    for reader in holders.used.drain(..).map(|load| (load, wave.index)) {
        loads.used.insert(reader, true);
        for held in loads.held.extract_if(.., |held| held.reader == reader) {
            scene.log.report(FindingKind::LdsRace, true, held.pcs, || held.details);
        }
    }
}
