//! Under `--seed`, one thread of the process runs at a time, and the seed says which.
//!
//! The scheduler is `doorbell-host`'s, as under `Seeds`. It takes over when the process first starts a
//! thread or HSA, so a shell or a script keeps real time. This module starts it, and makes a step of each call.

mod order;
mod report;

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};
use std::time::Duration;

use doorbell_host::Hidden;
use doorbell_host::process::{self, Listener, Stack};
use doorbell_sim::Fault;
use doorbell_sim::internal::Unchecked;

use self::order::{access, atomic};
pub(crate) use self::order::{
    call_back, end_hips_wait, expect_callback, note_allocation, through_file,
};
pub(crate) use self::report::{conclude, give_up, tell_story, tell_story_of_error};
use self::report::{fail, failed, race, stuck};
use super::{current, heap};
use crate::base::hip_call;
use crate::base::module::Module;
use crate::base::sanitizer::Sanitizer;
use crate::base::sites::Call;
use crate::base::unwind::Callers;
use crate::runtime::Runtime;
use crate::session::{Record, Schedule};

/// Whether this process has looked at the settings, and started the scheduler if they ask for it.
static HAS_DECIDED: AtomicBool = AtomicBool::new(false);
/// Whether the program was built by `doorbell instrument`.
static HAS_HOOKS: AtomicBool = AtomicBool::new(false);
/// Whether, besides, no runtime that was not so built uses HSA.
static SEES_ALL_ORDER: AtomicBool = AtomicBool::new(false);
/// The code whose locks are left alone, since the scheduler itself needs it: an allocator and the unwinder.
static EXEMPT: OnceLock<Vec<Range<u64>>> = OnceLock::new();

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn wanted() -> Option<(u64, Schedule)> {
    let settings = current::reporter().settings().ok()?;
    Some((settings.seed, settings.schedule?))
}

fn definition(name: &std::ffi::CStr) -> Option<Module> {
    // SAFETY: the name is a C string. The program must not find an error of this look-up.
    let address = unsafe { (libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()), libc::dlerror()).0 };
    Module::holding(address as u64)
}

/// ThreadSanitizer passes some waits by this library, and the scheduler cannot allocate from inside the
/// locks of an allocator that it does not know from the program.
fn can_schedule() -> bool {
    let is_allocator_known = !is_defined_by_program(c"malloc")
        || HAS_HOOKS.load(Relaxed)
        || definition(c"__asan_init").is_some();
    is_allocator_known
        && Sanitizer::find().is_none()
        && definition(c"pthread_cond_wait").is_some_and(|it| it != libc())
}

/// A program that is not position-independent has an address of its own for a library's function, too.
fn is_defined_by_program(name: &std::ffi::CStr) -> bool {
    const SYMBOL_ENTRY: c_int = 1;
    let mut symbol = std::ptr::null::<libc::Elf64_Sym>();
    // SAFETY: the name is a C string, all zeros is a `Dl_info`, and the loader keeps its symbols.
    definition(name).is_some_and(|it| it == *Module::main())
        && unsafe {
            let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            libc::dladdr1(address, &mut std::mem::zeroed(), (&raw mut symbol).cast(), SYMBOL_ENTRY);
            symbol.as_ref().is_none_or(|it| it.st_shndx != 0)
        }
}

fn libc() -> Module {
    Module::holding(libc::gnu_get_libc_version as *const () as u64).unwrap_or_default()
}

/// Starts the scheduler if the run asks for it, unless that has been decided. `caller` is about to start a thread or HSA.
#[inline]
pub(crate) fn begin(caller: u64) {
    if !HAS_DECIDED.load(Relaxed) {
        decide(caller);
    }
}

#[cold]
fn decide(caller: u64) {
    extern "C" fn forget() {
        process::forget();
        report::forget();
        HAS_DECIDED.store(false, Relaxed);
    }
    extern "C" fn before_exit(status: c_int, _: *mut c_void) {
        if status != 0 {
            tell_story();
        }
    }
    // An allocator starts its thread from inside `malloc`.
    if heap::allocator_code().is_some_and(|it| it.contains(&caller))
        || HAS_DECIDED.swap(true, Relaxed)
    {
        return;
    }
    let Some((seed, Schedule { racing_time_outs })) = wanted().filter(|_| can_schedule()) else {
        return;
    };
    static REGISTERED: Once = Once::new();
    // SAFETY: the library is never unmapped.
    REGISTERED.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(forget));
        on_exit(before_exit, std::ptr::null_mut());
    });
    let unwinder = || {
        definition(c"_Unwind_Backtrace").filter(|it| it != Module::main()).map(|it| it.addresses)
    };
    // libc never calls here itself, but the last call of a destructor that it runs may return to it.
    let allocator = heap::allocator_code().filter(|it| *it != libc().addresses);
    EXEMPT.get_or_init(|| allocator.into_iter().chain(unwinder()).collect());
    match process::begin(seed, racing_time_outs, Listener { failed, stuck, race, access, atomic }) {
        Ok(()) => set_sees_all_order(HAS_HOOKS.load(Relaxed) && !has_openmp()),
        Err(error) => fail(&format!("cannot start the scheduler: {error}")),
    }
}

/// An OpenMP runtime's threads hand over by atomics that no hook sees.
fn has_openmp() -> bool {
    definition(c"omp_get_thread_num").is_some()
}

fn set_sees_all_order(sees_all: bool) {
    SEES_ALL_ORDER.store(sees_all, Relaxed);
    process::set_sees_all_order(sees_all);
}

pub(crate) fn is_exempt(caller: u64) -> bool {
    EXEMPT.get().is_some_and(|all| all.iter().any(|it| it.contains(&caller)))
}

/// What an instrumented program is to call, or null if the run has no seed.
pub(crate) fn hooks() -> *const c_void {
    HAS_HOOKS.store(true, Relaxed);
    wanted().map_or(std::ptr::null(), |_| process::hooks())
}

/// `hsa_init` has succeeded.
pub(crate) fn follow(call: Call, runtime: &Runtime) {
    if process::has_caller() {
        report::follow(runtime);
        if runtime.settings.faults.iter().any(|it| matches!(it.parse(), Ok(Fault::SpuriousWakeups)))
        {
            process::wake_spuriously();
        }
        if !HAS_HOOKS.load(Relaxed) {
            runtime.reporter.record(&Record::NotInstrumented);
        }
        if call.is_from_library() && !call.caller_defines(c"__tsan_init") {
            set_sees_all_order(false);
        }
    } else if process::is_scheduled() {
        process::note_free_simulator();
    } else if runtime.settings.schedule.is_some() {
        runtime.machine.state.findings.give_up(Unchecked::NotScheduled);
    }
}

/// Runs `action` with the stack of the program's call. Threads must not switch there unasked if the
/// call is a runtime's own business, or if the dynamic loader is further up and so holds its lock.
pub(crate) fn with_stack<T>(caller: u64, action: impl FnOnce(Stack<'_>) -> T) -> T {
    static LOADER: OnceLock<Range<u64>> = OnceLock::new();
    if hip_call::traced(caller).is_some() {
        return process::without_preemption(|| action(&|tell| tell(&[caller])));
    }
    let loader = LOADER.get_or_init(|| {
        // SAFETY: it has no preconditions.
        let base = unsafe { libc::getauxval(libc::AT_BASE) };
        Module::holding(base).unwrap_or_default().addresses
    });
    let callers = Callers::get();
    let act = || action(&|tell| tell(&callers.addresses));
    if callers.addresses.iter().any(|it| loader.contains(it)) {
        process::without_preemption(act)
    } else {
        act()
    }
}

/// Makes a call of HSA's as one step of the schedule.
#[inline(always)]
pub(crate) fn around_hsa<T>(call: Call, act: impl FnOnce() -> T) -> T {
    if call.function == "hsa_init" {
        begin(call.return_address);
    }
    let is_step = process::is_in_program();
    if is_step {
        begin_hsa(call);
    }
    let hidden = Hidden::if_scheduled();
    let result = act();
    if is_step {
        process::end_call();
    }
    drop(hidden);
    result
}

#[cold]
fn begin_hsa(call: Call) {
    with_stack(call.return_address, |_| process::begin_call(call.function, None));
}

/// A call of HIP's is one step too.
#[inline]
pub(crate) fn enter_hip(function: &'static str) {
    if process::is_in_program() {
        with_stack(0, |stack| process::begin_call(function, Some(stack)));
    }
}

#[inline]
pub(crate) fn exit_hip() {
    if process::is_in_program() {
        process::end_call();
    }
}

/// Sleeps, in virtual time if the caller is scheduled.
pub(crate) fn nap(span: Duration) {
    if process::has_caller() { process::pause(span) } else { std::thread::sleep(span) }
}
