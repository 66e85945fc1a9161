//! Rust closures that stand in for kernels.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Pod;
use doorbell::aql::KernelDispatchPacket;
use doorbell::{Address, Error, ErrorKind, Result};
use doorbell_host::panic_text;
use doorbell_isa::Access;

use super::attempt::Attempt;
use super::footprint::Footprint;
use super::step::{Ended, Failure};
use crate::base::{Hazard, Label, Severity, Site, WorkId};
use crate::state::Allocation;

pub(crate) type StandIn = Arc<dyn Fn(&mut Invocation<'_>) -> Result<()> + Send + Sync>;

/// A kernel that runs on the host.
pub(crate) struct HostKernel {
    pub(crate) run: StandIn,
    /// It may run for long, so each dispatch gets a thread.
    pub(crate) needs_thread: bool,
}

/// One dispatch of a closure given to [`Sim::stand_in`](crate::Sim::stand_in), with the same
/// checked access to memory that a compiled kernel has.
pub struct Invocation<'a> {
    pub(crate) attempt: &'a Attempt<'a>,
    /// Its queue has stopped.
    cancelled: &'a AtomicBool,
    /// Where the arguments taken so far end.
    taken: u64,
    footprint: Footprint,
    /// The first bad access, which stops the queue even if the closure ignores the error.
    failure: Option<Box<Failure>>,
}

pub(super) fn invoke(
    run: &StandIn,
    attempt: &Attempt<'_>,
    cancelled: &AtomicBool,
) -> Result<Ended, Box<Failure>> {
    let mut invocation =
        Invocation { attempt, cancelled, taken: 0, footprint: Footprint::default(), failure: None };
    let outcome = catch_unwind(AssertUnwindSafe(|| run(&mut invocation)));
    let Invocation { mut footprint, failure, .. } = invocation;
    let why = match (failure, outcome) {
        (Some(failure), _) => return Err(failure),
        (None, Ok(Ok(()))) => {
            let kernel = attempt.end(None, &mut footprint);
            return Ok(Ended { footprint, kernel });
        }
        (None, Ok(Err(error))) => format!("failed: {error}"),
        (None, Err(panic)) => format!("panicked: {}", panic_text(&*panic)),
    };
    if let Some(hazard) = attempt.trap_hazard() {
        let finding = attempt.kernel.finding(hazard, Severity::Error, &why);
        attempt.link.sink.blame(attempt.work, finding, false);
    }
    Err(Failure::of(Error::new(
        ErrorKind::KernelTrap,
        "run a kernel",
        format!("`{}` {why}", attempt.kernel.name()),
    )))
}

impl Invocation<'_> {
    /// The packet, with its grid and work-group sizes.
    pub fn packet(&self) -> &KernelDispatchPacket {
        self.attempt.packet
    }

    /// The number of work-items in the grid.
    pub fn items(&self) -> usize {
        self.packet()
            .grid_size
            .iter()
            .fold(1, |items, &extent| items.saturating_mul(extent as usize))
    }

    /// Takes the next argument, laid out as in a C struct. A buffer is an [`Address`].
    #[track_caller]
    pub fn argument<T: Pod>(&mut self) -> Result<T> {
        let offset = self.taken.next_multiple_of(align_of::<T>() as u64);
        self.taken = offset + size_of::<T>() as u64;
        self.load(self.packet().kernarg_address.offset(offset), 0)
    }

    /// Reads element `index` of the array at `array`.
    #[track_caller]
    pub fn load<T: Pod>(&mut self, array: Address, index: usize) -> Result<T> {
        let mut value = T::zeroed();
        let (allocation, offset) =
            self.reach(element::<T>(array, index), size_of::<T>(), Access::Read)?;
        allocation
            .open(offset, size_of::<T>() as u64)
            .bytes()
            .read(0, bytemuck::bytes_of_mut(&mut value));
        Ok(value)
    }

    /// Writes element `index` of the array at `array`.
    #[track_caller]
    pub fn store<T: Pod>(&mut self, array: Address, index: usize, value: T) -> Result<()> {
        self.write(element::<T>(array, index), &[value])
    }

    /// Reads `len` elements.
    #[track_caller]
    pub fn read<T: Pod>(&mut self, array: Address, len: usize) -> Result<Vec<T>> {
        if len == 0 {
            return Ok(Vec::new());
        }
        let (allocation, offset) =
            self.reach(array, len.saturating_mul(size_of::<T>()), Access::Read)?;
        let mut values = vec![T::zeroed(); len];
        allocation
            .open(offset, size_of_val(&*values) as u64)
            .bytes()
            .read(0, bytemuck::cast_slice_mut(&mut values));
        Ok(values)
    }

    /// Writes `values`.
    #[track_caller]
    pub fn write<T: Pod>(&mut self, array: Address, values: &[T]) -> Result<()> {
        if !values.is_empty() {
            let (allocation, offset) = self.reach(array, size_of_val(values), Access::Write)?;
            allocation
                .open(offset, size_of_val(values) as u64)
                .bytes()
                .write(0, bytemuck::cast_slice(values));
            allocation.mark_written(offset..offset + size_of_val(values) as u64);
        }
        Ok(())
    }

    #[track_caller]
    fn reach(
        &mut self,
        address: Address,
        size: usize,
        access: Access,
    ) -> Result<(Arc<Allocation>, u64)> {
        let (link, size, write) = (self.attempt.link, size as u64, access == Access::Write);
        let allowed = link
            .state
            .memory
            .find(address)
            .filter(|it| it.allows(self.attempt.kernel.agent, write));
        match allowed.map(|it| (address.0 - it.address.0, it)) {
            Some((offset, allocation))
                if self.failure.is_none() && size <= allocation.size - offset =>
            {
                if link.sink.is_watched() && size > 0 {
                    self.footprint.add(&allocation, access, address.0..address.0 + size);
                }
                if access == Access::Read {
                    self.check_written(&allocation, offset..offset + size);
                }
                Ok((allocation, offset))
            }
            _ => {
                let line = link
                    .state
                    .findings
                    .label(if write { "written here" } else { "read here" }, Site::caller());
                Err(self.fault(address, size, access, Some(line)))
            }
        }
    }

    /// What a closure does with a value cannot be followed, so loading an unwritten one is itself the mistake.
    #[track_caller]
    fn check_written(&self, allocation: &Allocation, offsets: Range<u64>) {
        let Attempt { link, kernel, work, .. } = *self.attempt;
        allocation.note_host_touches(offsets.clone());
        let Some(hole) = allocation.written.as_ref().and_then(|it| it.holes(offsets).next()) else {
            return;
        };
        let findings = &link.state.findings;
        let why = format!(
            "reads {}, which nothing has written",
            allocation.byte(findings, hole.start as i64)
        );
        let mut finding = kernel.finding(Hazard::UninitialisedRead, Severity::Error, &why);
        finding.labels =
            vec![findings.label("read here", Site::caller()), allocation.origin(findings)];
        link.sink.blame(work, finding, false);
    }

    /// Reports a bad access, which stops the queue.
    #[track_caller]
    pub(crate) fn fault(
        &mut self,
        address: Address,
        size: u64,
        access: Access,
        line: Option<Label>,
    ) -> Error {
        let fault = || self.attempt.page_fault(address.0, size, access != Access::Read, None, line);
        self.failure.get_or_insert_with(fault).error.clone().here()
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed) || self.attempt.link.alarm.is_stopping()
    }

    pub(crate) fn packet_id(&self) -> u64 {
        match self.attempt.work {
            WorkId::Packet { id, .. } => id,
            _ => 0,
        }
    }
}

fn element<T>(array: Address, index: usize) -> Address {
    Address(array.0.saturating_add((index as u64).saturating_mul(size_of::<T>() as u64)))
}

impl std::fmt::Debug for Invocation<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Invocation").field(self.packet()).finish()
    }
}
