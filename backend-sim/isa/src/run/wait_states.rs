//! Looks for missing wait states in code that does not run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::arch::Target;
use crate::base::report::Level;
use crate::decode::code::{Code, Landmarks};
use crate::lower::builder::Variant;
use crate::lower::step::effects_of;
use crate::lower::wait_states::Window;
use crate::records::hasty::Hasty;
use crate::table::operation::{Control, Meaning};

/// An instruction that follows another too soon, on some path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MissingWait {
    /// Its offset in bytes, and then the other's.
    pub offsets: [u64; 2],
    /// How grave it is.
    pub level: Level,
    /// What is missing, in one sentence.
    pub message: String,
    /// Why it is only a warning, if it is.
    pub advice: Option<&'static str>,
}

/// Judges every block of a function, for waves of this many lanes, as running it would.
pub fn missing_waits(target: Target, lanes: u32, function: &[u8]) -> Vec<MissingWait> {
    let bytes = Box::new(function.to_vec());
    let code = Code { target, base: 0, bytes, landmarks: Landmarks::default() };
    let variant = Variant::usual(lanes);
    // For each block, the pairs of scalar registers that some path to it has read, and its hazards.
    let (mut blocks, mut pending) = (BTreeMap::<u64, (u64, Vec<Hasty>)>::new(), vec![(0, 0)]);
    while let Some((start, mut pairs)) = pending.pop()
        && let Some(mut window) = Window::new(target, variant)
    {
        match blocks.get(&start) {
            Some((known, _)) if pairs & !known == 0 => continue,
            known => pairs |= known.map_or(0, |it| it.0),
        }
        for (pc, instruction) in code.instructions(start) {
            window.push(
                pc,
                &instruction,
                &effects_of(target, variant, &instruction).unwrap_or_default(),
            );
            use Control::{Branch, Call, End, SetPc, SwapPc};
            if let Meaning::Control(Branch(..) | Call | End | SetPc | SwapPc) =
                instruction.meaning()
            {
                // A return or a far jump may lead to the next instruction.
                pending.push((pc + u64::from(instruction.size), 0));
                let exits = window.exits().into_iter().flatten();
                let [forgotten, read] = window.read_pairs();
                pending.extend(exits.map(|pc| (pc, pairs & !forgotten | read)));
                break;
            }
        }
        blocks.insert(start, (pairs, window.finish(&code)));
    }
    let each =
        blocks.iter().flat_map(|(_, (pairs, found))| found.iter().filter(|it| it.applies(*pairs)));
    let mut found = Vec::from_iter(each.map(|it| MissingWait {
        offsets: it.pcs,
        level: it.level,
        message: it.message.to_string(),
        advice: it.advice,
    }));
    found.sort_by_key(|it| (it.offsets, Reverse(it.level)));
    found.dedup_by_key(|it| it.offsets);
    found
}
