//! What each read-modify-write computes.

use crate::base::float::{BF16, F16, F32, F64, Format};
use crate::base::lane::Lane;
use crate::base::maths::{flush, max64, min64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atomic {
    Swap,
    CompareSwap,
    Add,
    Subtract,
    SubtractFrom,
    /// Stops at zero.
    SaturatingSubtract,
    /// Does nothing if the result would be negative.
    ConditionalSubtract,
    SignedMin,
    Min,
    SignedMax,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    MaskOr,
    Wrap,
    /// Swaps each word whose new value has its top bit set, and clears that bit.
    SwapMarked,
    FloatCompareSwap,
    FloatAdd,
    /// In single precision, with denormals flushed to zero.
    FlushingFloatAdd,
    FloatMin,
    FloatMax,
    HalfAdd,
    BrainAdd,
}

impl Atomic {
    pub(crate) fn has_second_operand(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FloatCompareSwap | Self::MaskOr | Self::Wrap)
    }

    /// Whether it is the kind that locks and flags are made of, rather than arithmetic.
    pub(crate) fn exchanges(self) -> bool {
        matches!(self, Self::Swap | Self::CompareSwap | Self::FloatCompareSwap)
    }

    /// The new value, of which only the operand's width counts. A comparison is with `second`.
    #[inline]
    pub(crate) fn apply(self, wide: bool, old: u64, data: u64, second: u64) -> u64 {
        let signed = |value: u64| if wide { value as i64 } else { i64::from(value as i32) };
        let format = if wide { F64 } else { F32 };
        let choose = |condition, value| if condition { value } else { old };
        let floats = |op: fn(f64, f64) -> f64| combine(format, old, data, op);
        let halves = |format| {
            let half = |shift: u32| combine(format, old >> shift, data >> shift, |a, b| a + b);
            half(0) | half(16) << 16
        };
        match self {
            Self::Swap => data,
            Self::CompareSwap => choose(old == second, data),
            Self::Add => old.wrapping_add(data),
            Self::Subtract => old.wrapping_sub(data),
            Self::SubtractFrom => data.wrapping_sub(old),
            Self::SaturatingSubtract => old.saturating_sub(data),
            Self::ConditionalSubtract => old.checked_sub(data).unwrap_or(old),
            Self::SignedMin => choose(signed(data) < signed(old), data),
            Self::Min => old.min(data),
            Self::SignedMax => choose(signed(data) > signed(old), data),
            Self::Max => old.max(data),
            Self::And => old & data,
            Self::Or => old | data,
            Self::Xor => old ^ data,
            Self::Increment if old >= data => 0,
            Self::Increment => old + 1,
            Self::Decrement if old == 0 || old > data => data,
            Self::Decrement => old - 1,
            Self::MaskOr => old & !data | second,
            Self::Wrap => old.checked_sub(data).unwrap_or(old.wrapping_add(second)),
            Self::SwapMarked => {
                const MARKS: u64 = 1 << 63 | 1 << 31;
                let taken = ((data & MARKS) >> 31) * 0xFFFF_FFFF;
                old & !taken | data & taken & !MARKS
            }
            Self::FloatCompareSwap => choose(format.decode(old) == format.decode(second), data),
            Self::FloatAdd if !wide && !(f32::of(old) + f32::of(data)).is_nan() => {
                (f32::of(old) + f32::of(data)).bits()
            }
            Self::FloatAdd => floats(|a, b| a + b),
            Self::FlushingFloatAdd => {
                let flushed = |bits| flush(f32::of(bits)).bits();
                flushed(combine(F32, flushed(old), flushed(data), |a, b| a + b))
            }
            Self::FloatMin => floats(min64),
            Self::FloatMax => floats(max64),
            Self::HalfAdd => halves(F16),
            Self::BrainAdd => halves(BF16),
        }
    }
}

fn combine(format: Format, a: u64, b: u64, op: fn(f64, f64) -> f64) -> u64 {
    match op(format.decode(a), format.decode(b)) {
        result if result.is_nan() => format.infinity() | format.quiet_bit(),
        result => format.encode(result),
    }
}
