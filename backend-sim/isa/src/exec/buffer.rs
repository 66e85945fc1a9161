//! Buffer instructions: a descriptor in scalar registers gives the base, the layout and the range.
//!
//! In their ops `scalar[0]` is the descriptor, `scalar[1]` the scalar offset, `src[0]` the first
//! address register and `src[1]` a temporary. The immediate is an [`Addressing`].

use super::access::Pointer;
use super::{access, scratch};
use crate::arch::Family;
use crate::base::memory::SCRATCH_BASE;
use crate::base::report::{FindingKind, Level};
use crate::base::simd::Simd;
use crate::base::vector::{Vector, Words, first_lane};
use crate::instruction::operands::Addressing;
use crate::instruction::transfer::{Action, Transfer};
use crate::records::log::Details;
use crate::state::context::{Context, Flow};
use crate::state::op::{Handlers, Op, detail, hot};
use crate::state::wave::Wave;

/// What keeps an access within a buffer.
#[derive(Clone, Copy)]
enum RangeCheck {
    /// Its bytes lie below the number of records.
    Bytes,
    /// Its index lies below the number of records.
    Index,
    /// Also, its bytes lie within the stride.
    IndexAndOffset,
    /// The buffer has any records at all.
    NotEmpty,
}

#[derive(Clone, Copy)]
pub(crate) struct Descriptor(pub(crate) [u32; 4]);

impl Descriptor {
    #[inline(always)]
    pub(crate) fn read(wave: &Wave, register: u8) -> Self {
        let s = &wave.s[register as usize..];
        Self([s[0], s[1], s[2], s[3]])
    }

    pub(crate) fn base(self) -> u64 {
        u64::from(self.0[0]) | u64::from(self.0[1] & 0xFFFF) << 32
    }

    pub(crate) fn stride(self) -> u32 {
        self.0[1] >> 16 & 0x3FFF
    }

    pub(crate) fn records(self) -> u32 {
        self.0[2]
    }

    /// The size of the elements that lanes interleave, if they do.
    fn swizzle(self, family: Family) -> Option<u32> {
        match (family, self.0[1] >> 30) {
            (Family::Gfx9 | Family::Gfx10, field) => (field >= 2).then_some(4),
            (_, field) => (field != 0).then_some(2 << field),
        }
    }

    fn range_check(self, family: Family, addressing: Addressing) -> RangeCheck {
        let has_stride = self.stride() != 0;
        match (family, self.0[3] >> 28 & 3) {
            (Family::Gfx9, _) if has_stride && (addressing.has_index() || self.adds_lane()) => {
                RangeCheck::Index
            }
            (Family::Gfx9, _) => RangeCheck::Bytes,
            (_, 0) => RangeCheck::IndexAndOffset,
            (_, 1) => RangeCheck::Index,
            (_, 2) => RangeCheck::NotEmpty,
            _ if has_stride && self.swizzle(family).is_some() => RangeCheck::IndexAndOffset,
            _ => RangeCheck::Bytes,
        }
    }

    fn adds_lane(self) -> bool {
        self.0[3] >> 23 & 1 != 0
    }
}

pub(crate) const ACCESS: Handlers = hot!(|wave, op, context| {
    let transfer = detail!(op, Transfer);
    let (descriptor, addressing) =
        (Descriptor::read(wave, op.scalar[0].register), Addressing(op.immediate));
    let into_scratch = descriptor.base().wrapping_sub(SCRATCH_BASE);
    if into_scratch >> 32 != 0 {
        return V::outlined(
            #[inline(always)]
            || through::<N, V>(wave, op, context, transfer, 0),
        );
    }
    // The base and the scalar offset count bytes of the whole wave.
    let frame =
        (into_scratch as u32).wrapping_add(op.scalar[1].word(wave)) >> wave.lane_count().ilog2();
    let register = addressing.has_offset().then_some(op.src[0] + addressing.has_index() as u16);
    scratch::access(
        wave,
        op,
        context,
        transfer,
        register,
        frame.wrapping_add(addressing.offset()),
        wave.exec(),
    )
});

/// Accesses global memory, `extra` bytes on from where the instruction points. Lanes out of the
/// descriptor's range load 0 and store nothing.
#[inline(always)]
pub(crate) fn through<const N: usize, V: Simd>(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    extra: u32,
) -> Flow {
    let (descriptor, addressing) =
        (Descriptor::read(wave, op.scalar[0].register), Addressing(op.immediate));
    let (scalar_offset, stride, exec) = (op.scalar[1].word(wave), descriptor.stride(), wave.exec());
    let part = |used: bool, register| if used { *wave.vector(register) } else { Vector::ZERO };
    let indices = part(addressing.has_index(), op.src[0]);
    let own = part(addressing.has_offset(), op.src[0] + u16::from(addressing.has_index()));
    let lane_step = u32::from(descriptor.adds_lane());
    let index = |lane: usize| indices[lane].wrapping_add(lane as u32 * lane_step);
    let offset = |lane: usize, extra: u32| own[lane].wrapping_add(addressing.offset() + extra);

    let family = context.scene.common.target.arch.family;
    let (check, swizzle) = (descriptor.range_check(family, addressing), descriptor.swizzle(family));
    let in_range = |extra: u32, bytes: u8| {
        let within = |limit: u32| match limit.checked_sub(bytes.into()) {
            Some(last) => Words::<N>::mask_where::<V>(|lane| offset(lane, extra) <= last),
            None => 0,
        };
        let indexed = || Words::<N>::mask_where::<V>(|lane| index(lane) < descriptor.records());
        exec & match check {
            RangeCheck::Bytes => within(descriptor.records().saturating_sub(scalar_offset)),
            RangeCheck::Index => indexed(),
            RangeCheck::IndexAndOffset => indexed() & within(stride),
            RangeCheck::NotEmpty if descriptor.records() == 0 => 0,
            RangeCheck::NotEmpty => !0,
        }
    };
    // Each word has its own range check, and its own place in a swizzled buffer.
    let split = transfer.bytes > 4
        && !matches!(transfer.action, Action::Atomic { .. })
        && (swizzle.is_some() || in_range(extra, 4) != in_range(extra, transfer.bytes));
    for word in 0..if split { transfer.words() } else { 1 } {
        let transfer = if split { transfer.word(word) } else { *transfer };
        let extra = extra + 4 * u32::from(word);
        let lanes = in_range(extra, transfer.bytes);
        let straddling = if lanes == exec { 0 } else { in_range(extra, 1) & !lanes };
        *wave.vector_mut(op.src[1]) = if let Some(size) = swizzle {
            let group = 8 << (descriptor.0[3] >> 21 & 3);
            Vector::from_fn(|lane| {
                let (index, offset) = (index(lane), offset(lane, extra));
                let row = (index / group).wrapping_mul(stride).wrapping_add(offset & !(size - 1));
                row.wrapping_mul(group).wrapping_add(index % group * size + offset % size)
            })
        } else {
            Vector::from_fn(|lane| {
                index(lane).wrapping_mul(stride).wrapping_add(offset(lane, extra))
            })
        };
        let base = descriptor.base() + u64::from(scalar_offset);
        let pointer = Pointer { base, register: op.src[1], wide: false, flat: false };
        if access::global::<N, V>(wave, op, context, &transfer, pointer, lanes) == Flow::Leave {
            return Flow::Leave;
        }
        if lanes != exec {
            if context.scene.checks && matches!(transfer.action, Action::Load { .. }) {
                report_straddle(wave, op, context, straddling);
            }
            transfer.deliver_zeros(wave, exec & !lanes);
        }
    }
    Flow::Next
}

/// Padding lies wholly outside the range. These lanes lose bytes that are inside it.
#[inline(never)]
fn report_straddle(wave: &Wave, op: &Op, context: &mut Context<'_>, lanes: u64) {
    if lanes != 0 {
        let place = context.scene.place;
        context.scene.log.report(FindingKind::Straddle, Level::Warning, [op.pc; 2], || Details {
            message: "this buffer load straddles the end of its descriptor's range, so the bytes inside read as 0 too".into(),
            advice: Some("Round the descriptor's length up to a whole word, or load the last bytes one by one."),
            site: place.site_of(wave, op.pc, first_lane(lanes)),
            ..Details::default()
        });
    }
}
