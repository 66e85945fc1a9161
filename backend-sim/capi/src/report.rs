//! How findings are put to each kind of program.

pub(crate) mod hip;
pub(crate) mod known;
pub(crate) mod openmp;
