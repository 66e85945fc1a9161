//! Every operation with its meaning, and the opcodes that stand for it on each chip.

mod compare_rows;
mod control_rows;
mod extreme_rows;
mod float_rows;
mod integer_rows;
mod matrix_rows;
mod memory_rows;
mod narrow_rows;
pub(crate) mod opcode_map;
pub(crate) mod operation;
pub(crate) mod operations;
mod scalar_rows;
mod uniform_rows;
