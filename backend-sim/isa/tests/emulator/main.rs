//! Runs real machine code through the emulator's public interface.

mod addresses;
mod builds;
mod checks;
mod differential;
mod encodings;
mod features;
mod generated;
mod gpu;
mod hand_offs;
mod hostile;
mod instructions;
mod maths;
mod races;
mod shortcuts;
mod tools;
mod wait_states;
mod workloads;
