//! Matrix fused multiply-add: `D = A × B + C`, for one or more blocks spread over a wave.
//!
//! These instructions ignore `EXEC`.

use super::lanes::Lane;
use crate::float::{BF8, BF16, F16, FP8};
use crate::op::{Handlers, Op, detail, hot};
use crate::wave::{Register, Wave};

/// The most elements that A or B has: 64 lanes of 16.
const MAX_ELEMENTS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F64,
    F32,
    /// Single precision, of which only the top 10 mantissa bits are used.
    Xf32,
    F16,
    Bf16,
    I8,
    Fp8,
    Bf8,
}

impl Element {
    pub(crate) fn name(self) -> &'static str {
        ["f64", "f32", "xf32", "f16", "bf16", "i8", "fp8", "bf8"][self as usize]
    }

    fn bits(self) -> usize {
        [64, 32, 32, 16, 16, 8, 8, 8][self as usize]
    }

    /// The `item`th element that a lane holds, as the bits of the accumulator's type.
    #[inline(always)]
    fn read(self, wave: &Wave, register: Register, lane: usize, item: usize) -> u64 {
        let bit = item * self.bits();
        let raw = wave.lane(register + (bit / 32) as u16, lane, self == Self::F64) >> (bit % 32);
        match self {
            Self::F64 | Self::F32 => raw,
            Self::Xf32 => raw & !0x1FFF,
            Self::F16 => (F16.decode(raw) as f32).bits(),
            Self::Bf16 => (raw & (2 * BF16.sign() - 1)) << 16,
            Self::I8 => i32::from(raw as i8).bits(),
            Self::Fp8 => (FP8.decode(raw) as f32).bits(),
            Self::Bf8 => (BF8.decode(raw) as f32).bits(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// The rows, and the columns, of C and D.
    pub(crate) size: usize,
    pub(crate) depth: usize,
    pub(crate) blocks: usize,
    pub(crate) a: Element,
    pub(crate) b: Element,
    /// A holds two of every four elements, and the third source says which. C is D.
    pub(crate) sparse: bool,
}

impl Shape {
    pub(crate) fn is_float(self) -> bool {
        self.a != Element::I8
    }

    /// How many consecutive elements along the depth each lane of B holds.
    fn run(self) -> usize {
        self.size * self.blocks * self.depth / 64
    }

    pub(crate) fn accumulator_words(self) -> usize {
        if self.a == Element::F64 { 2 } else { 1 }
    }

    /// The registers taken by A, B and D.
    pub(crate) fn registers(self) -> [u16; 3] {
        let b = self.run() * self.b.bits() / 32;
        let d = self.size * self.size * self.blocks / 64 * self.accumulator_words();
        [if self.sparse { b / 2 } else { b }, b, d].map(|count| count as u16)
    }

    /// The block and row of D that the `group`th run of `size` lanes holds in its `item`th element.
    #[inline(always)]
    pub(crate) fn row(self, item: usize, group: usize) -> (usize, usize) {
        match (self.a, self.size) {
            (Element::F64, 4) => (group % 4, group / 4),
            (Element::F64, _) => (0, 4 * item + group),
            (_, 4) => (group, item),
            (_, 16) => (item / 4, 4 * group + item % 4),
            _ => (item / 16, 8 * (item / 4 % 4) + 4 * group + item % 4),
        }
    }
}

/// One instruction's shape and modifiers.
pub(crate) struct Product {
    pub(crate) shape: Shape,
    /// `cbsz`: blocks share one A in groups of two to this power.
    pub(crate) broadcast: u32,
    /// `abid`: which block of each group supplies A; or which set of sparse indices applies.
    pub(crate) chosen: usize,
    /// `blgp`: how B's lanes are rearranged.
    pub(crate) pattern: u32,
    /// Whether to negate A, B and C.
    pub(crate) negate: [bool; 3],
    /// Every element of C is in the one register or pair.
    pub(crate) uniform_c: bool,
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

/// Reads A and B, each indexed by block, then depth, then row or column.
#[inline(always)]
fn unpack<T: Accumulator>(wave: &Wave, op: &Op, product: &Product, a: &mut [T], b: &mut [T]) {
    let shape = product.shape;
    let (run, size) = (shape.run(), shape.size);
    let sign = |operand: usize| u64::from(product.negate[operand]) << 63;
    for lane in 0..64 {
        let (group, column) = (lane >> size.trailing_zeros(), lane & (size - 1));
        let (block, first) =
            (group & (shape.blocks - 1), (group >> shape.blocks.trailing_zeros()) * run);
        let at = |k: usize| (block * shape.depth + first + k) * size + column;
        let b_lane = match product.pattern {
            0 => lane,
            1 => lane % 32,
            2 => lane % 32 + 32,
            3 => (lane + 16) % 64,
            quarter => lane % 16 + 16 * (quarter as usize % 4),
        };
        for k in 0..run {
            b[at(k)] = T::of(shape.b.read(wave, op.src[1], b_lane, k) ^ sign(1));
        }
        if shape.sparse {
            let set = if product.broadcast & 3 == 0 { product.chosen * run % 32 } else { 0 };
            let indices = wave.vector(op.src[2])[lane] as usize >> set;
            for item in 0..run / 2 {
                let k = item / 2 * 4 + (indices >> (2 * item) & 3);
                a[at(k)] = T::of(shape.a.read(wave, op.src[0], lane, item));
            }
        } else {
            let shared = ((1 << product.broadcast) - 1) & (shape.blocks - 1);
            let a_lane = lane & !(shared * size) | ((product.chosen & shared) * size);
            for k in 0..run {
                a[at(k)] = T::of(shape.a.read(wave, op.src[0], a_lane, k) ^ sign(0));
            }
        }
    }
}

#[inline(always)]
fn multiply<T: Accumulator, const SIZE: usize>(
    wave: &mut Wave,
    op: &Op,
    product: &Product,
    a: &[T],
    b: &[T],
) {
    let shape = product.shape;
    let words = shape.accumulator_words() as u16;
    let items = shape.registers()[2] / words;
    let c = if shape.sparse { op.dst } else { op.src[2] };
    // C and D may overlap, so go in the direction that reads each register before writing it.
    for step in 0..items {
        let item = if op.dst > c { items - 1 - step } else { step };
        let (from, to) =
            (if product.uniform_c { c } else { c + item * words }, op.dst + item * words);
        for group in 0..64 / SIZE {
            let (block, row) = shape.row(item.into(), group);
            let mut sums = [T::default(); SIZE];
            for (column, sum) in sums.iter_mut().enumerate() {
                let bits = wave.lane(from, group * SIZE + column, T::WIDE);
                *sum = T::of(bits ^ u64::from(product.negate[2]) << 63);
            }
            let depths = block * shape.depth..(block + 1) * shape.depth;
            let (a, b) =
                (&a.as_chunks::<SIZE>().0[depths.clone()], &b.as_chunks::<SIZE>().0[depths]);
            for (a, b) in a.iter().zip(b) {
                let a = a[row % SIZE];
                for (sum, &b) in sums.iter_mut().zip(b) {
                    *sum = sum.add_product(a, b);
                }
            }
            for (column, sum) in sums.into_iter().enumerate() {
                wave.set_lane(to, group * SIZE + column, T::WIDE, sum.settled().bits());
            }
        }
    }
}

#[inline(always)]
fn run<T: Accumulator>(wave: &mut Wave, op: &Op) {
    let product = detail!(op, Product);
    let count = (64 * product.shape.run()).min(MAX_ELEMENTS);
    let mut operands = vec![T::default(); 2 * count];
    let (a, b) = operands.split_at_mut(count);
    unpack(wave, op, product, a, b);
    match product.shape.size {
        4 => multiply::<T, 4>(wave, op, product, a, b),
        16 => multiply::<T, 16>(wave, op, product, a, b),
        _ => multiply::<T, 32>(wave, op, product, a, b),
    }
}

pub(crate) fn handlers(shape: Shape) -> Handlers {
    match shape.a {
        Element::F64 => hot!(|wave, op| run::<f64>(wave, op)),
        Element::I8 => hot!(|wave, op| run::<i32>(wave, op)),
        _ => hot!(|wave, op| run::<f32>(wave, op)),
    }
}
