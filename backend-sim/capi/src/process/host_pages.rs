//! The process's watched pages, as the fault handler and libc's stand-ins reach them: with no lock.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use doorbell_sim::internal::{Forking, HostFaults, Stack};

use crate::base::host_memory;
use crate::base::sanitizer::Sanitizer;
use crate::base::sites::Call;
use crate::runtime::Runtime;

/// One for each runtime, never freed, and small once the runtime has stopped.
struct Kept {
    faults: HostFaults,
    /// So that LeakSanitizer can reach that of the runtime before.
    _previous: *const Kept,
}

static FAULTS: AtomicPtr<Kept> = AtomicPtr::new(ptr::null_mut());

thread_local!(static FORKING: Cell<Option<Forking<'static>>> = const { Cell::new(None) });

/// `None` unless the process has a runtime of its own that watches pages.
#[inline]
pub(crate) fn faults() -> Option<&'static HostFaults> {
    // SAFETY: the pointer is null, or to a value that is never freed.
    unsafe { FAULTS.load(Acquire).as_ref() }.map(|it| &it.faults)
}

/// From now on this runtime's pages may be protected. Its fault handler must be in place.
pub(super) fn start(runtime: &Runtime) {
    extern "C" fn prepare() {
        _ = FORKING.try_with(|it| it.set(faults().map(|it| it.pages.prepare_fork())));
    }
    extern "C" fn in_parent() {
        _ = FORKING.try_with(Cell::take);
    }
    extern "C" fn in_child() {
        FAULTS.store(ptr::null_mut(), Release);
        _ = FORKING.try_with(|it| it.take().map(Forking::finish_in_child));
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the library is never unmapped.
        _ = unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) }
    });
    let kept =
        Kept { faults: runtime.machine.host_faults.clone(), _previous: FAULTS.load(Acquire) };
    FAULTS.store(Box::into_raw(Box::new(kept)), Release);
}

/// Watches the pages of some of the program's own memory. A page that it has only in part is left out
/// unless the range `owns_its_pages` or lies in `heap_pages`, which its block owns, since a system call on a neighbour would fail.
pub(crate) fn adopt(
    runtime: &Runtime,
    range: Range<u64>,
    heap_pages: Option<Range<u64>>,
    owns_its_pages: bool,
) {
    let page = rustix::param::page_size() as u64;
    let inner = range.start.next_multiple_of(page)..range.end / page * page;
    let outer = range.start / page * page..range.end.next_multiple_of(page);
    // With unified memory, a kernel's access may straddle the end of the range within its block, and must
    // find both pages in one view.
    let pages = match (heap_pages, runtime.has_unified_memory()) {
        (Some(block), true) => block,
        (Some(_), false) => outer,
        _ if owns_its_pages || inner == outer => outer,
        (None, false) => inner,
        (None, true) => return,
    };
    // SAFETY: `sharing` accepts only writable data, and `heap` releases it before the program can unmap it.
    unsafe { runtime.machine.allocations.adopt(pages, &host_memory::sharing) };
}

/// Gives the program its own pages back, before it frees or unmaps them.
pub(crate) fn release(range: Range<u64>) {
    faults().inspect(|it| it.pages.release(range));
}

/// The stack of an access, without allocating.
pub(super) fn stack_of(call: Call) -> Stack {
    let mut stack = Stack::default();
    // ThreadSanitizer makes an atomic access under a lock, which the unwinder's calls would take again.
    if Sanitizer::get().is_some() {
        stack[0] = call.return_address;
    } else {
        stack.iter_mut().zip(call.return_addresses()).for_each(|(slot, address)| *slot = address);
    }
    stack
}
