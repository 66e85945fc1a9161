//! The line of the program that makes a call.

use std::panic::Location;

use doorbell::Result;
use doorbell_host::{Call, Line};

use crate::base::Site;

/// Runs `call` with the caller's site, and moves its error there.
#[track_caller]
#[inline]
pub(super) fn here<T>(call: impl FnOnce(Site) -> Result<T>) -> Result<T> {
    let (location, _call) = (Location::caller(), Call::at(Line::caller()));
    call(Site::Rust(location)).map_err(|error| error.at(location))
}
