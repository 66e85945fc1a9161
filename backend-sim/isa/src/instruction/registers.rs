//! How the emulator numbers registers.

// Scalar registers are numbered as gfx10 encodes them.
pub(crate) const FLAT_SCRATCH: u8 = 102;
pub(crate) const VCC: u8 = 106;
/// The first of the trap handler's sixteen registers.
pub(crate) const TTMP: u8 = 108;
pub(crate) const M0: u8 = 124;
/// Reads as zero, and drops what is written to it.
pub(crate) const NULL: u8 = 125;
pub(crate) const EXEC: u8 = 126;
/// The registers that an instruction can write end here.
pub(crate) const SCALAR_COUNT: usize = 128;
/// A pair that always reads as zero.
pub(crate) const ZERO: u8 = 128;
/// A pair that holds `EXEC` while an instruction narrows it.
pub(crate) const SAVED_EXEC: u8 = 130;
/// A pair for results that nothing reads.
pub(crate) const DISCARD: u8 = 132;
pub(crate) const VCCZ: u8 = 134;
pub(crate) const EXECZ: u8 = 136;
pub(crate) const SCC: u8 = 138;

/// An index into a wave's vectors: first the temporaries that carry values between the ops of one
/// instruction, then the 256 vector registers, then the 256 accumulator registers.
pub(crate) type Register = u16;
/// Temporaries that keep old values for as long as an address is still to be made from them.
pub(crate) const KEPT: std::ops::Range<Register> = 13..27;
pub(crate) const V0: Register = KEPT.end;
pub(crate) const A0: Register = V0 + 256;
pub(crate) const VECTOR_COUNT: usize = A0 as usize + 256;
