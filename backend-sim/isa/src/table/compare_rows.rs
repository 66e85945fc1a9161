//! Vector comparisons.

use super::operation::{Form, Rows};
use crate::base::float::{F16, F32, F64, Format};
use crate::base::lane::{Half, Lane, Type};
use crate::base::simd::Simd;
use crate::base::vector::Words;
use crate::exec::lanes::{LaneReader, compare, set_condition};
use crate::state::op::{Function, Op, hot};
use crate::state::wave::Wave;

/// Each one's position is the bit set of outcomes that `compare` takes.
pub(crate) const FLOAT_PREDICATES: &[&str] = &[
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "tru",
];
const INTEGER_PREDICATES: &[&str] = &["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];

/// Tests whether the first source is in one of the classes that the second has bits for.
#[inline(always)]
fn classify<const N: usize, V: Simd, T: Lane>(wave: &mut Wave, op: &Op, format: Format) {
    let (values, classes) = (LaneReader::of::<T>(wave, op.src[0]), wave.vector(op.src[1]));
    let mask = Words::<N>::mask_where::<V>(
        #[inline(always)]
        |lane| classes[lane] >> format.class(values.get::<T>(lane).bits()) & 1 != 0,
    );
    set_condition(wave, op, mask);
}

pub(super) fn add(rows: &mut Rows) {
    let families = [
        ("f16", Type::F16, hot!(|wave, op| compare::<N, V, Half>(wave, op))),
        ("f32", Type::F32, hot!(|wave, op| compare::<N, V, f32>(wave, op))),
        ("f64", Type::F64, hot!(|wave, op| compare::<N, V, f64>(wave, op))),
        ("i16", Type::B16, hot!(|wave, op| compare::<N, V, i16>(wave, op))),
        ("u16", Type::B16, hot!(|wave, op| compare::<N, V, u16>(wave, op))),
        ("i32", Type::B32, hot!(|wave, op| compare::<N, V, i32>(wave, op))),
        ("u32", Type::B32, hot!(|wave, op| compare::<N, V, u32>(wave, op))),
        ("i64", Type::I64, hot!(|wave, op| compare::<N, V, i64>(wave, op))),
        ("u64", Type::U64, hot!(|wave, op| compare::<N, V, u64>(wave, op))),
    ];
    let classes = [
        ("f32", Type::F32, hot!(|wave, op| classify::<N, V, u32>(wave, op, F32))),
        ("f64", Type::F64, hot!(|wave, op| classify::<N, V, u64>(wave, op, F64))),
        ("f16", Type::F16, hot!(|wave, op| classify::<N, V, u16>(wave, op, F16))),
    ];
    for (sets_exec, prefix) in [(false, "v_cmp"), (true, "v_cmpx")] {
        for (suffix, kind, handlers) in classes {
            let function = Function::custom(
                Type::None,
                [kind, if kind.is_half() { Type::B16 } else { Type::B32 }, Type::None],
                handlers,
            );
            let name = format!("{prefix}_class_{suffix}");
            rows.vector(&name, function)
                .form(Form::Compare { predicate: 0, sets_exec })
                .keeps_denormals();
        }
        for (suffix, kind, handlers) in families {
            let function = Function::custom(Type::None, [kind, kind, Type::None], handlers);
            let names = if kind.format().is_some() { FLOAT_PREDICATES } else { INTEGER_PREDICATES };
            for (predicate, name) in (0u8..).zip(names) {
                rows.vector(&format!("{prefix}_{name}_{suffix}"), function)
                    .form(Form::Compare { predicate, sets_exec });
            }
        }
    }
}
