//! Vector moves, and integer and bit arithmetic.

use super::Encoding::{Vop1, Vop2, Vop3, Vop3p};
use super::Form::{Accumulate, Accumulator, Dot, MaskIn, MaskInOut, MaskOut, Packed, PackedMove};
use super::scalar::position;
use super::{Form, Meaning, Rows};
use crate::exec::cross_lane;
use crate::exec::lanes::{Function, Lane, Type, carry, function, multiply_add_wide};
use crate::op::{Handlers, hot, plain};
use crate::vector::Lanes;

#[inline(always)]
fn u24(value: u32) -> i64 {
    (value & 0xFF_FFFF) as i64
}

#[inline(always)]
fn i24(value: u32) -> i64 {
    ((value << 8) as i32 >> 8) as i64
}

fn median<T: Ord + Copy>(a: T, b: T, c: T) -> T {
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
    sum_pairs(a, b, width, signed, |x, y| x * y)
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
    use Type::B32;
    rows.add(Vop1, 0, "v_nop", Meaning::Nothing);
    rows.add(Vop1, 53, "v_clrexcp", Meaning::Nothing);
    rows.add(Vop1, 55, "v_screen_partition_4se_b32", Meaning::Unsupported);
    let copy = function!(hot |a: u32| -> u32 { a });
    let copy_wide = function!(hot |a: u64| -> u64 { a });
    let binary = |handlers| Function::custom(B32, [B32, B32, Type::None], handlers);
    let unary = |handlers| Function::custom(B32, [B32, Type::None, Type::None], handlers);
    let accumulator = |from, to| Accumulator { from, to };
    rows.vector(Vop1, 1, "v_mov_b32", copy);
    rows.vector(Vop1, 56, "v_mov_b64", copy_wide).gfx942();
    rows.vector(Vop1, 82, "v_accvgpr_mov_b32", copy).form(accumulator(true, true));
    rows.vector(Vop3p, 88, "v_accvgpr_read_b32", copy).form(accumulator(true, false));
    rows.vector(Vop3p, 89, "v_accvgpr_write_b32", copy).form(accumulator(false, true));
    rows.vector(Vop3p, 51, "v_pk_mov_b32", copy).form(PackedMove);
    rows.vector(Vop1, 81, "v_swap_b32", unary(cross_lane::SWAP)).form(Form::Swap);
    rows.vector(Vop2, 0, "v_cndmask_b32", binary(cross_lane::SELECT)).form(MaskIn);
    rows.vector(Vop1, 2, "v_readfirstlane_b32", unary(cross_lane::READ_FIRST)).form(Form::ReadLane);
    rows.vector(Vop3, 649, "v_readlane_b32", binary(cross_lane::READ_LANE)).form(Form::ReadLane);
    rows.vector(Vop3, 650, "v_writelane_b32", binary(cross_lane::WRITE_LANE)).form(Form::WriteLane);
    rows.vector(Vop3, 652, "v_mbcnt_lo_u32_b32", binary(cross_lane::COUNT_BELOW_LOW));
    rows.vector(Vop3, 653, "v_mbcnt_hi_u32_b32", binary(cross_lane::COUNT_BELOW_HIGH));
}

fn carries(rows: &mut Rows) {
    use Type::{B32, B128, I64, U64};
    macro_rules! carry {
        ($subtract:literal, $carry_in:literal, $a:literal, $b:literal) => {
            hot!(|wave, op| carry::<$subtract, $carry_in>(wave, op, [op.src[$a], op.src[$b]]))
        };
    }
    let all = [
        (25, "v_add_co_u32", MaskOut, carry!(false, false, 0, 1)),
        (26, "v_sub_co_u32", MaskOut, carry!(true, false, 0, 1)),
        (27, "v_subrev_co_u32", MaskOut, carry!(true, false, 1, 0)),
        (28, "v_addc_co_u32", MaskInOut, carry!(false, true, 0, 1)),
        (29, "v_subb_co_u32", MaskInOut, carry!(true, true, 0, 1)),
        (30, "v_subbrev_co_u32", MaskInOut, carry!(true, true, 1, 0)),
    ];
    for (number, name, form, handlers) in all {
        let function = Function::custom(B32, [B32, B32, Type::None], handlers);
        rows.vector(Vop2, number, name, function).form(form);
    }
    let wide = |kind, handlers| Function::custom(kind, [B32, B32, kind], handlers);
    let unsigned = hot!(|wave, op| multiply_add_wide::<false>(wave, op));
    let signed = hot!(|wave, op| multiply_add_wide::<true>(wave, op));
    rows.vector(Vop3, 488, "v_mad_u64_u32", wide(U64, unsigned)).form(MaskOut);
    rows.vector(Vop3, 489, "v_mad_i64_i32", wide(I64, signed)).form(MaskOut);
    rows.vector(
        Vop3,
        487,
        "v_mqsad_u32_u8",
        Function::custom(B128, [U64, B32, B128], SLIDING_WIDE),
    );
}

fn words(rows: &mut Rows) {
    vector_rows! { rows, Vop1:
        43 "v_not_b32" hot |a: u32| -> u32 { !a }
        44 "v_bfrev_b32" rare |a: u32| -> u32 { a.reverse_bits() }
        45 "v_ffbh_u32" rare |a: u32| -> u32 { position(a.leading_zeros(), 32) }
        46 "v_ffbl_b32" rare |a: u32| -> u32 { position(a.trailing_zeros(), 32) }
        47 "v_ffbh_i32" rare |a: i32| -> u32 { position((a ^ a >> 31).leading_zeros(), 32) }
        79 "v_sat_pk_u8_i16" rare |a: u32| -> u16 { saturate_byte(a) | saturate_byte(a >> 16) << 8 }
    }
    vector_rows! { rows, Vop2:
        6 "v_mul_i32_i24" hot clamps |a: u32, b: u32| -> i32 { i24(a) * i24(b) }
        7 "v_mul_hi_i32_i24" rare |a: u32, b: u32| -> i32 { ((i24(a) * i24(b)) >> 32) as i32 }
        8 "v_mul_u32_u24" hot clamps |a: u32, b: u32| -> u32 { u24(a) * u24(b) }
        9 "v_mul_hi_u32_u24" rare |a: u32, b: u32| -> u32 { ((u24(a) * u24(b)) >> 32) as u32 }
        12 "v_min_i32" hot |a: i32, b: i32| -> i32 { a.min(b) }
        13 "v_max_i32" hot |a: i32, b: i32| -> i32 { a.max(b) }
        14 "v_min_u32" hot |a: u32, b: u32| -> u32 { a.min(b) }
        15 "v_max_u32" hot |a: u32, b: u32| -> u32 { a.max(b) }
        16 "v_lshrrev_b32" hot |a: u32, b: u32| -> u32 { b >> (a & 31) }
        17 "v_ashrrev_i32" hot |a: u32, b: i32| -> i32 { b >> (a & 31) }
        18 "v_lshlrev_b32" hot |a: u32, b: u32| -> u32 { b << (a & 31) }
        19 "v_and_b32" hot |a: u32, b: u32| -> u32 { a & b }
        20 "v_or_b32" hot |a: u32, b: u32| -> u32 { a | b }
        21 "v_xor_b32" hot |a: u32, b: u32| -> u32 { a ^ b }
        52 "v_add_u32" hot clamps |a: u32, b: u32| -> u32 { a as i64 + b as i64 }
        53 "v_sub_u32" hot clamps |a: u32, b: u32| -> u32 { a as i64 - b as i64 }
        54 "v_subrev_u32" hot clamps |a: u32, b: u32| -> u32 { b as i64 - a as i64 }
        61 "v_xnor_b32" rare |a: u32, b: u32| -> u32 { !(a ^ b) }
    }
    vector_rows! { rows, Vop3:
        450 "v_mad_i32_i24" hot clamps |a: u32, b: u32, c: i32| -> i32 { i24(a) * i24(b) + c as i64 }
        451 "v_mad_u32_u24" hot clamps |a: u32, b: u32, c: u32| -> u32 { u24(a) * u24(b) + c as i64 }
        456 "v_bfe_u32" hot |a: u32, b: u32, c: u32| -> u32 { a >> (b & 31) & !(!0 << (c & 31)) }
        457 "v_bfe_i32" hot |a: i32, b: u32, c: u32| -> i32 { signed_field(a, b, c) }
        458 "v_bfi_b32" hot |a: u32, b: u32, c: u32| -> u32 { a & b | !a & c }
        461 "v_lerp_u8" rare |a: u32, b: u32, c: u32| -> u32 {
            let byte = |value, i| element(value, 8, i, false) as u32;
            (0..4).map(|i| (byte(a, i) + byte(b, i) + (byte(c, i) & 1)) >> 1 << (8 * i)).sum()
        }
        462 "v_alignbit_b32" hot |a: u32, b: u32, c: u32| -> u32 { funnel(a, b, c) }
        463 "v_alignbyte_b32" rare |a: u32, b: u32, c: u32| -> u32 { funnel(a, b, (c & 3) * 8) }
        465 "v_min3_i32" rare |a: i32, b: i32, c: i32| -> i32 { a.min(b).min(c) }
        466 "v_min3_u32" rare |a: u32, b: u32, c: u32| -> u32 { a.min(b).min(c) }
        468 "v_max3_i32" rare |a: i32, b: i32, c: i32| -> i32 { a.max(b).max(c) }
        469 "v_max3_u32" rare |a: u32, b: u32, c: u32| -> u32 { a.max(b).max(c) }
        471 "v_med3_i32" rare |a: i32, b: i32, c: i32| -> i32 { median(a, b, c) }
        472 "v_med3_u32" rare |a: u32, b: u32, c: u32| -> u32 { median(a, b, c) }
        473 "v_sad_u8" rare clamps |a: u32, b: u32, c: u32| -> u32 { differences(a, b, 8) + c as i64 }
        474 "v_sad_hi_u8" rare clamps |a: u32, b: u32, c: u32| -> u32 {
            (differences(a, b, 8) << 16) + c as i64
        }
        475 "v_sad_u16" rare clamps |a: u32, b: u32, c: u32| -> u32 { differences(a, b, 16) + c as i64 }
        476 "v_sad_u32" rare clamps |a: u32, b: u32, c: u32| -> u32 { a.abs_diff(b) as i64 + c as i64 }
        484 "v_msad_u8" rare clamps |a: u32, b: u32, c: u32| -> u32 { masked_differences(a, b) + c as i64 }
        485 "v_qsad_pk_u16_u8" rare |a: u64, b: u32, c: u64| -> u64 {
            sliding(a, c, |window| differences(window, b, 8))
        }
        486 "v_mqsad_pk_u16_u8" rare |a: u64, b: u32, c: u64| -> u64 {
            sliding(a, c, |window| masked_differences(window, b))
        }
        493 "v_perm_b32" hot |a: u32, b: u32, c: u32| -> u32 {
            permute_byte(a, b, c) | permute_byte(a, b, c >> 8) << 8
                | permute_byte(a, b, c >> 16) << 16 | permute_byte(a, b, c >> 24) << 24
        }
        499 "v_xad_u32" hot |a: u32, b: u32, c: u32| -> u32 { (a ^ b).wrapping_add(c) }
        509 "v_lshl_add_u32" hot |a: u32, b: u32, c: u32| -> u32 { (a << (b & 31)).wrapping_add(c) }
        510 "v_add_lshl_u32" hot |a: u32, b: u32, c: u32| -> u32 { a.wrapping_add(b) << (c & 31) }
        511 "v_add3_u32" hot |a: u32, b: u32, c: u32| -> u32 { a.wrapping_add(b).wrapping_add(c) }
        512 "v_lshl_or_b32" hot |a: u32, b: u32, c: u32| -> u32 { a << (b & 31) | c }
        513 "v_and_or_b32" hot |a: u32, b: u32, c: u32| -> u32 { a & b | c }
        514 "v_or3_b32" hot |a: u32, b: u32, c: u32| -> u32 { a | b | c }
        520 "v_lshl_add_u64" [gfx942] hot |a: u64, b: u32, c: u64| -> u64 {
            (a << (b & 7)).wrapping_add(c)
        }
        645 "v_mul_lo_u32" hot |a: u32, b: u32| -> u32 { a.wrapping_mul(b) }
        646 "v_mul_hi_u32" hot |a: u32, b: u32| -> u32 { ((a as u64 * b as u64) >> 32) as u32 }
        647 "v_mul_hi_i32" hot |a: i32, b: i32| -> i32 { ((a as i64 * b as i64) >> 32) as i32 }
        651 "v_bcnt_u32_b32" rare |a: u32, b: u32| -> u32 { a.count_ones().wrapping_add(b) }
        655 "v_lshlrev_b64" hot |a: u32, b: u64| -> u64 { b << (a & 63) }
        656 "v_lshrrev_b64" hot |a: u32, b: u64| -> u64 { b >> (a & 63) }
        657 "v_ashrrev_i64" hot |a: u32, b: i64| -> i64 { b >> (a & 63) }
        659 "v_bfm_b32" rare |a: u32, b: u32| -> u32 { !(!0 << (a & 31)) << (b & 31) }
        663 "v_cvt_pk_u16_u32" rare |a: u32, b: u32| -> u32 { a.min(0xFFFF) | b.min(0xFFFF) << 16 }
        664 "v_cvt_pk_i16_i32" rare |a: i32, b: i32| -> i32 {
            a.clamp(-0x8000, 0x7FFF) & 0xFFFF | b.clamp(-0x8000, 0x7FFF) << 16
        }
        668 "v_add_i32" rare clamps |a: i32, b: i32| -> i32 { a as i64 + b as i64 }
        669 "v_sub_i32" rare clamps |a: i32, b: i32| -> i32 { a as i64 - b as i64 }
    }
}

/// 16-bit arithmetic, most of which also has a packed form.
fn halves(rows: &mut Rows) {
    let with_packed = [
        (
            38,
            "v_add_u16",
            10,
            function!(hot clamps |a: u16, b: u16| -> u16 { a as i64 + b as i64 }),
        ),
        (
            39,
            "v_sub_u16",
            11,
            function!(hot clamps |a: u16, b: u16| -> u16 { a as i64 - b as i64 }),
        ),
        (41, "v_mul_lo_u16", 1, function!(hot |a: u16, b: u16| -> u16 { a.wrapping_mul(b) })),
        (42, "v_lshlrev_b16", 4, function!(hot |a: u16, b: u16| -> u16 { b << (a & 15) })),
        (43, "v_lshrrev_b16", 5, function!(hot |a: u16, b: u16| -> u16 { b >> (a & 15) })),
        (44, "v_ashrrev_i16", 6, function!(rare |a: u16, b: i16| -> i16 { b >> (a & 15) })),
        (47, "v_max_u16", 12, function!(rare |a: u16, b: u16| -> u16 { a.max(b) })),
        (48, "v_max_i16", 7, function!(rare |a: i16, b: i16| -> i16 { a.max(b) })),
        (49, "v_min_u16", 13, function!(rare |a: u16, b: u16| -> u16 { a.min(b) })),
        (50, "v_min_i16", 8, function!(rare |a: i16, b: i16| -> i16 { a.min(b) })),
    ];
    for (number, name, packed, function) in with_packed {
        rows.vector(Vop2, number, name, function);
        rows.vector(Vop3p, packed, &name.replacen("v_", "v_pk_", 1), function).form(Packed);
    }
    let add = function!(rare clamps |a: i16, b: i16| -> i16 { a as i64 + b as i64 });
    let sub = function!(rare clamps |a: i16, b: i16| -> i16 { a as i64 - b as i64 });
    let mad_u =
        function!(rare clamps |a: u16, b: u16, c: u16| -> u16 { a as i64 * b as i64 + c as i64 });
    let mad_i =
        function!(rare clamps |a: i16, b: i16, c: i16| -> i16 { a as i64 * b as i64 + c as i64 });
    for (number, name, packed, function) in [
        (670, "add_i16", 2, add),
        (671, "sub_i16", 3, sub),
        (516, "mad_u16", 9, mad_u),
        (517, "mad_i16", 0, mad_i),
    ] {
        rows.vector(Vop3, number, &format!("v_{name}"), function).keeps_half();
        rows.vector(Vop3p, packed, &format!("v_pk_{name}"), function).form(Packed);
    }
    rows.vector(Vop3, 491, "v_mad_legacy_u16", mad_u);
    rows.vector(Vop3, 492, "v_mad_legacy_i16", mad_i);
    vector_rows! { rows, Vop2:
        40 "v_subrev_u16" rare clamps |a: u16, b: u16| -> u16 { b as i64 - a as i64 }
    }
    vector_rows! { rows, Vop3:
        497 "v_mad_u32_u16" rare clamps |a: u16, b: u16, c: u32| -> u32 { a as i64 * b as i64 + c as i64 }
        498 "v_mad_i32_i16" rare clamps |a: i16, b: i16, c: i32| -> i32 { a as i64 * b as i64 + c as i64 }
        501 "v_min3_i16" [keeps_half] rare |a: i16, b: i16, c: i16| -> i16 { a.min(b).min(c) }
        502 "v_min3_u16" [keeps_half] rare |a: u16, b: u16, c: u16| -> u16 { a.min(b).min(c) }
        504 "v_max3_i16" [keeps_half] rare |a: i16, b: i16, c: i16| -> i16 { a.max(b).max(c) }
        505 "v_max3_u16" [keeps_half] rare |a: u16, b: u16, c: u16| -> u16 { a.max(b).max(c) }
        507 "v_med3_i16" [keeps_half] rare |a: i16, b: i16, c: i16| -> i16 { median(a, b, c) }
        508 "v_med3_u16" [keeps_half] rare |a: u16, b: u16, c: u16| -> u16 { median(a, b, c) }
    }
}

fn packed(rows: &mut Rows) {
    macro_rules! dots {
        ($($width:literal $signed:literal $result:ty),*) => {[$(
            function!(rare clamps |a: u32, b: u32, c: $result| -> $result {
                dot(a, b, $width, $signed) + c as i64
            })
        ),*]};
    }
    let signed = dots!(16 true i32, 8 true i32, 4 true i32);
    let unsigned = dots!(16 false u32, 8 false u32, 4 false u32);
    for (i, (count, width)) in (0..).zip([(2, 16), (4, 8), (8, 4)]) {
        let (signed, unsigned) = (signed[usize::from(i)], unsigned[usize::from(i)]);
        rows.vector(Vop2, 56 + i, &format!("v_dot{count}c_i32_i{width}"), signed).form(Accumulate);
        rows.vector(Vop3p, 38 + 2 * i, &format!("v_dot{count}_i32_i{width}"), signed).form(Dot);
        rows.vector(Vop3p, 39 + 2 * i, &format!("v_dot{count}_u32_u{width}"), unsigned).form(Dot);
    }
}
