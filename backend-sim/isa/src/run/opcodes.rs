//! Lists opcodes: those of a target, those in some code, and those that ran.

use std::collections::BTreeSet;
use std::fmt;

use crate::arch::Target;
use crate::base::report::FaultKind;
use crate::base::vector::Lanes;
use crate::decode::code::decode_first;
use crate::decode::decoded::Undecoded;
use crate::instruction::effects::Place;
use crate::instruction::registers::{A0, V0};
use crate::lower::builder::Variant;
use crate::lower::step::{effects_of, obstacle};
use crate::table::opcode_map;
use crate::table::opcode_map::{OPCODE_IDS, Opcode};
use crate::table::operation::{Accuracy, Meaning};

/// One opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpcodeInfo {
    /// LLVM's mnemonic, without an encoding suffix such as `_e32`.
    pub mnemonic: &'static str,
    /// The encoding family, such as `VOP2`.
    pub family: &'static str,
    /// The opcode's number within its family.
    pub number: u32,
    /// How closely it is followed.
    pub accuracy: Accuracy,
    /// Whether it can be run.
    pub implemented: bool,
}

impl OpcodeInfo {
    fn of(opcode: &'static Opcode) -> Self {
        Self {
            mnemonic: opcode.name,
            family: opcode.encoding.name(),
            number: opcode.number,
            accuracy: opcode.operation.accuracy(),
            implemented: !matches!(opcode.operation.meaning, Meaning::Unsupported),
        }
    }
}

/// Every opcode of a target, image instructions aside.
pub fn opcodes(target: Target) -> impl Iterator<Item = OpcodeInfo> {
    opcode_map::all(target.arch).map(OpcodeInfo::of)
}

/// A set of opcodes.
#[derive(Clone, PartialEq, Eq)]
pub struct OpcodeSet([u64; OPCODE_IDS / 64]);

impl Default for OpcodeSet {
    fn default() -> Self {
        Self([0; _])
    }
}

impl OpcodeSet {
    /// Returns whether the opcode is new.
    pub(crate) fn insert(&mut self, id: u16) -> bool {
        let (word, bit) = (&mut self.0[usize::from(id) / 64], 1 << (id % 64));
        let new = *word & bit == 0;
        *word |= bit;
        new
    }

    /// Adds every opcode of `other`.
    pub fn union(&mut self, other: &Self) {
        for (mine, theirs) in self.0.iter_mut().zip(&other.0) {
            *mine |= theirs;
        }
    }

    /// Whether the set holds nothing.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    /// The opcodes, family by family.
    pub fn iter(&self) -> impl Iterator<Item = OpcodeInfo> + '_ {
        let words = self.0.iter().enumerate();
        let ids = words.flat_map(|(index, &word)| Lanes(word).map(move |bit| index * 64 + bit));
        ids.map(|id| OpcodeInfo::of(opcode_map::by_id(id)))
    }
}

impl fmt::Debug for OpcodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|opcode| opcode.mnemonic)).finish()
    }
}

/// One instruction of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// Its offset in bytes.
    pub offset: u64,
    /// Its length in bytes.
    pub size: u32,
    /// Its first word.
    pub word: u32,
    /// Its opcode, if the table has it. Of a dual instruction, this is the first.
    pub opcode: Option<OpcodeInfo>,
    /// The second opcode of a dual instruction.
    pub second: Option<OpcodeInfo>,
    /// The fault that reaching it would raise, if it cannot be run.
    pub problem: Option<FaultKind>,
}

/// Walks through `code`, which must hold only instructions.
pub fn list(target: Target, code: &[u8]) -> impl Iterator<Item = Listed> + '_ {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let rest = code.get(offset..)?;
        let word = u32::from_le_bytes(*rest.first_chunk()?);
        let decoded = decode_first(target, rest);
        let (size, problem) = match &decoded {
            Ok(found) => (found.size, obstacle(target, found)),
            &Err(why @ Undecoded::Graphics { size }) => (size, Some(why.into())),
            Err(_) => (4, Some(FaultKind::IllegalInstruction { word })),
        };
        let mut opcodes = decoded.iter().flat_map(|found| found.opcodes()).map(OpcodeInfo::of);
        let (opcode, second) = (opcodes.next(), opcodes.next());
        let listed = Listed { offset: offset as u64, size, word, opcode, second, problem };
        offset += size as usize;
        Some(listed)
    })
}

/// The vector registers that the first instruction of `code` names, as `v4`, `v[8:9]`, `a0` or
/// `v12.l`, in a wave of the target's smallest size. None, if it cannot be run.
pub fn vector_operands(target: Target, code: &[u8]) -> Option<BTreeSet<String>> {
    let variant = Variant::usual(target.arch.fewest_lanes);
    let steps = effects_of(target, variant, &decode_first(target, code).ok()?).ok()?;
    let places =
        steps.iter().flat_map(|it| it.results.iter().chain(&it.sources).chain(&it.steering));
    let name = |place: &Place| {
        let run = Some(place.vectors()).filter(|run| run.start >= V0)?;
        let (kind, first) =
            if run.start >= A0 { ('a', run.start - A0) } else { ('v', run.start - V0) };
        Some(match (place, run.len() as u16) {
            (Place::Half(_, high), _) => format!("{kind}{first}.{}", if *high { 'h' } else { 'l' }),
            (_, 1) => format!("{kind}{first}"),
            (_, count) => format!("{kind}[{first}:{}]", first + count - 1),
        })
    };
    Some(places.filter_map(name).collect())
}

/// An instruction that the emulator could not run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnsupportedOpcode {
    /// Its offset in bytes.
    pub offset: u64,
    /// Its first word.
    pub word: u32,
    /// Its mnemonic, if it has a known one.
    pub mnemonic: Option<&'static str>,
}

impl fmt::Display for UnsupportedOpcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mnemonic {
            Some(mnemonic) => f.write_str(mnemonic),
            None => write!(f, "{:#010x}", self.word),
        }
    }
}

/// Looks through much code for instructions that could not be run.
pub struct Scanner {
    target: Target,
    /// Instructions of one or two words that could, by hash. Code repeats itself a great deal.
    runnable: Box<[u64]>,
}

impl Scanner {
    const SLOT_BITS: u32 = 18;

    /// A scanner that has seen nothing.
    pub fn new(target: Target) -> Self {
        Self { target, runnable: vec![0; 1 << Self::SLOT_BITS].into() }
    }

    /// What an instruction is remembered as, and where. One of two words is remembered only if that
    /// differs from what its first word alone would be.
    fn entry(bytes: &[u8]) -> (usize, u64) {
        let mut words = [!0; 8];
        words[..bytes.len()].copy_from_slice(bytes);
        let key = !u64::from_le_bytes(words);
        ((key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - Self::SLOT_BITS)) as usize, key)
    }

    /// The size of the instruction that `code` starts with, if it is known to run.
    fn known_size(&self, code: &[u8]) -> Option<usize> {
        let is_known = |size: &usize| {
            code.get(..*size)
                .map(Self::entry)
                .is_some_and(|(slot, key)| key != 0 && self.runnable[slot] == key)
        };
        [4, 8].into_iter().find(is_known)
    }

    /// Scans one function's bytes.
    pub fn unsupported_opcodes(&mut self, code: &[u8]) -> Vec<UnsupportedOpcode> {
        let (mut problems, mut offset) = (Vec::new(), 0);
        while let Some(rest) = code.get(offset..) {
            if let Some(size) = self.known_size(rest) {
                offset += size;
                continue;
            }
            let Some(listed) = list(self.target, rest).next() else { break };
            let size = listed.size as usize;
            if listed.problem.is_some() {
                problems.push(Listed { offset: offset as u64, ..listed });
            } else if size == 4 || size == 8 && rest[4..8] != [!0; 4] {
                let (slot, key) = Self::entry(&rest[..size]);
                self.runnable[slot] = key;
            }
            offset += size;
        }
        without_padding(problems, code)
    }
}

fn without_padding(mut problems: Vec<Listed>, code: &[u8]) -> Vec<UnsupportedOpcode> {
    // A function of unknown size runs on into padding, which on RDNA is no valid instruction.
    let mut end = code.len() as u64;
    let is_padding =
        |it: &Listed| it.word == 0 || it.opcode.is_some_and(|it| it.mnemonic == "s_code_end");
    while let Some(padding) = problems.pop_if(|it| it.offset + 4 == end && is_padding(it)) {
        end = padding.offset;
    }
    problems
        .into_iter()
        .map(|listed| UnsupportedOpcode {
            offset: listed.offset,
            word: listed.word,
            mnemonic: listed.opcode.map(|opcode| opcode.mnemonic),
        })
        .collect()
}
