//! Floating-point arithmetic on scalar registers, which is that of one lane of a vector.

use super::compare_rows::FLOAT_PREDICATES;
use super::operation::{Form, Meaning, Rows, VectorAlu};
use crate::instruction::effects::Rule;

pub(super) fn add(rows: &mut Rows) {
    let mut like = |name: &str, vector: &str, form: Option<Form>| {
        let alu = *rows.get(vector).vector_alu().expect(vector);
        let alu = VectorAlu { form: form.unwrap_or(alu.form), keeps_half: false, ..alu };
        let sets_scc = matches!(alu.form, Form::Compare { .. });
        rows.add(name, Meaning::Uniform(alu)).rule(Rule::Scalar { reads_scc: false, sets_scc });
    };
    let arithmetic = [
        "add", "sub", "mul", "fmac", "min", "max", "min_num", "max_num", "minimum", "maximum",
        "ceil", "floor", "trunc", "rndne",
    ];
    for format in ["f32", "f16"] {
        for name in arithmetic {
            like(&format!("s_{name}_{format}"), &format!("v_{name}_{format}"), None);
        }
        for name in FLOAT_PREDICATES {
            like(&format!("s_cmp_{name}_{format}"), &format!("v_cmp_{name}_{format}"), None);
        }
        for name in ["exp", "log", "rcp", "rsq", "sqrt"] {
            like(&format!("v_s_{name}_{format}"), &format!("v_{name}_{format}"), None);
        }
    }
    for name in [
        "fmaak_f32",
        "fmamk_f32",
        "cvt_f32_i32",
        "cvt_f32_u32",
        "cvt_i32_f32",
        "cvt_u32_f32",
        "cvt_f16_f32",
        "cvt_f32_f16",
        "cvt_pkrtz_f16_f32",
    ] {
        like(&format!("s_{name}"), &format!("v_{name}"), None);
    }
    like("s_cvt_hi_f32_f16", "v_cvt_f32_f16", Some(Form::HighHalf));
}
