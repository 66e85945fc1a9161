//! Vector comparisons.

use super::Encoding::Vopc;
use super::{Form, Rows};
use crate::exec::lanes::{Function, Half, Lane, Source, Type, compare, set_condition};
use crate::float::{F16, F32, F64, Format};
use crate::op::{Op, hot, plain};
use crate::vector::mask_where;
use crate::wave::Wave;

/// In opcode order, which is also the bit set of outcomes that `compare` takes.
const FLOAT_PREDICATES: &[&str] = &[
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "tru",
];
const INTEGER_PREDICATES: &[&str] = &["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];

/// Tests whether the first source is in one of the classes that the second has bits for.
#[inline(always)]
fn classify<T: Lane>(wave: &mut Wave, op: &Op, format: Format) {
    let (values, classes) = (Source::of::<T>(wave, op.src[0]), wave.vector(op.src[1]));
    let mask = mask_where(
        #[inline(always)]
        |lane| classes[lane] >> format.class(values.get::<T>(lane).bits()) & 1 != 0,
    );
    set_condition(wave, op, mask);
}

pub(super) fn add(rows: &mut Rows) {
    let families = [
        (32, "f16", Type::F16, plain!(|wave, op| compare::<Half>(wave, op))),
        (64, "f32", Type::F32, hot!(|wave, op| compare::<f32>(wave, op))),
        (96, "f64", Type::F64, hot!(|wave, op| compare::<f64>(wave, op))),
        (160, "i16", Type::B16, plain!(|wave, op| compare::<i16>(wave, op))),
        (168, "u16", Type::B16, plain!(|wave, op| compare::<u16>(wave, op))),
        (192, "i32", Type::B32, hot!(|wave, op| compare::<i32>(wave, op))),
        (200, "u32", Type::B32, hot!(|wave, op| compare::<u32>(wave, op))),
        (224, "i64", Type::I64, hot!(|wave, op| compare::<i64>(wave, op))),
        (232, "u64", Type::U64, hot!(|wave, op| compare::<u64>(wave, op))),
    ];
    let classes = [
        (16, "f32", Type::F32, hot!(|wave, op| classify::<u32>(wave, op, F32))),
        (18, "f64", Type::F64, hot!(|wave, op| classify::<u64>(wave, op, F64))),
        (20, "f16", Type::F16, plain!(|wave, op| classify::<u16>(wave, op, F16))),
    ];
    for (sets_exec, prefix) in [(false, "v_cmp"), (true, "v_cmpx")] {
        for (number, suffix, kind, handlers) in classes {
            let function = Function::custom(Type::None, [kind, Type::B32, Type::None], handlers);
            let name = format!("{prefix}_class_{suffix}");
            rows.vector(Vopc, number + u16::from(sets_exec), &name, function)
                .form(Form::Compare { predicate: 0, sets_exec });
        }
        for (first, suffix, kind, handlers) in families {
            let function = Function::custom(Type::None, [kind, kind, Type::None], handlers);
            let names = if kind.format().is_some() { FLOAT_PREDICATES } else { INTEGER_PREDICATES };
            for (predicate, name) in (0u8..).zip(names) {
                let number = first + 16 * u16::from(sets_exec) + u16::from(predicate);
                rows.vector(Vopc, number, &format!("{prefix}_{name}_{suffix}"), function)
                    .form(Form::Compare { predicate, sets_exec });
            }
        }
    }
}
