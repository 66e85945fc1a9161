//! The one global: whether this process has a runtime, and which.

use std::cell::RefCell;
use std::panic::PanicHookInfo;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock};

use doorbell::Address;
use doorbell_sim::machine::Queue;
use hsa_sys::*;

use crate::abi::{Refusal, Result};
use crate::lock;
use crate::outlet::Outlet;
use crate::runtime::Runtime;
use crate::sites::Call;

pub(crate) const NOT_INITIALIZED: Refusal = Refusal(HSA_STATUS_ERROR_NOT_INITIALIZED);
/// The status of `doorbell run` for a failure of its own.
const OWN_FAILURE: i32 = 125;

/// Null until `hsa_init`, and again in a forked child, whose copy may be locked for good.
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
/// Changes whenever the runtime does.
static EPOCH: AtomicU64 = AtomicU64::new(1);

struct Process {
    /// Calls of `hsa_init` that no `hsa_shut_down` has matched.
    users: Mutex<i32>,
    runtime: RwLock<Option<Arc<Runtime>>>,
    outlet: Outlet,
}

impl Process {
    fn get() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or to a `Process` that is never freed.
        unsafe { PROCESS.load(Acquire).as_ref() }
    }

    fn get_or_create() -> &'static Self {
        extern "C" fn forget() {
            PROCESS.store(ptr::null_mut(), Release);
            EPOCH.fetch_add(1, Release);
        }
        static AT_FORK: Once = Once::new();
        // SAFETY: `forget` only stores to atomics, and the library is never unmapped.
        AT_FORK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
        loop {
            if let Some(process) = Self::get() {
                return process;
            }
            let process =
                Self { users: Mutex::new(0), runtime: None.into(), outlet: Outlet::new() };
            // The loser of a race leaks these few bytes.
            let process = Box::into_raw(Box::new(process));
            let _ = PROCESS.compare_exchange(ptr::null_mut(), process, AcqRel, Acquire);
        }
    }

    fn replace(&self, runtime: Option<Arc<Runtime>>) -> Option<Arc<Runtime>> {
        let mut current = self.runtime.write().unwrap_or_else(PoisonError::into_inner);
        EPOCH.fetch_add(1, Release);
        std::mem::replace(&mut current, runtime)
    }
}

pub(crate) fn init() -> Result {
    let process = Process::get_or_create();
    let mut users = lock(&process.users);
    if *users == 0 {
        let runtime = Runtime::start(&process.outlet, EPOCH.load(Acquire)).map_err(|reason| {
            process.outlet.failed(&format!("cannot start: {reason}"));
            Refusal(HSA_STATUS_ERROR_OUT_OF_RESOURCES)
        })?;
        process.replace(Some(runtime));
    }
    *users = users.checked_add(1).ok_or(Refusal(HSA_STATUS_ERROR_REFCOUNT_OVERFLOW))?;
    Ok(())
}

pub(crate) fn shut_down(call: Call) -> Result {
    let process = Process::get().ok_or(NOT_INITIALIZED)?;
    let mut users = lock(&process.users);
    if *users == 0 {
        return Err(NOT_INITIALIZED);
    }
    *users -= 1;
    let last = (*users == 0).then(|| process.replace(None)).flatten();
    // Stopping waits for handlers, which may themselves call in.
    drop(users);
    if let Some(runtime) = last {
        runtime.stop(call);
        // This lets go of the thread's cached copy, and so frees the memory now.
        with_cache(|_| ());
    }
    Ok(())
}

/// The runtime, by way of a lock.
pub(crate) fn runtime() -> Option<Arc<Runtime>> {
    Process::get()?.runtime.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// The runtime, for a call that gives a status.
pub(crate) fn started() -> Result<Arc<Runtime>> {
    runtime().ok_or(NOT_INITIALIZED)
}

/// A thread's own references, so that signal and index operations share no lock or counter.
#[derive(Default)]
struct Cache {
    epoch: u64,
    runtime: Option<Arc<Runtime>>,
    /// A queue's address cannot be reused while it is held here.
    queues: [Option<Arc<Queue>>; 16],
}

impl Cache {
    #[cold]
    fn refresh(&mut self) {
        let epoch = EPOCH.load(Acquire);
        *self = Self { epoch, runtime: runtime(), ..Self::default() };
    }
}

#[inline(always)]
fn with_cache<T>(action: impl Fn(&mut Cache) -> T) -> T {
    thread_local!(static CACHE: RefCell<Cache> = RefCell::default());
    let cached = CACHE.try_with(|cache| {
        let mut cache = cache.try_borrow_mut().ok()?;
        if cache.epoch != EPOCH.load(Acquire) {
            cache.refresh();
        }
        Some(action(&mut cache))
    });
    cached.ok().flatten().unwrap_or_else(|| without_cache(&action))
}

/// For calls from a destructor that runs after the cache's, or from a signal handler.
#[cold]
fn without_cache<T>(action: &dyn Fn(&mut Cache) -> T) -> T {
    let mut cache = Cache::default();
    cache.refresh();
    action(&mut cache)
}

/// Runs a frequent call with no lock. Without a runtime it gives `None`.
#[inline(always)]
pub(crate) fn with_runtime<T>(action: impl Fn(&Runtime) -> Option<T>) -> Option<T> {
    with_cache(|cache| action(cache.runtime.as_deref()?))
}

/// The same for a call on a queue, which must be a live one.
#[inline(always)]
pub(crate) fn with_queue<T>(
    call: Call,
    address: Address,
    action: impl Fn(&Runtime, &Queue) -> T,
) -> Option<T> {
    with_cache(|Cache { runtime, queues, .. }| {
        let runtime = runtime.as_deref()?;
        // Queues are page-aligned, and often evenly spaced.
        let index = address.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - queues.len().ilog2());
        let queue = match &mut queues[index as usize] {
            Some(queue) if queue.info().address == address => queue,
            entry => entry.insert(runtime.machine.find_queue(address)?),
        };
        runtime.machine.check_queue(queue, call.caller()).ok()?;
        Some(action(runtime, queue))
    })
}

/// A panic is a bug in doorbell. It fails the call that met it, or the process if it was on one
/// of the simulator's threads, for which the program would wait in vain.
pub(crate) fn report_panic(panic: &PanicHookInfo<'_>) {
    let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
    let text = panic.payload().downcast_ref::<String>().map(String::as_str);
    let message = text.or(panic.payload().downcast_ref().copied()).unwrap_or("no message");
    Process::get_or_create().outlet.failed(&format!("a bug in doorbell{place}: {message}"));
    if std::thread::current().name().is_some_and(|name| name.starts_with("doorbell-")) {
        exit_now(OWN_FAILURE);
    }
}

/// Ends the process without its exit handlers, which would call the runtime that is stuck.
pub(crate) fn exit_now(status: i32) -> ! {
    // SAFETY: a null stream means every stream, and `_exit` has no conditions.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(status)
    }
}
