//! How findings are put to each kind of program.

pub(crate) mod advice;
pub(crate) mod known;
