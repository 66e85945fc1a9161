//! What an execution has found, on its way from the process that ran it.

use std::panic::Location;

use serde::{Deserialize, Serialize};

use super::report::{Failure, Replay};
use crate::base::{FaultPoint, Finding, Frame};
use crate::trace::Step;

#[derive(Serialize, Deserialize)]
pub(super) struct Parcel {
    pub(super) warnings: Vec<Finding>,
    pub(super) unchecked: Vec<String>,
    pub(super) failure: Option<PackedFailure>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PackedFailure {
    findings: Vec<Finding>,
    message: Option<String>,
    notes: Vec<String>,
    /// Places in [`FaultPoint::all`].
    faults: Vec<usize>,
    /// Each one's actor, action, the address of its location or 0, and its frame.
    steps: Vec<(String, String, usize, Option<Frame>)>,
    shown: Vec<bool>,
}

impl PackedFailure {
    pub(super) fn new(
        Failure { findings, message, notes, faults, steps, shown, .. }: Failure,
    ) -> Self {
        let faults =
            faults.iter().filter_map(|&point| FaultPoint::all().position(|it| it == point));
        let address = |it: &'static Location<'static>| std::ptr::from_ref(it).expose_provenance();
        let steps = steps
            .into_iter()
            .map(|it| (it.actor, it.action, it.location.map_or(0, address), it.frame));
        Self { findings, message, notes, faults: faults.collect(), steps: steps.collect(), shown }
    }

    /// # Safety
    /// It must come from [`PackedFailure::new`] in this process or a fork of it.
    pub(super) unsafe fn unpack(self, replay: Replay) -> Failure {
        let Self { findings, message, notes, faults, steps, shown } = self;
        let faults = faults.into_iter().filter_map(|it| FaultPoint::all().nth(it)).collect();
        let step = |(actor, action, address, frame)| {
            // SAFETY: a location is a constant of the program, which a fork has at the same address.
            let location =
                unsafe { std::ptr::with_exposed_provenance::<Location<'static>>(address).as_ref() };
            Step { actor, action, location, frame }
        };
        Failure {
            findings,
            message,
            notes,
            faults,
            steps: steps.into_iter().map(step).collect(),
            shown,
            replay,
        }
    }
}
