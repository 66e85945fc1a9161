//! Vector comparisons.

use super::Encoding::Vopc;
use super::{Form, Rows};
use crate::exec::lanes::{Function, Half, Type, compare, inputs, set_condition};
use crate::op::{Handlers, detail, hot, plain};
use crate::vector::Lanes;

/// In opcode order, which is also the bit set of outcomes that `compare` takes.
const FLOAT_PREDICATES: &[&str] = &[
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "tru",
];
const INTEGER_PREDICATES: &[&str] = &["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];

const CLASS: Handlers = plain!(|wave, op| {
    let function = detail!(op, Function);
    let format = function.sources[0].format();
    let mask = Lanes(wave.exec()).fold(0, |mask, lane| {
        let [value, classes, _] = inputs(wave, op, function, lane);
        mask | format.map_or(0, |format| classes >> format.class(value) & 1) << lane
    });
    set_condition(wave, op, mask)
});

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
    for (sets_exec, prefix) in [(false, "v_cmp"), (true, "v_cmpx")] {
        for (number, suffix, kind) in
            [(16, "f32", Type::F32), (18, "f64", Type::F64), (20, "f16", Type::F16)]
        {
            let function = Function::custom(Type::None, [kind, Type::B32, Type::None], CLASS);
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
