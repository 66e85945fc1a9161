//! What never changes about a signal, a queue, an allocation, a kernel or a piece of work.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use doorbell::aql::{Decoded, KernelDispatchPacket, Packet};
use doorbell::code_object::{self, CodeObject};
use doorbell::info::QueueType;
use doorbell::{Address, AgentId, Condition, KernelSymbol, SignalHandle};
use doorbell_isa::{self as isa, FindingKind, Level};
use smallvec::SmallVec;

use crate::base::{
    Actor, CPU, Detail, Finding, Findings, Frame, Hazard, Label, Purpose, Severity, Site, WorkId,
    is_runtime_kernel, target_region,
};

/// How many bytes of code are searched, each way, for an instruction that has a line.
const NEAREST_LINE: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SignalName {
    pub(crate) handle: SignalHandle,
    /// Counts up from 1 in order of creation, so that reports do not depend on addresses.
    pub(crate) number: u64,
}

impl SignalName {
    /// The finding for a use, by `who` at `site`, that comes after its destruction.
    pub(crate) fn used_late(
        self,
        findings: &Findings,
        who: &str,
        [site, destroyed_at]: [Site; 2],
    ) -> Finding {
        let message = format!("{who} names {self}, which was destroyed");
        let mut finding = Finding::new(Hazard::SignalDestroyedInFlight, Severity::Error, message);
        finding.labels =
            vec![findings.label("used here", site), findings.label("destroyed here", destroyed_at)];
        finding
    }
}

impl fmt::Display for SignalName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "signal {}", self.number)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueFacts {
    pub(crate) id: u64,
    pub(crate) size: u64,
    /// Where both indices start.
    pub(crate) first_id: u64,
    pub(crate) queue_type: QueueType,
    /// `None` for a queue that the program serves itself.
    pub(crate) gpu: Option<AgentId>,
}

impl fmt::Display for QueueFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {}", self.id)
    }
}

/// How an allocation came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationKind {
    /// From a pool.
    Pool,
    /// Host memory that was pinned.
    Locked,
    /// Virtual memory.
    Mapping,
    /// A loaded code object.
    Code,
    /// Signals and queues.
    Runtime,
    /// All of the process's ordinary memory, where GPUs can reach that.
    Pageable,
}

/// Where an allocation is, and what sort it is.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// Counts up from 1 in order of creation, so that reports do not depend on addresses.
    pub number: u64,
    /// How it came to be.
    pub kind: AllocationKind,
    /// The first byte, as GPUs see it.
    pub address: Address,
    /// Where the contents are in this process. For locked memory, the pointer that was locked.
    pub host_address: u64,
    /// The size that was asked for.
    pub size: u64,
    /// Whose memory it is.
    pub owner: AgentId,
    /// Whether it is coherent only at fences.
    pub coarse: bool,
    /// No GPU caches it, so every access to it has system scope.
    pub(crate) uncached: bool,
    /// Whether a C program's plain loads and stores of it are checked.
    pub(crate) is_watched: bool,
    pub(crate) made_at: Site,
}

impl Region {
    /// The offset of `address`, if it is inside.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.address.0)).filter(|&offset| offset < self.size)
    }

    /// The host's addresses for a range of a GPU's.
    pub(crate) fn on_host(&self, range: &Range<u64>) -> Range<u64> {
        let shift = self.host_address.wrapping_sub(self.address.0);
        range.start.wrapping_add(shift)..range.end.wrapping_add(shift)
    }

    /// Whether HIP made it for itself, and not at the program's asking.
    pub fn is_hips(&self) -> bool {
        matches!(self.made_at, Site::Hip(traced) if traced.purpose != Purpose::Allocate)
    }

    /// Whether its contents are HIP's too, as those of a staging buffer are.
    pub(crate) fn is_hips_buffer(&self) -> bool {
        self.kind == AllocationKind::Pool && self.is_hips()
    }

    /// The addresses by which the program's own code reaches a range of a GPU's.
    pub(crate) fn in_program(&self, range: &Range<u64>) -> Range<u64> {
        if self.kind == AllocationKind::Locked { self.on_host(range) } else { range.clone() }
    }

    /// What findings call one of its bytes.
    pub(crate) fn byte(&self, findings: &Findings, offset: i64) -> String {
        if self.kind == AllocationKind::Pageable {
            return format!("{self} at {offset:#x}");
        }
        findings
            .byte_of_variable(self.number, offset)
            .unwrap_or_else(|| format!("byte {offset} of {self}"))
    }

    pub(crate) fn origin(&self, findings: &Findings) -> Label {
        let made = match self.kind {
            AllocationKind::Code => "loaded",
            AllocationKind::Pageable => {
                return Label::new(
                    "that is the heap, a stack or a variable of the host's",
                    Vec::new(),
                );
            }
            _ => "made",
        };
        findings.label(format!("{self} was {made} here"), self.made_at)
    }

    /// What giving it up is called.
    pub(crate) fn fate(&self) -> &'static str {
        match self.kind {
            AllocationKind::Code => "unloaded",
            AllocationKind::Locked if self.made_at.is_in_hip() => "unregistered",
            AllocationKind::Locked => "unlocked",
            AllocationKind::Mapping => "unmapped",
            AllocationKind::Pool | AllocationKind::Runtime | AllocationKind::Pageable => "freed",
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            AllocationKind::Pool if self.owner == CPU => "host allocation",
            AllocationKind::Pool => "device allocation",
            AllocationKind::Locked if self.made_at.is_in_hip() => "registered range",
            AllocationKind::Locked => "locked range",
            AllocationKind::Mapping => "mapping",
            AllocationKind::Code => "code object",
            AllocationKind::Pageable => return f.write_str("ordinary host memory"),
            AllocationKind::Runtime => return f.write_str("the runtime's own memory"),
        };
        write!(f, "{what} {} ({} bytes)", self.number, self.size)
    }
}

/// A loaded kernel.
#[derive(Debug)]
pub(crate) struct KernelFacts {
    pub(crate) symbol: Arc<KernelSymbol>,
    pub(crate) agent: AgentId,
    /// Its executable's handle.
    pub(crate) executable: u64,
    /// The code object that it is in, and where that was placed.
    pub(crate) code: Option<(CodeObject, Region)>,
}

impl KernelFacts {
    pub(crate) fn name(&self) -> String {
        code_object::demangle(&self.symbol.name)
    }

    /// The source of one instruction as the compiler recorded it, innermost first.
    pub(crate) fn frames_at(&self, pc: u64) -> Vec<Frame> {
        let locate =
            |(object, region): &(CodeObject, Region)| Some(object.locate(region.offset_of(pc)?));
        let located = self.code.as_ref().and_then(locate).into_iter().flatten();
        located
            .map(|it| {
                Frame::new(it.function, it.file, it.line.unwrap_or(0), it.column.unwrap_or(0))
            })
            .collect()
    }

    /// As that, but an instruction that stands for several lines gets the nearest real one.
    pub(crate) fn frames_near(&self, pc: u64) -> Vec<Frame> {
        let mut frames = self.frames_at(pc);
        let lacks_line = |frame: &Frame| frame.file.is_some() && frame.line == 0;
        let steps = (4..=NEAREST_LINE).step_by(4);
        for other in steps.flat_map(|step| [pc.wrapping_sub(step), pc.wrapping_add(step)]) {
            if !frames.iter().any(lacks_line) {
                break;
            }
            let outermost_first =
                frames.iter_mut().rev().zip(self.frames_at(other).into_iter().rev());
            for (ours, theirs) in outermost_first.take_while(|it| it.0.function == it.1.function) {
                if lacks_line(ours) && theirs.line != 0 {
                    *ours = theirs;
                }
            }
        }
        frames
    }

    /// The source of an instruction and of the calls that led to it, innermost first.
    pub(crate) fn frames(&self, site: &isa::Site) -> Vec<Frame> {
        // A return address is the instruction after the call.
        let calls = site.callers.iter().map(|pc| pc.wrapping_sub(4));
        [site.pc].into_iter().chain(calls).flat_map(|pc| self.frames_near(pc)).collect()
    }

    /// The code from `pc` to the end of its file, and the target that it is for.
    pub(crate) fn code_from(&self, pc: u64) -> Option<(isa::Target, &[u8])> {
        let (object, region) = self.code.as_ref()?;
        let offset = region.offset_of(pc)?;
        let segment = object.segments().iter().rfind(|it| it.offset <= offset)?;
        let start = offset - segment.offset + segment.file_offset;
        let target = isa::Target::from_name(&object.target().to_string())?;
        Some((target, object.bytes().get(start as usize..)?))
    }

    /// Whether the instruction reaches memory through the scalar unit.
    pub(crate) fn is_scalar_access(&self, site: &isa::Site) -> bool {
        let first =
            self.code_from(site.pc).and_then(|(target, code)| isa::list(target, code).next());
        first.and_then(|it| it.opcode).is_some_and(|opcode| opcode.family == "SMEM")
    }

    /// Whether it is in one of RDNA's clauses and not its first. LLVM gives a whole clause one line
    /// and column, so such an instruction has another's.
    pub(crate) fn borrows_its_place(&self, pc: u64) -> bool {
        const LONGEST_CLAUSE: u64 = 64 * 12;
        let covers = |distance: u64| {
            let (target, code) = self.code_from(pc.checked_sub(distance)?)?;
            let mut listed = isa::list(target, code);
            listed.next()?.opcode.filter(|it| it.mnemonic == "s_clause")?;
            let ends = listed.take(usize::from(code[0] & 63)).scan(4, |end, instruction| {
                *end += u64::from(instruction.size);
                Some(*end)
            });
            Some(ends.take_while(|&end| end <= distance).last() == Some(distance))
        };
        (4..=LONGEST_CLAUSE).step_by(4).any(|distance| covers(distance) == Some(true))
    }

    pub(crate) fn label(&self, what: &str, site: &isa::Site) -> Label {
        let frames = self.frames(site);
        // With no source line, this is what finds the instruction in a disassembly.
        let code = self.code.as_ref().filter(|_| frames.iter().all(|it| it.file.is_none()));
        let offset = code.and_then(|(_, region)| region.offset_of(site.pc));
        let place =
            offset.map(|offset| format!(", at {offset:#x} in its code object")).unwrap_or_default();
        Label::new(format!("{what} by {}{place}", Self::lane(site)), frames)
    }

    pub(crate) fn lane(site: &isa::Site) -> String {
        let ([x, y, z], [gx, gy, gz]) = (site.item, site.group);
        format!(
            "work-item ({x},{y},{z}) of work-group ({gx},{gy},{gz}), lane {} of wave {}",
            site.lane, site.wave
        )
    }

    /// A finding about this kernel, whose name starts the message.
    pub(crate) fn finding(&self, hazard: Hazard, severity: Severity, why: &str) -> Finding {
        let mut finding = Finding::new(hazard, severity, format!("{self} {why}"));
        finding.kernel = Some(self.name());
        finding
    }

    /// What the emulator found inside this kernel, with its source lines.
    pub(crate) fn translate(&self, inner: &isa::Finding) -> Finding {
        let hazard = match inner.kind {
            FindingKind::LdsRace => Hazard::LdsRace,
            FindingKind::GlobalRace => Hazard::GlobalRace,
            FindingKind::MissingWaitcnt => Hazard::MissingWaitcnt,
            FindingKind::MissingWaitStates => Hazard::MissingWaitStates,
            FindingKind::DivergentBarrier => Hazard::DivergentBarrier,
            FindingKind::UninitialisedRead | FindingKind::JunkStored { .. } => {
                Hazard::UninitialisedRead
            }
            FindingKind::GroupSegmentTooSmall => Hazard::GroupSegmentTooSmall,
            FindingKind::IntraWaveSpin => Hazard::IntraWaveSpin,
            FindingKind::UninitialisedCopy => Hazard::UninitialisedDownload,
            FindingKind::HeapOverrun | FindingKind::Straddle | FindingKind::Overread { .. } => {
                Hazard::KernelOutOfBounds
            }
            FindingKind::HeapUseAfterFree => Hazard::MemoryFreedInFlight,
        };
        let other_side = match inner.kind {
            FindingKind::UninitialisedRead | FindingKind::JunkStored { .. } => {
                "the value was read here"
            }
            FindingKind::MissingWaitStates => "the earlier instruction, reached here",
            FindingKind::HeapOverrun => "the block was allocated here",
            FindingKind::HeapUseAfterFree => "the block was last allocated or freed here",
            _ => "the other side, reached here",
        };
        let severity =
            if inner.level == Level::Error { Severity::Error } else { Severity::Warning };
        let mut finding = Finding::new(hazard, severity, format!("in {self}, {}", inner.message));
        (finding.kernel, finding.count) = (Some(self.name()), inner.count);
        finding.advice = inner.advice.map(str::to_owned);
        finding.detail = inner.reads_accumulator.then_some(Detail::ReadsAccumulator);
        finding.labels.push(self.label("reached here", &inner.site));
        finding.labels.extend(inner.other.as_ref().map(|other| self.label(other_side, other)));
        finding
    }
}

impl fmt::Display for KernelFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        f.write_str(&target_region(&name).unwrap_or_else(|| format!("`{name}`")))
    }
}

/// Host memory that unfinished work uses, or may use, by the program's addresses.
#[derive(Clone, Debug)]
pub(crate) enum Claim {
    Anything,
    /// Anything in the allocation that has this byte.
    Around(u64),
    /// No memory, but the host may end its wait by a store that cannot be seen.
    Gate,
    /// These sorted ranges.
    Reads(Arc<[Range<u64>]>),
    Writes(Arc<[Range<u64>]>),
}

/// A packet that has been found published, or a copy that was accepted.
#[derive(Debug)]
pub(crate) struct Submission {
    pub(crate) work: WorkId,
    pub(crate) agent: AgentId,
    /// As it was published. A copy has none.
    pub(crate) packet: Option<Packet>,
    /// The engine that a copy names.
    pub(crate) engine: Option<u32>,
    pub(crate) ring: Option<CopyRing>,
    /// How many bytes a copy moves in each row.
    pub(crate) bytes: usize,
    pub(crate) kernel: Option<Arc<KernelFacts>>,
    pub(crate) kernargs: Option<Kernargs>,
    /// The host's pages that it closes until it has ended.
    pub(crate) claims: SmallVec<[Claim; 2]>,
    pub(crate) completion: Option<SignalName>,
    pub(crate) dependencies: SmallVec<[SignalName; 2]>,
    /// The signals among those that were destroyed already, and where.
    pub(crate) destroyed: Vec<(SignalName, Site)>,
    /// The numbers of the allocations that a copy names.
    pub(crate) memory: SmallVec<[u64; 2]>,
}

impl Submission {
    pub(crate) fn new(work: WorkId, agent: AgentId) -> Self {
        let (packet, engine, bytes, kernel, kernargs) = Default::default();
        let (completion, dependencies, destroyed, memory) = Default::default();
        Self {
            work,
            agent,
            packet,
            engine,
            ring: None,
            bytes,
            kernel,
            kernargs,
            completion,
            dependencies,
            destroyed,
            memory,
            claims: SmallVec::new(),
        }
    }

    pub(crate) fn is_barrier(&self) -> bool {
        self.packet.is_some() && self.kernel.is_none()
    }

    /// Whether it runs a kernel that is not one of the runtime's own.
    pub(crate) fn is_programs_kernel(&self) -> bool {
        self.kernel.as_ref().is_some_and(|it| !is_runtime_kernel(&it.symbol.name))
    }

    pub(crate) fn dispatch(&self) -> Option<KernelDispatchPacket> {
        match self.packet?.decode() {
            Decoded::KernelDispatch(dispatch) => Some(dispatch),
            _ => None,
        }
    }
}

/// A dispatch's arguments, as it was published.
#[derive(Debug)]
pub(crate) struct Kernargs {
    pub(crate) region: Region,
    pub(crate) address: Address,
    /// They are in device memory that the host wrote and has not read back.
    pub(crate) are_unflushed: bool,
    /// Kept only for a program that stores to them directly.
    pub(crate) bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    Signal { signal: SignalName, condition: Condition, operand: i64 },
    Space { queue: u64, id: u64 },
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Space { queue, id } => write!(f, "room for packet {id} in queue {queue}"),
            Self::Signal { signal, condition, operand } => {
                write!(f, "{signal} {} {operand}", ["==", "!=", "<", ">="][condition as usize])
            }
        }
    }
}

/// A thread in one of HSA's waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub(crate) actor: Actor,
    pub(crate) awaited: Awaited,
    pub(crate) site: Site,
    pub(crate) has_time_out: bool,
}

/// An in-order ring of one GPU, on which a copy that waits holds up the later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CopyRing {
    /// Uploads go to SDMA engine 0, and most other copies to engine 1.
    Engine(u32),
    /// The queue of ROCr's copy kernel.
    Kernel,
}
