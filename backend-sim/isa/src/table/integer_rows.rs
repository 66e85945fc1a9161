//! Vector moves, and integer and bit arithmetic.

use Form::*;

use super::operation::{Form, Linear, Rows, vector_rows};
use super::scalar_rows::position;
use crate::base::lane::{Lane, Type};
use crate::base::maths::next_random;
use crate::base::simd::Simd;
use crate::base::vector::{Lanes, Words};
use crate::exec::cross_lane::{permute_rows, swap_rows};
use crate::exec::lanes::{function, map, multiply_add_wide};
use crate::exec::{cross_lane, lanes};
use crate::instruction::effects::Rule;
use crate::instruction::permutation::RowPermutation;
use crate::state::op::{Function, Handlers, Op, hot, plain};
use crate::state::wave::Wave;

#[inline(always)]
fn u24(value: u32) -> i64 {
    (value & 0xFF_FFFF) as i64
}

#[inline(always)]
fn i24(value: u32) -> i64 {
    ((value << 8) as i32 >> 8) as i64
}

#[inline(always)]
fn middle<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

/// The `index`th field of `width` bits.
#[inline(always)]
fn element(value: u32, width: u32, index: u32, signed: bool) -> i64 {
    let top = value << (32 - width * (index + 1));
    if signed { (top as i32 >> (32 - width)) as i64 } else { (top >> (32 - width)) as i64 }
}

#[inline(always)]
fn sum_pairs(a: u32, b: u32, width: u32, signed: bool, term: impl Fn(i64, i64) -> i64) -> i64 {
    (0..32 / width).map(|i| term(element(a, width, i, signed), element(b, width, i, signed))).sum()
}

#[inline(always)]
fn dot(a: u32, b: u32, width: u32, signed: bool) -> i64 {
    if width == 16 {
        sum_pairs(a, b, width, signed, |x, y| x * y)
    } else {
        narrow_dot([a, b], width, [signed; 2]).into()
    }
}

/// Of bytes or nibbles. It keeps to 32 bits, of which a host vector holds more.
#[inline(always)]
fn narrow_dot([a, b]: [u32; 2], width: u32, signed: [bool; 2]) -> i32 {
    let part = |word: u32, index: u32, signed: bool| {
        let sign = i32::from(signed) << (width - 1);
        ((word >> (width * index) & ((1 << width) - 1)) as i32 ^ sign) - sign
    };
    (0..32 / width).map(|index| part(a, index, signed[0]) * part(b, index, signed[1])).sum()
}

fn differences(a: u32, b: u32, width: u32) -> i64 {
    sum_pairs(a, b, width, false, |x, y| (x - y).abs())
}

/// Byte differences that skip the zero bytes of the reference `b`.
fn masked_differences(a: u32, b: u32) -> i64 {
    sum_pairs(a, b, 8, false, |x, y| if y == 0 { 0 } else { (x - y).abs() })
}

/// Four sums over a window that slides along `a`, each added to 16 bits of `c`.
fn sliding(a: u64, c: u64, sum: impl Fn(u32) -> i64) -> u64 {
    let part = |i: u32| (sum((a >> (8 * i)) as u32) as u16).wrapping_add((c >> (16 * i)) as u16);
    (0..4).map(|i| u64::from(part(i)) << (16 * i)).sum()
}

const SLIDING_WIDE: Handlers = plain!(|wave, op| for lane in Lanes(wave.exec()) {
    let (a, b) = (wave.lane(op.src[0], lane, true), wave.vector(op.src[1])[lane]);
    let addends = [0, 1, 2, 3].map(|i| wave.vector(op.src[2] + i)[lane]);
    for (i, addend) in (0..).zip(addends) {
        let sum = masked_differences((a >> (8 * i)) as u32, b) as u32;
        wave.vector_mut(op.dst + i)[lane] = sum.wrapping_add(addend);
    }
});

#[inline(always)]
fn permute_byte(high: u32, low: u32, selector: u32) -> u32 {
    let selector = selector & 255;
    let byte = (if selector & 4 == 0 { low } else { high }) >> (8 * (selector & 3));
    let sign = (if selector & 2 == 0 { low } else { high }) >> (15 + 16 * (selector & 1)) & 1;
    let constant = if selector == 12 { 0 } else { 255 };
    let other = if selector < 12 { sign * 255 } else { constant };
    if selector < 8 { byte & 255 } else { other }
}

#[inline(always)]
fn funnel(high: u32, low: u32, shift: u32) -> u32 {
    low >> (shift & 31) | (high << 1) << (!shift & 31)
}

#[inline(always)]
fn signed_field(value: i32, offset: u32, width: u32) -> i32 {
    let spare = width.wrapping_neg();
    if width & 31 == 0 {
        0
    } else {
        value.wrapping_shr(offset).wrapping_shl(spare).wrapping_shr(spare)
    }
}

/// The immediate has a bit of the result for each choice of the sources' bits, the first on top.
const BY_TRUTH_TABLE: Handlers = hot!(|wave, op| {
    let [a, b, c] = op.src.map(|register| &wave.vector(register).0);
    let entry = |index: u32| (op.immediate as u32 >> index & 1).wrapping_neg();
    let choose = |mask: u32, clear: u32, set: u32| clear ^ (clear ^ set) & mask;
    let out = Words::<N>::from_fn(|l| {
        let last = |index| choose(c[l], entry(index), entry(index + 1));
        choose(a[l], choose(b[l], last(0), last(2)), choose(b[l], last(4), last(6)))
    });
    wave.write(op.dst, &out)
});

/// Bit 0 of the immediate asks for saturation, and the next two say which sources are signed.
#[inline(always)]
fn dot_of_either_sign<const N: usize, V: Simd>(wave: &mut Wave, op: &Op, width: u32) {
    let [saturates, signed @ ..] = [1, 2, 4].map(|bit| op.immediate & bit != 0);
    map::<N, V, _, _, _, _>(
        wave,
        op,
        #[inline(always)]
        |a: u32, b: u32, c: i32| {
            let sum = narrow_dot([a, b], width, signed);
            if saturates { c.saturating_add(sum) } else { c.wrapping_add(sum) }
        },
    );
}

/// Shifts two values right, and packs them as bytes held within `low` and `high`.
fn shifted_bytes(a: i32, b: i32, shift: u32, low: i32, high: i32) -> u16 {
    u16::from_le_bytes([a, b].map(|value| value.wrapping_shr(shift).clamp(low, high) as u8))
}

fn saturate_byte(value: u32) -> u16 {
    (value as i16).clamp(0, 255) as u16
}

pub(super) fn add(rows: &mut Rows) {
    moves(rows);
    carries(rows);
    words(rows);
    halves(rows);
    packed(rows);
}

fn moves(rows: &mut Rows) {
    use Type::{B16, B32};
    let copy = function!(hot |a: u32| -> u32 { a });
    let copy_wide = function!(hot |a: u64| -> u64 { a });
    let binary = |handlers| Function::custom(B32, [B32, B32, Type::None], handlers);
    let unary = |handlers| Function::custom(B32, [B32, Type::None, Type::None], handlers);
    let accumulator = |from, to| Accumulator { from, to };
    rows.vector("v_mov_b32", copy).form(Move).linear(Linear::Move);
    rows.vector("v_mov_b64", copy_wide).rule(Rule::Copy(0));
    rows.vector("v_accvgpr_mov_b32", copy).form(accumulator(true, true));
    rows.vector("v_accvgpr_read_b32", copy).form(accumulator(true, false));
    rows.vector("v_accvgpr_write_b32", copy).form(accumulator(false, true));
    rows.vector("v_pk_mov_b32", copy).form(PackedMove);
    rows.vector("v_swap_b32", unary(cross_lane::SWAP)).form(Form::Swap).rule(Rule::Swap);
    rows.vector("v_cndmask_b32", binary(cross_lane::SELECT)).form(MaskIn);
    rows.vector("v_readfirstlane_b32", unary(cross_lane::READ_FIRST))
        .form(Form::ReadLane)
        .rule(Rule::ReadFirst);
    rows.vector("v_readlane_b32", binary(cross_lane::READ_LANE))
        .form(Form::ReadLane)
        .rule(Rule::ReadLane);
    rows.vector("v_writelane_b32", binary(cross_lane::WRITE_LANE)).form(Form::WriteLane);
    rows.vector("v_mbcnt_lo_u32_b32", binary(cross_lane::COUNT_BELOW_LOW));
    rows.vector("v_mbcnt_hi_u32_b32", binary(cross_lane::COUNT_BELOW_HIGH));
    rows.vector(
        "v_swap_b16",
        Function::custom(B16, [B16, Type::None, Type::None], cross_lane::SWAP_HALVES),
    )
    .form(Swap);
    rows.vector("v_cndmask_b16", Function::custom(B16, [B16, B16, Type::None], cross_lane::SELECT))
        .form(MaskIn);

    let ternary = |handlers| Function::custom(B32, [B32; 3], handlers);
    macro_rules! row_permutes {
        ($($name:literal $operands:ident $across:literal $by_lane:literal;)*) => {$(
            rows.vector($name, $operands(plain!(|wave, op| permute_rows(wave, op, $across, $by_lane))))
                .form(CrossLane)
                .rule(Rule::Rows(RowPermutation { across: $across, by_lane: $by_lane }));
        )*};
    }
    row_permutes! {
        "v_permlane16_b32" ternary false false;
        "v_permlanex16_b32" ternary true false;
        "v_permlane16_var_b32" binary false true;
        "v_permlanex16_var_b32" binary true true;
    }
    rows.vector("v_permlane64_b32", unary(cross_lane::SWAP_WAVE_HALVES))
        .form(CrossLane)
        .rule(Rule::OtherHalf);
    rows.vector("v_permlane16_swap_b32", unary(plain!(|wave, op| swap_rows(wave, op, 16))))
        .form(Swap);
    rows.vector("v_permlane32_swap_b32", unary(plain!(|wave, op| swap_rows(wave, op, 32))))
        .form(Swap);
    for (name, source, dst) in [
        ("v_movrels_b32", Some(0), None),
        ("v_movreld_b32", None, Some(0)),
        ("v_movrelsd_b32", Some(0), Some(0)),
        ("v_movrelsd_2_b32", Some(0), Some(16)),
    ] {
        rows.vector(name, copy).form(Relative { source, dst });
    }
    rows.vector("v_bitop3_b32", ternary(BY_TRUTH_TABLE)).form(TruthTable);
    rows.vector("v_bitop3_b16", Function::custom(B16, [B16; 3], BY_TRUTH_TABLE))
        .form(TruthTable)
        .keeps_half();
}

fn carries(rows: &mut Rows) {
    use Type::{B32, B128, I64, U64};
    macro_rules! carry {
        ($subtract:literal, $carry_in:literal, $a:literal, $b:literal) => {
            hot!(|wave, op| lanes::carry::<N, V, $subtract, $carry_in>(
                wave,
                op,
                [op.src[$a], op.src[$b]]
            ))
        };
    }
    let all = [
        ("v_add_co_u32", MaskOut, carry!(false, false, 0, 1)),
        ("v_sub_co_u32", MaskOut, carry!(true, false, 0, 1)),
        ("v_subrev_co_u32", MaskOut, carry!(true, false, 1, 0)),
        ("v_addc_co_u32", MaskInOut, carry!(false, true, 0, 1)),
        ("v_subb_co_u32", MaskInOut, carry!(true, true, 0, 1)),
        ("v_subbrev_co_u32", MaskInOut, carry!(true, true, 1, 0)),
    ];
    for (name, form, handlers) in all {
        let function = Function::custom(B32, [B32, B32, Type::None], handlers);
        let row = rows.vector(name, function).form(form);
        match name {
            "v_add_co_u32" => row.linear(Linear::Add),
            "v_addc_co_u32" => row.linear(Linear::AddWithCarry),
            _ => row,
        };
    }
    let wide = |kind, handlers| Function::custom(kind, [B32, B32, kind], handlers);
    let unsigned = hot!(|wave, op| multiply_add_wide::<N, V, false>(wave, op));
    let signed = hot!(|wave, op| multiply_add_wide::<N, V, true>(wave, op));
    // The addend's high word is often undefined when only the low word of the result is used.
    rows.vector("v_mad_u64_u32", wide(U64, unsigned)).form(MaskOut).rule(Rule::Packed);
    rows.vector("v_mad_i64_i32", wide(I64, signed)).form(MaskOut).rule(Rule::Packed);
    rows.vector("v_mqsad_u32_u8", Function::custom(B128, [U64, B32, B128], SLIDING_WIDE));
}

fn words(rows: &mut Rows) {
    vector_rows! { rows:
        "v_not_b32" hot |a: u32| -> u32 { !a }
        "v_bfrev_b32" hot |a: u32| -> u32 { a.reverse_bits() }
        "v_ffbh_u32" hot |a: u32| -> u32 { position(a.leading_zeros(), 32) }
        "v_ffbl_b32" hot |a: u32| -> u32 { position(a.trailing_zeros(), 32) }
        "v_ffbh_i32" rare |a: i32| -> u32 { position((a ^ a >> 31).leading_zeros(), 32) }
        "v_sat_pk_u8_i16" rare |a: u32| -> u16 { saturate_byte(a) | saturate_byte(a >> 16) << 8 }
        "v_mul_i32_i24" hot clamps |a: u32, b: u32| -> i32 { i24(a) * i24(b) }
        "v_mul_hi_i32_i24" rare |a: u32, b: u32| -> i32 { ((i24(a) * i24(b)) >> 32) as i32 }
        "v_mul_u32_u24" hot clamps |a: u32, b: u32| -> u32 { u24(a) * u24(b) }
        "v_mul_hi_u32_u24" hot |a: u32, b: u32| -> u32 { ((u24(a) * u24(b)) >> 32) as u32 }
        "v_min_i32" hot |a: i32, b: i32| -> i32 { a.min(b) }
        "v_max_i32" hot |a: i32, b: i32| -> i32 { a.max(b) }
        "v_min_u32" hot |a: u32, b: u32| -> u32 { a.min(b) }
        "v_max_u32" hot |a: u32, b: u32| -> u32 { a.max(b) }
        "v_lshrrev_b32" [rule(Rule::Bits)] hot |a: u32, b: u32| -> u32 { b >> (a & 31) }
        "v_ashrrev_i32" [rule(Rule::Bits), linear(Linear::SignedShiftRight)] hot |a: u32, b: i32| -> i32 { b >> (a & 31) }
        "v_lshlrev_b32" [rule(Rule::Bits)] hot |a: u32, b: u32| -> u32 { b << (a & 31) }
        "v_and_b32" [rule(Rule::Bits)] hot |a: u32, b: u32| -> u32 { a & b }
        "v_or_b32" [rule(Rule::Bits)] hot |a: u32, b: u32| -> u32 { a | b }
        "v_xor_b32" hot |a: u32, b: u32| -> u32 { a ^ b }
        "v_add_u32" hot clamps |a: u32, b: u32| -> u32 { a as i64 + b as i64 }
        "v_sub_u32" hot clamps |a: u32, b: u32| -> u32 { a as i64 - b as i64 }
        "v_subrev_u32" hot clamps |a: u32, b: u32| -> u32 { b as i64 - a as i64 }
        "v_xnor_b32" hot |a: u32, b: u32| -> u32 { !(a ^ b) }
        "v_mad_i32_i24" hot clamps |a: u32, b: u32, c: i32| -> i32 { i24(a) * i24(b) + c as i64 }
        "v_mad_u32_u24" hot clamps |a: u32, b: u32, c: u32| -> u32 { u24(a) * u24(b) + c as i64 }
        "v_bfe_u32" [rule(Rule::Bits)] hot |a: u32, b: u32, c: u32| -> u32 { a >> (b & 31) & !(!0 << (c & 31)) }
        "v_bfe_i32" [rule(Rule::Bits)] hot |a: i32, b: u32, c: u32| -> i32 { signed_field(a, b, c) }
        "v_bfi_b32" [rule(Rule::Bits)] hot |a: u32, b: u32, c: u32| -> u32 { a & b | !a & c }
        "v_lerp_u8" rare |a: u32, b: u32, c: u32| -> u32 {
            let byte = |value, i| element(value, 8, i, false) as u32;
            (0..4).map(|i| (byte(a, i) + byte(b, i) + (byte(c, i) & 1)) >> 1 << (8 * i)).sum()
        }
        "v_alignbit_b32" [rule(Rule::Bits)] hot |a: u32, b: u32, c: u16| -> u32 { funnel(a, b, c.into()) }
        "v_alignbyte_b32" [rule(Rule::Bits)] rare |a: u32, b: u32, c: u16| -> u32 { funnel(a, b, u32::from(c & 3) * 8) }
        "v_min3_i32" hot |a: i32, b: i32, c: i32| -> i32 { a.min(b).min(c) }
        "v_min3_u32" hot |a: u32, b: u32, c: u32| -> u32 { a.min(b).min(c) }
        "v_max3_i32" hot |a: i32, b: i32, c: i32| -> i32 { a.max(b).max(c) }
        "v_max3_u32" hot |a: u32, b: u32, c: u32| -> u32 { a.max(b).max(c) }
        "v_med3_i32" hot |a: i32, b: i32, c: i32| -> i32 { middle(a, b, c) }
        "v_med3_u32" hot |a: u32, b: u32, c: u32| -> u32 { middle(a, b, c) }
        "v_minmax_i32" rare |a: i32, b: i32, c: i32| -> i32 { a.min(b).max(c) }
        "v_minmax_u32" rare |a: u32, b: u32, c: u32| -> u32 { a.min(b).max(c) }
        "v_maxmin_i32" rare |a: i32, b: i32, c: i32| -> i32 { a.max(b).min(c) }
        "v_maxmin_u32" rare |a: u32, b: u32, c: u32| -> u32 { a.max(b).min(c) }
        "v_xor3_b32" hot |a: u32, b: u32, c: u32| -> u32 { a ^ b ^ c }
        "v_prng_b32" rare |a: u32| -> u32 { next_random(a) }
        "v_sad_u8" rare clamps |a: u32, b: u32, c: u32| -> u32 { differences(a, b, 8) + c as i64 }
        "v_sad_hi_u8" rare clamps |a: u32, b: u32, c: u32| -> u32 {
            (differences(a, b, 8) << 16) + c as i64
        }
        "v_sad_u16" rare clamps |a: u32, b: u32, c: u32| -> u32 { differences(a, b, 16) + c as i64 }
        "v_sad_u32" rare clamps |a: u32, b: u32, c: u32| -> u32 { a.abs_diff(b) as i64 + c as i64 }
        "v_msad_u8" rare clamps |a: u32, b: u32, c: u32| -> u32 { masked_differences(a, b) + c as i64 }
        "v_qsad_pk_u16_u8" rare |a: u64, b: u32, c: u64| -> u64 {
            sliding(a, c, |window| differences(window, b, 8))
        }
        "v_mqsad_pk_u16_u8" rare |a: u64, b: u32, c: u64| -> u64 {
            sliding(a, c, |window| masked_differences(window, b))
        }
        "v_perm_b32" [rule(Rule::Bits)] hot |a: u32, b: u32, c: u32| -> u32 {
            permute_byte(a, b, c) | permute_byte(a, b, c >> 8) << 8
                | permute_byte(a, b, c >> 16) << 16 | permute_byte(a, b, c >> 24) << 24
        }
        "v_xad_u32" hot |a: u32, b: u32, c: u32| -> u32 { (a ^ b).wrapping_add(c) }
        "v_lshl_add_u32" hot |a: u32, b: u32, c: u32| -> u32 { (a << (b & 31)).wrapping_add(c) }
        "v_add_lshl_u32" hot |a: u32, b: u32, c: u32| -> u32 { a.wrapping_add(b) << (c & 31) }
        "v_add3_u32" hot |a: u32, b: u32, c: u32| -> u32 { a.wrapping_add(b).wrapping_add(c) }
        "v_lshl_or_b32" [rule(Rule::Bits)] hot |a: u32, b: u32, c: u32| -> u32 { a << (b & 31) | c }
        "v_and_or_b32" [rule(Rule::Bits)] hot |a: u32, b: u32, c: u32| -> u32 { a & b | c }
        "v_or3_b32" [rule(Rule::Bits)] hot |a: u32, b: u32, c: u32| -> u32 { a | b | c }
        "v_lshl_add_u64" [rule(Rule::Packed), linear(Linear::WideShiftAdd)] hot |a: u64, b: u32, c: u64| -> u64 {
            (a << (b & 7)).wrapping_add(c)
        }
        "v_mul_lo_u32" hot |a: u32, b: u32| -> u32 { a.wrapping_mul(b) }
        "v_mul_hi_u32" hot |a: u32, b: u32| -> u32 { ((a as u64 * b as u64) >> 32) as u32 }
        "v_mul_hi_i32" hot |a: i32, b: i32| -> i32 { ((a as i64 * b as i64) >> 32) as i32 }
        "v_bcnt_u32_b32" hot |a: u32, b: u32| -> u32 { a.count_ones().wrapping_add(b) }
        "v_lshlrev_b64" [rule(Rule::Bits), linear(Linear::WideShiftLeft)] hot |a: u32, b: u64| -> u64 { b << (a & 63) }
        "v_lshrrev_b64" [rule(Rule::Bits)] hot |a: u32, b: u64| -> u64 { b >> (a & 63) }
        "v_ashrrev_i64" [rule(Rule::Bits)] hot |a: u32, b: i64| -> i64 { b >> (a & 63) }
        "v_bfm_b32" rare |a: u32, b: u32| -> u32 { !(!0 << (a & 31)) << (b & 31) }
        "v_cvt_pk_u16_u32" [rule(Rule::Pack)] rare |a: u32, b: u32| -> u32 { a.min(0xFFFF) | b.min(0xFFFF) << 16 }
        "v_cvt_pk_i16_i32" [rule(Rule::Pack)] rare |a: i32, b: i32| -> i32 {
            a.clamp(-0x8000, 0x7FFF) & 0xFFFF | b.clamp(-0x8000, 0x7FFF) << 16
        }
        "v_add_i32" hot clamps |a: i32, b: i32| -> i32 { a as i64 + b as i64 }
        "v_sub_i32" hot clamps |a: i32, b: i32| -> i32 { a as i64 - b as i64 }
    }
}

/// 16-bit arithmetic, most of which also has a packed form.
fn halves(rows: &mut Rows) {
    let with_packed = [
        ("v_add_u16", function!(hot clamps |a: u16, b: u16| -> u16 { a as i64 + b as i64 })),
        ("v_sub_u16", function!(hot clamps |a: u16, b: u16| -> u16 { a as i64 - b as i64 })),
        ("v_mul_lo_u16", function!(hot |a: u16, b: u16| -> u16 { a.wrapping_mul(b) })),
        ("v_max_u16", function!(hot |a: u16, b: u16| -> u16 { a.max(b) })),
        ("v_max_i16", function!(hot |a: i16, b: i16| -> i16 { a.max(b) })),
        ("v_min_u16", function!(hot |a: u16, b: u16| -> u16 { a.min(b) })),
        ("v_min_i16", function!(hot |a: i16, b: i16| -> i16 { a.min(b) })),
    ];
    let shifts = [
        ("v_lshlrev_b16", function!(hot |a: u16, b: u16| -> u16 { b << (a & 15) })),
        ("v_lshrrev_b16", function!(hot |a: u16, b: u16| -> u16 { b >> (a & 15) })),
        ("v_ashrrev_i16", function!(hot |a: u16, b: i16| -> i16 { b >> (a & 15) })),
    ];
    let shifts = shifts.map(|(name, function)| (name, function, Some(Rule::Bits)));
    for (name, function, rule) in
        with_packed.map(|(name, function)| (name, function, None)).into_iter().chain(shifts)
    {
        let row = rows.vector(name, function);
        if let Some(rule) = rule {
            row.rule(rule);
        }
        rows.vector(&name.replacen("v_", "v_pk_", 1), function).form(Packed);
    }
    let add = function!(rare clamps |a: i16, b: i16| -> i16 { a as i64 + b as i64 });
    let sub = function!(rare clamps |a: i16, b: i16| -> i16 { a as i64 - b as i64 });
    let mad_u =
        function!(hot clamps |a: u16, b: u16, c: u16| -> u16 { a as i64 * b as i64 + c as i64 });
    let mad_i =
        function!(rare clamps |a: i16, b: i16, c: i16| -> i16 { a as i64 * b as i64 + c as i64 });
    for (name, function) in
        [("add_i16", add), ("sub_i16", sub), ("mad_u16", mad_u), ("mad_i16", mad_i)]
    {
        rows.vector(&format!("v_{name}"), function).keeps_half();
        rows.vector(&format!("v_pk_{name}"), function).form(Packed);
    }
    rows.vector("v_mad_legacy_u16", mad_u);
    rows.vector("v_mad_legacy_i16", mad_i);
    vector_rows! { rows:
        "v_mov_b16" [rule(Rule::Copy(0))] hot |a: u16| -> u16 { a }
        "v_not_b16" rare |a: u16| -> u16 { !a }
        "v_and_b16" [rule(Rule::Bits)] hot |a: u16, b: u16| -> u16 { a & b }
        "v_or_b16" [rule(Rule::Bits)] hot |a: u16, b: u16| -> u16 { a | b }
        "v_xor_b16" hot |a: u16, b: u16| -> u16 { a ^ b }
        "v_cvt_i32_i16" [rule(Rule::Bits)] rare |a: i16| -> i32 { a.into() }
        "v_cvt_u32_u16" [rule(Rule::Bits)] rare |a: u16| -> u32 { a.into() }
        "v_ashr_pk_i8_i32" [keeps_half, rule(Rule::Pack)] rare |a: i32, b: i32, c: u32| -> u16 { shifted_bytes(a, b, c, -128, 127) }
        "v_ashr_pk_u8_i32" [keeps_half, rule(Rule::Pack)] rare |a: i32, b: i32, c: u32| -> u16 { shifted_bytes(a, b, c, 0, 255) }
        "v_subrev_u16" rare clamps |a: u16, b: u16| -> u16 { b as i64 - a as i64 }
        "v_mad_u32_u16" rare clamps |a: u16, b: u16, c: u32| -> u32 { a as i64 * b as i64 + c as i64 }
        "v_mad_i32_i16" rare clamps |a: i16, b: i16, c: i32| -> i32 { a as i64 * b as i64 + c as i64 }
        "v_min3_i16" [keeps_half] rare |a: i16, b: i16, c: i16| -> i16 { a.min(b).min(c) }
        "v_min3_u16" [keeps_half] rare |a: u16, b: u16, c: u16| -> u16 { a.min(b).min(c) }
        "v_max3_i16" [keeps_half] rare |a: i16, b: i16, c: i16| -> i16 { a.max(b).max(c) }
        "v_max3_u16" [keeps_half] rare |a: u16, b: u16, c: u16| -> u16 { a.max(b).max(c) }
        "v_med3_i16" [keeps_half] rare |a: i16, b: i16, c: i16| -> i16 { middle(a, b, c) }
        "v_med3_u16" [keeps_half] rare |a: u16, b: u16, c: u16| -> u16 { middle(a, b, c) }
    }
}

fn packed(rows: &mut Rows) {
    macro_rules! dots {
        ($($width:literal $signed:literal $result:ty),*) => {[$(
            function!(hot clamps |a: u32, b: u32, c: $result| -> $result {
                dot(a, b, $width, $signed) + c as i64
            })
        ),*]};
    }
    let signed = dots!(16 true i32, 8 true i32, 4 true i32);
    let unsigned = dots!(16 false u32, 8 false u32, 4 false u32);
    for ((count, width), (signed, unsigned)) in
        [(2, 16), (4, 8), (8, 4)].into_iter().zip(signed.into_iter().zip(unsigned))
    {
        rows.vector(&format!("v_dot{count}c_i32_i{width}"), signed).form(Accumulate);
        rows.vector(&format!("v_dot{count}_i32_i{width}"), signed).form(Dot { pairs: count == 2 });
        rows.vector(&format!("v_dot{count}_u32_u{width}"), unsigned)
            .form(Dot { pairs: count == 2 });
    }
    let either = |handlers| Function::custom(Type::B32, [Type::B32; 3], handlers);
    rows.vector("v_dot4_i32_iu8", either(hot!(|wave, op| dot_of_either_sign::<N, V>(wave, op, 8))))
        .form(DotOfEitherSign);
    rows.vector("v_dot8_i32_iu4", either(hot!(|wave, op| dot_of_either_sign::<N, V>(wave, op, 4))))
        .form(DotOfEitherSign);
}
