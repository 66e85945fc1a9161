//! Runs real machine code through the emulator's public interface.

mod gpu;
mod workloads;
