//! bfloat16, and the floats of 8 bits and fewer.
//!
//! gfx942's 8-bit formats are `fp8` and `bf8`. Later chips give those names to `e4m3` and `e5m2`.

use super::operation::{Form, Rows, vector_rows};
use crate::base::float::{BF8, BF16, E2M1, E2M3, E3M2, E4M3, E5M2, F16, F32, FP8, Format};
use crate::base::lane::{Brain, Brains, Lane};
use crate::base::maths::stochastic;
use crate::exec::lanes::function;
use crate::instruction::conversion::Conversion;
use crate::instruction::effects::Rule;
use crate::state::op::Function;

pub(super) fn add(rows: &mut Rows) {
    brain(rows);
    eight_bit(rows);
    scaled(rows);
}

fn brain_dot(a: Brains, b: Brains, c: f64) -> f64 {
    a.0[0] * b.0[0] + a.0[1] * b.0[1] + c
}

fn brain(rows: &mut Rows) {
    let dot =
        function!(rare |a: Brains, b: Brains, c: f32| -> f32 { brain_dot(a, b, c.into()) as f32 });
    rows.vector("v_dot2_f32_bf16", dot).form(Form::Dot { pairs: true }).approximate();
    rows.vector("v_dot2c_f32_bf16", dot).form(Form::Accumulate).approximate();
    vector_rows! { rows:
        "v_dot2_bf16_bf16" [approximate] rare |a: Brains, b: Brains, c: Brain| -> Brain { Brain(brain_dot(a, b, c.0)) }
        "v_cvt_sr_bf16_f32" [keeps_half, approximate] rare |a: f32, b: u32| -> u16 { stochastic(BF16, a.into(), b) as u16 }
        "v_cvt_sr_f16_f32" [keeps_half, approximate] rare |a: f32, b: u32| -> u16 { stochastic(F16, a.into(), b) as u16 }
        "v_cvt_f32_bf16" rare |a: Brain| -> f32 { a.0 as f32 }
        "v_cvt_pk_bf16_f32" [rule(Rule::Pack)] rare |a: f32, b: f32| -> Brains {
            Brains([F32.decode(a.bits()), F32.decode(b.bits())])
        }
    }
}

/// Holds a value within a format's range. In gfx942's formats an infinity still becomes a NaN.
fn within(format: Format, bits: u64) -> u64 {
    let (value, limit) = (f32::of(bits), format.decode(format.largest()) as f32);
    let held = value.is_finite() || value.is_infinite() && matches!(format, E4M3 | E5M2);
    if held { value.clamp(-limit, limit).bits() } else { bits }
}

fn byte_dot(formats: [Format; 2], a: u32, b: u32, c: f32) -> f32 {
    let product = |shift: u32| {
        formats[0].decode((a >> shift).into()) * formats[1].decode((b >> shift).into())
    };
    (product(0) + product(8) + product(16) + product(24) + f64::from(c)) as f32
}

fn eight_bit(rows: &mut Rows) {
    macro_rules! conversions {
        ($format:ident, $name:literal) => {{
            fn widen(bits: u32) -> f32 {
                $format.decode(bits.into()) as f32
            }
            fn pair(a: u64, b: u64) -> u64 {
                $format.encode(F32.decode(a)) | $format.encode(F32.decode(b)) << 8
            }
            let one = function!(rare |a: u32| -> f32 { widen(a) });
            let two = function!(rare |a: u16| -> u64 { widen(a.into()).bits() | widen((a >> 8).into()).bits() << 32 });
            let narrow = Function {
                saturating: Some(|a, b, _| pair(within($format, a), within($format, b))),
                ..function!(rare |a: f32, b: f32| -> u16 { pair(a.bits(), b.bits()) as u16 })
            };
            let random = Function {
                saturating: Some(|a, b, _| stochastic($format, F32.decode(within($format, a)), b as u32)),
                ..function!(rare |a: f32, b: u32| -> u32 { stochastic($format, a.into(), b) as u32 })
            };
            rows.vector(concat!("v_cvt_f32_", $name), one).form(Form::ByteSource);
            rows.vector(concat!("v_cvt_pk_f32_", $name), two).rule(Rule::Pack);
            rows.vector(concat!("v_cvt_pk_", $name, "_f32"), narrow).rule(Rule::Pack).keeps_half().saturates_by_mode();
            rows.vector(concat!("v_cvt_sr_", $name, "_f32"), random)
                .form(Form::ByteResult)
                .saturates_by_mode()
                .approximate();
        }};
    }
    conversions!(FP8, "fp8");
    conversions!(BF8, "bf8");
    conversions!(E4M3, "e4m3");
    conversions!(E5M2, "e5m2");

    macro_rules! dots {
        ($($name:literal $a:ident $b:ident)*) => {$(
            let dot = function!(rare |a: u32, b: u32, c: f32| -> f32 { byte_dot([$a, $b], a, b, c) });
            rows.vector($name, dot).form(Form::Dot { pairs: false }).approximate();
        )*};
    }
    dots! {
        "v_dot4_f32_e4m3_e4m3" E4M3 E4M3
        "v_dot4_f32_e4m3_e5m2" E4M3 E5M2
        "v_dot4_f32_e5m2_e4m3" E5M2 E4M3
        "v_dot4_f32_e5m2_e5m2" E5M2 E5M2
    }
}

fn scaled(rows: &mut Rows) {
    let mut add =
        |prefix: &str, (to_name, to): (&str, Format), (from_name, from): (&str, Format), count| {
            // Single-precision values on their way to a narrow format come from two sources.
            let stochastic = prefix.starts_with("sr_");
            let conversion =
                Conversion { from, to, count, interleaves: from == F32 && !stochastic, stochastic };
            let name = format!("v_cvt_scalef32_{prefix}{to_name}_{from_name}");
            let row = rows.vector(&name, Function::NONE).form(Form::Convert(conversion));
            if stochastic {
                row.approximate();
            }
            row.rule(Rule::Clean);
        };
    for wide in [("f32", F32), ("f16", F16), ("bf16", BF16)] {
        for narrow in [("e4m3", E4M3), ("e5m2", E5M2), ("fp4", E2M1)] {
            add("", wide, narrow, 1);
            add("pk_", wide, narrow, 2);
            add("pk_", narrow, wide, 2);
            if narrow.1 == E2M1 {
                add("sr_pk_", narrow, wide, 2)
            } else {
                add("sr_", narrow, wide, 1)
            }
        }
        for narrow in [("fp6", E2M3), ("bf6", E3M2)] {
            add("pk32_", wide, narrow, 32);
            add("sr_pk32_", narrow, wide, 32);
            add(if wide.1 == F32 { "2xpk16_" } else { "pk32_" }, narrow, wide, 32);
        }
    }
}
