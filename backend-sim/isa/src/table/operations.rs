//! Every operation, by name. One row serves all the opcodes that do the same thing.

use std::sync::LazyLock;

use super::operation::{Meaning, Operation, Rows};
use super::{
    compare_rows, control_rows, extreme_rows, float_rows, integer_rows, matrix_rows, memory_rows,
    narrow_rows, scalar_rows, uniform_rows,
};

static ROWS: LazyLock<Rows> = LazyLock::new(|| {
    let mut rows = Rows::default();
    rows.add("nothing", Meaning::Nothing);
    rows.add("unsupported", Meaning::Unsupported);
    scalar_rows::add(&mut rows);
    control_rows::add(&mut rows);
    integer_rows::add(&mut rows);
    float_rows::add(&mut rows);
    extreme_rows::add(&mut rows);
    narrow_rows::add(&mut rows);
    compare_rows::add(&mut rows);
    // These copy rows from above.
    uniform_rows::add(&mut rows);
    matrix_rows::add(&mut rows);
    memory_rows::add(&mut rows);
    rows
});

/// The operation of a name that the crate itself spells.
pub(crate) fn named(name: &str) -> &'static Operation {
    ROWS.get(name)
}
