//! Scalar loads, stores and atomics.
//!
//! In their ops `scalar[0]` is the base or the buffer descriptor, and `scalar[1]` and the
//! immediate add up to the offset.

use std::sync::atomic::{Ordering, fence};

use super::access::{Pointer, memory_fault};
use super::buffer::Descriptor;
use super::{access, overread, spin};
use crate::base::report::Access;
use crate::base::simd::Portable;
use crate::base::vector::{Vector, first_lane};
use crate::check;
use crate::instruction::transfer::Transfer;
use crate::state::context::{Context, Flow};
use crate::state::op::{Handlers, Op, detail};
use crate::state::span::read_words;
use crate::state::spin::{Poll, Polled};
use crate::state::wave::Wave;

const DIRECT: Handlers = Handlers::plain(direct);

#[inline(never)]
fn direct(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
    let address = op.scalar[0].pair(wave).wrapping_add(offset(wave, op));
    let transfer = detail!(op, Transfer);
    access(wave, op, context, transfer, address, transfer.words().into())
}

/// [`DIRECT`], compiled for a plain load of this many bytes where that is a common one.
pub(crate) fn direct_for(transfer: &Transfer) -> Handlers {
    fn load<const WORDS: usize>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
        let address = op.scalar[0].pair(wave).wrapping_add(offset(wave, op)) & !3;
        let size = 4 * WORDS as u64;
        let region = context.regions.hinted(op.pc, address);
        let Some(region) = region.filter(|it| it.len - (address - it.start) >= size) else {
            return direct(wave, op, context);
        };
        read_words(region, address, &mut wave.s[op.scalar_dst.into()..][..WORDS]);
        if context.scene.checks {
            let transfer = detail!(op, Transfer);
            check::global::scalar_load(
                wave,
                op,
                &mut context.scene,
                transfer,
                region,
                address,
                size,
            );
        }
        Flow::Next
    }
    match transfer.bytes {
        _ if !transfer.is_plain() || transfer.writes_memory() => DIRECT,
        4 => Handlers::plain(load::<1>),
        8 => Handlers::plain(load::<2>),
        16 => Handlers::plain(load::<4>),
        32 => Handlers::plain(load::<8>),
        _ => DIRECT,
    }
}

/// Words past the descriptor's range load 0 and are not stored.
pub(crate) const BUFFER: Handlers = Handlers::plain(|wave, op, context| {
    let (transfer, descriptor) =
        (detail!(op, Transfer), Descriptor::read(wave, op.scalar[0].register));
    let (offset, words) = (offset(wave, op) & !(unit(transfer) - 1), usize::from(transfer.words()));
    let size = u64::from(descriptor.records()) * u64::from(descriptor.stride().max(1));
    let mut inside = (size.saturating_sub(offset) / unit(transfer)).min(words as u64) as usize;
    if transfer.access() == Access::Atomic && inside < words {
        inside = 0;
    }
    let flow = match inside {
        0 => Flow::Next,
        _ => access(wave, op, context, transfer, descriptor.base() + offset, inside),
    };
    if transfer.writes_registers() {
        wave.s[op.scalar_dst.into()..][inside..words].fill(0);
    }
    flow
});

/// The alignment that hardware forces on the address: a word, unless it loads less.
#[inline(always)]
fn unit(transfer: &Transfer) -> u64 {
    transfer.bytes.min(4).into()
}

#[inline(always)]
fn offset(wave: &Wave, op: &Op) -> u64 {
    u64::from(op.scalar[1].word(wave)).wrapping_add(op.immediate)
}

#[inline(always)]
fn access(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    address: u64,
    words: usize,
) -> Flow {
    let (address, size) = (address & !(unit(transfer) - 1), unit(transfer) * words as u64);
    if transfer.writes_memory() {
        return write(wave, op, context, transfer, address, words);
    }
    // Compilers widen a load to a power of two when alignment keeps it within the same block.
    let block = if size <= 4 { size } else { size.max(16) };
    let Some(region) = context.regions.find_for(op.pc, context.memory, address).filter(|region| {
        let end = region.start + region.len;
        end - address >= size || address.wrapping_add(size - 1) / block == (end - 1) / block
    }) else {
        return load_outside(wave, op, context, transfer, address, words);
    };
    read_words(region, address, &mut wave.s[op.scalar_dst.into()..][..words]);
    if size < 4 {
        wave.set_word(op.scalar_dst, transfer.widening().apply(wave.word(op.scalar_dst), 0));
    }
    if context.scene.checks {
        check::global::scalar_load(wave, op, &mut context.scene, transfer, region, address, size);
    }
    if transfer.synchronises {
        fence(Ordering::Acquire);
        let value = wave.word(op.scalar_dst).into();
        spin::polled(wave, Poll { pc: op.pc, address, value, memory: Polled::Shared });
    }
    Flow::Next
}

/// A load that no one region holds.
#[cold]
fn load_outside(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    address: u64,
    words: usize,
) -> Flow {
    let (lane, size) = (first_lane(wave.exec()), unit(transfer) as u8 * words as u8);
    let Some(mut loaded) = overread::read(wave, op, context, lane, address, size) else {
        let fault = memory_fault(address, size.into(), Access::Read, false);
        return context.scene.raise(wave, op.pc, lane, fault);
    };
    if size < 4 {
        loaded[0] = transfer.widening().apply(loaded[0], 0);
    }
    wave.s[op.scalar_dst.into()..][..words].copy_from_slice(&loaded[..words]);
    Flow::Next
}

/// Runs a store or atomic as lane 0 of a vector one, through the transfer's temporaries.
#[inline(never)]
fn write(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    address: u64,
    words: usize,
) -> Flow {
    let first = usize::from(op.scalar_dst);
    for word in 0..4 {
        wave.vector_mut(transfer.data + word)[0] = wave.s[first + usize::from(word)];
    }
    wave.checks.taint.clear(transfer.data, 4, !0);
    *wave.vector_mut(op.src[0]) = Vector::ZERO;
    let transfer = Transfer { bytes: 4 * words as u8, ..*transfer };
    let pointer = Pointer { base: address, register: op.src[0], wide: false, flat: false };
    let flow = access::global::<64, Portable>(wave, op, context, &transfer, pointer, 1);
    if transfer.writes_registers() {
        for word in 0..words {
            wave.s[first + word] = wave.vector(transfer.dst + word as u16)[0];
        }
    }
    flow
}
