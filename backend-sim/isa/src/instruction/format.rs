//! The formats of typed buffers and images.

use crate::arch::Family;
use crate::base::float::{F16, F32};
use crate::base::vector::Lanes;
use crate::base::written::low_bits;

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

/// How one element of a formatted buffer or an image is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TexelFormat {
    pub(crate) widths: &'static [u32],
    pub(crate) number: Number,
}

impl TexelFormat {
    /// Components of equal width. `None` if GPUs have no such format.
    pub fn new(components: usize, bits: u32, number: Number) -> Option<Self> {
        let fits =
            |widths: &&&[u32]| widths.len() == components && widths.iter().all(|&it| it == bits);
        let format = Self { widths: LAYOUTS.iter().find(fits)?, number };
        format.code(Family::Gfx11).map(|_| format)
    }

    /// The format that a descriptor's field names. On gfx9 its low three bits are the kind of number.
    pub(crate) fn from_code(family: Family, code: u32) -> Option<Self> {
        let nth = |formats: [u8; 15]| {
            let mut pairs = (0..).zip(formats).flat_map(|(layout, numbers)| {
                Lanes(numbers.into()).map(move |number| (layout, number as u32))
            });
            pairs.nth(code as usize)
        };
        let (layout, number) = match family {
            Family::Gfx9 => (code as usize >> 3, code & 7),
            Family::Gfx10 => nth(GFX10_FORMATS)?,
            Family::Gfx11 | Family::Gfx12 => nth(GFX11_FORMATS)?,
        };
        Some(Self { widths: LAYOUTS.get(layout)?, number: Number::from_field(number)? })
    }

    pub(crate) fn code(self, family: Family) -> Option<u32> {
        (0..128).find(|&code| Self::from_code(family, code) == Some(self))
    }

    /// The size of one element.
    pub fn bytes(self) -> u32 {
        self.position(self.widths.len()) / 8
    }

    fn position(self, component: usize) -> u32 {
        self.widths[..component].iter().sum()
    }

    /// What a register gets from an element. `select` is 0 or 1 for that number, or 4 plus a component.
    pub(crate) fn channel(self, element: u128, select: u32) -> u32 {
        match select as usize & 7 {
            select @ 4.. if select - 4 < self.widths.len() => {
                let width = self.widths[select - 4];
                let bits = (element >> self.position(select - 4)) as u32;
                self.number.expand(bits & low_bits(width.into()) as u32, width)
            }
            1 | 7 if self.number.is_integer() => 1,
            1 | 7 => 1f32.to_bits(),
            _ => 0,
        }
    }

    /// The element whose components have these registers' values.
    pub(crate) fn element(self, value: impl Fn(usize) -> u32) -> u128 {
        let each = self.widths.iter().enumerate().map(|(component, &width)| {
            u128::from(self.number.compress(value(component), width)) << self.position(component)
        });
        each.sum()
    }
}

/// What the bits of a component mean.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names are those of the instruction set")]
pub enum Number {
    Normalised { signed: bool },
    Scaled { signed: bool },
    Integer { signed: bool },
    Float,
}

impl Number {
    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::Integer { .. })
    }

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

    pub(crate) fn to_half(self, value: u32) -> u32 {
        match self {
            Self::Integer { .. } => value & 0xFFFF,
            _ => F16.encode(F32.decode(value.into())) as u32,
        }
    }

    pub(crate) fn widen_half(self, half: u32) -> u32 {
        match self {
            Self::Integer { signed: true } => half as i16 as u32,
            Self::Integer { signed: false } => half & 0xFFFF,
            _ => F32.encode(F16.decode(half.into())) as u32,
        }
    }
}
