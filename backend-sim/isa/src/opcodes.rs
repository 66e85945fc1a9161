//! Lists opcodes: those of a target, those in some code, and those that ran.

use std::fmt;

use crate::decode::{Undecoded, decode};
use crate::table::{self, Meaning, Opcode};
use crate::vector::Lanes;
use crate::{FaultKind, Target, lower};

/// How closely the emulator can follow an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Accuracy {
    /// The instruction set defines every bit of the result, NaN payloads aside.
    Exact,
    /// Hardware's last bits are not documented: transcendentals, and sums inside matrix and dot
    /// products.
    Approximate,
}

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
            mnemonic: &opcode.name,
            family: opcode.encoding.name(),
            number: opcode.number.into(),
            accuracy: opcode.accuracy(),
            implemented: !matches!(opcode.meaning, Meaning::Unsupported),
        }
    }
}

/// Every opcode of a target, image instructions aside.
pub fn opcodes(target: Target) -> impl Iterator<Item = OpcodeInfo> {
    table::all().iter().filter(move |opcode| opcode.targets.has(target)).map(OpcodeInfo::of)
}

/// A set of opcodes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct OpcodeSet([u64; table::CAPACITY / 64]);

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
        ids.map(|id| OpcodeInfo::of(&table::all()[id]))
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
    /// Its opcode, if the table has it.
    pub opcode: Option<OpcodeInfo>,
    /// The fault that reaching it would raise, if it cannot be run.
    pub problem: Option<FaultKind>,
}

/// Walks through `code`, which must hold only instructions.
pub fn list(target: Target, code: &[u8]) -> impl Iterator<Item = Listed> + '_ {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let rest = code.get(offset..)?;
        let word = u32::from_le_bytes(*rest.first_chunk()?);
        let (size, opcode, problem) = match decode(target, rest) {
            Ok(found) => {
                (found.size, Some(OpcodeInfo::of(found.opcode)), lower::problem(target, &found))
            }
            Err(Undecoded::Image) => (8, None, Some(Undecoded::Image.into())),
            Err(_) => (4, None, Some(FaultKind::IllegalInstruction { word })),
        };
        let listed = Listed { offset: offset as u64, size, word, opcode, problem };
        offset += size as usize;
        Some(listed)
    })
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

/// Scans one function's bytes for instructions that could not be run.
pub fn unsupported_opcodes(target: Target, code: &[u8]) -> Vec<UnsupportedOpcode> {
    list(target, code)
        .filter(|listed| listed.problem.is_some())
        .map(|listed| UnsupportedOpcode {
            offset: listed.offset,
            word: listed.word,
            mnemonic: listed.opcode.map(|opcode| opcode.mnemonic),
        })
        .collect()
}
