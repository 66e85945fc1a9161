//! The matrix fused multiply-add family.

use super::Encoding::Vop3p;
use super::{Meaning, Rows};
use crate::exec::matrix::{Element, Shape};

pub(super) fn add(rows: &mut Rows) {
    use Element::*;
    // The opcode on gfx90a and on gfx942 (0 if absent), the rows and columns, the depth, the
    // number of blocks and the operands' type.
    #[rustfmt::skip]
    let dense = [
        (64, 64, 32, 1, 2, F32), (65, 65, 16, 1, 4, F32), (66, 66, 4, 1, 16, F32),
        (68, 68, 32, 2, 1, F32), (69, 69, 16, 4, 1, F32),
        (72, 72, 32, 4, 2, F16), (73, 73, 16, 4, 4, F16), (74, 74, 4, 4, 16, F16),
        (76, 76, 32, 8, 1, F16), (77, 77, 16, 16, 1, F16),
        (80, 80, 32, 4, 2, I8), (81, 81, 16, 4, 4, I8), (82, 82, 4, 4, 16, I8),
        (84, 0, 32, 8, 1, I8), (85, 0, 16, 16, 1, I8), (0, 86, 32, 16, 1, I8), (0, 87, 16, 32, 1, I8),
        (99, 93, 32, 4, 2, Bf16), (100, 94, 16, 4, 4, Bf16), (101, 95, 4, 4, 16, Bf16),
        (102, 96, 32, 8, 1, Bf16), (103, 97, 16, 16, 1, Bf16),
        (104, 0, 32, 2, 2, Bf16), (105, 0, 16, 2, 4, Bf16), (107, 0, 4, 2, 16, Bf16),
        (108, 0, 32, 4, 1, Bf16), (109, 0, 16, 8, 1, Bf16),
        (110, 110, 16, 4, 1, F64), (111, 111, 4, 4, 4, F64),
        (0, 62, 16, 8, 1, Xf32), (0, 63, 32, 4, 1, Xf32),
    ];
    for (old, new, size, depth, blocks, element) in dense {
        let shape = Shape { size, depth, blocks, a: element, b: element, sparse: false };
        if old != 0 {
            let suffix = if element == Bf16 && new != 0 { "_1k" } else { "" };
            let name = format!("{}{}{suffix}", stem(shape), element.name());
            rows.add(Vop3p, old, &name, Meaning::Matrix(shape)).gfx90a();
        }
        if new != 0 {
            add_gfx942(rows, new, shape);
        }
    }

    let single = |size, depth, a, b, sparse| Shape { size, depth, blocks: 1, a, b, sparse };
    for (number, element, depth) in [(98, F16, 32), (102, Bf16, 32), (106, I8, 64)] {
        add_gfx942(rows, number, single(16, depth, element, element, true));
        add_gfx942(rows, number + 2, single(32, depth / 2, element, element, true));
    }
    for (first, size, depth, sparse) in
        [(112, 16, 32, false), (116, 32, 16, false), (120, 16, 64, true), (124, 32, 32, true)]
    {
        for (number, (a, b)) in (first..).zip([(Bf8, Bf8), (Bf8, Fp8), (Fp8, Bf8), (Fp8, Fp8)]) {
            add_gfx942(rows, number, single(size, depth, a, b, sparse));
        }
    }
}

fn stem(shape: Shape) -> String {
    let family = if shape.sparse { "smfmac" } else { "mfma" };
    let result = match shape.a {
        Element::I8 => "i32",
        Element::F64 => "f64",
        _ => "f32",
    };
    format!("v_{family}_{result}_{0}x{0}x{1}", shape.size, shape.depth)
}

fn add_gfx942(rows: &mut Rows, number: u16, shape: Shape) {
    let mut name = stem(shape);
    if shape.blocks > 1 {
        name += &format!("_{}b", shape.blocks);
    }
    name += &format!("_{}", shape.a.name());
    if matches!(shape.a, Element::Fp8 | Element::Bf8) {
        name += &format!("_{}", shape.b.name());
    }
    rows.add(Vop3p, number, &name, Meaning::Matrix(shape)).gfx942();
}
