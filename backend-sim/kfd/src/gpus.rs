//! The machine as the driver names it, and the facts that ROCr asks of its GPUs.

use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Zeroable;
use doorbell::{AgentId, Error, ErrorKind};
use doorbell_isa::{GROUP_APERTURE, PRIVATE_APERTURE};
use doorbell_sim::internal::{Machine, timestamp};
use doorbell_sim::{Finding, Hazard, Profile, Severity};
use rustix::time::{ClockId, clock_gettime};

use crate::abi::{Apertures, ClockCounters, GPU_ADDRESSES, GetApertures};
use crate::user::Call;
use crate::{Errno, Result};

/// A GPU's id in the driver is the number of its agent, as in the files that `doorbell run` writes.
#[derive(Clone)]
pub(crate) struct Gpus(pub(crate) Arc<Machine>);

impl Deref for Gpus {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}

impl Gpus {
    pub(crate) fn find(&self, id: u32) -> Result<AgentId> {
        self.state.topology.gpus().find(|it| it.0 == id).ok_or(Errno::INVAL)
    }

    pub(crate) fn profile(&self) -> &Profile {
        self.state.topology.profile()
    }

    /// The simulator's mode is fixed when it starts, by `HSA_XNACK`.
    pub(crate) fn has_xnack(&self) -> bool {
        self.profile().target.contains("xnack+")
    }

    pub(crate) fn report(&self, hazard: Hazard, message: String) {
        self.state.findings.report(Finding::new(hazard, Severity::Error, message));
    }

    /// Reports something that the real driver or firmware would have done.
    pub(crate) fn unsupported(&self, what: impl std::fmt::Display) -> Errno {
        self.report(Hazard::Unsupported, format!("the simulated driver has no {what}"));
        Errno::INVAL
    }

    pub(crate) fn read_clocks(&self, clocks: &mut ClockCounters) -> Result {
        let nanoseconds = |clock| {
            let now = clock_gettime(clock);
            now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
        };
        // ROCr asks with the CPU's id too, for the system's clock alone.
        clocks.gpu_clock = self.find(clocks.gpu).map_or(0, |_| timestamp());
        (clocks.cpu_clock, clocks.system_clock) =
            (nanoseconds(ClockId::MonotonicRaw), nanoseconds(ClockId::Boottime));
        clocks.frequency = 1_000_000_000;
        Ok(())
    }

    /// With a count of 0, it only counts.
    pub(crate) fn list_apertures(&self, call: Call, asked: &mut GetApertures) -> Result {
        let [group, private] =
            [GROUP_APERTURE, PRIVATE_APERTURE].map(|start| [start, start + u64::from(u32::MAX)]);
        let of = |gpu: AgentId| Apertures {
            group,
            private,
            global: GPU_ADDRESSES,
            gpu: gpu.0,
            ..Zeroable::zeroed()
        };
        let mut list = Vec::from_iter(self.state.topology.gpus().map(of));
        if asked.count != 0 {
            list.truncate(asked.count as usize);
            call.write(asked.list, &list)?;
        }
        asked.count = list.len() as u32;
        Ok(())
    }

    /// A negative mode only asks.
    pub(crate) fn set_xnack(&self, mode: &mut i32) -> Result {
        let is_on = self.has_xnack();
        if *mode >= 0 && (*mode != 0) != is_on {
            return Err(Errno::PERM);
        }
        *mode = is_on.into();
        Ok(())
    }
}

/// The driver's error for one of the machine's.
pub(crate) fn errno(error: Error) -> Errno {
    match error.kind() {
        ErrorKind::OutOfResources | ErrorKind::OutOfMemory => Errno::NOMEM,
        ErrorKind::MemoryFault => Errno::FAULT,
        ErrorKind::DeviceLost => Errno::IO,
        _ => Errno::INVAL,
    }
}
