//! The memory model, the two searches, and the stand-ins for std's types.

mod like_std;
mod scheduling;
mod searching;
mod words;
