//! One run of a kernel: what it leaves for the checks, and its faults in HSA's terms.

use std::ops::Range;
use std::sync::Arc;

use doorbell::aql::KernelDispatchPacket;
use doorbell::code_object::ArgumentKind;
use doorbell::{Address, Error, ErrorKind, Status};
use doorbell_isa::{self as isa, Access, FaultKind};

use super::footprint::Footprint;
use super::link::Link;
use super::step::Failure;
use crate::base::pages::PAGE;
use crate::base::{Checks, Finding, Hazard, Label, PageFault, Severity, WorkId};
use crate::event::{KernelEnd, KernelFacts};
use crate::state::{Allocation, explain};

const OPERATION: &str = "run a kernel";

/// One dispatch of a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub(crate) link: &'a Link,
    pub(crate) work: WorkId,
    pub(crate) kernel: &'a KernelFacts,
    pub(crate) packet: &'a KernelDispatchPacket,
    /// Where the kernel finds its packet.
    pub(super) packet_address: u64,
}

impl Attempt<'_> {
    /// What the kernel did with its arguments, given what it `touched` if that is known.
    pub(super) fn end(
        &self,
        touched: Option<&[isa::Touched]>,
        footprint: &mut Footprint,
    ) -> Option<Box<KernelEnd>> {
        let (state, base) = (&self.link.state, self.packet.kernarg_address);
        if state.config.checks == Checks::Off
            || touched.is_none() && !state.config.allowances.direct_stores
        {
            return None;
        }
        let (size, mut bytes) = (self.kernel.symbol.kernarg_size.into(), Vec::new());
        let holder = state.memory.read_into(base, size, &mut bytes);
        // With no footprint, at least the arguments are known to be read.
        if let (Some(holder), Some(_), Checks::Launch) = (&holder, touched, state.config.checks) {
            footprint.add(holder, Access::Read, base.0..base.0 + bytes.len() as u64);
        }
        let ranges = || touched.into_iter().flatten().flat_map(|it| &it.ranges);
        let within = |range: &Range<u64>| {
            let offsets =
                range.start.saturating_sub(base.0)..range.end.saturating_sub(base.0).min(size);
            Some(offsets).filter(|it| !it.is_empty())
        };
        let grid =
            self.packet_address + std::mem::offset_of!(KernelDispatchPacket, grid_size) as u64;
        Some(Box::new(KernelEnd {
            kernargs: holder.map(|_| bytes),
            read: touched.map(|_| ranges().filter_map(within).collect()),
            read_grid: [0, 4, 8].map(|offset| ranges().any(|it| it.contains(&(grid + offset)))),
        }))
    }

    /// Where a fault happened, for an error's one line.
    pub(super) fn whereabouts(&self, site: &isa::Site) -> String {
        let label = self.kernel.label("", site);
        let line =
            label.location().and_then(|it| Some(format!(", at {}:{}", it.file.as_ref()?, it.line)));
        format!("in {}{}", KernelFacts::lane(site), line.unwrap_or_default())
    }

    pub(super) fn unsupported(&self, what: String) -> Box<Failure> {
        self.fault(&isa::Fault {
            kind: FaultKind::Unsupported { what },
            site: isa::Site::default(),
        })
    }

    /// The hazard of stopping the queue in a way that has no kind of its own.
    ///
    /// In Rust there is none: both backends return the trap as an error, which a test may well expect.
    /// A C program is told only by a callback, and HIP may pass that on as a status which nobody reads.
    pub(super) fn trap_hazard(&self) -> Option<Hazard> {
        let (state, WorkId::Packet { queue, .. }) = (&self.link.state, self.work) else {
            return None;
        };
        let client = state.config.client.as_ref()?;
        let ours = state.rings.live().into_iter().find(|it| it.info.id == queue);
        let is_returned = ours.is_some_and(|it| client.returns_queue_errors(it.made_at));
        (!is_returned).then_some(Hazard::KernelTrap)
    }

    /// Reports a fault that is a hazard, and gives ROCr's error for it.
    #[cold]
    pub(super) fn fault(&self, fault: &isa::Fault) -> Box<Failure> {
        use ErrorKind::{InvalidPacket, KernelTrap, MemoryFault};
        let (hazard, kind, status) = match fault.kind {
            FaultKind::Memory { address, size, access, .. } => {
                return self.page_fault(
                    address,
                    size.into(),
                    access != Access::Read,
                    Some(&fault.site),
                    None,
                );
            }
            FaultKind::Aperture { address } => {
                let mut failure = self.page_fault(address, 1, false, Some(&fault.site), None);
                (failure.page_fault, failure.error) =
                    (None, failure.error.clone().with_status(Status::MEMORY_APERTURE_VIOLATION));
                return failure;
            }
            FaultKind::MisalignedAtomic { .. } => {
                (None, MemoryFault, Status::MEMORY_APERTURE_VIOLATION)
            }
            FaultKind::PrivateOverflow { .. } => (
                Some(Hazard::PrivateSegmentTooSmall),
                MemoryFault,
                Status::MEMORY_APERTURE_VIOLATION,
            ),
            FaultKind::Unsupported { .. } => {
                (Some(Hazard::Unsupported), ErrorKind::Unsupported, Status::ILLEGAL_INSTRUCTION)
            }
            FaultKind::IllegalInstruction { .. } | FaultKind::BadProgramCounter => {
                (None, KernelTrap, Status::ILLEGAL_INSTRUCTION)
            }
            FaultKind::TooManyRegisters => {
                (Some(Hazard::GridLimits), InvalidPacket, Status::INVALID_ISA)
            }
            FaultKind::BadLaunch { .. } => {
                (Some(Hazard::GridLimits), InvalidPacket, Status::INVALID_ARGUMENT)
            }
            FaultKind::ScratchTooLarge => {
                (None, ErrorKind::OutOfResources, Status::OUT_OF_RESOURCES)
            }
            FaultKind::BadDescriptor => {
                (Some(Hazard::MalformedPacket), InvalidPacket, Status::INVALID_CODE_OBJECT)
            }
            _ => (None, KernelTrap, Status::EXCEPTION),
        };
        let why = format!("stopped: {}", fault.kind);
        let hazard = hazard.or_else(|| self.trap_hazard());
        if let Some(hazard) = hazard {
            let mut finding = self.kernel.finding(hazard, Severity::Error, &why);
            finding.labels.push(self.kernel.label("reached here", &fault.site));
            self.link.sink.blame(self.work, finding, false);
        }
        let message = format!("`{}` {why}, {}", self.kernel.name(), self.whereabouts(&fault.site));
        Box::new(Failure {
            error: Error::new(kind, OPERATION, message).with_status(status),
            page_fault: None,
            is_explained: hazard.is_some(),
        })
    }

    /// Reports a bad access by an instruction at `site`, or by a stand-in at `line`.
    #[cold]
    pub(super) fn page_fault(
        &self,
        address: u64,
        size: u64,
        write: bool,
        site: Option<&isa::Site>,
        line: Option<Label>,
    ) -> Box<Failure> {
        let (state, agent) = (&*self.link.state, self.kernel.agent);
        let finding = self.bad_access(address, size, write, site, line);
        let place = site.map(|site| format!(", {}", self.whereabouts(site))).unwrap_or_default();
        let error =
            Error::new(ErrorKind::MemoryFault, OPERATION, format!("{}{place}", finding.message));
        self.link.sink.blame(self.work, finding, false);
        let read_only = write
            && state
                .memory
                .find(Address(address))
                .is_some_and(|it| it.allows(agent, false) && !it.allows(agent, true));
        let page_fault =
            Some(PageFault { agent, address: Address(address), read_only, error: error.clone() });
        Box::new(Failure { error, page_fault, is_explained: true })
    }

    /// Reports a read outside an allocation that a GPU lets pass, since the page is mapped.
    pub(super) fn overread(&self, address: u64, size: u64, inner: &isa::Finding) {
        let mut finding = self.bad_access(address, size, false, Some(&inner.site), None);
        finding.count = inner.count;
        finding.notes.push(
            "the read stays in a page that is mapped, so it does not fault; here the bytes outside \
             read as 0, and on a GPU they may hold anything"
                .into(),
        );
        self.link.sink.blame(self.work, finding, false);
    }

    fn bad_access(
        &self,
        address: u64,
        size: u64,
        write: bool,
        site: Option<&isa::Site>,
        line: Option<Label>,
    ) -> Finding {
        let (state, agent) = (&*self.link.state, self.kernel.agent);
        let mut finding =
            explain::bad_access(state, &self.kernel.to_string(), agent, address, size, write);
        if let Some(buffer) = self
            .overflowed_buffer(address)
            .filter(|_| finding.hazard != Hazard::MemoryFreedInFlight)
        {
            finding = self.explain_overflow(address, write, buffer);
        } else if let Some((hazard, note)) = self.kernarg_mistake(address, finding.hazard) {
            finding.hazard = hazard;
            finding.notes.push(note);
        }
        finding.kernel = Some(self.kernel.name());
        let here = site
            .map(|site| self.kernel.label(if write { "written here" } else { "read here" }, site));
        finding.labels.splice(0..0, here.or(line));
        finding
    }

    /// A buffer among the arguments, and its byte that a 32-bit offset or index would have turned into `address`.
    fn overflowed_buffer(&self, address: u64) -> Option<(Arc<Allocation>, u64)> {
        let (memory, mut bytes) = (&self.link.state.memory, Vec::new());
        memory.read_into(
            self.packet.kernarg_address,
            self.kernel.symbol.kernarg_size.into(),
            &mut bytes,
        );
        let pointers = bytes.chunks_exact(8).map(|it| Address(bytemuck::pod_read_unaligned(it)));
        let buffers = Vec::from_iter(pointers.filter_map(|it| memory.find(it)));
        let is_beside = |it: &Arc<Allocation>| {
            (it.address.0.saturating_sub(PAGE)..it.address.0 + it.size + PAGE).contains(&address)
        };
        // An index wraps round by 2³² elements, each of up to 16 bytes.
        let meant = (32..=36)
            .flat_map(|bit| [address.wrapping_add(1 << bit), address.wrapping_sub(1 << bit)]);
        let mut found = meant.filter_map(|at| {
            Some((buffers.iter().find(|it| it.offset_of(at).is_some())?.clone(), at))
        });
        found.next().filter(|_| !buffers.iter().any(is_beside))
    }

    fn explain_overflow(
        &self,
        address: u64,
        write: bool,
        (buffer, meant): (Arc<Allocation>, u64),
    ) -> Finding {
        let (findings, verb) = (&self.link.state.findings, if write { "writes" } else { "reads" });
        let (distance, side) =
            (meant.abs_diff(address) >> 30, if address < meant { "below" } else { "above" });
        let byte = buffer.byte(findings, (meant - buffer.address.0) as i64);
        let why = format!(
            "{verb} exactly {distance} GiB {side} {byte}, which points to a 32-bit overflow"
        );
        let mut finding = self.kernel.finding(Hazard::KernelOutOfBounds, Severity::Error, &why);
        finding.labels.push(buffer.origin(findings));
        finding.advice =
            Some("Widen the index to 64 bits before it is multiplied or added to.".into());
        finding
    }

    /// The mistake with the arguments that a fault at `address` comes from, if it does.
    fn kernarg_mistake(&self, address: u64, plain: Hazard) -> Option<(Hazard, String)> {
        let (state, symbol, base) =
            (&self.link.state, &self.kernel.symbol, self.packet.kernarg_address);
        let mut bytes = Vec::new();
        let size = if symbol.arguments.is_some() { symbol.kernarg_size.into() } else { 256 };
        let holder = state
            .memory
            .read_into(base, size, &mut bytes)
            .filter(|it| it.allows(self.kernel.agent, false));
        let offset = address.wrapping_sub(base.0);
        if offset < size {
            let explicit = symbol
                .arguments
                .iter()
                .flatten()
                .filter(|it| !matches!(it.kind, ArgumentKind::Hidden(_)));
            let explicit = explicit.map(|it| u64::from(it.offset) + u64::from(it.size)).max();
            let hazard = match holder {
                _ if base.is_null() && symbol.arguments.is_some() && explicit.is_none() => {
                    Hazard::ImplicitKernargsUnset
                }
                _ if base.is_null() => Hazard::KernargLayout,
                None if plain == Hazard::MemoryFreedInFlight => Hazard::KernargReusedInFlight,
                None => Hazard::KernargWrongPool,
                Some(_) if bytes.len() as u64 >= explicit.unwrap_or(0) => {
                    Hazard::ImplicitKernargsUnset
                }
                Some(_) => Hazard::KernargLayout,
            };
            return Some((
                hazard,
                format!("this is byte {offset} of the kernel's own arguments, at {base}"),
            ));
        }
        // A pointer that leads nowhere, beside bytes that would make a good one, was packed wrongly.
        let pointer = |offset: usize| {
            Some(Address(bytemuck::pod_read_unaligned(bytes.get(offset..offset + 8)?)))
        };
        let valid = |offset| pointer(offset).is_some_and(|it| state.memory.find(it).is_some());
        let pointers = || {
            symbol
                .arguments
                .iter()
                .flatten()
                .filter(|it| it.kind == ArgumentKind::Buffer)
                .map(|it| it.offset as usize)
        };
        let stray = (0..bytes.len()).find(|&offset| valid(offset) && !offset.is_multiple_of(8))?;
        let wanted = pointers().find(|&offset| !valid(offset) && offset.abs_diff(stray) < 16)?;
        Some((
            Hazard::KernargLayout,
            format!(
                "the arguments hold a valid pointer at byte {stray}, and the kernel takes one at byte {wanted}"
            ),
        ))
    }
}
