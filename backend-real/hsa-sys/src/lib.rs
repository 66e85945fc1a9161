//! Raw types and a function table for the HSA runtime.
