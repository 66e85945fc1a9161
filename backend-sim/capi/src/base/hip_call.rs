//! The call of HIP's that a thread is inside.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_sim::internal::{Purpose, Traced, WorkName};

/// One call that the program made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HipCall {
    pub(crate) name: WorkName,
    pub(crate) traced: Traced,
    /// Host memory that it allocates or locks is the program's, and not HIP's own.
    pub(crate) makes_host_memory: bool,
    /// Handlers that it sets may run a function of the program's.
    pub(crate) calls_back: bool,
}

thread_local! {
    static CURRENT: Cell<Option<HipCall>> = const { Cell::new(None) };
    /// The number of the thread's latest call.
    static LATEST: Cell<u64> = const { Cell::new(0) };
}

/// The number of a new call of this thread's.
pub(crate) fn next() -> u64 {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    let first = || u64::from(THREADS.fetch_add(1, Relaxed) + 1) << Traced::COUNT_BITS;
    LATEST.set(Some(LATEST.get()).filter(|&it| it != 0).unwrap_or_else(first) + 1);
    LATEST.get()
}

/// The number of this thread, once it has made a call.
pub(crate) fn thread() -> u32 {
    (LATEST.get() >> Traced::COUNT_BITS) as u32
}

/// Where HIP's code is, once it is traced.
static CODE: OnceLock<Range<u64>> = OnceLock::new();

pub(crate) fn note_attached(code: Range<u64>) {
    CODE.get_or_init(|| code);
}

/// What HIP is doing for the program, if the calling thread is inside one of its calls or
/// `return_address` is in its code.
#[inline]
pub(crate) fn traced(return_address: u64) -> Option<Traced> {
    let code = CODE.get()?;
    let outside_calls = Traced { call: 0, stack: 0, purpose: Purpose::Other };
    CURRENT.get().map(|it| it.traced).or(code.contains(&return_address).then_some(outside_calls))
}

impl HipCall {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        CURRENT.get()
    }

    pub(crate) fn set_current(call: Option<Self>) {
        CURRENT.set(call);
    }
}
