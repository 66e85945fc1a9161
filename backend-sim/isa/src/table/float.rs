//! Vector floating-point arithmetic and conversions.

use super::Encoding::{Vop1, Vop2, Vop3, Vop3p};
use super::Form::{
    Accumulate, ByteResult, Dot, LiteralAddend, LiteralFactor, MaskOut, Mixed, Packed,
    PackedAccumulate, VccIn,
};
use super::Rows;
use crate::exec::lanes::{Function, Half, Halves, Lane, Type, function, map};
use crate::exec::maths::{
    cosine, cube, divide_scale, exp2, fix_quotient, flush, fraction, fused_and_rescaled,
    legacy_product, log2, max32, max64, median, min32, min64, normalised, sine, sticky_sum,
    stochastic, two_over_pi_segment,
};
use crate::float::{
    BF8, F16, F32, F64, FP8, Format, Rounding, frexp, half_to_single, ldexp, power_of_two,
};
use crate::op::hot;
use crate::wave::VCC;

pub(super) fn add(rows: &mut Rows) {
    single(rows);
    double(rows);
    half(rows);
    division(rows);
    conversions(rows);
    eight_bit(rows);
}

fn single(rows: &mut Rows) {
    let add = function!(hot |a: f32, b: f32| -> f32 { a + b });
    let mul = function!(hot |a: f32, b: f32| -> f32 { a * b });
    let fma = function!(hot |a: f32, b: f32, c: f32| -> f32 { a.mul_add(b, c) });
    let mad = function!(hot |a: f32, b: f32, c: f32| -> f32 { flush(a * b) + c });
    let rcp = function!(hot |a: f32| -> f32 { 1.0 / a });
    let exp = function!(hot |a: f32| -> f32 { exp2(a) });
    let log = function!(hot |a: f32| -> f32 { log2(a) });
    rows.vector(Vop2, 1, "v_add_f32", add);
    rows.vector(Vop2, 5, "v_mul_f32", mul);
    rows.vector(Vop2, 22, "v_mac_f32", mad).form(Accumulate).flushes().gfx90a();
    rows.vector(Vop2, 23, "v_madmk_f32", mad).form(LiteralFactor).flushes().gfx90a();
    rows.vector(Vop2, 24, "v_madak_f32", mad).form(LiteralAddend).flushes().gfx90a();
    rows.vector(Vop2, 23, "v_fmamk_f32", fma).form(LiteralFactor).gfx942();
    rows.vector(Vop2, 24, "v_fmaak_f32", fma).form(LiteralAddend).gfx942();
    rows.vector(Vop2, 59, "v_fmac_f32", fma).form(Accumulate);
    rows.vector(Vop3, 449, "v_mad_f32", mad).flushes().gfx90a();
    rows.vector(Vop3, 459, "v_fma_f32", fma);
    rows.vector(Vop3p, 32, "v_fma_mix_f32", fma).form(Mixed { half: None });
    rows.vector(Vop3p, 33, "v_fma_mixlo_f16", fma).form(Mixed { half: Some(false) });
    rows.vector(Vop3p, 34, "v_fma_mixhi_f16", fma).form(Mixed { half: Some(true) });
    rows.vector(Vop3p, 48, "v_pk_fma_f32", fma).form(Packed);
    rows.vector(Vop3p, 49, "v_pk_mul_f32", mul).form(Packed);
    rows.vector(Vop3p, 50, "v_pk_add_f32", add).form(Packed);
    let transcendental = [
        (32, "v_exp_f32", exp),
        (33, "v_log_f32", log),
        (34, "v_rcp_f32", rcp),
        (35, "v_rcp_iflag_f32", rcp),
        (36, "v_rsq_f32", function!(hot |a: f32| -> f32 { (1.0 / (a as f64).sqrt()) as f32 })),
        (39, "v_sqrt_f32", function!(hot |a: f32| -> f32 { a.sqrt() })),
        (75, "v_exp_legacy_f32", exp),
        (76, "v_log_legacy_f32", log),
    ];
    for (number, name, function) in transcendental {
        rows.vector(Vop1, number, name, function).flushes().approximate();
    }
    vector_rows! { rows, Vop1:
        27 "v_fract_f32" rare |a: f32| -> f32 { fraction(a.into(), F32) as f32 }
        28 "v_trunc_f32" hot |a: f32| -> f32 { a.trunc() }
        29 "v_ceil_f32" rare |a: f32| -> f32 { a.ceil() }
        30 "v_rndne_f32" hot |a: f32| -> f32 { a.round_ties_even() }
        31 "v_floor_f32" hot |a: f32| -> f32 { a.floor() }
        41 "v_sin_f32" [approximate] rare |a: f32| -> f32 { sine(a.into()) as f32 }
        42 "v_cos_f32" [approximate] rare |a: f32| -> f32 { cosine(a.into()) as f32 }
        51 "v_frexp_exp_i32_f32" hot |a: f32| -> i32 { frexp(a.into()).1 }
        52 "v_frexp_mant_f32" hot |a: f32| -> f32 { frexp(a.into()).0 as f32 }
    }
    vector_rows! { rows, Vop2:
        2 "v_sub_f32" hot |a: f32, b: f32| -> f32 { a - b }
        3 "v_subrev_f32" hot |a: f32, b: f32| -> f32 { b - a }
        10 "v_min_f32" hot |a: f32, b: f32| -> f32 { min32(a, b) }
        11 "v_max_f32" hot |a: f32, b: f32| -> f32 { max32(a, b) }
    }
    vector_rows! { rows, Vop3:
        448 "v_mad_legacy_f32" [flushes, gfx90a] rare |a: f32, b: f32, c: f32| -> f32 {
            flush(legacy_product(a, b)) + c
        }
        452 "v_cubeid_f32" rare |x: f32, y: f32, z: f32| -> f32 { cube(x, y, z)[0] }
        453 "v_cubesc_f32" rare |x: f32, y: f32, z: f32| -> f32 { cube(x, y, z)[1] }
        454 "v_cubetc_f32" rare |x: f32, y: f32, z: f32| -> f32 { cube(x, y, z)[2] }
        455 "v_cubema_f32" rare |x: f32, y: f32, z: f32| -> f32 { cube(x, y, z)[3] }
        464 "v_min3_f32" rare |a: f32, b: f32, c: f32| -> f32 { min32(min32(a, b), c) }
        467 "v_max3_f32" rare |a: f32, b: f32, c: f32| -> f32 { max32(max32(a, b), c) }
        470 "v_med3_f32" rare |a: f32, b: f32, c: f32| -> f32 {
            median(a, b, c)
        }
        648 "v_ldexp_f32" hot |a: f32, b: i32| -> f32 {
            (a as f64 * power_of_two(b.clamp(-512, 512))) as f32
        }
        673 "v_mul_legacy_f32" rare |a: f32, b: f32| -> f32 { legacy_product(a, b) }
    }
}

fn double(rows: &mut Rows) {
    let fma = function!(hot |a: f64, b: f64, c: f64| -> f64 { a.mul_add(b, c) });
    rows.vector(Vop2, 4, "v_fmac_f64", fma).form(Accumulate);
    rows.vector(Vop3, 460, "v_fma_f64", fma);
    // A NaN sends the wave to the exact function, lane by lane.
    let scale = function!(hot |a: f64, b: i32| -> f64 {
        if b.unsigned_abs() <= 1022 { a * power_of_two(b) } else { f64::NAN }
    });
    let lane = |a, b, _| ldexp(f64::of(a), i32::of(b)).bits();
    rows.vector(Vop3, 644, "v_ldexp_f64", Function { lane, ..scale });
    vector_rows! { rows, Vop1:
        23 "v_trunc_f64" rare |a: f64| -> f64 { a.trunc() }
        24 "v_ceil_f64" rare |a: f64| -> f64 { a.ceil() }
        25 "v_rndne_f64" hot |a: f64| -> f64 { a.round_ties_even() }
        26 "v_floor_f64" hot |a: f64| -> f64 { a.floor() }
        37 "v_rcp_f64" [approximate] hot |a: f64| -> f64 { 1.0 / a }
        38 "v_rsq_f64" [approximate] hot |a: f64| -> f64 { 1.0 / a.sqrt() }
        40 "v_sqrt_f64" [approximate] rare |a: f64| -> f64 { a.sqrt() }
        48 "v_frexp_exp_i32_f64" hot |a: f64| -> i32 { frexp(a).1 }
        49 "v_frexp_mant_f64" hot |a: f64| -> f64 { frexp(a).0 }
        50 "v_fract_f64" rare |a: f64| -> f64 { fraction(a, F64) }
    }
    vector_rows! { rows, Vop3:
        640 "v_add_f64" hot |a: f64, b: f64| -> f64 { a + b }
        641 "v_mul_f64" hot |a: f64, b: f64| -> f64 { a * b }
        642 "v_min_f64" rare |a: f64, b: f64| -> f64 { min64(a, b) }
        643 "v_max_f64" rare |a: f64, b: f64| -> f64 { max64(a, b) }
        658 "v_trig_preop_f64" rare |a: f64, b: u32| -> f64 { two_over_pi_segment(a, b) }
    }
}

/// A product rounded to half precision, with a denormal flushed.
fn half_product(a: Half, b: Half) -> f32 {
    let bits = Half(a.0 * b.0).bits();
    half_to_single(if F16.exponent(bits) == 0 { bits & F16.sign() } else { bits })
}

fn half(rows: &mut Rows) {
    let with_packed = [
        (31, "add_f16", 15, function!(hot |a: Half, b: Half| -> Half { Half(a.0 + b.0) })),
        (34, "mul_f16", 16, function!(hot |a: Half, b: Half| -> Half { Half(a.0 * b.0) })),
        (45, "max_f16", 18, function!(rare |a: Half, b: Half| -> Half { Half(max32(a.0, b.0)) })),
        (46, "min_f16", 17, function!(rare |a: Half, b: Half| -> Half { Half(min32(a.0, b.0)) })),
    ];
    for (number, name, packed, function) in with_packed {
        rows.vector(Vop2, number, &format!("v_{name}"), function);
        rows.vector(Vop3p, packed, &format!("v_pk_{name}"), function).form(Packed);
    }
    // The product of two halves is exact in single precision.
    let fma =
        function!(hot |a: Half, b: Half, c: Half| -> Half { Half(sticky_sum(a.0 * b.0, c.0)) });
    let mad =
        function!(rare |a: Half, b: Half, c: Half| -> Half { Half(half_product(a, b) + c.0) });
    let dot = function!(hot |a: Halves, b: Halves, c: f32| -> f32 {
        ((a.0[0] * b.0[0]) as f64 + (a.0[1] * b.0[1]) as f64 + c as f64) as f32
    });
    rows.vector(Vop2, 35, "v_mac_f16", mad).form(Accumulate).flushes().keeps_half();
    rows.vector(Vop2, 36, "v_madmk_f16", mad).form(LiteralFactor).flushes().keeps_half();
    rows.vector(Vop2, 37, "v_madak_f16", mad).form(LiteralAddend).flushes().keeps_half();
    rows.vector(Vop2, 55, "v_dot2c_f32_f16", dot).form(Accumulate).approximate();
    rows.vector(Vop2, 60, "v_pk_fmac_f16", fma).form(PackedAccumulate);
    rows.vector(Vop3, 490, "v_mad_legacy_f16", mad).flushes();
    rows.vector(Vop3, 494, "v_fma_legacy_f16", fma);
    rows.vector(Vop3, 515, "v_mad_f16", mad).flushes().keeps_half();
    rows.vector(Vop3, 518, "v_fma_f16", fma).keeps_half();
    rows.vector(Vop3p, 14, "v_pk_fma_f16", fma).form(Packed);
    rows.vector(Vop3p, 35, "v_dot2_f32_f16", dot).form(Dot).approximate();
    vector_rows! { rows, Vop1:
        61 "v_rcp_f16" [approximate] rare |a: Half| -> Half { Half(1.0 / a.0) }
        62 "v_sqrt_f16" [approximate] rare |a: Half| -> Half { Half(a.0.sqrt()) }
        63 "v_rsq_f16" [approximate] rare |a: Half| -> Half { Half(1.0 / a.0.sqrt()) }
        64 "v_log_f16" [approximate] rare |a: Half| -> Half { Half(log2(a.0)) }
        65 "v_exp_f16" [approximate] rare |a: Half| -> Half { Half(exp2(a.0)) }
        66 "v_frexp_mant_f16" rare |a: Half| -> Half { Half(frexp(a.0.into()).0 as f32) }
        67 "v_frexp_exp_i16_f16" rare |a: Half| -> i16 { frexp(a.0.into()).1 as i16 }
        68 "v_floor_f16" rare |a: Half| -> Half { Half(a.0.floor()) }
        69 "v_ceil_f16" rare |a: Half| -> Half { Half(a.0.ceil()) }
        70 "v_trunc_f16" rare |a: Half| -> Half { Half(a.0.trunc()) }
        71 "v_rndne_f16" rare |a: Half| -> Half { Half(a.0.round_ties_even()) }
        72 "v_fract_f16" rare |a: Half| -> Half { Half(fraction(a.0.into(), F16) as f32) }
        73 "v_sin_f16" [approximate] rare |a: Half| -> Half { Half(sine(a.0.into()) as f32) }
        74 "v_cos_f16" [approximate] rare |a: Half| -> Half { Half(cosine(a.0.into()) as f32) }
    }
    vector_rows! { rows, Vop2:
        32 "v_sub_f16" rare |a: Half, b: Half| -> Half { Half(a.0 - b.0) }
        33 "v_subrev_f16" rare |a: Half, b: Half| -> Half { Half(b.0 - a.0) }
        51 "v_ldexp_f16" rare |a: Half, b: i16| -> Half { Half(a.0 * power_of_two(b.clamp(-64, 64).into()) as f32) }
    }
    vector_rows! { rows, Vop3:
        500 "v_min3_f16" [keeps_half] rare |a: Half, b: Half, c: Half| -> Half {
            Half(min32(min32(a.0, b.0), c.0))
        }
        503 "v_max3_f16" [keeps_half] rare |a: Half, b: Half, c: Half| -> Half {
            Half(max32(max32(a.0, b.0), c.0))
        }
        506 "v_med3_f16" [keeps_half] rare |a: Half, b: Half, c: Half| -> Half {
            Half(median(a.0, b.0, c.0))
        }
    }
    let pack = function!(hot |a: u16, b: u16| -> u32 { a as u32 | (b as u32) << 16 });
    let sources = [Type::F16, Type::F16, Type::None];
    rows.vector(Vop3, 672, "v_pack_b32_f16", Function { sources, ..pack });
}

/// The steps around Newton's method that make up a correctly rounded division.
fn division(rows: &mut Rows) {
    macro_rules! steps {
        ($T:ty, $format:ident, $offset:literal) => {{
            let fma = function!(rare |a: $T, b: $T, c: $T| -> $T { a.mul_add(b, c) });
            let scale = hot!(|wave, op| divide_scale(wave, op, $format));
            let rescale = hot!(|wave, op| if wave.pair(VCC) & wave.exec() == 0 {
                map(wave, op, <$T>::mul_add)
            } else {
                fused_and_rescaled(wave, op, $format)
            });
            let fix = function!(hot |a: $T, b: $T, c: $T| -> $T {
                Lane::of(fix_quotient($format, a.bits(), b.bits(), c.bits()))
            });
            let name = |step| format!("v_div_{step}_{}", stringify!($T));
            rows.vector(Vop3, 478 + $offset, &name("fixup"), fix);
            rows.vector(Vop3, 480 + $offset, &name("scale"), Function { handlers: scale, ..fma })
                .form(MaskOut);
            rows.vector(Vop3, 482 + $offset, &name("fmas"), Function { handlers: rescale, ..fma })
                .form(VccIn);
        }};
    }
    steps!(f32, F32, 0);
    steps!(f64, F64, 1);
    let fix = function!(rare |a: Half, b: Half, c: Half| -> Half {
        Lane::of(fix_quotient(F16, a.bits(), b.bits(), c.bits()))
    });
    rows.vector(Vop3, 495, "v_div_fixup_legacy_f16", fix);
    rows.vector(Vop3, 519, "v_div_fixup_f16", fix).keeps_half();
}

fn insert_byte(value: f32, index: u32, into: u32) -> u32 {
    let shift = 8 * (index & 3);
    into & !(255 << shift) | u32::from(value.round_ties_even() as u8) << shift
}

fn normalised_pair(low: f64, high: f64, signed: bool) -> u32 {
    normalised(low, signed) | normalised(high, signed) << 16
}

fn conversions(rows: &mut Rows) {
    // Rust's casts saturate and turn NaN into 0, as the GPU's do.
    vector_rows! { rows, Vop1:
        3 "v_cvt_i32_f64" hot |a: f64| -> i32 { a as i32 }
        4 "v_cvt_f64_i32" hot |a: i32| -> f64 { a as f64 }
        5 "v_cvt_f32_i32" hot |a: i32| -> f32 { a as f32 }
        6 "v_cvt_f32_u32" hot |a: u32| -> f32 { a as f32 }
        7 "v_cvt_u32_f32" hot |a: f32| -> u32 { a as u32 }
        8 "v_cvt_i32_f32" hot |a: f32| -> i32 { a as i32 }
        10 "v_cvt_f16_f32" hot |a: f32| -> Half { Half(a) }
        11 "v_cvt_f32_f16" hot |a: Half| -> f32 { a.0 }
        12 "v_cvt_rpi_i32_f32" rare |a: f32| -> i32 { (a as f64 + 0.5).floor() as i32 }
        13 "v_cvt_flr_i32_f32" rare |a: f32| -> i32 { a.floor() as i32 }
        14 "v_cvt_off_f32_i4" rare |a: i32| -> f32 { (a << 28 >> 28) as f32 / 16.0 }
        15 "v_cvt_f32_f64" hot |a: f64| -> f32 { a as f32 }
        16 "v_cvt_f64_f32" hot |a: f32| -> f64 { a as f64 }
        17 "v_cvt_f32_ubyte0" rare |a: u32| -> f32 { a as u8 as f32 }
        18 "v_cvt_f32_ubyte1" rare |a: u32| -> f32 { (a >> 8) as u8 as f32 }
        19 "v_cvt_f32_ubyte2" rare |a: u32| -> f32 { (a >> 16) as u8 as f32 }
        20 "v_cvt_f32_ubyte3" rare |a: u32| -> f32 { (a >> 24) as u8 as f32 }
        21 "v_cvt_u32_f64" rare |a: f64| -> u32 { a as u32 }
        22 "v_cvt_f64_u32" hot |a: u32| -> f64 { a as f64 }
        57 "v_cvt_f16_u16" rare |a: u16| -> Half { Half(a.into()) }
        58 "v_cvt_f16_i16" rare |a: i16| -> Half { Half(a.into()) }
        59 "v_cvt_u16_f16" rare |a: Half| -> u16 { a.0 as u16 }
        60 "v_cvt_i16_f16" rare |a: Half| -> i16 { a.0 as i16 }
        77 "v_cvt_norm_i16_f16" rare |a: Half| -> u16 { normalised(a.0.into(), true) as u16 }
        78 "v_cvt_norm_u16_f16" rare |a: Half| -> u16 { normalised(a.0.into(), false) as u16 }
    }
    vector_rows! { rows, Vop3:
        477 "v_cvt_pk_u8_f32" rare |a: f32, b: u32, c: u32| -> u32 { insert_byte(a, b, c) }
        496 "v_cvt_pkaccum_u8_f32" [form(Accumulate)] rare |a: f32, b: u32, c: u32| -> u32 {
            insert_byte(a, b, c)
        }
        660 "v_cvt_pknorm_i16_f32" rare |a: f32, b: f32| -> u32 { normalised_pair(a.into(), b.into(), true) }
        661 "v_cvt_pknorm_u16_f32" rare |a: f32, b: f32| -> u32 { normalised_pair(a.into(), b.into(), false) }
        662 "v_cvt_pkrtz_f16_f32" rare |a: f32, b: f32| -> u32 {
            let half = |value: f32| F16.round(value.into(), 0, Rounding::Zero) as u32;
            half(a) | half(b) << 16
        }
        665 "v_cvt_pknorm_i16_f16" rare |a: Half, b: Half| -> u32 { normalised_pair(a.0.into(), b.0.into(), true) }
        666 "v_cvt_pknorm_u16_f16" rare |a: Half, b: Half| -> u32 { normalised_pair(a.0.into(), b.0.into(), false) }
    }
}

/// Holds a finite value within a format's range.
fn within(format: Format, bits: u64) -> u64 {
    let (value, limit) = (f32::of(bits), format.decode(format.largest()) as f32);
    if value.is_finite() { value.clamp(-limit, limit).bits() } else { bits }
}

fn eight_bit(rows: &mut Rows) {
    macro_rules! conversions {
        ($format:ident, $name:literal, $offset:literal) => {{
            fn widen(bits: u32) -> f32 {
                $format.decode(bits.into()) as f32
            }
            fn pair(a: u64, b: u64) -> u64 {
                $format.encode(F32.decode(a)) | $format.encode(F32.decode(b)) << 8
            }
            let one = function!(rare |a: u32| -> f32 { widen(a) });
            let two = function!(rare |a: u32| -> u64 { widen(a).bits() | widen(a >> 8).bits() << 32 });
            let narrow = Function {
                saturating: Some(|a, b, _| pair(within($format, a), within($format, b))),
                ..function!(rare |a: f32, b: f32| -> u16 { pair(a.bits(), b.bits()) as u16 })
            };
            let random = Function {
                saturating: Some(|a, b, _| stochastic($format, f32::of(within($format, a)), b as u32)),
                ..function!(rare |a: f32, b: u32| -> u32 { stochastic($format, a, b) as u32 })
            };
            rows.vector(Vop1, 84 + $offset, concat!("v_cvt_f32_", $name), one).gfx942();
            rows.vector(Vop1, 86 + $offset, concat!("v_cvt_pk_f32_", $name), two).gfx942();
            rows.vector(Vop3, 674 + $offset, concat!("v_cvt_pk_", $name, "_f32"), narrow)
                .keeps_half()
                .gfx942();
            rows.vector(Vop3, 676 + $offset, concat!("v_cvt_sr_", $name, "_f32"), random)
                .form(ByteResult)
                .approximate()
                .gfx942();
        }};
    }
    conversions!(FP8, "fp8", 0);
    conversions!(BF8, "bf8", 1);
}
