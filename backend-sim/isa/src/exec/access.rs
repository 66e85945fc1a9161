//! Sends each lane of a vector memory instruction to global memory, LDS or scratch.

use super::atomic::Atomic;
use super::modifiers::Reshape;
use super::scratch;
use super::span::{Addresses, Span};
use crate::context::Context;
use crate::op::{Flow, Handlers, Op, detail, hot, plain};
use crate::spin::{self, Poll, Polled};
use crate::vector::{Lanes, Vector, first_lane, mask_where};
use crate::wave::{M0, Register, Wave};
use crate::{Access, FaultKind, GROUP_APERTURE, PRIVATE_APERTURE, check};

/// The part of a register that a short value occupies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Low,
    High,
    /// As `Low` and `High`, for a load that clears the other half.
    LowAlone,
    HighAlone,
}

impl Part {
    pub(crate) fn is_high(self) -> bool {
        matches!(self, Self::High | Self::HighAlone)
    }

    /// Whether a load leaves the other half as it was.
    pub(crate) fn merges(self) -> bool {
        matches!(self, Self::Low | Self::High)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Load { signed: bool, part: Part },
    Store { part: Part },
    Atomic { atomic: Atomic, returns: bool },
}

/// What moves between registers and memory, wherever the memory is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) action: Action,
    /// For each lane.
    pub(crate) bytes: u8,
    /// A load or store that bypasses the caches, or a load that a loop polls with.
    pub(crate) synchronises: bool,
    pub(crate) dst: Register,
    pub(crate) data: Register,
    /// An atomic's second operand.
    pub(crate) second: Register,
}

impl Transfer {
    pub(crate) fn words(&self) -> u16 {
        u16::from(self.bytes).div_ceil(4)
    }

    pub(crate) fn writes_memory(&self) -> bool {
        !matches!(self.action, Action::Load { .. })
    }

    pub(crate) fn writes_registers(&self) -> bool {
        matches!(self.action, Action::Load { .. } | Action::Atomic { returns: true, .. })
    }

    /// Whether its result may be what a wave is waiting for.
    #[inline(always)]
    pub(crate) fn polls(&self) -> bool {
        match self.action {
            Action::Load { .. } => self.synchronises,
            Action::Store { .. } => false,
            Action::Atomic { returns, .. } => returns,
        }
    }

    pub(crate) fn access(&self) -> Access {
        match self.action {
            Action::Load { .. } => Access::Read,
            Action::Store { .. } => Access::Write,
            Action::Atomic { .. } => Access::Atomic,
        }
    }

    /// The same transfer, for one of its words.
    pub(crate) fn word(&self, index: u16) -> Self {
        Self { bytes: self.bytes.min(4), dst: self.dst + index, data: self.data + index, ..*self }
    }

    /// How a loaded byte or short goes into its register.
    #[inline(always)]
    pub(crate) fn widening(&self) -> Reshape {
        let Action::Load { signed, part } = self.action else { return Reshape::IDENTITY };
        let whole = Reshape::extract(0, 8 * self.bytes, signed);
        if part == Part::Whole { whole } else { whole.into_half(part.is_high(), part.merges()) }
    }

    /// Puts loaded bytes into one lane of the destination.
    #[inline(always)]
    pub(crate) fn deliver(&self, wave: &mut Wave, lane: usize, mut words: [u32; 4]) {
        if self.bytes < 4 {
            words[0] = self.widening().apply(words[0], wave.vector(self.dst)[lane]);
        }
        for (index, word) in (0..self.words()).zip(words) {
            wave.vector_mut(self.dst + index)[lane] = word;
        }
    }

    /// What a load gives when it reaches no memory.
    #[cold]
    pub(crate) fn deliver_zeros(&self, wave: &mut Wave, lanes: u64) {
        if self.writes_registers() {
            Lanes(lanes).for_each(|lane| self.deliver(wave, lane, [0; 4]));
            wave.checks.taint.clear(self.dst, self.words(), lanes);
        }
    }

    /// The bytes that one lane stores, padded with zeros.
    #[inline(always)]
    pub(crate) fn outgoing(&self, wave: &Wave, lane: usize) -> [u32; 4] {
        let mut words = [0; 4];
        for (index, word) in (0..self.words()).zip(&mut words) {
            *word = wave.vector(self.data + index)[lane];
        }
        if self.bytes < 4 {
            let shift = if self.action == (Action::Store { part: Part::High }) { 16 } else { 0 };
            words[0] = words[0] >> shift & !(!0 << (8 * self.bytes));
        }
        words
    }

    #[inline(always)]
    pub(crate) fn operands(&self, wave: &Wave, lane: usize) -> (u64, u64) {
        let wide = self.bytes == 8;
        (wave.lane(self.data, lane, wide), wave.lane(self.second, lane, wide))
    }
}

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
}

/// Bits of [`GLOBAL`]'s `scalar[1]`, which set the [`Pointer`]'s flags.
pub(crate) const WIDE: u64 = 1;
pub(crate) const FLAT: u64 = 2;

pub(crate) const GLOBAL: Handlers = hot!(|wave, op, context| {
    let flags = op.scalar[1].constant;
    let base = op.scalar[0].pair(wave).wrapping_add(op.immediate);
    let pointer =
        Pointer { base, register: op.src[0], wide: flags & WIDE != 0, flat: flags & FLAT != 0 };
    global(wave, op, context, detail!(op, Transfer), pointer, wave.exec())
});

pub(crate) const LOCAL: Handlers = hot!(|wave, op, context| {
    local(wave, op, context, detail!(op, Transfer), op.immediate as u32, wave.exec());
    Flow::Next
});

/// Gives each lane the LDS address `M0` plus four times its number. The immediate masks `M0`.
pub(crate) const LANE_ADDRESSES: Handlers = plain!(|wave, op| {
    let base = wave.word(M0) & op.immediate as u32;
    *wave.vector_mut(op.dst) = Vector::from_fn(|lane| base + 4 * lane as u32)
});

/// `ds_append` and `ds_consume`: one atomic for the wave, whose result every lane gets.
pub(crate) const COUNT: Handlers = Handlers::plain(|wave, op, context| {
    let (transfer, exec) = (detail!(op, Transfer), wave.exec());
    *wave.vector_mut(op.src[0]) = Vector::splat(wave.word(M0) & 0xFFFF);
    *wave.vector_mut(transfer.data) = Vector::splat(exec.count_ones());
    local_outlined(wave, op, context, transfer, op.immediate as u32, exec & exec.wrapping_neg());
    let old = wave.vector(transfer.dst)[first_lane(exec)];
    wave.write(transfer.dst, &Vector::splat(old));
    Flow::Next
});

/// Serves the lanes region by region. Nearly always one pass takes them all.
#[inline(always)]
pub(crate) fn global(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    pointer: Pointer,
    mut lanes: u64,
) -> Flow {
    while lanes != 0 {
        let (lane, addresses) = (first_lane(lanes), pointer.addresses(wave));
        let address = addresses.at(lane);
        // Hardware picks the aperture before it adds the instruction's offset.
        let aperture = (addresses.high[lane] as u64) << 32;
        if pointer.flat && matches!(aperture, GROUP_APERTURE | PRIVATE_APERTURE) {
            match through_aperture(wave, op, context, transfer, aperture, lanes) {
                Some(rest) => lanes = rest,
                None => return Flow::Leave,
            }
            continue;
        }
        let Some(region) = context.regions.find(context.memory, address) else {
            return context.scene.raise(wave, op.pc, lane, stray(address, transfer, false));
        };
        let span = Span::global(region, address, addresses, lanes, transfer.bytes, context.offsets);
        let fits = span.lanes() >> lane & 1 != 0;
        if !fits || transfer.writes_memory() && !region.writable {
            return context.scene.raise(wave, op.pc, lane, stray(address, transfer, fits));
        }
        if let Action::Atomic { .. } = transfer.action
            && let Some(lane) = span.misaligned()
        {
            let kind = FaultKind::MisalignedAtomic {
                address: span.address(lane),
                size: transfer.bytes.into(),
            };
            return context.scene.raise(wave, op.pc, lane, kind);
        }

        let scene = &mut context.scene;
        if scene.checks {
            check::global::before(wave, op, scene, transfer, region, &span);
        }
        span.perform(wave, transfer);

        if transfer.writes_memory() {
            scene.progressed |= !transfer.polls();
            if let (Some(written), false) = (&region.written, scene.checks) {
                // Nothing tracks bytes without checks, so a later check must assume the best.
                written.mark_all();
            }
            if region.watched {
                Lanes(span.lanes())
                    .for_each(|lane| context.memory.wrote_watched(span.address(lane)));
            }
        }
        if transfer.polls() {
            if scene.checks {
                check::global::after_poll(wave, scene, region);
            }
            let memory = if region.written.is_some() { Polled::Device } else { Polled::Shared };
            polled(wave, op, transfer, &span, memory);
        }
        lanes &= !span.lanes();
    }
    Flow::Next
}

/// [`global`], for callers too rare to deserve a copy of their own.
#[inline(never)]
pub(crate) fn global_outlined(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    pointer: Pointer,
    lanes: u64,
) -> Flow {
    global(wave, op, context, transfer, pointer, lanes)
}

/// Serves the lanes that point into one aperture. Returns the others, unless there was a fault.
#[inline(never)]
fn through_aperture(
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
        local_outlined(wave, op, context, transfer, offset, inside);
    } else if scratch::access(wave, op, context, transfer, Some(op.src[0]), offset, inside)
        == Flow::Leave
    {
        return None;
    }
    Some(lanes & !inside)
}

#[cold]
fn stray(address: u64, transfer: &Transfer, read_only: bool) -> FaultKind {
    memory_fault(address, transfer.bytes.into(), transfer.access(), read_only)
}

pub(crate) fn memory_fault(address: u64, size: u32, access: Access, read_only: bool) -> FaultKind {
    match address as i64 >> 47 {
        -1..=1 => FaultKind::Memory { address, size, access, read_only },
        _ => FaultKind::Aperture { address },
    }
}

/// An LDS access at `src[0]` plus `offset`.
#[inline(always)]
fn local(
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
    let span = Span::local(
        context.lds,
        wave.vector(op.src[0]),
        offset,
        lanes,
        transfer.bytes,
        context.offsets,
    );
    let strays = lanes & !span.lanes();
    if strays != 0 {
        if context.scene.checks {
            check::lds::overrun(wave, op, &mut context.scene, transfer, strays, offset, size);
        }
        transfer.deliver_zeros(wave, strays);
        if span.lanes() == 0 {
            return;
        }
    }
    if context.scene.checks {
        check::lds::access(wave, op, &mut context.scene, transfer, &span);
    }
    span.perform(wave, transfer);
    if transfer.polls() {
        polled(wave, op, transfer, &span, Polled::Lds);
    }
}

#[inline(never)]
fn local_outlined(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    offset: u32,
    lanes: u64,
) {
    local(wave, op, context, transfer, offset, lanes);
}

#[inline(never)]
fn polled(wave: &mut Wave, op: &Op, transfer: &Transfer, span: &Span<'_>, memory: Polled) {
    let result = wave.vector(transfer.dst);
    let value =
        Lanes(span.lanes()).fold(0, |sum: u64, lane| sum.rotate_left(7) ^ u64::from(result[lane]));
    let address = span.address(first_lane(span.lanes()));
    spin::polled(wave, Poll { pc: op.pc, address, value, memory });
}
