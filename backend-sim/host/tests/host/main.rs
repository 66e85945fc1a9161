//! The memory model, the two searches, and the stand-ins for std's types.

mod checkers_types;
mod fresh;
mod generate;
mod like_std;
mod litmus;
mod outsiders;
mod polling;
mod reduction;
mod scheduling;
mod searching;
mod words;
