//! Under `--seed`, one thread of the process runs at a time, and the seed says which.
//!
//! The scheduler is `doorbell-host`'s, as under `Seeds`. It takes over when the process first starts a
//! thread or HSA, so a shell or a script keeps real time. This module starts it and reports what it finds.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use doorbell_host::process::{self, Listener, Stack};
use doorbell_host::search::{Cause, Failed, Side};
use doorbell_host::{Hidden, Line};
use doorbell_sim::internal::{Machine, Traced, Unchecked, explain};
use doorbell_sim::{Fault, Finding, Frame, Severity};

use super::current::{self, Process};
use super::{heap, milestones, monitor};
use crate::base::hip_call;
use crate::base::module::Module;
use crate::base::sanitizer::Sanitizer;
use crate::base::sites::{self, Call};
use crate::base::unwind::Callers;
use crate::base::{OWN_FAILURE, exit_now, lock};
use crate::runtime::Runtime;
use crate::session::{Record, Schedule};

/// Whether this process has looked at the settings, and started the scheduler if they ask for it.
static HAS_DECIDED: AtomicBool = AtomicBool::new(false);
/// Whether the program was built by `doorbell instrument`.
static HAS_HOOKS: AtomicBool = AtomicBool::new(false);
/// Whether, besides, no runtime that was not so built uses HSA.
static SEES_ALL_ORDER: AtomicBool = AtomicBool::new(false);
static HAS_TOLD_STORY: AtomicBool = AtomicBool::new(false);
static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);
/// The latest simulator, whose steps are part of the story even once it has been shut down.
static MACHINE: Mutex<Option<Arc<Machine>>> = Mutex::new(None);
/// What was found while there was no simulator.
static FINDINGS: Mutex<Vec<Finding>> = Mutex::new(Vec::new());
/// The code whose locks are left alone, since the scheduler itself needs it: an allocator and the unwinder.
static EXEMPT: OnceLock<Vec<Range<u64>>> = OnceLock::new();

/// What orders the program's threads by means that no hook sees.
#[derive(Hash)]
enum Channel {
    /// A callback comes after the call of HIP's with this number, which enqueued it.
    ToCallback(u64),
    /// A wait of HIP's is taken to come after all the callbacks that have ended.
    FromCallbacks,
    /// A read comes after the writes to the pipe or file with this inode.
    File(u64),
    /// The two ends of a connection have nothing in common that tells them from others.
    Sockets,
}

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
        [&HAS_DECIDED, &HAS_TOLD_STORY].into_iter().for_each(|it| it.store(false, Relaxed));
        // The parent's simulator must not be dropped here.
        std::mem::forget(MACHINE.try_lock().map(|mut it| it.take()));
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
        *lock(&MACHINE) = Some(runtime.machine.clone());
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
    // SAFETY: it has no preconditions.
    let loader = LOADER.get_or_init(|| {
        Module::holding(unsafe { libc::getauxval(libc::AT_BASE) }).unwrap_or_default().addresses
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

/// The `call` is enqueueing a callback.
pub(crate) fn expect_callback(call: Traced) {
    if process::has_caller() {
        process::release(Channel::ToCallback(call.call));
    }
}

/// Runs a callback that `call` enqueued.
pub(crate) fn call_back<T>(call: Traced, run: impl FnOnce() -> T) -> T {
    if !process::has_caller() {
        return run();
    }
    process::acquire(Channel::ToCallback(call.call));
    let result = run();
    process::release(Channel::FromCallbacks);
    result
}

/// A call of HIP's has waited for some work.
#[inline]
pub(crate) fn end_hips_wait() {
    if process::has_caller() {
        process::acquire(Channel::FromCallbacks);
    }
}

/// Makes a call that `writes` to a `file`, or reads from it.
#[inline]
pub(super) fn through_file(file: c_int, writes: bool, call: impl FnOnce() -> isize) -> isize {
    if !(HAS_HOOKS.load(Relaxed) && process::is_in_program()) {
        return call();
    }
    // SAFETY: the borrow is only for a call that refuses a bad descriptor.
    let status =
        (file >= 0).then(|| rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(file) }).ok());
    let is_socket = |it: &rustix::fs::Stat| it.st_mode & libc::S_IFMT == libc::S_IFSOCK;
    let channel = status
        .flatten()
        .filter(|it| !is_socket(it))
        .map_or(Channel::Sockets, |it| Channel::File(it.st_ino));
    if writes {
        process::release(&channel);
    }
    let result = call();
    if !writes && result >= 0 {
        process::acquire(&channel);
    }
    result
}

/// Sleeps, in virtual time if the caller is scheduled.
pub(crate) fn nap(span: Duration) {
    if process::has_caller() { process::pause(span) } else { std::thread::sleep(span) }
}

fn frames(line: Line) -> Vec<Frame> {
    sites::frames_at(&Vec::from_iter(line.return_addresses().map(|it| it as u64)))
}

fn report(finding: Finding) {
    match current::runtime() {
        Some(runtime) if runtime.is_checking() => runtime.machine.state.findings.report(finding),
        Some(_) => {}
        None => {
            current::reporter().found_with_no_simulator(&finding);
            lock(&FINDINGS).push(finding);
        }
    }
}

/// Reports each pair of the program's lines once. One missing lock makes hundreds of races inside a container.
fn race(earlier: Side, later: Side) {
    type Place = Option<(Option<String>, u32)>;
    static STACKS: Mutex<Vec<(Line, Line)>> = Mutex::new(Vec::new());
    static PLACES: Mutex<BTreeSet<[Place; 2]>> = Mutex::new(BTreeSet::new());
    if lock(&STACKS).contains(&(earlier.line, later.line)) {
        return;
    }
    lock(&STACKS).push((earlier.line, later.line));
    let mut places =
        [earlier, later].map(|it| explain::place(it.line, frames).map(|it| (it.file, it.line)));
    places.sort();
    if places.contains(&None) || lock(&PLACES).insert(places) {
        let mut finding = explain::race(earlier, later, frames);
        if has_openmp() {
            finding.severity = Severity::Warning;
            finding
                .notes
                .push("OpenMP's barriers and locks are not seen, and may order the two".into());
        }
        report(finding);
    }
}

/// If all order is seen, the simulator's checks judge accesses to its memory, as they do a Rust program's.
/// Otherwise that memory is watched for the device's sake, and only races between threads are left.
fn access(bytes: Range<usize>, writes: bool, stack: &dyn Fn() -> Vec<u64>) -> bool {
    let site = || sites::of_stack(stack().into_iter().take(sites::MAX_DEPTH).collect());
    let bytes = bytes.start as u64..bytes.end as u64;
    let note = |it: &Runtime| Some(it.machine.host_access.note(bytes.clone(), writes, &site));
    SEES_ALL_ORDER.load(Relaxed) && current::with_runtime(note) == Some(true)
}

/// An instrumented atomic hands the waits of one thread to another, as a lock does.
fn atomic(address: usize, acquires: bool, releases: bool) {
    if acquires {
        milestones::acquire(address);
    }
    if releases {
        milestones::release(address);
    }
}

/// The simulator has given these `bytes` out, so no access to what was there before can race with the next.
pub(crate) fn note_allocation(bytes: Range<u64>) {
    if process::has_caller() {
        process::forget_memory(bytes.start as usize..bytes.end as usize);
    }
}

fn failed(failed: Failed) -> ! {
    let runtime = current::runtime();
    let machine = runtime.as_ref().map(|it| &*it.machine);
    match &failed.cause {
        // Its kernels were stopped to be examined, and `doorbell run` is about to end it.
        Cause::Deadlock if HAS_TIMED_OUT.load(Relaxed) => loop {
            std::thread::park();
        },
        // A hang after a mistake is its consequence.
        Cause::Deadlock if has_error() => {}
        Cause::Deadlock => explain::deadlock(&failed, machine, frames).into_iter().for_each(report),
        Cause::Misuse(text) | Cause::Panic(text) => fail(text),
        cause => fail(&format!("the schedule ended with {cause:?}")),
    }
    runtime.iter().for_each(|it| conclude(it));
    tell_story();
    monitor::end_hung_process(current::reporter(), runtime.as_deref())
}

fn stuck() -> ! {
    fail(
        "under --seed, one of its calls waited for a lock of libc's or the loader's that another thread holds",
    )
}

fn fail(reason: &str) -> ! {
    current::reporter().failed(reason);
    Process::vitals().inspect(|(_, vitals)| vitals.leave());
    exit_now(OWN_FAILURE)
}

fn has_error() -> bool {
    let machine = lock(&MACHINE).clone();
    lock(&FINDINGS).iter().any(Finding::is_error)
        || machine.is_some_and(|it| it.results.findings().iter().any(Finding::is_error))
}

/// A simulator is about to make its last report.
pub(super) fn conclude(runtime: &Runtime) {
    if process::is_scheduled() && !process::is_exact() {
        runtime.machine.state.findings.give_up(Unchecked::InexactSchedule);
    }
}

/// `--timeout` has passed.
pub(super) fn give_up(runtime: &Runtime) {
    HAS_TIMED_OUT.store(true, Relaxed);
    conclude(runtime);
    tell_story();
}

/// The process is ending.
pub(super) fn tell_story_of_error() {
    if process::is_scheduled() && has_error() {
        tell_story();
    }
}

/// Sends the interleaving so far to `doorbell run`, once. A process that has had nothing to do with a GPU
/// or a finding, such as a test runner, has none to tell.
pub(super) fn tell_story() {
    if !process::is_scheduled() {
        return;
    }
    let _hidden = Hidden::if_scheduled();
    let (machine, findings) = (lock(&MACHINE).clone(), lock(&FINDINGS).clone());
    if (machine.is_some() || !findings.is_empty()) && !HAS_TOLD_STORY.swap(true, Relaxed) {
        let lines = explain::interleaving(machine.as_deref(), &process::steps(), &findings, frames);
        current::reporter().record(&Record::Interleaving(lines));
    }
}
