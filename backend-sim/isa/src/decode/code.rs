//! Decodes machine code with its family's decoder.

use std::ops::Range;

use super::bits::Bits;
use super::decoded::Instruction;
use super::decoded::{Decoded, Undecoded};
use super::{gfx9, gfx10, gfx11, gfx12};
use crate::arch::{Family, Target};

/// Whatever holds a program's bytes.
pub type CodeBytes = Box<dyn AsRef<[u8]> + Send + Sync>;

/// The code of one loaded image.
pub(crate) struct Code {
    pub(crate) target: Target,
    /// The device address of the first byte.
    pub(crate) base: u64,
    pub(crate) bytes: CodeBytes,
    pub(crate) landmarks: Landmarks,
}

/// What a code object's symbols and debug information tell of its code.
#[derive(Clone, Debug, Default)]
pub struct Landmarks {
    /// The addresses of the function that takes a block from the device heap.
    pub allocate: Option<Range<u64>>,
    /// Those of the function that gives one back.
    pub free: Option<Range<u64>>,
    /// Instructions have source lines, so their hulls in LDS and scratch are worth keeping.
    pub has_source: bool,
}

impl Code {
    /// The bytes from `pc` on, which are none if `pc` is outside the code.
    pub(crate) fn at(&self, pc: u64) -> &[u8] {
        let offset = usize::try_from(pc.wrapping_sub(self.base)).unwrap_or(usize::MAX);
        (*self.bytes).as_ref().get(offset..).unwrap_or_default()
    }

    /// Each instruction from `pc` on with its address, up to the first that is illegal.
    pub(crate) fn instructions(
        &self,
        mut pc: u64,
    ) -> impl Iterator<Item = (u64, Instruction)> + '_ {
        std::iter::from_fn(move || {
            let (at, instruction) = (pc, self.instruction(pc).ok()?);
            pc = pc.wrapping_add(instruction.size.into());
            Some((at, instruction))
        })
    }

    pub(crate) fn instruction(&self, pc: u64) -> Decoded {
        decode_first(self.target, self.at(pc))
    }
}

/// Decodes the instruction at the start of `code`.
pub(crate) fn decode_first(target: Target, code: &[u8]) -> Decoded {
    let mut padded = [0; 16];
    let available = code.len().min(padded.len());
    if available < 4 {
        return Err(Undecoded::Truncated);
    }
    padded[..available].copy_from_slice(&code[..available]);
    let bits = Bits { arch: target.arch, bits: u128::from_le_bytes(padded) };
    let instruction = match target.arch.family {
        Family::Gfx9 => gfx9::decode(bits),
        Family::Gfx10 => gfx10::decode(bits),
        Family::Gfx11 => gfx11::decode(bits),
        Family::Gfx12 => gfx12::decode(bits),
    }?;
    if instruction.size as usize <= available { Ok(instruction) } else { Err(Undecoded::Truncated) }
}
