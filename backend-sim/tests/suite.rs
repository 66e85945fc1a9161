//! The tests of the stored formats.

mod profiles;
mod reports;
mod suppressions;
