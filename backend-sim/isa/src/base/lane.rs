//! The types of operands, and the Rust types that stand for them in one lane.

use super::float::{BF16, F16, F32, F64, Format, half_to_single, single_to_half};

/// An operand's type, which decides its width, its inline constants and the modifiers it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    None,
    B16,
    F16,
    /// Two half-precision values.
    F16x2,
    Bf16,
    Bf16x2,
    B32,
    F32,
    U64,
    I64,
    F64,
    B128,
}

impl Type {
    pub(crate) const fn words(self) -> u16 {
        match self {
            Self::None => 0,
            Self::U64 | Self::I64 | Self::F64 => 2,
            Self::B128 => 4,
            _ => 1,
        }
    }

    pub(crate) const fn is_wide(self) -> bool {
        self.words() == 2
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::B16 | Self::F16 | Self::Bf16)
    }

    pub(crate) const fn format(self) -> Option<Format> {
        match self {
            Self::F16 => Some(F16),
            Self::Bf16 => Some(BF16),
            Self::F32 => Some(F32),
            Self::F64 => Some(F64),
            _ => None,
        }
    }
}

/// A Rust type that stands for an operand.
pub(crate) trait Lane: Copy {
    const TYPE: Type;
    const WIDE: bool = Self::TYPE.is_wide();
    const FLOAT: bool = matches!(Self::TYPE, Type::F16 | Type::F32 | Type::F64);

    /// Ignores the bits above the type's own.
    fn of(bits: u64) -> Self;
    fn bits(self) -> u64;

    #[inline(always)]
    fn nan(self) -> bool {
        false
    }
}

macro_rules! lanes {
    ($($T:ty: $type:ident |$bits:tt| $of:expr, |$value:tt| $to:expr $(, $nan:expr)?;)*) => {$(
        impl Lane for $T {
            const TYPE: Type = Type::$type;
            #[inline(always)]
            fn of($bits: u64) -> Self { $of }
            #[inline(always)]
            fn bits(self) -> u64 { let $value = self; $to }
            $(#[inline(always)]
            fn nan(self) -> bool { let $value = self; $nan })?
        }
    )*};
}

/// A half-precision operand, widened. Single precision is wide enough that rounding a sum, product
/// or quotient from it gives what one rounding would.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Half(pub(crate) f32);

/// Two half-precision operands, low first.
#[derive(Clone, Copy)]
pub(crate) struct Halves(pub(crate) [f32; 2]);

/// A bfloat16 operand, widened.
#[derive(Clone, Copy)]
pub(crate) struct Brain(pub(crate) f64);

/// Two bfloat16 operands, low first.
#[derive(Clone, Copy)]
pub(crate) struct Brains(pub(crate) [f64; 2]);

/// An operand that an instruction does not have.
impl Lane for () {
    const TYPE: Type = Type::None;
    #[inline(always)]
    fn of(_: u64) {}
    #[inline(always)]
    fn bits(self) -> u64 {
        0
    }
}

lanes! {
    u16: B16 |bits| bits as u16, |value| value as u64;
    i16: B16 |bits| bits as i16, |value| value as u16 as u64;
    u32: B32 |bits| bits as u32, |value| value as u64;
    i32: B32 |bits| bits as i32, |value| value as u32 as u64;
    u64: U64 |bits| bits, |value| value;
    i64: I64 |bits| bits as i64, |value| value as u64;
    f32: F32 |bits| f32::from_bits(bits as u32), |value| value.to_bits() as u64, value.is_nan();
    f64: F64 |bits| f64::from_bits(bits), |value| value.to_bits(), value.is_nan();
    Half: F16 |bits| Half(half_to_single(bits)), |value| single_to_half(value.0), value.0.is_nan();
    Brain: Bf16 |bits| Brain(BF16.decode(bits)), |value| BF16.encode(value.0), value.0.is_nan();
    Brains: Bf16x2 |bits| Brains([BF16.decode(bits), BF16.decode(bits >> 16)]),
        |value| BF16.encode(value.0[0]) | BF16.encode(value.0[1]) << 16;
    Halves: F16x2 |bits| Halves([half_to_single(bits), half_to_single(bits >> 16)]),
        |value| single_to_half(value.0[0]) | single_to_half(value.0[1]) << 16;
}
