//! Turns machine code into typed instructions, with a decoder for each family.

mod bits;
pub(crate) mod code;
pub(crate) mod decoded;
mod gfx10;
mod gfx11;
mod gfx12;
mod gfx9;
mod image;
mod scalar_alu;
mod vector_alu;
