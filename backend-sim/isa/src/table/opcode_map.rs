//! Which operation each opcode number stands for, on each chip.
//!
//! The maps are in `opcodes/`, one for each family. A line such as `[VOP2]` starts an encoding.
//! Each line after it has a number, LLVM's mnemonic, and any of these:
//!
//! - `=NAME`, the operation, if that is not the mnemonic;
//! - `@SET,SET`, the instruction sets that have it, if not all of the family's do;
//! - `short`, if a VOP1, VOP2 or VOPC opcode has no VOP3 form.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::operation::Operation;
use super::operations;
use crate::arch::Arch;

const MAPS: [&str; 4] = [
    include_str!("opcodes/gfx9.txt"),
    include_str!("opcodes/gfx10.txt"),
    include_str!("opcodes/gfx11.txt"),
    include_str!("opcodes/gfx12.txt"),
];

/// An upper bound on the opcodes of one family.
const PER_FAMILY: usize = 1600;
/// Every opcode's id is below this.
pub(crate) const OPCODE_IDS: usize = MAPS.len() * PER_FAMILY;

macro_rules! encodings {
    ($($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Encoding { $($variant),* }
        const ENCODINGS: &[(Encoding, &str)] = &[$((Encoding::$variant, $name)),*];
    };
}

encodings! {
    Sop2 "SOP2" Sopk "SOPK" Sop1 "SOP1" Sopc "SOPC" Sopp "SOPP" Smem "SMEM"
    Vop2 "VOP2" Vop1 "VOP1" Vopc "VOPC" Vop3 "VOP3" Vop3p "VOP3P" Vopd "VOPD"
    Ds "DS" Flat "FLAT" Scratch "SCRATCH" Global "GLOBAL" Mubuf "MUBUF" Mtbuf "MTBUF" Mimg "MIMG"
}

impl Encoding {
    pub(crate) fn name(self) -> &'static str {
        ENCODINGS[self as usize].1
    }
}

pub(crate) struct Opcode {
    pub(crate) id: u16,
    pub(crate) name: &'static str,
    pub(crate) encoding: Encoding,
    pub(crate) number: u32,
    pub(crate) operation: &'static Operation,
    pub(crate) short_only: bool,
    instruction_sets: Option<&'static str>,
}

impl Opcode {
    fn is_on(&self, arch: &Arch) -> bool {
        self.instruction_sets
            .is_none_or(|sets| sets.split(',').any(|set| set == arch.instruction_set))
    }
}

#[derive(Default)]
struct Map {
    opcodes: Vec<Opcode>,
    /// Positions in `opcodes`.
    by_number: FxHashMap<(Encoding, u32), SmallVec<[u16; 4]>>,
}

fn map(family: usize) -> &'static Map {
    static PARSED: [OnceLock<Map>; MAPS.len()] = [const { OnceLock::new() }; MAPS.len()];
    PARSED[family].get_or_init(|| parse(family))
}

/// The maps are part of the crate, and its tests read every one, so a mistake in one may panic.
fn parse(family: usize) -> Map {
    let (mut map, mut encoding) = (Map::default(), Encoding::Sop2);
    for line in MAPS[family].lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            encoding = ENCODINGS.iter().find(|entry| entry.1 == heading).expect(line).0;
            continue;
        }
        let words: SmallVec<[&str; 5]> = line.split(' ').collect();
        let (number, name, notes) = (words[0].parse().expect(line), words[1], &words[2..]);
        let note = |mark| notes.iter().find_map(|note| note.strip_prefix(mark));
        let position = map.opcodes.len();
        assert!(position < PER_FAMILY);
        map.by_number.entry((encoding, number)).or_default().push(position as u16);
        map.opcodes.push(Opcode {
            id: (family * PER_FAMILY + position) as u16,
            name,
            encoding,
            number,
            operation: operations::named(note('=').unwrap_or(name)),
            short_only: notes.contains(&"short"),
            instruction_sets: note('@'),
        });
    }
    map
}

pub(crate) fn all(arch: &'static Arch) -> impl Iterator<Item = &'static Opcode> {
    map(arch.family as usize).opcodes.iter().filter(|opcode| opcode.is_on(arch))
}

pub(crate) fn by_id(id: usize) -> &'static Opcode {
    &map(id / PER_FAMILY).opcodes[id % PER_FAMILY]
}

pub(crate) fn find(arch: &Arch, encoding: Encoding, number: u32) -> Option<&'static Opcode> {
    let map = map(arch.family as usize);
    let positions = map.by_number.get(&(encoding, number))?;
    positions
        .iter()
        .map(|&position| &map.opcodes[usize::from(position)])
        .find(|opcode| opcode.is_on(arch))
}
