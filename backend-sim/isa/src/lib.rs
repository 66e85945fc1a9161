//! Decodes and executes AMDGPU gfx90a and gfx942 machine code.
