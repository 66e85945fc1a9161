//! Scalar operands, control flow, messages and hardware registers.

use std::sync::atomic::{Ordering, fence};

use crate::arch::Family;
use crate::base::lane::Lane;
use crate::base::memory::{GROUP_APERTURE, PRIVATE_APERTURE};
use crate::base::report::FaultKind;
use crate::base::vector::first_lane;
use crate::base::written::low_bits;
use crate::instruction::registers::{EXEC, EXECZ, M0, SAVED_EXEC, SCALAR_COUNT, VCCZ};
use crate::state::context::Flow;
use crate::state::op::{Handlers, Scalar, detail, plain};
use crate::state::wave::{Arrival, State, Wave, mode};

/// Deeper calls than this still run, but are not listed as callers.
const CALLS_REMEMBERED: usize = 64;

#[inline(always)]
pub(crate) fn read<T: Lane>(wave: &Wave, scalar: Scalar) -> T {
    T::of(if T::WIDE { scalar.pair(wave) } else { scalar.word(wave) as u64 })
}

#[inline(always)]
pub(crate) fn write<T: Lane>(wave: &mut Wave, register: u8, value: T) {
    match const { T::TYPE.words() } {
        0 => {}
        1 => wave.set_word(register, value.bits() as u32),
        _ => wave.set_pair(register, value.bits()),
    }
}

pub(crate) const FAULT: Handlers = Handlers::plain(|wave, op, context| {
    let kind = FaultKind::clone(detail!(op, Fault));
    context.scene.raise(wave, op.pc, first_lane(wave.exec()), kind)
});

pub(crate) const REFRESH_FLAGS: Handlers = plain!(|wave, _| {
    wave.set_word(VCCZ, (wave.vcc() == 0).into());
    wave.set_word(EXECZ, (wave.exec() == 0).into())
});

pub(crate) const COPY_PAIR: Handlers =
    plain!(|wave, op| wave.set_pair(op.scalar_dst, op.scalar[0].pair(wave)));

pub(crate) const COPY_WORD: Handlers =
    plain!(|wave, op| wave.set_word(op.scalar_dst, op.scalar[0].word(wave)));

pub(crate) const CALL: Handlers = plain!(|wave, op| {
    let (target, back) = (op.scalar[0].pair(wave), wave.pc);
    if wave.calls.len() == CALLS_REMEMBERED {
        wave.calls.remove(0);
    }
    wave.calls.push(back);
    wave.set_pair(op.scalar_dst, back);
    wave.pc = target
});

pub(crate) const JUMP: Handlers = plain!(|wave, op| {
    wave.pc = op.scalar[0].pair(wave);
    if wave.calls.last() == Some(&wave.pc) {
        wave.calls.pop();
    }
});

/// Tells the barrier that the wave has arrived. `scalar_dst` learns whether it is the first.
pub(crate) const SIGNAL_BARRIER: Handlers = Handlers::plain(|wave, op, context| {
    wave.set_word(op.scalar_dst, (!std::mem::replace(context.signalled, true)).into());
    wave.arrival = Arrival::Signalled;
    Flow::Next
});

pub(crate) const AWAIT_BARRIER: Handlers = Handlers::plain(|wave, op, context| {
    match wave.arrival {
        Arrival::Signalled => wave.state = State::AtBarrier,
        Arrival::Released => wave.arrival = Arrival::Absent,
        // A barrier means nothing to a work-group of one wave.
        Arrival::Absent if context.scene.place.waves() == 1 => {}
        Arrival::Absent => {
            let what = "a wait at a barrier that the wave has not signalled".into();
            return context.scene.raise(
                wave,
                op.pc,
                first_lane(wave.exec()),
                FaultKind::Unsupported { what },
            );
        }
    }
    Flow::Next
});

/// Leaves only lane 0 active, and keeps `EXEC` for later.
pub(crate) const ONE_LANE: Handlers = plain!(|wave, _| {
    wave.set_pair(SAVED_EXEC, wave.pair(EXEC));
    wave.set_pair(EXEC, 1)
});

/// Leaves active only those lanes that the immediate has too, and keeps `EXEC` for later.
pub(crate) const ONLY_LANES: Handlers = plain!(|wave, op| {
    wave.set_pair(SAVED_EXEC, wave.pair(EXEC));
    wave.set_pair(EXEC, wave.exec() & op.immediate)
});

/// Restores `EXEC`, then writes lane 0 of `src[0]` to `scalar_dst`.
pub(crate) const ONE_LANE_RESULT: Handlers = plain!(|wave, op| {
    wave.set_pair(EXEC, wave.pair(SAVED_EXEC));
    wave.set_word(op.scalar_dst, wave.vector(op.src[0])[0])
});

pub(crate) const SLEEP: Handlers = plain!(|wave, op| super::spin::slept(wave, op.pc));

pub(crate) const INTERRUPT: Handlers = Handlers::plain(|_, _, context| {
    context.memory.interrupt();
    Flow::Next
});

pub(crate) const FENCE: Handlers = plain!(|_, _| fence(Ordering::SeqCst));

pub(crate) const CYCLES: Handlers = Handlers::plain(|wave, op, context| {
    wave.set_pair(op.scalar_dst, context.memory.cycles());
    Flow::Next
});

pub(crate) const TIME: Handlers = Handlers::plain(|wave, op, context| {
    wave.set_pair(op.scalar_dst, context.memory.clock());
    Flow::Next
});

pub(crate) const MODE_REGISTER: u64 = 1;

/// The register, shift and mask named by `s_getreg` or `s_setreg`.
fn hardware_field(field: u64) -> (u64, u32, u32) {
    (field & 63, (field >> 6 & 31) as u32, low_bits((field >> 11 & 31) + 1) as u32)
}

pub(crate) const GET_REGISTER: Handlers = Handlers::plain(|wave, op, context| {
    let (register, shift, mask) = hardware_field(op.immediate);
    let is_rdna = context.scene.common.target.arch.family != Family::Gfx9;
    let value = match register {
        MODE_REGISTER => wave.mode,
        // STATUS: SCC, EXECZ, VCCZ and VALID.
        2 => {
            let (exec_zero, vcc_zero) = (wave.exec() == 0, wave.vcc() == 0);
            u32::from(wave.scc()) | u32::from(exec_zero) << 9 | u32::from(vcc_zero) << 10 | 1 << 16
        }
        // HW_ID: the slot, the SIMD and one of four compute units.
        4 => (wave.index / 4) | (wave.index % 4) << 4 | (context.scene.place.index as u32 % 4) << 8,
        // LDS_ALLOC: the size in 256-byte units.
        6 => (context.lds.len().next_multiple_of(512) as u32 / 256) << 12,
        // SH_MEM_BASES: the top 16 bits of each aperture.
        15 => (GROUP_APERTURE >> 32 | PRIVATE_APERTURE >> 48) as u32,
        // HW_ID1: the slot, the SIMD and one of four work-group processors.
        23 if is_rdna => {
            (wave.index / 4) | (wave.index % 4) << 8 | (context.scene.place.index as u32 % 4) << 10
        }
        // SHADER_CYCLES, which has 20 bits before gfx12, and a second word from then on.
        29 | 30 if context.scene.common.target.arch.family == Family::Gfx12 => {
            (context.memory.cycles() >> (32 * (register - 29))) as u32
        }
        29 if is_rdna => context.memory.cycles() as u32 & 0xF_FFFF,
        _ => 0,
    };
    wave.set_word(op.scalar_dst, value >> shift & mask);
    Flow::Next
});

/// Only `MODE` has writable bits that change what a kernel computes.
pub(crate) const SET_REGISTER: Handlers = plain!(|wave, op| {
    let (register, shift, mask) = hardware_field(op.immediate);
    if register == MODE_REGISTER {
        wave.mode = wave.mode & !(mask << shift) | (op.scalar[0].word(wave) & mask) << shift;
    }
});

/// Register `base` plus `M0`, if `words` registers from there exist.
fn relative(wave: &Wave, base: u8, words: u64) -> Option<u8> {
    let register = u64::from(base) + u64::from(wave.word(M0));
    (register + words <= SCALAR_COUNT as u64).then_some(register as u8)
}

fn write_words(wave: &mut Wave, register: u8, words: u64, value: u64) {
    if words == 2 { write(wave, register, value) } else { write(wave, register, value as u32) }
}

pub(crate) const MOVE_FROM_RELATIVE: Handlers = plain!(|wave, op| {
    let source = relative(wave, op.scalar[0].register, op.immediate).unwrap_or(0);
    write_words(wave, op.scalar_dst, op.immediate, wave.pair(source))
});

pub(crate) const MOVE_TO_RELATIVE: Handlers =
    plain!(|wave, op| if let Some(register) = relative(wave, op.scalar_dst, op.immediate) {
        write_words(wave, register, op.immediate, op.scalar[0].pair(wave))
    });

pub(crate) const INDEXING_MODE: Handlers = plain!(|wave, op| {
    wave.set_word(M0, wave.word(M0) & !0xF000 | (op.immediate as u32 & 15) << 12)
});

pub(crate) const INDEXING_ON: Handlers = plain!(|wave, op| {
    wave.mode |= mode::INDEXING;
    wave.set_word(M0, wave.word(M0) & !255 | op.scalar[0].word(wave) & 255)
});

pub(crate) const INDEXING_OFF: Handlers = plain!(|wave, _| wave.mode &= !mode::INDEXING);

pub(crate) const SKIP_VECTOR: Handlers = plain!(|wave, op| {
    let skip = op.scalar[0].word(wave).wrapping_shr(op.scalar[1].word(wave)) & 1;
    wave.mode = wave.mode & !mode::SKIP_VECTOR | (skip * mode::SKIP_VECTOR)
});
