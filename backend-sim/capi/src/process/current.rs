//! The one global: whether this process has a runtime, and which.

use std::cell::RefCell;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock};

use doorbell::Address;
use doorbell_sim::internal::Queue;
use hsa_sys::*;

use super::monitor::Monitor;
use crate::base::abi::{Refusal, Result};
use crate::base::sites::Call;
use crate::runtime::Runtime;
use crate::session::reporter::Reporter;
use crate::session::vitals::{Table, Vitals};

pub(crate) const NOT_INITIALIZED: Refusal = Refusal(HSA_STATUS_ERROR_NOT_INITIALIZED);

/// Null until `hsa_init`, and again in a forked child, whose copy may be locked for good.
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
/// Changes whenever the runtime does.
static EPOCH: AtomicU64 = AtomicU64::new(1);
/// Whether `PROCESS` has a runtime. Unlike its lock, this can be read in a forked child.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
/// Whether this process was forked, directly or not, from one that had a runtime.
static HAS_INHERITED: AtomicBool = AtomicBool::new(false);

pub(super) struct Process {
    pub(super) users: Mutex<Users>,
    runtime: RwLock<Option<Arc<Runtime>>>,
    pub(super) reporter: Reporter,
}

/// What starting and stopping change, under one lock.
#[derive(Default)]
pub(super) struct Users {
    /// Calls of `hsa_init` that no `hsa_shut_down` has matched.
    pub(super) count: i32,
    pub(super) monitor: Option<Monitor>,
}

impl Process {
    pub(super) fn get() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or to a `Process` that is never freed.
        unsafe { PROCESS.load(Acquire).as_ref() }
    }

    /// See [`Reporter::vitals`].
    #[inline]
    pub(super) fn vitals() -> Option<(&'static Table, &'static Vitals)> {
        Self::get()?.reporter.vitals()
    }

    pub(super) fn get_or_create() -> &'static Self {
        extern "C" fn forget() {
            HAS_INHERITED.fetch_or(IS_RUNNING.swap(false, AcqRel), AcqRel);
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
                Self { users: Mutex::default(), runtime: None.into(), reporter: Reporter::new() };
            // The loser of a race leaks these few bytes.
            let process = Box::into_raw(Box::new(process));
            let _ = PROCESS.compare_exchange(ptr::null_mut(), process, AcqRel, Acquire);
        }
    }

    pub(super) fn replace(&self, runtime: Option<Arc<Runtime>>) -> Option<Arc<Runtime>> {
        let mut current = self.runtime.write().unwrap_or_else(PoisonError::into_inner);
        EPOCH.fetch_add(1, Release);
        IS_RUNNING.store(runtime.is_some(), Release);
        std::mem::replace(&mut current, runtime)
    }
}

pub(super) fn has_inherited_a_runtime() -> bool {
    HAS_INHERITED.load(Acquire)
}

pub(crate) fn reporter() -> &'static Reporter {
    &Process::get_or_create().reporter
}

/// A number that no earlier runtime of this process began with.
pub(super) fn epoch() -> u64 {
    EPOCH.load(Acquire)
}

/// Lets go of this thread's copy of a runtime that has stopped, and so frees its memory now.
pub(super) fn refresh_cache() {
    with_cache(|_| ());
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
            entry => entry.insert(runtime.machine.state.rings.find(address)?),
        };
        queue.check_live(&runtime.machine.state.findings, call.caller()).ok()?;
        Some(action(runtime, queue))
    })
}
