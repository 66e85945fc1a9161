//! The matrix multiply-add families.

use super::operation::{Meaning, Rows};
use crate::instruction::effects::Rule;
use crate::instruction::matrix::{Element, Shape, WaveShape};

pub(super) fn add(rows: &mut Rows) {
    cdna(rows);
    rdna(rows);
}

/// The name of the operands' type, or of both types where they can differ.
fn types(a: Element, b: Element) -> String {
    match a {
        Element::Fp8 | Element::Bf8 | Element::E4m3 | Element::E5m2 => {
            format!("{}_{}", a.name(), b.name())
        }
        _ => a.name().into(),
    }
}

fn cdna(rows: &mut Rows) {
    use Element::*;
    let mut add = |shape: Shape| {
        let family = if shape.sparse { "smfmac" } else { "mfma" };
        let result = match shape.a {
            I8 => "i32",
            F64 => "f64",
            _ => "f32",
        };
        let Shape { size, depth, blocks, .. } = shape;
        let blocks = if blocks > 1 { format!("_{blocks}b") } else { String::new() };
        let name = format!(
            "v_{family}_{result}_{size}x{size}x{depth}{blocks}_{}",
            types(shape.a, shape.b)
        );
        rows.add(&name, Meaning::Matrix(shape)).rule(Rule::Matrix(shape));
    };
    let single = |size, depth, a, b, sparse| Shape { size, depth, blocks: 1, a, b, sparse };
    // Each lane holds `run` elements along the depth, which makes five shapes for each.
    for (element, run) in [(F32, 1), (Bf16, 2), (Bf16, 4), (F16, 4), (I8, 4)] {
        for (size, blocks) in [(32, 2), (16, 4), (4, 16), (32, 1), (16, 1)] {
            add(Shape {
                blocks,
                ..single(size, run * 64 / (size * blocks), element, element, false)
            });
        }
    }
    add(single(16, 4, F64, F64, false));
    add(Shape { blocks: 4, ..single(4, 4, F64, F64, false) });

    // These come in one block only, of 16 rows, or of 32 rows with half the depth.
    let mut both_sizes = |depth, a, b, sparse| {
        add(single(16, depth, a, b, sparse));
        add(single(32, depth / 2, a, b, sparse));
    };
    for (element, depth) in [(Xf32, 8), (F16, 32), (Bf16, 32), (I8, 32), (I8, 64)] {
        both_sizes(depth, element, element, false);
    }
    for (element, depth) in [(F16, 32), (Bf16, 32), (I8, 64)] {
        both_sizes(depth, element, element, true);
        both_sizes(2 * depth, element, element, true);
    }
    for [x, y] in [[Fp8, Bf8], [E4m3, E5m2]] {
        for (a, b) in [(x, x), (x, y), (y, x), (y, y)] {
            both_sizes(32, a, b, false);
            both_sizes(64, a, b, true);
            both_sizes(128, a, b, true);
        }
    }

    for (size, depth) in [(16, 128), (32, 64)] {
        let shape = single(size, depth, E4m3, E4m3, false);
        rows.add(&format!("v_mfma_f32_{size}x{size}x{depth}_f8f6f4"), Meaning::ScaledMatrix(shape))
            .rule(Rule::Matrix(shape));
    }
}

fn rdna(rows: &mut Rows) {
    use Element::*;
    let mut add = |result: Element, depth, a, b, sparse| {
        let family = if sparse { "swmmac" } else { "wmma" };
        let name = format!("v_{family}_{}_16x16x{depth}_{}", result.name(), types(a, b));
        rows.add(&name, Meaning::WaveMatrix(WaveShape { depth, a, b, result, sparse }));
    };
    for (depth, sparse) in [(16, false), (32, true)] {
        for (result, element) in
            [(F32, F16), (F32, Bf16), (F16, F16), (Bf16, Bf16), (I32, Iu8), (I32, Iu4)]
        {
            add(result, depth, element, element, sparse);
        }
        for (a, b) in [(E4m3, E4m3), (E4m3, E5m2), (E5m2, E4m3), (E5m2, E5m2)] {
            add(F32, depth, a, b, sparse);
        }
        add(I32, 2 * depth, Iu4, Iu4, sparse);
    }
}
