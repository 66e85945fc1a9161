//! The call of HIP's that a thread is inside.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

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

thread_local!(static CURRENT: Cell<Option<HipCall>> = const { Cell::new(None) });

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
