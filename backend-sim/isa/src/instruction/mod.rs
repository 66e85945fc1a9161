//! What an instruction is made of, whichever chip encoded it.

pub(crate) mod atomic;
pub(crate) mod conversion;
pub(crate) mod effects;
pub(crate) mod format;
pub(crate) mod image;
pub(crate) mod matrix;
pub(crate) mod operands;
pub(crate) mod permutation;
pub(crate) mod registers;
pub(crate) mod reshape;
pub(crate) mod transfer;
