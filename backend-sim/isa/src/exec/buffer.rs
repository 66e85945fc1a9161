//! Buffer instructions: a descriptor in scalar registers gives the base, the layout and the range.
//!
//! In their ops `scalar[0]` is the descriptor, `scalar[1]` the scalar offset, `src[0]` the first
//! address register and `src[1]` a temporary. The immediate is an [`Addressing`].

use super::access::{self, Action, Pointer, Transfer};
use super::scratch;
use crate::context::Context;
use crate::memory::SCRATCH_BASE;
use crate::op::{Flow, Handlers, Op, detail, hot};
use crate::vector::{Vector, mask_where};
use crate::wave::Wave;

/// The bits of an instruction that shape its addresses.
#[derive(Clone, Copy)]
pub(crate) struct Addressing(pub(crate) u64);

impl Addressing {
    fn offset(self) -> u32 {
        self.0 as u32 & 0xFFF
    }

    pub(crate) fn has_offset(self) -> bool {
        self.0 & 1 << 12 != 0
    }

    pub(crate) fn has_index(self) -> bool {
        self.0 & 1 << 13 != 0
    }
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

    fn swizzles(self) -> bool {
        self.0[1] >> 31 != 0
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
        return through(wave, op, context, transfer, 0);
    }
    // The base and the scalar offset count bytes of the whole wave.
    let frame = (into_scratch as u32).wrapping_add(op.scalar[1].word(wave)) / 64;
    let register = addressing.has_offset().then_some(op.src[0] + addressing.has_index() as u16);
    scratch::access(wave, op, context, transfer, register, frame + addressing.offset(), wave.exec())
});

/// Accesses global memory, `extra` bytes on from where the instruction points. Lanes out of the
/// descriptor's range load 0 and store nothing.
#[inline(never)]
pub(crate) fn through(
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

    let structured = stride != 0 && (addressing.has_index() || descriptor.adds_lane());
    let in_range = |extra: u32, bytes: u8| {
        let limit = descriptor.records().saturating_sub(scalar_offset).checked_sub(bytes.into());
        exec & match limit {
            _ if structured => mask_where(|lane| index(lane) < descriptor.records()),
            Some(last) => mask_where(|lane| offset(lane, extra) <= last),
            None => 0,
        }
    };
    // Each word has its own range check, and its own place in a swizzled buffer.
    let split = transfer.bytes > 4
        && !matches!(transfer.action, Action::Atomic { .. })
        && (descriptor.swizzles() || in_range(extra, 4) != in_range(extra, transfer.bytes));
    for word in 0..if split { transfer.words() } else { 1 } {
        let transfer = if split { transfer.word(word) } else { *transfer };
        let extra = extra + 4 * u32::from(word);
        let lanes = in_range(extra, transfer.bytes);
        *wave.vector_mut(op.src[1]) = if descriptor.swizzles() {
            let group = 8 << (descriptor.0[3] >> 21 & 3);
            Vector::from_fn(|lane| {
                let (index, offset) = (index(lane), offset(lane, extra));
                let row = (index / group).wrapping_mul(stride).wrapping_add(offset & !3);
                row.wrapping_mul(group).wrapping_add(index % group * 4 + offset % 4)
            })
        } else {
            Vector::from_fn(|lane| {
                index(lane).wrapping_mul(stride).wrapping_add(offset(lane, extra))
            })
        };
        let base = descriptor.base() + u64::from(scalar_offset);
        let pointer = Pointer { base, register: op.src[1], wide: false, flat: false };
        if access::global_outlined(wave, op, context, &transfer, pointer, lanes) == Flow::Leave {
            return Flow::Leave;
        }
        if lanes != exec {
            transfer.deliver_zeros(wave, exec & !lanes);
        }
    }
    Flow::Next
}
