//! Instructions on elements narrower than a word: gfx950's scaled floats, and transposed loads.

use crate::base::float::{F32, power_of_two};
use crate::base::maths::{next_random, stochastic};
use crate::base::vector::{Lanes, Vector};
use crate::base::written::low_bits;
use crate::instruction::conversion::Conversion;
use crate::instruction::matrix::{ScaledProduct, Shape};
use crate::instruction::registers::Register;
use crate::records::marks::Mark;
use crate::state::op::{Handlers, Op, detail, plain};
use crate::state::wave::Wave;

/// The `width` bits at `offset` in one lane of a run of registers.
fn bits_at(wave: &Wave, first: Register, lane: usize, offset: usize, width: usize) -> u64 {
    let straddles = offset % 32 + width > 32;
    wave.lane(first + (offset / 32) as u16, lane, straddles) >> (offset % 32)
        & low_bits(width as u64)
}

/// The power of two that an 8-bit exponent stands for.
fn scale_factor(exponent: u32) -> f64 {
    if exponent == 255 { f64::NAN } else { power_of_two(exponent as i32 - 127) }
}

/// `src[2]` holds the scale, and `src[1]` any seed. The immediate is `op_sel`, and `scalar[0]` asks for saturation.
pub(crate) const CONVERT: Handlers = plain!(|wave, op| {
    let conversion = **detail!(op, Conversion);
    let Conversion { from, to, count, .. } = conversion;
    let (select, sources) = (op.immediate as usize, conversion.value_sources());
    // Values that fill less than a register come from, and go to, the part that `op_sel` names.
    let skipped = (select & 3) * conversion.source_bits() % 32;
    let start = match conversion.result_bits() {
        8 => 8 * (select >> 2),
        16 => 16 * (select >> 3),
        _ => 0,
    };
    let (narrows, largest) = (to.bits() < from.bits(), to.decode(to.largest()));
    let words = conversion.result_bits().div_ceil(32);
    for lane in Lanes(wave.exec()) {
        let scale = scale_factor(wave.vector(op.src[2])[lane] >> 23 & 255);
        // One word to spare, so that any value can be written as a pair.
        let mut out = [0; 33];
        out[0] = wave.vector(op.dst)[lane];
        let mut random = wave.vector(op.src[1])[lane];
        for index in 0..count {
            let offset = skipped + index / sources * from.bits();
            let value =
                from.decode(bits_at(wave, op.src[index % sources], lane, offset, from.bits()));
            let value = match if narrows { value / scale } else { value * scale } {
                value if value.is_nan() => f64::NAN,
                value if narrows && op.scalar[0].constant != 0 => value.clamp(-largest, largest),
                value => value,
            };
            let rounded = match conversion.stochastic {
                true => stochastic(to, value, random),
                false => to.encode(value),
            };
            random = next_random(random);
            let at = start + index * to.bits();
            let (field, mask) = (rounded << (at % 32), low_bits(to.bits() as u64) << (at % 32));
            out[at / 32] = out[at / 32] & !mask as u32 | field as u32;
            out[at / 32 + 1] |= (field >> 32) as u32;
        }
        (op.dst..)
            .zip(&out[..words])
            .for_each(|(register, &word)| wave.vector_mut(register)[lane] = word);
    }
});

/// Reads A or B into a row of values for each of its rows or columns, scaled.
fn unpack(wave: &Wave, op: &Op, product: &ScaledProduct, operand: usize) -> Vec<f64> {
    let (Shape { size, depth, .. }, format) = (product.shape, product.formats[operand]);
    let mut values = vec![0.0; size * depth];
    for (lane, item) in (0..64).flat_map(|lane| (0..32).map(move |item| (lane, item))) {
        let (index, group) = (lane % size, lane / size);
        // A lane holds 32 steps along the depth, but bytes come in two runs of 16.
        let step = if format.bits() == 8 {
            item / 16 * depth / 2 + 16 * group + item % 16
        } else {
            32 * group + item
        };
        let scale = product.scales.map_or(1.0, |scales| {
            let (register, byte) = scales[operand];
            scale_factor(wave.vector(register)[step / 32 * size + index] >> (8 * byte) & 255)
        });
        let bits = bits_at(wave, op.src[operand], lane, item * format.bits(), format.bits());
        values[index * depth + step] = format.decode(bits) * scale;
    }
    values
}

pub(crate) const SCALED_MULTIPLY: Handlers = plain!(|wave, op| {
    let product = detail!(op, ScaledProduct);
    let Shape { size, depth, .. } = product.shape;
    let [a, b] = [0, 1].map(|operand| unpack(wave, op, product, operand));
    let result = |item: u16| {
        let addend = wave.vector(op.src[2] + if product.uniform_c { 0 } else { item });
        Vector::from_fn(|lane| {
            let (row, column) = (product.shape.row(item.into(), lane / size).1, lane % size);
            let terms =
                a[row * depth..][..depth].iter().zip(&b[column * depth..]).map(|(a, b)| a * b);
            let sum = (terms.sum::<f64>() + F32.decode(addend[lane].into())) as f32;
            if sum.is_nan() { 0x7FC << 20 } else { sum.to_bits() }
        })
    };
    let results: Vec<_> = (0..product.shape.registers()[2]).map(result).collect();
    (op.dst..).zip(results).for_each(|(register, result)| *wave.vector_mut(register) = result)
});

/// Transposes what a load left in the temporaries from `src[0]`.
pub(crate) const TRANSPOSE: Handlers = plain!(|wave, op| {
    let transposition = *detail!(op, Transposition);
    let [width, columns] = [transposition.bits, transposition.lanes].map(usize::from);
    let (loaded, words) = (8 * usize::from(transposition.bytes) / width, transposition.words());
    let rows = 32 * usize::from(words) / width;
    // A column counts as uninitialised only if the whole load was.
    let mark = wave.checks.taint.vector(op.src[0]);
    let all_junk =
        mark.junk.count_ones() as usize >= wave.lane_count() >> u8::from(transposition.shared);
    let mark = Mark { junk: if all_junk { !0 } else { 0 }, computed: 0, ..mark };
    for lane in Lanes(wave.exec()) {
        let (own, first_row) =
            if transposition.shared { (lane % 32, lane / 32 * rows) } else { (lane, 0) };
        let element = |row: usize| {
            let index = columns * (first_row + row) + own % columns;
            let from = own - own % columns + index / loaded;
            u128::from(bits_at(wave, op.src[0], from, index % loaded * width, width))
                << (row * width)
        };
        let column: u128 = (0..rows).map(element).sum();
        for word in 0..words {
            wave.vector_mut(op.dst + word)[lane] = (column >> (32 * word)) as u32;
            wave.checks.taint.set(op.dst + word, 1 << lane, mark);
        }
    }
});
