//! The tests of reading code objects and bundles.

mod compilers;
mod extract;
mod read;
