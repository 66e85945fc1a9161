//! What one run of a kernel comes to: its faults and findings in HSA's terms, with source lines.

use doorbell::aql::KernelDispatchPacket;
use doorbell::code_object::{Argument, ArgumentKind, Hidden};
use doorbell::info::QueueInfo;
use doorbell::launch::HiddenArguments;
use doorbell::{Address, Error, ErrorKind, Status};
use doorbell_isa::{self as isa, Access, FaultKind, FindingKind};

use super::explain;
use crate::engine::{Ended, Failure};
use crate::machine::{LoadedKernel, Machine, PageFault};
use crate::observe::{Touch, WorkId};
use crate::{Checks, Finding, Hazard, Label, Severity};

const OPERATION: &str = "run a kernel";

/// One dispatch of a kernel.
pub(crate) struct Attempt<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) work: WorkId,
    pub(crate) kernel: &'a LoadedKernel,
    pub(crate) packet: &'a KernelDispatchPacket,
    /// Where the kernel finds its packet.
    pub(crate) packet_address: u64,
}

fn lane(site: &isa::Site) -> String {
    let ([x, y, z], [gx, gy, gz]) = (site.item, site.group);
    format!(
        "work-item ({x},{y},{z}) of work-group ({gx},{gy},{gz}), lane {} of wave {}",
        site.lane, site.wave
    )
}

pub(super) fn label(kernel: &LoadedKernel, what: &str, site: &isa::Site) -> Label {
    Label::new(format!("{what} by {}", lane(site)), kernel.frames(site))
}

pub(super) fn translate(kernel: &LoadedKernel, inner: &isa::Finding) -> Finding {
    let hazard = match inner.kind {
        FindingKind::LdsRace => Hazard::LdsRace,
        FindingKind::GlobalRace => Hazard::GlobalRace,
        FindingKind::MissingWaitcnt => Hazard::MissingWaitcnt,
        FindingKind::DivergentBarrier => Hazard::DivergentBarrier,
        FindingKind::UninitialisedRead => Hazard::UninitialisedRead,
        FindingKind::GroupSegmentTooSmall => Hazard::GroupSegmentTooSmall,
        FindingKind::IntraWaveSpin => Hazard::IntraWaveSpin,
        #[allow(unreachable_patterns)]
        _ => Hazard::Unsupported,
    };
    let severity = if inner.severe { Severity::Error } else { Severity::Warning };
    let mut finding =
        Finding::new(hazard, severity, format!("in `{}`, {}", kernel.name(), inner.message));
    (finding.kernel, finding.count) = (Some(kernel.name()), inner.count);
    finding.labels.push(label(kernel, "reached here", &inner.site));
    finding.labels.extend(
        inner.other.as_ref().map(|other| label(kernel, "the other side, reached here", other)),
    );
    finding
}

impl Attempt<'_> {
    pub(crate) fn finding(&self, inner: &isa::Finding) -> Finding {
        let mut finding = self.machine.blame(self.work, translate(self.kernel, inner));
        let global = inner.address.filter(|_| inner.kind == FindingKind::GlobalRace);
        let allocation = global.and_then(|address| self.machine.find(Address(address)));
        finding.labels.extend(allocation.map(|it| explain::origin(self.machine, &it)));
        finding
    }

    fn named(&self, hazard: Hazard, severity: Severity, why: &str) -> Finding {
        let mut finding = Finding::new(hazard, severity, format!("`{}` {why}", self.kernel.name()));
        finding.kernel = Some(self.kernel.name());
        finding
    }

    /// Where a fault happened, for an error's one line.
    fn whereabouts(&self, site: &isa::Site) -> String {
        let label = label(self.kernel, "", site);
        let line =
            label.location().and_then(|it| Some(format!(", at {}:{}", it.file.as_ref()?, it.line)));
        format!("in {}{}", lane(site), line.unwrap_or_default())
    }

    pub(crate) fn unsupported(&self, what: String) -> Box<Failure> {
        self.fault(&isa::Fault {
            kind: FaultKind::Unsupported { what },
            site: isa::Site::default(),
        })
    }

    /// Reports a fault that is a hazard, and gives ROCr's error for it.
    #[cold]
    pub(crate) fn fault(&self, fault: &isa::Fault) -> Box<Failure> {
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
        if let Some(hazard) = hazard {
            let mut finding = self.named(hazard, Severity::Error, &why);
            finding.labels.push(label(self.kernel, "reached here", &fault.site));
            self.machine.report(self.machine.blame(self.work, finding));
        }
        let message = format!("`{}` {why}, {}", self.kernel.name(), self.whereabouts(&fault.site));
        Box::new(Failure {
            error: Error::new(kind, OPERATION, message).with_status(status),
            page_fault: None,
            explained: hazard.is_some(),
        })
    }

    /// Reports a bad access by an instruction at `site`, or by a stand-in at `line`.
    #[cold]
    pub(crate) fn page_fault(
        &self,
        address: u64,
        size: u64,
        write: bool,
        site: Option<&isa::Site>,
        line: Option<Label>,
    ) -> Box<Failure> {
        let (machine, agent) = (self.machine, self.kernel.agent);
        let mut finding = explain::bad_access(
            machine,
            &format!("`{}`", self.kernel.name()),
            agent,
            address,
            size,
            write,
        );
        if let Some((hazard, note)) = self.kernarg_mistake(address, finding.hazard) {
            finding.hazard = hazard;
            finding.notes.push(note);
        }
        finding.kernel = Some(self.kernel.name());
        let here = site
            .map(|site| label(self.kernel, if write { "written here" } else { "read here" }, site));
        finding.labels.splice(0..0, here.or(line));
        let place = site.map(|site| format!(", {}", self.whereabouts(site))).unwrap_or_default();
        let error =
            Error::new(ErrorKind::MemoryFault, OPERATION, format!("{}{place}", finding.message));
        machine.report(machine.blame(self.work, finding));
        let read_only = write
            && machine
                .find(Address(address))
                .is_some_and(|it| it.allows(agent, false) && !it.allows(agent, true));
        let page_fault =
            Some(PageFault { agent, address: Address(address), read_only, error: error.clone() });
        Box::new(Failure { error, page_fault, explained: true })
    }

    /// The mistake with the arguments that a fault at `address` comes from, if it does.
    fn kernarg_mistake(&self, address: u64, plain: Hazard) -> Option<(Hazard, String)> {
        let (machine, symbol, base) =
            (self.machine, &self.kernel.symbol, self.packet.kernarg_address);
        let mut bytes = Vec::new();
        let size = if symbol.arguments.is_some() { symbol.kernarg_size.into() } else { 256 };
        let holder = machine
            .read_kernargs(base, size, &mut bytes)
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
        let valid = |offset| pointer(offset).is_some_and(|it| machine.find(it).is_some());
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

    /// Checks what the kernel read of its arguments, and passes on how it ended.
    pub(crate) fn end(&self, mut touches: Vec<Touch>, fault: Option<&isa::Fault>) -> Ended {
        let (machine, symbol, base) =
            (self.machine, &self.kernel.symbol, self.packet.kernarg_address);
        if machine.config.checks != Checks::Off && symbol.kernarg_size > 0 {
            let mut bytes = Vec::new();
            if let Some(allocation) =
                machine.read_kernargs(base, symbol.kernarg_size.into(), &mut bytes)
            {
                self.check_hidden(&bytes, &touches, fault.is_some());
                // With no footprint, at least the arguments are known to be read.
                if machine.config.checks == Checks::Launch {
                    Touch::add(
                        &mut touches,
                        &allocation,
                        Access::Read,
                        base.0..base.0 + bytes.len() as u64,
                    );
                }
            }
        }
        fault.map_or(Ok(touches), |fault| Err(self.fault(fault)))
    }

    /// Warns if a kernel that expects whole work-groups has a partial one, and reads its grid's
    /// size along that axis, from its hidden arguments or from its packet.
    pub(crate) fn check_partial_group(&self, footprint: &[isa::Touched]) {
        let (symbol, packet) = (&self.kernel.symbol, self.packet);
        let is_read =
            |start: u64| footprint.iter().flat_map(|it| &it.ranges).any(|it| it.contains(&start));
        let reads_size = |axis: usize| {
            let count = ArgumentKind::Hidden(Hidden::BlockCount(axis));
            let mut counts = symbol.arguments.iter().flatten().filter(|it| it.kind == count);
            let in_packet = std::mem::offset_of!(KernelDispatchPacket, grid_size) + 4 * axis;
            counts.any(|it| is_read(packet.kernarg_address.0 + u64::from(it.offset)))
                || is_read(self.packet_address + in_packet as u64)
        };
        for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
            let (grid, group) = (packet.grid_size[axis], u32::from(packet.workgroup_size[axis]));
            if symbol.uniform_workgroups && !grid.is_multiple_of(group) && reads_size(axis) {
                let why = format!(
                    "was compiled for whole work-groups and reads its grid's size, but {grid} work-items in {name} are no multiple of {group}"
                );
                let finding = self.named(Hazard::PartialWorkGroup, Severity::Warning, &why);
                return self.machine.report(self.machine.blame(self.work, finding));
            }
        }
    }

    fn check_hidden(&self, bytes: &[u8], touches: &[Touch], faulted: bool) {
        let (symbol, base) = (&self.kernel.symbol, self.packet.kernarg_address.0);
        let report = |hazard, severity, why: String| {
            self.machine.report(self.machine.blame(self.work, self.named(hazard, severity, &why)))
        };
        if bytes.len() < symbol.kernarg_size as usize && !faulted {
            let why = format!(
                "declares {} bytes of arguments, and their allocation has only {}",
                symbol.kernarg_size,
                bytes.len()
            );
            report(Hazard::ImplicitKernargsUnset, Severity::Warning, why);
        }
        let held_by = |argument: &Argument| {
            let held =
                bytes.get(argument.offset as usize..)?.get(..argument.size.min(8) as usize)?;
            Some(held.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
        };
        // A kernel that expects whole work-groups may be told that a partial one is whole.
        let mut expected = HiddenArguments::new(self.packet, 0, &QueueInfo::default());
        let whole = expected.rounded_up();
        let is_rounded_up = symbol.arguments.iter().flatten().all(|it| match it.kind {
            ArgumentKind::Hidden(field @ Hidden::BlockCount(_)) => {
                held_by(it) == Some(whole.field(field))
            }
            _ => true,
        });
        if symbol.uniform_workgroups && is_rounded_up {
            expected = whole;
        }
        for argument in symbol.arguments.iter().flatten() {
            let ArgumentKind::Hidden(field) = argument.kind else { continue };
            let (name, axis) = match field {
                Hidden::BlockCount(axis) => ("block count", axis),
                Hidden::GroupSize(axis) => ("group size", axis),
                Hidden::Remainder(axis) => ("remainder", axis),
                Hidden::GridDims => ("number of dimensions", 3),
                _ => continue,
            };
            let (offset, size) = (argument.offset as usize, argument.size as usize);
            let Some(held) = held_by(argument) else { continue };
            let wanted = expected.field(field);
            if held == wanted {
                continue;
            }
            let group = self.packet.workgroup_size.get(axis).map_or(0, |&extent| u64::from(extent));
            let grid = self.packet.grid_size.get(axis).map_or(0, |&extent| u64::from(extent));
            let items = held.saturating_mul(group);
            let axis = ["in x ", "in y ", "in z ", ""][axis.min(3)];
            let place = base + offset as u64..base + (offset + size) as u64;
            if matches!(field, Hidden::BlockCount(_))
                && items > u32::MAX.into()
                && grid.wrapping_sub(items & 0xffff_ffff) < group
            {
                let why = format!(
                    "has {held} work-groups of {group} {axis}by its hidden arguments, which wraps to the packet's grid of {grid}"
                );
                return report(Hazard::GridLimits, Severity::Error, why);
            } else if touches.iter().any(|touch| touch.overlaps(&place)) {
                let why = format!(
                    "reads its hidden {name} {axis}as {held}, where the packet means {wanted}"
                );
                return report(Hazard::ImplicitKernargsUnset, Severity::Error, why);
            }
        }
    }
}
