//! Turns instructions into ops, a basic block at a time.
//!
//! A block is specialised for the wave's size, its floating-point mode and the checks that are on,
//! so handlers test none of them.

pub(crate) mod block;
pub(crate) mod builder;
mod compute;
mod control;
mod dataflow;
mod defer;
mod flight;
mod hasty;
mod heap;
mod image;
mod lds;
pub(crate) mod liveness;
mod matrix;
mod memory;
mod operand;
mod packed;
mod poll;
mod scalar;
pub(crate) mod step;
mod tags;
mod taint;
mod tallies;
mod vector;
mod vector_memory;
pub(crate) mod wait_states;
