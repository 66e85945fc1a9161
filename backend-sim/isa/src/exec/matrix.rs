//! CDNA's matrix multiply-add: `D = A × B + C`, for one or more blocks spread over a wave.
//!
//! These instructions ignore `EXEC`.

use super::lanes::LaneReader;
use crate::base::float::{BF8, E4M3, E5M2, FP8, Format, half_to_single};
use crate::base::lane::Lane;
use crate::base::vector::{Vector, each_lane};
use crate::instruction::matrix::{Element, Product, Shape};
use crate::instruction::registers::Register;
use crate::state::op::{Handlers, Op, detail, hot};
use crate::state::wave::Wave;

impl Element {
    /// The `item`th element of every lane, as the low and high words of the accumulator's type.
    #[inline(always)]
    fn read(self, wave: &Wave, first: Register, item: usize) -> (Vector, Vector) {
        let bit = item * self.bits();
        let register = first + (bit / 32) as u16;
        let words = wave.vector(register);
        let raw = |lane: usize| words[lane] >> (bit % 32);
        let low = match self {
            Self::F64 => return (*words, *wave.vector(register + 1)),
            Self::F32 | Self::I32 => *words,
            Self::Xf32 => Vector::from_fn(|lane| raw(lane) & !0x1FFF),
            Self::F16 => Vector::from_fn(|lane| half_to_single(raw(lane).into()).to_bits()),
            Self::Bf16 => Vector::from_fn(|lane| raw(lane) << 16),
            Self::I8 | Self::Iu8 | Self::Iu4 => Vector::from_fn(|lane| raw(lane) as i8 as u32),
            Self::Fp8 => widen_bytes(FP8, words, bit % 32),
            Self::Bf8 => widen_bytes(BF8, words, bit % 32),
            Self::E4m3 => widen_bytes(E4M3, words, bit % 32),
            Self::E5m2 => widen_bytes(E5M2, words, bit % 32),
        };
        (low, Vector::ZERO)
    }
}

/// The smallest normal half-precision value.
const SMALLEST_HALF: f32 = 1.0 / (1 << 14) as f32;

/// Turns single-precision values of less magnitude than `limit` into zeros.
#[inline(always)]
fn flush_below(values: &mut Vector, limit: f32) {
    each_lane!(l => values[l] &= if values[l] << 1 < limit.to_bits() << 1 { 1 << 31 } else { !0 });
}

#[inline(never)]
fn widen_bytes(format: Format, words: &Vector, shift: usize) -> Vector {
    Vector::from_fn(|lane| (format.decode((words[lane] >> shift).into()) as f32).to_bits())
}

trait Accumulator: Lane + Default {
    fn add_product(self, a: Self, b: Self) -> Self;
    /// One NaN for every host.
    fn settled(self) -> Self;
}

macro_rules! accumulators {
    ($($T:ty: |$sum:ident, $a:ident, $b:ident| $step:expr, $nan:expr;)*) => {$(
        impl Accumulator for $T {
            #[inline(always)]
            fn add_product(self, $a: Self, $b: Self) -> Self { let $sum = self; $step }
            #[inline(always)]
            fn settled(self) -> Self { if self.nan() { Self::of($nan) } else { self } }
        }
    )*};
}

accumulators! {
    f32: |sum, a, b| a.mul_add(b, sum), 0x7FC << 20;
    f64: |sum, a, b| a.mul_add(b, sum), 0x7FF8 << 48;
    i32: |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)), 0;
}

/// Reads A and B into rows of `SIZE`, one for each block and each step along the depth.
#[inline(always)]
fn unpack<T: Accumulator, const SIZE: usize>(
    wave: &Wave,
    op: &Op,
    product: &Product,
    operands: &mut [[T; SIZE]],
) {
    let shape = product.shape;
    let (run, half) = (shape.run(), operands.len() / 2);
    let shared = ((1 << product.broadcast) - 1) & (shape.blocks - 1);
    for (operand, element) in [shape.a, shape.b].into_iter().enumerate() {
        let (sign, sparse) =
            (u64::from(product.negate[operand]) << 63, shape.sparse && operand == 0);
        for item in 0..if sparse { run / 2 } else { run } {
            let (mut low, high) = element.read(wave, op.src[operand], item);
            if product.flushes {
                flush_below(
                    &mut low,
                    if element == Element::F16 { SMALLEST_HALF } else { f32::MIN_POSITIVE },
                );
            }
            let mut values = [T::default(); 64];
            each_lane!(lane => values[lane] = T::of((u64::from(low[lane]) | u64::from(high[lane]) << 32) ^ sign));
            let value = |lane: usize| values[lane % 64];
            for group in 0..64 / SIZE {
                let (block, part) =
                    (group & (shape.blocks - 1), group >> shape.blocks.trailing_zeros());
                let step =
                    if operand == 0 { part * run + item } else { shape.step_of_b(part, item) };
                let rows = &mut operands[operand * half + block * shape.depth + step - item..];
                let from = match (operand, product.pattern, group * SIZE) {
                    (0, ..) => (group & !shared | product.chosen & shared) * SIZE,
                    (_, 0, lane) => lane,
                    // The pattern moves quarters of the wave, which may be less than a row.
                    _ => {
                        rows[item] = std::array::from_fn(|column| {
                            value(product.b_lane(group * SIZE + column))
                        });
                        continue;
                    }
                };
                if sparse {
                    product.scatter(wave.vector(op.src[2]), item, from, rows, value);
                } else {
                    rows[item] = values.as_chunks().0[from / SIZE % (64 / SIZE)];
                }
            }
        }
    }
}

impl Product {
    /// The lane that supplies `lane`'s share of B.
    fn b_lane(&self, lane: usize) -> usize {
        match self.pattern {
            0 => lane,
            1 => lane % 32,
            2 => lane % 32 + 32,
            3 => (lane + 16) % 64,
            quarter => lane % 16 + 16 * (quarter as usize % 4),
        }
    }

    /// Puts the `item`th kept element of each lane from `first` where its index says.
    #[inline(never)]
    fn scatter<T, const SIZE: usize>(
        &self,
        indices: &Vector,
        item: usize,
        first: usize,
        rows: &mut [[T; SIZE]],
        value: impl Fn(usize) -> T,
    ) {
        let set = if self.broadcast & 3 == 0 { self.chosen * self.shape.run() % 32 } else { 0 };
        for (column, lane) in (first..first + SIZE).enumerate() {
            let position = indices[lane] as usize >> (set + 2 * item) & 3;
            rows[item / 2 * 4 + position][column] = value(lane);
        }
    }
}

#[inline(always)]
fn multiply<T: Accumulator, const SIZE: usize>(wave: &mut Wave, op: &Op) {
    let product = detail!(op, Product);
    let shape = product.shape;
    let rows = 2 * shape.blocks * shape.depth;
    let (mut few, mut many);
    let operands = if rows * SIZE <= 512 {
        few = [T::default(); 512];
        &mut few.as_chunks_mut::<SIZE>().0[..rows]
    } else {
        many = vec![[T::default(); SIZE]; rows];
        &mut many[..]
    };
    unpack(wave, op, product, operands);
    let (a, b) = operands.split_at(operands.len() / 2);
    let words = 1 + u16::from(T::WIDE);
    let items = shape.registers()[2] / words;
    let (c, sign) =
        (if shape.sparse { op.dst } else { op.src[2] }, u64::from(product.negate[2]) << 63);
    // C and D may overlap, so go in the direction that reads each register before writing it.
    for step in 0..items {
        let item = if op.dst > c { items - 1 - step } else { step };
        let addend =
            LaneReader::of::<T>(wave, if product.uniform_c { c } else { c + item * words });
        let mut sums = [T::default(); 64];
        each_lane!(lane => sums[lane] = T::of(addend.get::<T>(lane).bits() ^ sign));
        for (group, out) in sums.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
            let (block, row) = shape.row(item.into(), group);
            let mut row_sums = *out;
            let steps = block * shape.depth..(block + 1) * shape.depth;
            let (a, b) = (&a[steps.clone()], &b[steps]);
            each_lane!(step in a.len() => {
                // Otherwise the optimiser vectorises along the depth, which takes gathers.
                let (a, b) = (a[step][row % SIZE], std::hint::black_box(&b[step]));
                each_lane!(column in SIZE => row_sums[column] = row_sums[column].add_product(a, b[column]))
            });
            *out = row_sums;
        }
        for word in 0..words {
            *wave.vector_mut(op.dst + item * words + word) =
                Vector::from_fn(|lane| (sums[lane].settled().bits() >> (32 * word)) as u32);
        }
        if product.flushes {
            flush_below(wave.vector_mut(op.dst + item), f32::MIN_POSITIVE);
        }
    }
}

pub(crate) fn multiplier(shape: Shape) -> Handlers {
    macro_rules! sized {
        ($T:ty: $($size:literal),*) => {
            match shape.size {
                $($size => hot!(64 |wave, op| multiply::<$T, $size>(wave, op)),)*
                _ => hot!(64 |wave, op| multiply::<$T, 16>(wave, op)),
            }
        };
    }
    match shape.a {
        Element::F64 => sized!(f64: 4),
        Element::I8 => sized!(i32: 4, 32),
        _ => sized!(f32: 4, 32),
    }
}
