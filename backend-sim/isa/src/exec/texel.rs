//! Buffer loads and stores that convert from or to the buffer's data format.

use super::buffer;
use super::buffer::Descriptor;
use crate::arch::Family;
use crate::base::float::{F16, F32};
use crate::base::lane::Lane;
use crate::base::report::FaultKind;
use crate::base::vector::{Lanes, first_lane};
use crate::base::written::low_bits;
use crate::instruction::operands::Addressing;
use crate::instruction::transfer::{Action, Part, Transfer};
use crate::state::context::{Context, Flow};
use crate::state::op::{Handlers, Op, detail};
use crate::state::wave::Wave;

/// The width of each component, from the lowest bits up, by data format.
const LAYOUTS: [&[u32]; 15] = [
    &[],
    &[8],
    &[16],
    &[8, 8],
    &[32],
    &[16, 16],
    &[11, 11, 10],
    &[10, 11, 11],
    &[2, 10, 10, 10],
    &[10, 10, 10, 2],
    &[8, 8, 8, 8],
    &[32, 32],
    &[16, 16, 16, 16],
    &[32, 32, 32],
    &[32, 32, 32, 32],
];

/// For each data format, a bit for each number format that it comes in. RDNA numbers the pairs in order.
const GFX10_FORMATS: [u8; 15] =
    [1, 0x3F, 0xBF, 0x3F, 0xB0, 0xBF, 0xBF, 0xBF, 0x3F, 0x3F, 0x3F, 0xB0, 0xBF, 0xB0, 0xB0];
const GFX11_FORMATS: [u8; 15] =
    [1, 0x3F, 0xBF, 0x3F, 0xB0, 0xBF, 0x80, 0x80, 0x33, 0x3F, 0x3F, 0xB0, 0xBF, 0xB0, 0xB0];

/// The components' widths and their kind of number.
fn look_up(family: Family, format: u32) -> Option<(&'static [u32], Number)> {
    let nth = |formats: [u8; 15]| {
        let mut pairs = (0..).zip(formats).flat_map(|(layout, numbers)| {
            Lanes(numbers.into()).map(move |number| (layout, number as u32))
        });
        pairs.nth(format as usize)
    };
    let (layout, number) = match family {
        Family::Gfx9 => (format as usize >> 3, format & 7),
        Family::Gfx10 => nth(GFX10_FORMATS)?,
        Family::Gfx11 | Family::Gfx12 => nth(GFX11_FORMATS)?,
    };
    Some((LAYOUTS.get(layout)?, Number::from_field(number)?))
}

#[derive(Clone, Copy, PartialEq)]
enum Number {
    Normalised { signed: bool },
    Scaled { signed: bool },
    Integer { signed: bool },
    Float,
}

impl Number {
    fn from_field(field: u32) -> Option<Self> {
        let signed = field & 1 != 0;
        match field {
            0 | 1 => Some(Self::Normalised { signed }),
            2 | 3 => Some(Self::Scaled { signed }),
            4 | 5 => Some(Self::Integer { signed }),
            7 => Some(Self::Float),
            _ => None,
        }
    }

    /// The least and greatest integers in `width` bits.
    fn range(signed: bool, width: u32) -> (f64, f64) {
        let top = low_bits((width - u32::from(signed)).into()) as f64;
        (if signed { -top - 1.0 } else { 0.0 }, top)
    }

    /// A register's value for a stored component.
    fn expand(self, bits: u32, width: u32) -> u32 {
        let integer = |signed| match signed {
            true => i64::from((bits << (32 - width)) as i32 >> (32 - width)),
            false => i64::from(bits),
        };
        let value = match self {
            Self::Integer { signed } => return integer(signed) as u32,
            Self::Float if width == 32 => return bits,
            // The 10 and 11-bit floats are halves with no sign and a shorter mantissa.
            Self::Float => F16.decode(u64::from(bits) << 15u32.saturating_sub(width)),
            Self::Scaled { signed } => integer(signed) as f64,
            Self::Normalised { signed } => {
                (integer(signed) as f64 / Self::range(signed, width).1).max(-1.0)
            }
        };
        F32.encode(value) as u32
    }

    /// A stored component for a register's value.
    fn compress(self, register: u32, width: u32) -> u32 {
        let value = f64::from(f32::from_bits(register));
        let fit = |value: f64, signed| {
            let (low, high) = Self::range(signed, width);
            value.clamp(low, high) as i64 as u32
        };
        let bits = match self {
            Self::Integer { signed: true } => fit((register as i32).into(), true),
            Self::Integer { signed: false } => fit(register.into(), false),
            Self::Float if width == 32 => register,
            Self::Float if width == 16 => F16.encode(value) as u32,
            Self::Float => F16.encode(value.max(0.0)) as u32 >> 15u32.saturating_sub(width),
            Self::Scaled { signed } => fit(value.trunc(), signed),
            Self::Normalised { signed } => {
                fit((value.max(-1.0) * Self::range(signed, width).1).round_ties_even(), signed)
            }
        };
        bits & low_bits(width.into()) as u32
    }

    fn to_half(self, value: u32) -> u32 {
        match self {
            Self::Integer { .. } => value & 0xFFFF,
            _ => F16.encode(F32.decode(value.into())) as u32,
        }
    }

    fn widen_half(self, half: u32) -> u32 {
        match self {
            Self::Integer { signed: true } => half as i16 as u32,
            Self::Integer { signed: false } => half & 0xFFFF,
            _ => F32.encode(F16.decode(half.into())) as u32,
        }
    }
}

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
    let Some((widths, number)) = look_up(arch.family, format) else {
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
    let position = |component: usize| widths[..component].iter().sum::<u32>();
    let (bytes, raw) = ((position(widths.len()) / 8) as u8, op.src[2]);
    let moved = |action| Transfer { action, bytes, dst: raw, data: raw, ..*transfer };

    if transfer.writes_memory() {
        for lane in Lanes(wave.exec()) {
            let mut element = 0u128;
            for (component, &width) in widths.iter().enumerate() {
                let (register, bit) = match component < components {
                    true => home(component),
                    false if arch.stores_repeat_first_component => home(0),
                    false => break,
                };
                let value = wave.vector(transfer.data + register)[lane];
                let value =
                    if part == Part::Whole { value } else { number.widen_half(value >> bit) };
                element |= u128::from(number.compress(value, width)) << position(component);
            }
            (0..4).for_each(|word| {
                wave.vector_mut(raw + word)[lane] = (element >> (32 * word)) as u32
            });
        }
        wave.checks.taint.clear(raw, 4, !0);
        return match bytes {
            0 => Flow::Next,
            _ => buffer::through(wave, op, context, &moved(Action::Store { part: Part::Whole }), 0),
        };
    }

    let load = moved(Action::Load { signed: false, part: Part::Whole });
    if bytes != 0 && buffer::through(wave, op, context, &load, 0) == Flow::Leave {
        return Flow::Leave;
    }
    let one = if matches!(number, Number::Integer { .. }) { 1 } else { 1f32.bits() as u32 };
    for lane in Lanes(wave.exec()) {
        let element = (0..4)
            .map(|word| u128::from(wave.vector(raw + word)[lane]) << (32 * word))
            .sum::<u128>();
        for component in 0..components {
            let value = match selects as usize >> (3 * component) & 7 {
                select @ 4.. if select - 4 < widths.len() => {
                    let width = widths[select - 4];
                    let bits =
                        (element >> position(select - 4)) as u32 & low_bits(width.into()) as u32;
                    number.expand(bits, width)
                }
                1 | 7 => one,
                _ => 0,
            };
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
