//! Sends each lane of a vector memory instruction to global memory, LDS or scratch.

use super::{overread, scratch, spin};
use crate::base::memory::{GROUP_APERTURE, Memory, PRIVATE_APERTURE, Region};
use crate::base::report::{Access, FaultKind};
use crate::base::simd::{Portable, Simd};
use crate::base::vector::{Lanes, Vector, first_lane, mask_where};
use crate::check;
use crate::instruction::registers::{M0, Register};
use crate::instruction::transfer::{Action, FLAT, Transfer, WIDE};
use crate::state::context::{Context, Flow, Scene};
use crate::state::op::{Handlers, Op, detail, hot, plain};
use crate::state::span::{Addresses, Span};
use crate::state::spin::{Poll, Polled};
use crate::state::wave::Wave;

/// Where an instruction's addresses are: see [`Addresses`].
#[derive(Clone, Copy)]
pub(crate) struct Pointer {
    pub(crate) base: u64,
    pub(crate) register: Register,
    /// The register is the low half of a pair.
    pub(crate) wide: bool,
    /// Addresses in the apertures go to LDS and scratch.
    pub(crate) flat: bool,
}

impl Pointer {
    #[inline(always)]
    fn addresses(self, wave: &Wave) -> Addresses<'_> {
        let high = if self.wide { wave.vector(self.register + 1) } else { &Vector::ZERO };
        Addresses { base: self.base, low: wave.vector(self.register), high }
    }

    /// Hardware picks the aperture before it adds the instruction's offset.
    #[inline(always)]
    fn aperture(self, addresses: Addresses<'_>, lane: usize) -> Option<u64> {
        let aperture = (addresses.high[lane] as u64) << 32;
        (self.flat && matches!(aperture, GROUP_APERTURE | PRIVATE_APERTURE)).then_some(aperture)
    }
}

pub(crate) const GLOBAL: Handlers = hot!(|wave, op, context| any_global::<N, V>(wave, op, context));

/// Serves an op of [`GLOBAL`].
#[inline(always)]
pub(super) fn any_global<const N: usize, V: Simd>(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
) -> Flow {
    let flags = op.scalar[1].constant;
    let base = op.scalar[0].pair(wave).wrapping_add(op.immediate);
    let pointer =
        Pointer { base, register: op.src[0], wide: flags & WIDE != 0, flat: flags & FLAT != 0 };
    global::<N, V>(wave, op, context, detail!(op, Transfer), pointer, wave.exec())
}

pub(crate) const LOCAL: Handlers = hot!(|wave, op, context| {
    let (transfer, offset) = (detail!(op, Transfer), op.immediate as u32);
    local_outlined::<N, V>(wave, op, context, transfer, offset, wave.exec());
    Flow::Next
});

/// Gives each lane the LDS address `M0` plus its number times `scalar[0]`. The immediate masks `M0`.
pub(crate) const LANE_ADDRESSES: Handlers = plain!(|wave, op| {
    let (base, stride) = (wave.word(M0) & op.immediate as u32, op.scalar[0].word(wave));
    *wave.vector_mut(op.dst) = Vector::from_fn(|lane| base + stride * lane as u32)
});

/// `ds_append` and `ds_consume`: one atomic for the wave, whose result every lane gets.
pub(crate) const COUNT: Handlers = Handlers::plain(|wave, op, context| {
    let (transfer, exec) = (detail!(op, Transfer), wave.exec());
    *wave.vector_mut(op.src[0]) = Vector::splat(wave.word(M0) & 0xFFFF);
    *wave.vector_mut(transfer.data) = Vector::splat(exec.count_ones());
    local_outlined::<64, Portable>(
        wave,
        op,
        context,
        transfer,
        op.immediate as u32,
        exec & exec.wrapping_neg(),
    );
    let old = wave.vector(transfer.dst)[first_lane(exec)];
    wave.write(transfer.dst, &Vector::splat(old));
    Flow::Next
});

/// Checks and makes an access to one region.
#[inline(always)]
fn serve<const N: usize, V: Simd>(
    wave: &mut Wave,
    op: &Op,
    (scene, memory): (&mut Scene<'_>, &dyn Memory),
    transfer: &Transfer,
    region: &Region,
    span: Span<'_>,
) {
    if scene.checks {
        check::global::before(wave, op, scene, transfer, region, span);
    }
    span.perform::<N, V>(wave, transfer);
    if transfer.writes_memory() {
        scene.progressed |= !transfer.polls();
        wrote((scene, memory), region, span);
    }
}

#[inline(always)]
pub(super) fn wrote((scene, memory): (&Scene<'_>, &dyn Memory), region: &Region, span: Span<'_>) {
    if let (Some(written), false) = (&region.written, scene.checks) {
        // Nothing tracks bytes without checks, so a later check must assume the best.
        written.mark_all();
    }
    if region.watched {
        tell_watcher(memory, &{ span });
    }
}

#[cold]
fn tell_watcher(memory: &dyn Memory, span: &Span<'_>) {
    Lanes(span.lanes()).for_each(|lane| memory.wrote_watched(span.address(lane)));
}

/// Whether the portable build is serving a wave of 32 lanes. It must see the same patterns in them
/// as the other builds do, since those decide how often a race is counted.
#[inline(always)]
fn is_narrower<const N: usize, V: Simd>(wave: &Wave) -> bool {
    V::BITS == 0 && N == 64 && wave.lane_count() == 32
}

/// Serves the lanes region by region. Nearly always one pass takes them all.
#[inline(always)]
pub(crate) fn global<const N: usize, V: Simd>(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    pointer: Pointer,
    mut lanes: u64,
) -> Flow {
    if is_narrower::<N, V>(wave) {
        return global::<32, Portable>(wave, op, context, transfer, pointer, lanes);
    }
    while lanes != 0 {
        let rest = V::outlined(
            #[inline(always)]
            || one_region::<N, V>(wave, op, context, transfer, pointer, lanes),
        );
        let Some(rest) = rest else { return Flow::Leave };
        lanes = rest;
    }
    Flow::Next
}

/// Serves the lanes that point where the first does. Returns the others, unless there was a fault.
#[inline(always)]
fn one_region<const N: usize, V: Simd>(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    pointer: Pointer,
    lanes: u64,
) -> Option<u64> {
    let (lane, addresses) = (first_lane(lanes), pointer.addresses(wave));
    let address = addresses.at(lane);
    if let Some(aperture) = pointer.aperture(addresses, lane) {
        return through_aperture::<N, V>(wave, op, context, transfer, aperture, lanes);
    }
    let Some(region) = context.regions.find(context.memory, address) else {
        return outside(wave, op, context, transfer, (address, false), lanes);
    };
    let span =
        Span::global::<N, V>(region, address, addresses, lanes, transfer.bytes, context.offsets);
    let fits = span.lanes() >> lane & 1 != 0;
    if !fits || transfer.writes_memory() && !region.writable {
        return outside(wave, op, context, transfer, (address, fits), lanes);
    }
    if let Action::Atomic { .. } = transfer.action
        && let Some(lane) = span.misaligned()
    {
        let kind = FaultKind::MisalignedAtomic {
            address: span.address(lane),
            size: transfer.bytes.into(),
        };
        let _ = context.scene.raise(wave, op.pc, lane, kind);
        return None;
    }

    let scene = &mut context.scene;
    serve::<N, V>(wave, op, (scene, context.memory), transfer, region, span);
    if transfer.polls() {
        if scene.checks {
            check::order::after_poll(wave, scene, region);
        }
        let is_private = region.written.as_ref().is_some_and(|it| !it.has_outside_writer());
        let memory = if is_private { Polled::Device } else { Polled::Shared };
        note_poll(wave, op, transfer, &{ span }, memory);
        scene.log.answered.extend(wave.spin.answered.take().filter(|_| scene.checks));
    }
    Some(lanes & !span.lanes())
}

/// Serves the lanes that point into one aperture. Returns the others, unless there was a fault.
#[inline(never)]
fn through_aperture<const N: usize, V: Simd>(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    aperture: u64,
    lanes: u64,
) -> Option<u64> {
    let high = wave.vector(op.src[0] + 1);
    let inside = lanes & mask_where(|lane| high[lane] == (aperture >> 32) as u32);
    let offset = op.immediate as u32;
    if aperture == GROUP_APERTURE {
        local_outlined::<N, V>(wave, op, context, transfer, offset, inside);
    } else if scratch::access(wave, op, context, transfer, Some(op.src[0]), offset, inside)
        == Flow::Leave
    {
        return None;
    }
    Some(lanes & !inside)
}

/// Serves the first lane, which no region admits. Returns the others, unless there was a fault.
#[cold]
fn outside(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    (address, read_only): (u64, bool),
    lanes: u64,
) -> Option<u64> {
    let lane = first_lane(lanes);
    if overread::load(wave, op, context, transfer, lane, address) {
        return Some(lanes & (lanes - 1));
    }
    let kind = memory_fault(address, transfer.bytes.into(), transfer.access(), read_only);
    let _ = context.scene.raise(wave, op.pc, lane, kind);
    None
}

pub(crate) fn memory_fault(address: u64, size: u32, access: Access, read_only: bool) -> FaultKind {
    match address as i64 >> 47 {
        -1..=1 => FaultKind::Memory { address, size, access, read_only },
        _ => FaultKind::Aperture { address },
    }
}

/// An LDS access at `src[0]` plus `offset`.
#[inline(always)]
fn local<const N: usize, V: Simd>(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    offset: u32,
    lanes: u64,
) {
    if lanes == 0 {
        return;
    }
    let size = context.lds.len();
    let span = Span::local::<N, V>(
        context.lds,
        wave.vector(op.src[0]),
        offset,
        lanes,
        transfer.bytes,
        context.offsets,
    );
    let strays = lanes & !span.lanes();
    if strays != 0 {
        let is_mistake = context.scene.checks
            && check::lds::overrun(wave, op, &mut context.scene, transfer, strays, offset, size);
        transfer.deliver_zeros(wave, strays);
        if is_mistake {
            check::lds::follow_overrun(wave, op, transfer, strays);
        }
        if span.lanes() == 0 {
            return;
        }
    }
    if context.scene.checks {
        check::lds::access(wave, op, &mut context.scene, transfer, span);
    }
    span.perform::<N, V>(wave, transfer);
    if transfer.polls() {
        note_poll(wave, op, transfer, &{ span }, Polled::Lds);
    }
}

#[inline(always)]
pub(super) fn local_outlined<const N: usize, V: Simd>(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    offset: u32,
    lanes: u64,
) {
    if is_narrower::<N, V>(wave) {
        return local_outlined::<32, Portable>(wave, op, context, transfer, offset, lanes);
    }
    V::outlined(
        #[inline(always)]
        || local::<N, V>(wave, op, context, transfer, offset, lanes),
    );
}

#[inline(never)]
fn note_poll(wave: &mut Wave, op: &Op, transfer: &Transfer, span: &Span<'_>, memory: Polled) {
    let result = wave.vector(transfer.dst);
    let value =
        Lanes(span.lanes()).fold(0, |sum: u64, lane| sum.rotate_left(7) ^ u64::from(result[lane]));
    let address = span.first_address();
    spin::polled(wave, Poll { pc: op.pc, address, value, memory });
}
