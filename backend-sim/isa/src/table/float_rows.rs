//! Vector floating-point arithmetic and conversions.

use Form::*;

use super::operation::{Form, Rows, vector_rows};
use crate::base::float::{F16, F32, F64, Rounding, frexp, half_to_single, ldexp, power_of_two};
use crate::base::lane::{Half, Halves, Lane, Type};
use crate::base::maths::{
    cosine, cube, double_to_i32, double_to_u32, exp2, fix_quotient, flush, fraction,
    legacy_product, log2, normalised, sine, single_to_i32, single_to_u32, sticky_sum,
    two_over_pi_segment,
};
use crate::exec::division::{divide_scale, fused_and_rescaled};
use crate::exec::lanes::{function, map};
use crate::instruction::effects::Rule;
use crate::instruction::registers::VCC;
use crate::state::op::{Function, Terms, hot};

// How each operation that obeys the rounding mode is a fused multiply-add.
const FUSED: Terms = |terms| terms;
const SUM: Terms = |[a, b, _]| [a, 1.0, b];
const DIFFERENCE: Terms = |[a, b, _]| [a, 1.0, -b];
const REVERSED_DIFFERENCE: Terms = |[a, b, _]| [b, 1.0, -a];
const PRODUCT: Terms = |[a, b, _]| product(a, b);
const ITSELF: Terms = |[a, ..]| product(a, 1.0);
const FROM_I32: Terms = |[a, ..]| product((a as u32 as i32).into(), 1.0);
const FROM_I16: Terms = |[a, ..]| product((a as u32 as i16).into(), 1.0);
const FROM_U16: Terms = |[a, ..]| product((a as u32 as u16).into(), 1.0);

/// Adding a zero of the product's own sign changes nothing, in any mode.
fn product(a: f64, b: f64) -> [f64; 3] {
    [a, b, 0f64.copysign(a.signum() * b.signum())]
}

pub(super) fn add(rows: &mut Rows) {
    single(rows);
    double(rows);
    half(rows);
    division(rows);
    conversions(rows);
}

fn single(rows: &mut Rows) {
    let add = function!(hot |a: f32, b: f32| -> f32 { a + b }).rounds(SUM);
    let mul = function!(hot |a: f32, b: f32| -> f32 { a * b }).rounds(PRODUCT);
    let fma = function!(hot |a: f32, b: f32, c: f32| -> f32 { a.mul_add(b, c) }).rounds(FUSED);
    let mad = function!(hot |a: f32, b: f32, c: f32| -> f32 { flush(a * b) + c });
    let rcp = function!(hot |a: f32| -> f32 { 1.0 / a });
    let exp = function!(hot |a: f32| -> f32 { exp2(a) });
    let log = function!(hot |a: f32| -> f32 { log2(a) });
    rows.vector("v_add_f32", add);
    rows.vector("v_mul_f32", mul);
    rows.vector("v_mac_f32", mad).form(Accumulate).flushes();
    rows.vector("v_madmk_f32", mad).form(LiteralFactor).flushes();
    rows.vector("v_madak_f32", mad).form(LiteralAddend).flushes();
    rows.vector("v_fmamk_f32", fma).form(LiteralFactor);
    rows.vector("v_fmaak_f32", fma).form(LiteralAddend);
    rows.vector("v_fmac_f32", fma).form(Accumulate);
    rows.vector("v_mad_f32", mad).flushes();
    rows.vector("v_fma_f32", fma);
    rows.vector("v_fma_mix_f32", fma).form(Mixed { half: None });
    rows.vector("v_fma_mixlo_f16", fma).form(Mixed { half: Some(false) });
    rows.vector("v_fma_mixhi_f16", fma).form(Mixed { half: Some(true) });
    rows.vector("v_pk_fma_f32", fma).form(Packed).rule(Rule::Packed);
    rows.vector("v_pk_mul_f32", mul).form(Packed).rule(Rule::Packed);
    rows.vector("v_pk_add_f32", add).form(Packed).rule(Rule::Packed);
    let legacy = function!(rare |a: f32, b: f32, c: f32| -> f32 {
        if a == 0.0 || b == 0.0 { 0.0 + c } else { a.mul_add(b, c) }
    });
    rows.vector("v_fma_legacy_f32", legacy);
    rows.vector("v_fmac_legacy_f32", legacy).form(Accumulate);
    let transcendental = [
        ("v_exp_f32", exp),
        ("v_log_f32", log),
        ("v_rcp_f32", rcp),
        ("v_rcp_iflag_f32", rcp),
        ("v_rsq_f32", function!(hot |a: f32| -> f32 { (1.0 / (a as f64).sqrt()) as f32 })),
        ("v_sqrt_f32", function!(hot |a: f32| -> f32 { a.sqrt() })),
        ("v_exp_legacy_f32", exp),
        ("v_log_legacy_f32", log),
    ];
    for (name, function) in transcendental {
        rows.vector(name, function).flushes().approximate();
    }
    vector_rows! { rows:
        "v_fract_f32" rare |a: f32| -> f32 { fraction(a.into(), F32) as f32 }
        "v_trunc_f32" hot |a: f32| -> f32 { a.trunc() }
        "v_ceil_f32" hot |a: f32| -> f32 { a.ceil() }
        "v_rndne_f32" hot |a: f32| -> f32 { a.round_ties_even() }
        "v_floor_f32" hot |a: f32| -> f32 { a.floor() }
        "v_sin_f32" [approximate] rare |a: f32| -> f32 { sine(a.into()) as f32 }
        "v_cos_f32" [approximate] rare |a: f32| -> f32 { cosine(a.into()) as f32 }
        "v_frexp_exp_i32_f32" hot |a: f32| -> i32 { frexp(a.into()).1 }
        "v_frexp_mant_f32" hot |a: f32| -> f32 { frexp(a.into()).0 as f32 }
        "v_sub_f32" [rounds(DIFFERENCE)] hot |a: f32, b: f32| -> f32 { a - b }
        "v_subrev_f32" [rounds(REVERSED_DIFFERENCE)] hot |a: f32, b: f32| -> f32 { b - a }
        "v_mad_legacy_f32" [flushes] rare |a: f32, b: f32, c: f32| -> f32 {
            flush(legacy_product(a, b)) + c
        }
        "v_cubeid_f32" rare |x: f32, y: f32, z: f32| -> f32 { cube(x, y, z)[0] }
        "v_cubesc_f32" rare |x: f32, y: f32, z: f32| -> f32 { cube(x, y, z)[1] }
        "v_cubetc_f32" rare |x: f32, y: f32, z: f32| -> f32 { cube(x, y, z)[2] }
        "v_cubema_f32" rare |x: f32, y: f32, z: f32| -> f32 { cube(x, y, z)[3] }
        "v_ldexp_f32" hot |a: f32, b: i32| -> f32 {
            (a as f64 * power_of_two(b.clamp(-512, 512))) as f32
        }
        "v_mul_legacy_f32" rare |a: f32, b: f32| -> f32 { legacy_product(a, b) }
    }
}

fn double(rows: &mut Rows) {
    let fma = function!(hot |a: f64, b: f64, c: f64| -> f64 { a.mul_add(b, c) }).rounds(FUSED);
    rows.vector("v_fmac_f64", fma).form(Accumulate);
    rows.vector("v_fma_f64", fma);
    // A NaN sends the wave to the exact function, lane by lane.
    let scale = function!(hot |a: f64, b: i32| -> f64 {
        if b.unsigned_abs() <= 1022 { a * power_of_two(b) } else { f64::NAN }
    });
    let lane = |a, b, _| ldexp(f64::of(a), i32::of(b)).bits();
    rows.vector("v_ldexp_f64", Function { lane, ..scale });
    vector_rows! { rows:
        "v_trunc_f64" hot |a: f64| -> f64 { a.trunc() }
        "v_ceil_f64" rare |a: f64| -> f64 { a.ceil() }
        "v_rndne_f64" hot |a: f64| -> f64 { a.round_ties_even() }
        "v_floor_f64" hot |a: f64| -> f64 { a.floor() }
        "v_rcp_f64" [approximate] hot |a: f64| -> f64 { 1.0 / a }
        "v_rsq_f64" [approximate] hot |a: f64| -> f64 { 1.0 / a.sqrt() }
        "v_sqrt_f64" [approximate] rare |a: f64| -> f64 { a.sqrt() }
        "v_frexp_exp_i32_f64" hot |a: f64| -> i32 { frexp(a).1 }
        "v_frexp_mant_f64" hot |a: f64| -> f64 { frexp(a).0 }
        "v_fract_f64" rare |a: f64| -> f64 { fraction(a, F64) }
        "v_add_f64" [rounds(SUM)] hot |a: f64, b: f64| -> f64 { a + b }
        "v_mul_f64" [rounds(PRODUCT)] hot |a: f64, b: f64| -> f64 { a * b }
        "v_trig_preop_f64" rare |a: f64, b: u32| -> f64 { two_over_pi_segment(a, b) }
    }
}

/// A product rounded to half precision, with a denormal flushed.
fn half_product(a: Half, b: Half) -> f32 {
    let bits = Half(a.0 * b.0).bits();
    half_to_single(if F16.exponent(bits) == 0 { bits & F16.sign() } else { bits })
}

fn half(rows: &mut Rows) {
    let with_packed = [
        ("add_f16", function!(hot |a: Half, b: Half| -> Half { Half(a.0 + b.0) }).rounds(SUM)),
        ("mul_f16", function!(hot |a: Half, b: Half| -> Half { Half(a.0 * b.0) }).rounds(PRODUCT)),
    ];
    for (name, function) in with_packed {
        rows.vector(&format!("v_{name}"), function);
        rows.vector(&format!("v_pk_{name}"), function).form(Packed);
    }
    // The product of two halves is exact in single precision.
    let fma =
        function!(hot |a: Half, b: Half, c: Half| -> Half { Half(sticky_sum(a.0 * b.0, c.0)) })
            .rounds(FUSED);
    let mad =
        function!(rare |a: Half, b: Half, c: Half| -> Half { Half(half_product(a, b) + c.0) });
    let dot = function!(hot |a: Halves, b: Halves, c: f32| -> f32 {
        ((a.0[0] * b.0[0]) as f64 + (a.0[1] * b.0[1]) as f64 + c as f64) as f32
    });
    rows.vector("v_mac_f16", mad).form(Accumulate).flushes().keeps_half();
    rows.vector("v_madmk_f16", mad).form(LiteralFactor).flushes().keeps_half();
    rows.vector("v_madak_f16", mad).form(LiteralAddend).flushes().keeps_half();
    rows.vector("v_dot2c_f32_f16", dot).form(Accumulate).approximate();
    rows.vector("v_fmac_f16", fma).form(Accumulate);
    rows.vector("v_fmamk_f16", fma).form(LiteralFactor);
    rows.vector("v_fmaak_f16", fma).form(LiteralAddend);
    rows.vector("v_pk_fmac_f16", fma).form(PackedAccumulate);
    rows.vector("v_mad_legacy_f16", mad).flushes();
    rows.vector("v_fma_legacy_f16", fma);
    rows.vector("v_mad_f16", mad).flushes().keeps_half();
    rows.vector("v_fma_f16", fma).keeps_half();
    rows.vector("v_pk_fma_f16", fma).form(Packed);
    rows.vector("v_dot2_f32_f16", dot).form(Dot { pairs: true }).approximate();
    vector_rows! { rows:
        "v_rcp_f16" [approximate] rare |a: Half| -> Half { Half(1.0 / a.0) }
        "v_sqrt_f16" [approximate] rare |a: Half| -> Half { Half(a.0.sqrt()) }
        "v_rsq_f16" [approximate] rare |a: Half| -> Half { Half(1.0 / a.0.sqrt()) }
        "v_log_f16" [approximate] rare |a: Half| -> Half { Half(log2(a.0)) }
        "v_exp_f16" [approximate] rare |a: Half| -> Half { Half(exp2(a.0)) }
        "v_frexp_mant_f16" rare |a: Half| -> Half { Half(frexp(a.0.into()).0 as f32) }
        "v_frexp_exp_i16_f16" rare |a: Half| -> i16 { frexp(a.0.into()).1 as i16 }
        "v_floor_f16" rare |a: Half| -> Half { Half(a.0.floor()) }
        "v_ceil_f16" rare |a: Half| -> Half { Half(a.0.ceil()) }
        "v_trunc_f16" rare |a: Half| -> Half { Half(a.0.trunc()) }
        "v_rndne_f16" rare |a: Half| -> Half { Half(a.0.round_ties_even()) }
        "v_fract_f16" rare |a: Half| -> Half { Half(fraction(a.0.into(), F16) as f32) }
        "v_sin_f16" [approximate] rare |a: Half| -> Half { Half(sine(a.0.into()) as f32) }
        "v_cos_f16" [approximate] rare |a: Half| -> Half { Half(cosine(a.0.into()) as f32) }
        "v_dot2_f16_f16" [approximate] rare |a: Halves, b: Halves, c: Half| -> Half {
            Half(sticky_sum(a.0[0].mul_add(b.0[0], a.0[1] * b.0[1]), c.0))
        }
        "v_sub_f16" [rounds(DIFFERENCE)] hot |a: Half, b: Half| -> Half { Half(a.0 - b.0) }
        "v_subrev_f16" [rounds(REVERSED_DIFFERENCE)] rare |a: Half, b: Half| -> Half { Half(b.0 - a.0) }
        "v_ldexp_f16" rare |a: Half, b: i16| -> Half { Half(a.0 * power_of_two(b.clamp(-64, 64).into()) as f32) }
    }
    let pack = function!(hot |a: u16, b: u16| -> u32 { a as u32 | (b as u32) << 16 });
    let sources = [Type::F16, Type::F16, Type::None];
    rows.vector("v_pack_b32_f16", Function { sources, ..pack }).rule(Rule::Bits);
}

/// The steps around Newton's method that make up a correctly rounded division.
fn division(rows: &mut Rows) {
    macro_rules! steps {
        ($T:ty, $format:ident) => {{
            let fma = function!(rare |a: $T, b: $T, c: $T| -> $T { a.mul_add(b, c) });
            let scale = hot!(|wave, op| divide_scale::<N, V>(wave, op, $format));
            let rescale = hot!(|wave, op| if wave.pair(VCC) & wave.exec() == 0 {
                map::<N, V, _, _, _, _>(wave, op, <$T>::mul_add)
            } else {
                fused_and_rescaled(wave, op, $format)
            });
            let fix = function!(hot |a: $T, b: $T, c: $T| -> $T {
                Lane::of(fix_quotient($format, a.bits(), b.bits(), c.bits()))
            });
            let name = |step| format!("v_div_{step}_{}", stringify!($T));
            rows.vector(&name("fixup"), fix);
            rows.vector(&name("scale"), Function { handlers: scale, ..fma }).form(MaskOut).keeps_denormals();
            rows.vector(&name("fmas"), Function { handlers: rescale, ..fma })
                .form(VccIn);
        }};
    }
    steps!(f32, F32);
    steps!(f64, F64);
    let fix = function!(rare |a: Half, b: Half, c: Half| -> Half {
        Lane::of(fix_quotient(F16, a.bits(), b.bits(), c.bits()))
    });
    rows.vector("v_div_fixup_legacy_f16", fix);
    rows.vector("v_div_fixup_f16", fix).keeps_half();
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
    vector_rows! { rows:
        "v_cvt_i32_f64" hot |a: f64| -> i32 { double_to_i32(a) }
        "v_cvt_f64_i32" hot |a: i32| -> f64 { a as f64 }
        "v_cvt_f32_i32" [rounds(FROM_I32)] hot |a: i32| -> f32 { a as f32 }
        "v_cvt_f32_u32" [rounds(ITSELF)] hot |a: u32| -> f32 { a as f32 }
        "v_cvt_u32_f32" hot |a: f32| -> u32 { single_to_u32(a) }
        "v_cvt_i32_f32" hot |a: f32| -> i32 { single_to_i32(a) }
        "v_cvt_f16_f32" [rounds(ITSELF)] hot |a: f32| -> Half { Half(a) }
        "v_cvt_f32_f16" hot |a: Half| -> f32 { a.0 }
        "v_cvt_rpi_i32_f32" rare |a: f32| -> i32 { (a as f64 + 0.5).floor() as i32 }
        "v_cvt_flr_i32_f32" rare |a: f32| -> i32 { a.floor() as i32 }
        "v_cvt_off_f32_i4" rare |a: i32| -> f32 { (a << 28 >> 28) as f32 / 16.0 }
        "v_cvt_f32_f64" [rounds(ITSELF)] hot |a: f64| -> f32 { a as f32 }
        "v_cvt_f64_f32" hot |a: f32| -> f64 { a as f64 }
        "v_cvt_f32_ubyte0" hot |a: u32| -> f32 { a as u8 as f32 }
        "v_cvt_f32_ubyte1" hot |a: u32| -> f32 { (a >> 8) as u8 as f32 }
        "v_cvt_f32_ubyte2" hot |a: u32| -> f32 { (a >> 16) as u8 as f32 }
        "v_cvt_f32_ubyte3" hot |a: u32| -> f32 { (a >> 24) as u8 as f32 }
        "v_cvt_u32_f64" hot |a: f64| -> u32 { double_to_u32(a) }
        "v_cvt_f64_u32" hot |a: u32| -> f64 { a as f64 }
        "v_cvt_f16_u16" [rounds(FROM_U16)] hot |a: u16| -> Half { Half(a.into()) }
        "v_cvt_f16_i16" [rounds(FROM_I16)] hot |a: i16| -> Half { Half(a.into()) }
        "v_cvt_u16_f16" rare |a: Half| -> u16 { a.0 as u16 }
        "v_cvt_i16_f16" rare |a: Half| -> i16 { a.0 as i16 }
        "v_cvt_norm_i16_f16" rare |a: Half| -> u16 { normalised(a.0.into(), true) as u16 }
        "v_cvt_norm_u16_f16" rare |a: Half| -> u16 { normalised(a.0.into(), false) as u16 }
        "v_cvt_pk_u8_f32" [rule(Rule::Pack)] rare |a: f32, b: u32, c: u32| -> u32 { insert_byte(a, b, c) }
        "v_cvt_pkaccum_u8_f32" [form(Accumulate), rule(Rule::Pack)] rare |a: f32, b: u32, c: u32| -> u32 {
            insert_byte(a, b, c)
        }
        "v_cvt_pknorm_i16_f32" [rule(Rule::Pack)] rare |a: f32, b: f32| -> u32 { normalised_pair(a.into(), b.into(), true) }
        "v_cvt_pknorm_u16_f32" [rule(Rule::Pack)] rare |a: f32, b: f32| -> u32 { normalised_pair(a.into(), b.into(), false) }
        "v_cvt_pk_f16_f32" [rule(Rule::Pack)] hot |a: f32, b: f32| -> Halves { Halves([a, b]) }
        "v_cvt_pk_i16_f32" [rule(Rule::Pack)] rare |a: f32, b: f32| -> u32 { a as i16 as u16 as u32 | (b as i16 as u32) << 16 }
        "v_cvt_pk_u16_f32" [rule(Rule::Pack)] rare |a: f32, b: f32| -> u32 { a as u16 as u32 | (b as u16 as u32) << 16 }
        "v_cvt_pkrtz_f16_f32" [rule(Rule::Pack)] rare |a: f32, b: f32| -> u32 {
            let half = |value: f32| F16.round(value.into(), 0, Rounding::Zero) as u32;
            half(a) | half(b) << 16
        }
        "v_cvt_pknorm_i16_f16" [rule(Rule::Pack)] rare |a: Half, b: Half| -> u32 { normalised_pair(a.0.into(), b.0.into(), true) }
        "v_cvt_pknorm_u16_f16" [rule(Rule::Pack)] rare |a: Half, b: Half| -> u32 { normalised_pair(a.0.into(), b.0.into(), false) }
    }
}
