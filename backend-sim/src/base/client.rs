//! The program that uses the simulator, and how much of it can be seen.

use std::ops::Range;
use std::panic::Location;

use doorbell::{Address, AgentId, Error};

use super::finding::{Finding, Frame};
use super::streams::WorkName;

/// Where the program made a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Site {
    /// The device acted, or the caller is not known.
    #[default]
    Unknown,
    /// A line of Rust.
    Rust(&'static Location<'static>),
    /// A number that [`Client::frames`] understands.
    Native(u64),
    /// Inside a HIP that is traced. What HIP does there is no action of the program's.
    Hip(Traced),
}

/// Which of the program's calls HIP is carrying out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traced {
    /// The thread's number in the upper 24 bits, and a count of its calls below. It is 0 outside any.
    pub call: u64,
    /// A number by which the [`Client`] knows the call stack, or 0.
    pub stack: u32,
    /// What the call is for.
    pub purpose: Purpose,
}

impl Traced {
    /// The bits of [`Traced::call`] that count a thread's calls.
    pub const COUNT_BITS: u32 = 40;

    pub(crate) fn thread(self) -> u32 {
        (self.call >> Self::COUNT_BITS) as u32
    }
}

/// Whose the memory and code are that HIP makes or gives up during a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// HIP's own.
    #[default]
    Other,
    /// What it makes is the program's.
    Allocate,
    /// The program has asked for something to be given up.
    Release,
}

impl Site {
    /// The number of the call of HIP's that it is in.
    pub(crate) fn call(self) -> Option<u64> {
        if let Self::Hip(traced) = self { Some(traced.call) } else { None }
    }

    /// A number that tells a C program's call stacks apart.
    pub fn stack(self) -> u64 {
        match self {
            Self::Hip(traced) => traced.stack.into(),
            Self::Native(number) => number,
            _ => 0,
        }
    }

    /// The Rust caller.
    #[track_caller]
    pub fn caller() -> Self {
        Self::Rust(Location::caller())
    }

    #[inline]
    pub(crate) fn is_in_hip(self) -> bool {
        matches!(self, Self::Hip(_))
    }

    /// Whether a release here is HIP's own, which it makes once it knows the work to be over.
    pub(crate) fn is_hips_release(self) -> bool {
        matches!(self, Self::Hip(traced) if traced.purpose != Purpose::Release)
    }
}

/// A GPU's access to memory that it may not touch.
#[derive(Clone, Debug)]
pub struct PageFault {
    /// The GPU.
    pub agent: AgentId,
    /// The first bad byte.
    pub address: Address,
    /// It was mapped, but not for writing.
    pub read_only: bool,
    /// The whole story.
    pub error: Error,
}

/// Whether a runtime launches this kernel for itself. No program may use these names: C and C++
/// reserve the prefix of HIP's and OpenCL's, and those of OpenMP's constructors are no identifiers.
pub fn is_runtime_kernel(name: &str) -> bool {
    name.starts_with("__amd_rocclr_")
        || ["amdgcn.device.init", "amdgcn.device.fini", ROCR_KERNEL].contains(&name)
}

/// What ROCr's own kernels are called here. They belong to no code object, and so have no names.
pub const ROCR_KERNEL: &str = "rocr.copy_or_fill";

/// What the program's race detector must hear of the device.
#[derive(Debug)]
pub enum DetectorNews {
    /// Work has touched the program's memory.
    Ran(Ran),
    /// The host has waited for the work of this number.
    Finished(u64),
}

/// A kernel or copy, as a thread's step.
#[derive(Debug)]
pub struct Ran {
    /// Counts up. No more than 1,025 are unfinished at once.
    pub number: u64,
    /// Steps with one such number are in order.
    pub thread: u32,
    /// Where it was submitted.
    pub site: Site,
    /// The unfinished work that it is ordered after.
    pub after: Vec<u64>,
    /// The program's addresses, and whether they were written.
    pub accesses: Vec<(Range<u64>, bool)>,
    /// Words that the host may be polling.
    pub flags: Vec<u64>,
}

/// What the simulator needs of a program in another language. No method may call the simulator,
/// but for [`Client::page_fault`].
pub trait Client: Send + Sync {
    /// The call stack behind a site that is not Rust's, innermost first.
    fn frames(&self, site: Site) -> Vec<Frame>;

    /// The site of an access by the host, with these return addresses, inside any such call of HIP's.
    fn site_of(&self, stack: &[u64], traced: Option<Traced>) -> Site;

    /// The call of HIP's that a site is inside.
    fn work_name(&self, site: Traced) -> Option<WorkName>;

    /// The number that HIP gives a GPU, in a program that uses HIP.
    fn device_number(&self, gpu: AgentId) -> Option<u32>;

    /// Adds the running test to a finding, and advice for the program's language.
    fn annotate(&self, finding: &mut Finding);

    /// Whether it is a known fault of the client's runtime, which the client counts instead.
    fn excuses(&self, finding: &Finding) -> bool;

    /// A finding is new, or its count has doubled.
    fn finding(&self, finding: &Finding);

    /// A loaded kernel is launched for the first time.
    fn first_dispatch(&self, kernel: &str);

    /// Whether a kernel may be unfinished from now on. It is true before a doorbell rings, and false
    /// before the last kernel's completion can be seen.
    fn set_kernels_pending(&self, are_pending: bool);

    /// Whether a queue that was created at this site gives its errors to the program as values.
    fn returns_queue_errors(&self, created: Site) -> bool;

    /// A kernel or copy faulted. This runs on the handler thread, before the queue's own handler.
    fn page_fault(&self, fault: &PageFault);

    /// Whether the program gets a read-only view of each ring, so that its stores can be trapped.
    fn trap_stores(&self) -> bool;

    /// Whether kernels and copies can reach all of the process's memory.
    fn has_unified_memory(&self) -> bool;

    /// Whether work that touches bad memory is only cut short, so that the program can go on.
    fn survives_faults(&self) -> bool;

    /// Whether [`Client::tell_race_detector`] is to be called.
    fn has_race_detector(&self) -> bool;

    /// This runs on whichever thread is running the checks.
    fn tell_race_detector(&self, news: DetectorNews);
}

/// What a program may do with no call that shows it. The Rust API needs none of these.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Allowances {
    /// It stores to rings, kernel arguments and signals directly, so those are compared with
    /// snapshots.
    pub(crate) direct_stores: bool,
    /// It has fences of its own, so a relaxed load counts as an acquire, and fine-grained memory
    /// as coherent.
    pub(crate) own_fences: bool,
    /// A handler may pass a completion on by a flag or a lock, so what it has seen counts for every thread.
    pub(crate) hand_offs: bool,
}

impl Allowances {
    pub(crate) const FOR_C: Self = Self { direct_stores: true, own_fences: true, hand_offs: true };
}
