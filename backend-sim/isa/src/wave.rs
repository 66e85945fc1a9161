//! One wave's registers.

use crate::check::WaveChecks;
use crate::exec::scratch::Scratch;
use crate::spin::Spin;
use crate::vector::Vector;

// Scalar registers are numbered as instructions encode them.
pub(crate) const FLAT_SCRATCH: u8 = 102;
pub(crate) const VCC: u8 = 106;
pub(crate) const M0: u8 = 124;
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

/// An index into [`Wave::v`]: first the temporaries that carry values between the ops of one
/// instruction, then the 256 vector registers, then the 256 accumulator registers.
pub(crate) type Register = u16;
pub(crate) const V0: Register = 12;
pub(crate) const A0: Register = V0 + 256;
pub(crate) const VECTOR_COUNT: usize = A0 as usize + 256;

/// Bits of the `MODE` register.
pub(crate) mod mode {
    pub(crate) const DX10_CLAMP: u32 = 1 << 8;
    pub(crate) const IEEE: u32 = 1 << 9;
    pub(crate) const HALF_OVERFLOW: u32 = 1 << 23;
    pub(crate) const INDEXING: u32 = 1 << 27;
    pub(crate) const SKIP_VECTOR: u32 = 1 << 28;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    Ready,
    /// Gave way to other waves, though it is getting somewhere.
    Yielded,
    /// Gave way because it is only sleeping or spinning.
    Idle,
    AtBarrier,
    #[default]
    Ended,
}

pub(crate) struct Wave {
    /// Long enough that no `u8` index, nor the pair or quad at it, needs a bounds check.
    pub(crate) s: [u32; 260],
    /// Grows before each block to hold every register that the block names.
    pub(crate) v: Vec<Vector>,
    /// The next block. While a block runs, this is the address just after it.
    pub(crate) pc: u64,
    pub(crate) mode: u32,
    pub(crate) state: State,
    /// The wave's position in its work-group.
    pub(crate) index: u32,
    /// The lanes that exist.
    pub(crate) launched: u64,
    /// Return addresses, outermost first.
    pub(crate) calls: Vec<u64>,
    /// The round of a global barrier that the wave is waiting out.
    pub(crate) gws_round: Option<u64>,
    pub(crate) scratch: Scratch,
    pub(crate) spin: Spin,
    pub(crate) checks: WaveChecks,
}

impl Wave {
    pub(crate) fn new(index: u32) -> Self {
        Self {
            s: [0; 260],
            v: vec![Vector::ZERO; V0 as usize + 1],
            pc: 0,
            mode: 0,
            state: State::Ended,
            index,
            launched: 0,
            calls: Vec::new(),
            gws_round: None,
            scratch: Scratch::default(),
            spin: Spin::default(),
            checks: WaveChecks::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn word(&self, register: u8) -> u32 {
        self.s[register as usize]
    }

    #[inline(always)]
    pub(crate) fn set_word(&mut self, register: u8, value: u32) {
        self.s[register as usize] = value;
    }

    #[inline(always)]
    pub(crate) fn pair(&self, register: u8) -> u64 {
        self.s[register as usize] as u64 | (self.s[register as usize + 1] as u64) << 32
    }

    #[inline(always)]
    pub(crate) fn set_pair(&mut self, register: u8, value: u64) {
        self.s[register as usize] = value as u32;
        self.s[register as usize + 1] = (value >> 32) as u32;
    }

    #[inline(always)]
    pub(crate) fn exec(&self) -> u64 {
        self.pair(EXEC)
    }

    #[inline(always)]
    pub(crate) fn scc(&self) -> bool {
        self.word(SCC) != 0
    }

    #[inline(always)]
    pub(crate) fn set_scc(&mut self, value: bool) {
        self.set_word(SCC, value as u32);
    }

    #[inline(always)]
    pub(crate) fn vector(&self, register: Register) -> &Vector {
        &self.v[register as usize]
    }

    #[inline(always)]
    pub(crate) fn vector_mut(&mut self, register: Register) -> &mut Vector {
        &mut self.v[register as usize]
    }

    /// Writes the active lanes of a register.
    #[inline(always)]
    pub(crate) fn write(&mut self, register: Register, value: &Vector) {
        let exec = self.exec();
        self.vector_mut(register).merge(value, exec);
    }

    /// One lane of a register, or of a pair if `wide`.
    #[inline(always)]
    pub(crate) fn lane(&self, register: Register, lane: usize, wide: bool) -> u64 {
        let high = if wide { self.vector(register + 1)[lane] } else { 0 };
        self.vector(register)[lane] as u64 | (high as u64) << 32
    }

    #[inline(always)]
    pub(crate) fn set_lane(&mut self, register: Register, lane: usize, wide: bool, value: u64) {
        self.vector_mut(register)[lane] = value as u32;
        if wide {
            self.vector_mut(register + 1)[lane] = (value >> 32) as u32;
        }
    }

    #[inline(always)]
    pub(crate) fn reserve(&mut self, registers: usize) {
        if self.v.len() < registers {
            self.v.resize(registers, Vector::ZERO);
        }
    }
}
