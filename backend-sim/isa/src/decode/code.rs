//! Decodes machine code with its family's decoder.

use super::bits::Bits;
use super::decoded::{Decoded, Undecoded};
use super::{gfx9, gfx10, gfx11, gfx12};
use crate::arch::{Family, Target};

/// The code of one loaded image.
pub(crate) struct Code {
    pub(crate) target: Target,
    /// The device address of the first byte.
    pub(crate) base: u64,
    pub(crate) bytes: Vec<u8>,
}

impl Code {
    /// The bytes from `pc` on, which are none if `pc` is outside the code.
    pub(crate) fn at(&self, pc: u64) -> &[u8] {
        let offset = usize::try_from(pc.wrapping_sub(self.base)).unwrap_or(usize::MAX);
        self.bytes.get(offset..).unwrap_or_default()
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
