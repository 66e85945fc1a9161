//! What a running wave can reach beyond its own registers.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::check::{DispatchChecks, GroupChecks, Log};
use crate::exec::gws::Resources;
use crate::launch::{Geometry, Place};
use crate::memory::RegionCache;
use crate::op::Flow;
use crate::vector::Vector;
use crate::wave::{State, Wave};
use crate::{Fault, FaultKind, Launch, Memory, Site, Target};

/// What all of a dispatch's work-groups share. Nothing here allocates until it is used.
pub(crate) struct Common {
    pub(crate) target: Target,
    pub(crate) launch: Launch,
    pub(crate) geometry: Geometry,
    pub(crate) gws: Mutex<Resources>,
    pub(crate) checks: OnceLock<Box<DispatchChecks>>,
}

pub(crate) struct Context<'a> {
    pub(crate) memory: &'a dyn Memory,
    pub(crate) regions: &'a mut RegionCache,
    pub(crate) lds: &'a mut [u8],
    /// Room for the current access's offsets.
    pub(crate) offsets: &'a mut Vector,
    pub(crate) scene: Scene<'a>,
}

/// The part of the context that says where a wave is, and takes its reports.
pub(crate) struct Scene<'a> {
    pub(crate) common: &'a Common,
    pub(crate) place: &'a Place,
    pub(crate) group: &'a mut GroupChecks,
    pub(crate) log: &'a mut Log,
    pub(crate) checks: bool,
    /// Something was done that a wave which is only waiting would not do.
    pub(crate) progressed: bool,
    pub(crate) fault: Option<Box<Fault>>,
}

impl Place {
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

/// Locks a mutex. Only a panic in the caller's [`Memory`] can poison one, and the data stays sound.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
