//! What a running wave can reach beyond its own registers.

use std::sync::{Mutex, OnceLock};

use super::gws::Resources;
use super::launch::{Geometry, GroupPlace, Launch};
use super::layout::Layouts;
use super::tuning::Tuning;
use super::wave::{State, Wave};
use crate::arch::Target;
use crate::base::memory::{Memory, RegionCache};
use crate::base::report::{Fault, FaultKind, Site};
use crate::base::vector::Vector;
use crate::records::global_shadow::DispatchChecks;
use crate::records::log::Log;
use crate::records::owners::GroupChecks;

/// What all of a dispatch's work-groups share. Nothing here allocates until it is used.
pub(crate) struct Common {
    pub(crate) target: Target,
    pub(crate) tuning: Tuning,
    pub(crate) launch: Launch,
    pub(crate) geometry: Geometry,
    pub(crate) gws: Mutex<Resources>,
    pub(crate) checks: OnceLock<Box<DispatchChecks>>,
}

impl Common {
    #[inline(always)]
    pub(crate) fn shadow(&self) -> &DispatchChecks {
        let new = || DispatchChecks::new(self.geometry.count, self.geometry.place(0).waves());
        self.checks.get_or_init(|| Box::new(new()))
    }
}

pub(crate) struct Context<'a> {
    pub(crate) memory: &'a dyn Memory,
    pub(crate) regions: &'a mut RegionCache,
    pub(crate) lds: &'a mut [u8],
    /// Room for the current access's offsets.
    pub(crate) offsets: &'a mut Vector,
    pub(crate) layouts: &'a mut Layouts,
    /// Whether any wave has signalled the work-group's barrier since it last opened.
    pub(crate) signalled: &'a mut bool,
    pub(crate) scene: Scene<'a>,
}

/// The part of the context that says where a wave is, and takes its reports.
pub(crate) struct Scene<'a> {
    pub(crate) common: &'a Common,
    pub(crate) place: &'a GroupPlace,
    pub(crate) group: &'a mut GroupChecks,
    pub(crate) log: &'a mut Log,
    pub(crate) checks: bool,
    /// Something was done that a wave which is only waiting would not do.
    pub(crate) progressed: bool,
    pub(crate) fault: Option<Box<Fault>>,
}

impl GroupPlace {
    pub(crate) fn site_of(&self, wave: &Wave, pc: u64, lane: usize) -> Site {
        let callers = wave.calls.iter().rev().copied().collect();
        Site { callers, ..self.site(pc, wave.index, lane as u32) }
    }
}

impl Scene<'_> {
    /// Stops the dispatch.
    #[cold]
    pub(crate) fn raise(&mut self, wave: &mut Wave, pc: u64, lane: usize, kind: FaultKind) -> Flow {
        self.fault = Some(Box::new(Fault { kind, site: self.place.site_of(wave, pc, lane) }));
        wave.state = State::Ended;
        Flow::Leave
    }
}

/// Whether the rest of the block runs.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Flow {
    Next,
    /// The handler has raised a fault, or has set the wave's `pc` to where it resumes.
    Leave,
}
