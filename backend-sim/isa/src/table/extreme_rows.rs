//! Floating-point minima, maxima and medians, in their three ways of treating a NaN.

use super::operation::{Form, Rows, vector_rows};
use crate::base::lane::{Half, Lane, Type};
use crate::base::maths::{
    max_number32, max_number64, max32, max64, maximum32, maximum64, median, median_number,
    min_number32, min_number64, min32, min64, minimum32, minimum64,
};
use crate::exec::lanes::function;
use crate::state::op::{Function, Handlers};

pub(super) fn add(rows: &mut Rows) {
    // The three ways agree where no operand is a NaN, and a NaN result sends the wave to the exact
    // function, lane by lane. So the way that is quickest to compute lends the others its handlers.
    let quick = [
        function!(hot |a: f32, b: f32| -> f32 { minimum32(a, b) }),
        function!(hot |a: f32, b: f32| -> f32 { maximum32(a, b) }),
        function!(hot |a: f64, b: f64| -> f64 { minimum64(a, b) }),
        function!(hot |a: f64, b: f64| -> f64 { maximum64(a, b) }),
        function!(hot |a: Half, b: Half| -> Half { Half(minimum32(a.0, b.0)) }),
        function!(hot |a: Half, b: Half| -> Half { Half(maximum32(a.0, b.0)) }),
        function!(hot |a: f32, b: f32, c: f32| -> f32 { minimum32(minimum32(a, b), c) }),
        function!(hot |a: f32, b: f32, c: f32| -> f32 { maximum32(maximum32(a, b), c) }),
    ]
    .map(|it| Some(it.handlers));
    /// The names are those of the least, the greatest, each of three, and the two clamps.
    macro_rules! extremes {
        ($names:expr, $suffix:literal, $quiets:literal: $min:ident, $max:ident, $min64:ident, $max64:ident) => {{
            let [min, max, min3, max3, min_max, max_min] = $names;
            let mut add = |name: &str, format: &str, quick: Option<Handlers>, function: Function| {
                let three = function.sources[2] != Type::None;
                let handlers = quick.unwrap_or(function.handlers);
                let function = Function { quiets: $quiets, handlers, ..function };
                let row = rows.vector(&format!("v_{name}{}_{format}", $suffix), function);
                if function.result == Type::F16 {
                    if three {
                        row.keeps_half();
                    }
                    rows.vector(&format!("v_pk_{name}{}_f16", $suffix), function).form(Form::Packed);
                }
            };
            add(min, "f32", quick[0], function!(rare |a: f32, b: f32| -> f32 { $min(a, b) }));
            add(max, "f32", quick[1], function!(rare |a: f32, b: f32| -> f32 { $max(a, b) }));
            add(min, "f64", quick[2], function!(rare |a: f64, b: f64| -> f64 { $min64(a, b) }));
            add(max, "f64", quick[3], function!(rare |a: f64, b: f64| -> f64 { $max64(a, b) }));
            add(min, "f16", quick[4], function!(rare |a: Half, b: Half| -> Half { Half($min(a.0, b.0)) }));
            add(max, "f16", quick[5], function!(rare |a: Half, b: Half| -> Half { Half($max(a.0, b.0)) }));
            extremes!(@three add, quick[6], min3, $min, $min);
            extremes!(@three add, quick[7], max3, $max, $max);
            extremes!(@three add, None, min_max, $min, $max);
            extremes!(@three add, None, max_min, $max, $min);
        }};
        (@three $add:ident, $quick:expr, $name:ident, $first:ident, $then:ident) => {
            $add($name, "f32", $quick, function!(rare |a: f32, b: f32, c: f32| -> f32 { $then($first(a, b), c) }));
            $add($name, "f16", None, function!(rare |a: Half, b: Half, c: Half| -> Half {
                Half($then($first(a.0, b.0), c.0))
            }));
        };
    }
    let short = ["min", "max", "min3", "max3", "minmax", "maxmin"];
    let long = ["minimum", "maximum", "minimum3", "maximum3", "minimummaximum", "maximumminimum"];
    extremes!(short, "", true: min32, max32, min64, max64);
    extremes!(short, "_num", false: min_number32, max_number32, min_number64, max_number64);
    extremes!(long, "", false: minimum32, maximum32, minimum64, maximum64);

    vector_rows! { rows:
        "v_med3_f32" [quiets] hot |a: f32, b: f32, c: f32| -> f32 { median(a, b, c) }
        "v_med3_f16" [quiets, keeps_half] rare |a: Half, b: Half, c: Half| -> Half { Half(median(a.0, b.0, c.0)) }
        "v_med3_num_f32" rare |a: f32, b: f32, c: f32| -> f32 { median_number(a, b, c) }
        "v_med3_num_f16" rare |a: Half, b: Half, c: Half| -> Half { Half(median_number(a.0, b.0, c.0)) }
    }
}
