//! The line of the program that makes a call.

use std::panic::Location;

use doorbell::Result;
use doorbell_host::{Call, Line};

use crate::base::Site;
use crate::runtime::Machine;

/// Runs `call` with the caller's site, and moves its error there.
#[track_caller]
#[inline]
pub(super) fn here<T>(call: impl FnOnce(Site) -> Result<T>) -> Result<T> {
    let (location, _call) = (Location::caller(), Call::at(Line::caller()));
    call(Site::Rust(location)).map_err(|error| error.at(location))
}

/// Ends an access, or a look at a signal that may have shown work to be done. See [`doorbell_host::Host::hold_back`].
#[inline]
pub(super) fn hold_back(machine: &Machine, site: Site) {
    if let Site::Rust(place) = site {
        machine.state.host.hold_back(place, || machine.waits.is_device_idle());
    }
}
