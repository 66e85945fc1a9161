//! One wave's registers.

use super::scratch::Scratch;
use super::spin::Spin;
use crate::base::simd::{Portable, Simd};
use crate::base::vector::{Vector, Words};
use crate::instruction::registers::{EXEC, Register, SCC, V0, VCC};
use crate::records::owners::WaveChecks;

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

/// How far a wave is through a barrier that is split into a signal and a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    Absent,
    Signalled,
    /// Every wave has signalled, and this one has yet to wait.
    Released,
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
    /// The mask of 32 or of 64 lanes.
    pub(crate) all_lanes: u64,
    pub(crate) arrival: Arrival,
    /// The lanes that hold a work-item.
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
            v: vec![Vector::ZERO; V0 as usize + 3],
            pc: 0,
            mode: 0,
            state: State::Ended,
            index,
            all_lanes: !0,
            arrival: Arrival::Absent,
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
        self.pair(EXEC) & self.all_lanes
    }

    #[inline(always)]
    pub(crate) fn vcc(&self) -> u64 {
        self.pair(VCC) & self.all_lanes
    }

    #[inline(always)]
    pub(crate) fn lane_count(&self) -> usize {
        if self.all_lanes == !0 { 64 } else { 32 }
    }

    /// Writes a lane mask, which takes one register for each 32 lanes.
    #[inline(always)]
    pub(crate) fn set_mask(&mut self, register: u8, mask: u64) {
        if self.all_lanes == !0 {
            self.set_pair(register, mask)
        } else {
            self.set_word(register, mask as u32)
        }
    }

    /// Whether the work-group's barrier need not wait for this wave.
    #[inline(always)]
    pub(crate) fn has_arrived(&self) -> bool {
        matches!(self.state, State::Ended | State::AtBarrier) || self.arrival == Arrival::Signalled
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
    pub(crate) fn write<const N: usize>(&mut self, register: Register, value: &Words<N>) {
        self.write_with::<N, Portable>(register, value);
    }

    /// [`write`](Self::write), in a given build.
    #[inline(always)]
    pub(crate) fn write_with<const N: usize, V: Simd>(
        &mut self,
        register: Register,
        value: &Words<N>,
    ) {
        let exec = self.exec();
        self.vector_mut(register).merge_with::<N, V>(value, exec);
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
            self.grow(registers);
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, registers: usize) {
        self.v.resize(registers, Vector::ZERO);
    }
}
