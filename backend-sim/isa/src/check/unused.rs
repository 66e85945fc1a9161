//! Excuses a race in LDS whose reading side never uses the value.
//!
//! Unoptimised code loads every argument that its source names, even one that only another wave
//! goes on to use; rocPRIM's block scan does. An optimiser removes such a load. So the values of
//! flat loads from LDS, which is how unoptimised code reads it, are followed through moves and the
//! stack, and their races are held back until something else looks at one.

use crate::base::report::FindingKind;
use crate::instruction::effects::{Effects, Place};
use crate::instruction::registers::Register;
use crate::instruction::transfer::Transfer;
use crate::records::holders::Holder;
use crate::state::context::Scene;
use crate::state::wave::Wave;

fn vector_registers(places: &[Place]) -> impl Iterator<Item = Register> + '_ {
    places.iter().flat_map(|place| place.vectors())
}

/// Starts to follow a load's values.
pub(crate) fn watch(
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
    for register in transfer.dst..transfer.dst + transfer.words() {
        wave.checks.unused.set(register, lanes, Holder { load: pc, lanes });
    }
}

/// Runs before each instruction. `moves` says that it only copies its vector sources.
pub(crate) fn step(wave: &mut Wave, scene: &mut Scene<'_>, effects: &Effects, moves: bool) {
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
        holders.set(register, exec, new);
    }

    let loads = &mut scene.group.loads;
    for reader in holders.used.drain(..).map(|load| (load, wave.index)) {
        loads.used.insert(reader, true);
        for held in loads.held.extract_if(.., |held| held.reader == reader) {
            scene.log.report(FindingKind::LdsRace, held.level, held.pcs, || held.details);
        }
    }
}
