//! RDNA's matrix multiply-add, `D = A × B + C`, on 16 rows and columns. It ignores `EXEC`.

use crate::base::float::{BF16, E4M3, E5M2, half_to_single, single_to_half};
use crate::base::vector::{Vector, each_lane};
use crate::instruction::matrix::{Element, WaveProduct};
use crate::state::op::{Handlers, Op, detail, hot};
use crate::state::wave::Wave;

/// The greatest depth of any shape.
const DEEPEST: usize = 64;

/// By step along the depth, a value for each row of A or each column of B.
type Panel = [[f32; 16]; DEEPEST];

/// One element of A or B. Integers are small enough that single precision sums them exactly.
#[inline(always)]
fn element(product: &WaveProduct, operand: usize, word: u32, item: usize) -> f32 {
    let kind = [product.layout.shape.a, product.layout.shape.b][operand];
    let (bits, negate) = (kind.bits(), product.negate[operand]);
    let top = word << (32 - bits - item * bits % 32);
    let value = match kind {
        Element::Iu8 | Element::Iu4 if negate[0] => return (top as i32 >> (32 - bits)) as f32,
        Element::Iu8 | Element::Iu4 => return (top >> (32 - bits)) as f32,
        Element::F16 => half_to_single((top >> 16).into()),
        Element::Bf16 => f32::from_bits(top & !0xFFFF),
        Element::E5m2 => E5M2.decode((top >> 24).into()) as f32,
        _ => E4M3.decode((top >> 24).into()) as f32,
    };
    if negate[item % 2] { -value } else { value }
}

/// Reads A or B as the given row of 16 lanes sees it.
#[inline(always)]
fn unpack(
    wave: &Wave,
    op: &Op,
    product: &WaveProduct,
    operand: usize,
    seen_from: usize,
    panel: &mut Panel,
) {
    let layout = product.layout;
    let (run, bits) = (layout.run(operand), layout.shape.a.bits());
    let sparse = layout.shape.sparse && operand == 0;
    for part in 0..layout.shape.depth / run {
        let first = 16 * if layout.replicated { seen_from } else { layout.group_of(operand, part) };
        let steps = &mut panel[part * run..][..run];
        if sparse {
            steps.fill([0.0; 16]);
        }
        for item in 0..if sparse { run / 2 } else { run } {
            let words = &wave.vector(op.src[operand] + (item * bits / 32) as u16).0[first..][..16];
            let values: [f32; 16] =
                std::array::from_fn(|index| element(product, operand, words[index], item));
            if !sparse {
                steps[item] = values;
                continue;
            }
            for (index, value) in values.into_iter().enumerate() {
                let positions =
                    wave.vector(op.src[2])[first + index] >> (product.index_set * run % 32);
                steps[item / 2 * 4 + (positions >> (2 * item) & 3) as usize][index] = value;
            }
        }
    }
}

/// Adds a sum of products to the bits of one element of C.
#[inline(always)]
fn accumulate(product: &WaveProduct, addend: u32, sum: f32) -> u32 {
    let addend = match product.layout.shape.result {
        Element::I32 if product.clamp => return (addend as i32).saturating_add(sum as i32) as u32,
        Element::I32 => return addend.wrapping_add(sum as i32 as u32),
        Element::F16 => half_to_single(addend.into()),
        Element::Bf16 => f32::from_bits(addend << 16),
        _ => f32::from_bits(addend),
    };
    let [negate, absolute] = product.negate[2];
    let addend = if absolute { addend.abs() } else { addend };
    let sum = sum + if negate { -addend } else { addend };
    // One NaN for every host.
    let sum = if sum.is_nan() { f32::from_bits(0x7FC << 20) } else { sum };
    match product.layout.shape.result {
        Element::F16 => single_to_half(sum) as u32,
        Element::Bf16 => BF16.encode(sum.into()) as u32,
        _ => sum.to_bits(),
    }
}

pub(crate) const WAVE_MULTIPLY: Handlers = hot!(
    64 | wave,
    op | {
        let product = &**detail!(op, WaveProduct);
        let layout = product.layout;
        let (depth, narrow) = (layout.shape.depth, layout.shape.result.bits() == 16);
        let c = if layout.shape.sparse { op.dst } else { op.src[2] };
        let (mut a, mut b) = ([[0.0; 16]; DEEPEST], [[0.0; 16]; DEEPEST]);
        // Nothing is written until everything is read, since D may overlap the sources.
        let mut out = [Vector::ZERO; 8];
        let out = &mut out[..layout.registers()[2].into()];
        (op.dst..).zip(&mut *out).for_each(|(register, out)| *out = *wave.vector(register));
        for group in 0..layout.groups {
            if group == 0 || layout.replicated {
                unpack(wave, op, product, 0, group, &mut a);
                unpack(wave, op, product, 1, group, &mut b);
            }
            for item in 0..layout.results_per_lane() {
                let row = layout.row(item, group);
                let mut sums = [0f32; 16];
                for (a, b) in a.iter().zip(&b).take(depth) {
                    each_lane!(column in 16 => sums[column] = a[row].mul_add(b[column], sums[column]));
                }
                let (register, shift) = match (narrow, layout.replicated) {
                    (false, _) => (item, 0),
                    (true, true) => (item, 16 * usize::from(product.high_half)),
                    (true, false) => (item / 2, 16 * (item % 2)),
                };
                let kept = if narrow { !(0xFFFF << shift) } else { 0 };
                for (lane, sum) in (16 * group..).zip(sums) {
                    let addend = if product.uniform_c {
                        wave.vector(c)[lane]
                    } else {
                        wave.vector(c + register as u16)[lane] >> shift
                    };
                    out[register][lane] =
                        out[register][lane] & kept | accumulate(product, addend, sum) << shift;
                }
            }
        }
        (op.dst..).zip(&*out).for_each(|(register, out)| *wave.vector_mut(register) = *out)
    }
);
