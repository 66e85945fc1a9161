//! What the checks remember. The checks themselves are in `check`.

pub(crate) mod access;
mod claims;
pub(crate) mod company;
pub(crate) mod counters;
pub(crate) mod coverage;
pub(crate) mod global_shadow;
pub(crate) mod hasty;
pub(crate) mod holders;
pub(crate) mod horizons;
pub(crate) mod journal;
pub(crate) mod lds_claims;
pub(crate) mod lds_shadow;
pub(crate) mod ledger;
pub(crate) mod log;
pub(crate) mod marks;
pub(crate) mod meetings;
pub(crate) mod owners;
pub(crate) mod recent;
pub(crate) mod shadow;
pub(crate) mod shape;
pub(crate) mod sieve;
pub(crate) mod tally;
