//! Buffer loads and stores that convert from or to the buffer's data format.

use super::buffer;
use super::buffer::Descriptor;
use crate::arch::Family;
use crate::base::report::FaultKind;
use crate::base::simd::Portable;
use crate::base::vector::{Lanes, first_lane};
use crate::instruction::format::TexelFormat;
use crate::instruction::operands::Addressing;
use crate::instruction::registers::Register;
use crate::instruction::transfer::{Action, Part, Transfer};
use crate::state::context::{Context, Flow};
use crate::state::op::{Handlers, Op, detail};
use crate::state::wave::Wave;

/// The transfer's `bytes` counts components, and its `part` says whether they are packed halves.
/// `src[2]` is the first of four temporaries for the stored bytes.
pub(crate) const ACCESS: Handlers = Handlers::plain(access);

fn access(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
    let transfer = detail!(op, Transfer);
    let flags = Descriptor::read(wave, op.scalar[0].register).0[3];
    let arch = context.scene.common.target.arch;
    let (format, selects) = match Addressing(op.immediate).format() {
        Some(format) => (format, 0o7654),
        None => (
            flags >> 12
                & if matches!(arch.family, Family::Gfx9 | Family::Gfx10) { 127 } else { 63 },
            flags,
        ),
    };
    let Some(format @ TexelFormat { number, .. }) = TexelFormat::from_code(arch.family, format)
    else {
        let what = format!("buffer format {format}");
        return context.scene.raise(
            wave,
            op.pc,
            first_lane(wave.exec()),
            FaultKind::Unsupported { what },
        );
    };
    let (Action::Load { part, .. } | Action::Store { part }) = transfer.action else {
        return Flow::Next;
    };
    let components = usize::from(transfer.bytes);
    // The register and bit at which each component lives.
    let home = |component: usize| match part {
        Part::Whole => (component as u16, 0),
        Part::Low | Part::LowAlone => (component as u16 / 2, 16 * (component % 2)),
        Part::High | Part::HighAlone => (0, 16),
    };
    let (bytes, raw) = (format.bytes() as u8, op.src[2]);
    let moved = |action| Transfer { action, bytes, dst: raw, data: raw, ..*transfer };

    if transfer.writes_memory() {
        for lane in Lanes(wave.exec()) {
            let element = format.element(|component| {
                let (register, bit) = match component < components {
                    true => home(component),
                    false if arch.stores_repeat_first_component => home(0),
                    false => return 0,
                };
                let value = wave.vector(transfer.data + register)[lane];
                if part == Part::Whole { value } else { number.widen_half(value >> bit) }
            });
            set_element(wave, raw, lane, element);
        }
        wave.checks.taint.clear(raw, 4, !0);
        return match bytes {
            0 => Flow::Next,
            _ => buffer::through::<64, Portable>(
                wave,
                op,
                context,
                &moved(Action::Store { part: Part::Whole }),
                0,
            ),
        };
    }

    let load = moved(Action::Load { signed: false, part: Part::Whole });
    if bytes != 0 && buffer::through::<64, Portable>(wave, op, context, &load, 0) == Flow::Leave {
        return Flow::Leave;
    }
    for lane in Lanes(wave.exec()) {
        let element = element(wave, raw, lane);
        for component in 0..components {
            let value = format.channel(element, selects >> (3 * component));
            let (register, bit) = home(component);
            let slot = &mut wave.vector_mut(transfer.dst + register)[lane];
            *slot = if part == Part::Whole {
                value
            } else if !part.merges() && component % 2 == 0 {
                number.to_half(value) << bit
            } else {
                *slot & !(0xFFFF << bit) | number.to_half(value) << bit
            };
        }
    }
    Flow::Next
}

/// A lane's stored bytes, from the four temporaries at `raw`.
pub(super) fn element(wave: &Wave, raw: Register, lane: usize) -> u128 {
    (0..4).map(|word| u128::from(wave.vector(raw + word)[lane]) << (32 * word)).sum()
}

pub(super) fn set_element(wave: &mut Wave, raw: Register, lane: usize, element: u128) {
    (0..4).for_each(|word| wave.vector_mut(raw + word)[lane] = (element >> (32 * word)) as u32);
}
