//! The library as a tool of LLVM's OpenMP runtime, by the standard's interface, OMPT.
//!
//! A process has one tool. So the library stands back for any other, and the run then says so.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use doorbell_sim::Frame;
use doorbell_sim::internal::Site;
use doorbell_sim::internal::stream::CallEvent;

use super::tasks::{self, Scope};
use crate::base::hidden::Hidden;
use crate::base::module::Module;
use crate::base::sanitizer::Sanitizer;
use crate::base::sites::{self, Call};
use crate::process::heap::Overrun;
use crate::session::UNCHECKED_VARIABLE;

type Pointer = *mut c_void;
type Lookup = unsafe extern "C" fn(*const c_char) -> Pointer;

/// From `omp-tools.h`.
const PARALLEL_BEGIN: c_int = 3;
const PARALLEL_END: c_int = 4;
const TASK_CREATE: c_int = 5;
const TASK_SCHEDULE: c_int = 6;
const DEVICE_INITIALIZE: c_int = 12;
const TASK_DEPENDENCE: c_int = 19;
const SYNC_REGION: c_int = 23;
const TARGET_DATA_OP: c_int = 34;
const TASKGROUP: c_int = 6;
const BEGIN: c_int = 1;
const END: c_int = 2;
const ALLOCATE: c_int = 1;
const UPLOAD: c_int = 2;
const DOWNLOAD: c_int = 3;
const DELETE: c_int = 4;

/// `ompt_start_tool_result_t`. The runtime may write its last field.
#[repr(C)]
struct Tool {
    initialize: unsafe extern "C" fn(Lookup) -> c_int,
    finalize: extern "C" fn(),
    data: u64,
}

static IS_ATTACHED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The place of the target region that this thread is in, as `;FILE;FUNCTION;LINE;COLUMN;;`.
    pub(super) static REGION: Cell<Option<&'static CStr>> = const { Cell::new(None) };
}

/// Optimised code often has no line for the call that starts a region, so the region's own is put in.
fn frames(site: Site) -> Vec<Frame> {
    let mut frames = sites::frames(site);
    let place = REGION.get().map(CStr::to_string_lossy).unwrap_or_default();
    let mut numbers = place.rsplit(';').skip(2).map(|it| it.parse().unwrap_or(0));
    let (column, line) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let is_in_file = |it: &&mut Frame| it.file.as_ref().is_some_and(|it| !it.contains("libomp"));
    if let Some(frame) = frames.iter_mut().find(is_in_file).filter(|it| it.line == 0) {
        (frame.line, frame.column) = (line, column);
    }
    frames
}

/// Whether the runtime tells of its transfers.
pub(crate) fn is_attached() -> bool {
    IS_ATTACHED.load(Relaxed)
}

/// The runtime asks the first definition of this for a tool, before it tries any library.
pub(crate) unsafe fn ompt_start_tool(
    _: Call,
    next: impl FnOnce() -> Pointer,
    _version: c_uint,
    _runtime: *const c_char,
) -> Pointer {
    extern "C" fn finalize() {}
    let is_set = |name| std::env::var_os(name).is_some_and(|it| !it.is_empty());
    // With ThreadSanitizer, the runtime loads the tool that tells it of OpenMP's order.
    let is_taken = is_set("OMP_TOOL_LIBRARIES") || Sanitizer::is_in_program();
    let (other, offloads) = (next(), Module::is_loaded(c"libomptarget"));
    if !other.is_null() || is_taken || is_set(UNCHECKED_VARIABLE) || !offloads {
        return other;
    }
    Box::into_raw(Box::new(Tool { initialize, finalize, data: 0 })).cast()
}

/// A call of `dlopen`, as it is to be passed on.
#[repr(C)]
pub struct Opening {
    name: *const c_char,
    dlopen: Pointer,
}

/// libomptarget tells a tool nothing unless it can open its host runtime as `libomp.so`. Distributions
/// load that as `libomp.so.5`, and keep the other name off the search path.
///
/// # Safety
/// `name` must be null or a C string.
pub unsafe extern "C" fn before_dlopen(name: *const c_char) -> Opening {
    static DLOPEN: Hidden = Hidden::new(c"dlopen");
    // SAFETY: both names are C strings.
    let (dlopen, is_runtime) = unsafe {
        let dlopen = DLOPEN.find(|| libc::dlsym(libc::RTLD_DEFAULT, c"dlopen".as_ptr()));
        (dlopen, !name.is_null() && CStr::from_ptr(name) == c"libomp.so")
    };
    let is_loaded = || Module::is_loaded(c"/libomp.so.5") && Module::is_loaded(c"libomptarget");
    Opening { name: if is_runtime && is_loaded() { c"libomp.so.5".as_ptr() } else { name }, dlopen }
}

unsafe extern "C" fn initialize(lookup: Lookup) -> c_int {
    extern "C" fn on_device() {
        IS_ATTACHED.store(true, Relaxed);
    }
    type Set = unsafe extern "C" fn(c_int, Pointer) -> c_int;
    // SAFETY: these are the standard's types. A callback leaves out only trailing arguments.
    unsafe {
        let set = transmute::<Pointer, Option<Set>>(lookup(c"ompt_set_callback".as_ptr()));
        let Some(set) = set else { return 0 };
        set(DEVICE_INITIALIZE, on_device as Pointer);
        set(TARGET_DATA_OP, on_data as Pointer);
        set(PARALLEL_BEGIN, on_parallel::<true> as Pointer);
        set(PARALLEL_END, on_parallel::<false> as Pointer);
        set(TASK_CREATE, on_task_create as Pointer);
        set(TASK_SCHEDULE, on_task_schedule as Pointer);
        set(TASK_DEPENDENCE, on_task_dependence as Pointer);
        set(SYNC_REGION, on_sync_region as Pointer);
    }
    tasks::ARE_FOLLOWED.store(true, Relaxed);
    1
}

extern "C" fn on_task_create(
    _: Pointer,
    _: Pointer,
    task: &mut u64,
    _: c_int,
    has_dependences: c_int,
) {
    *task = tasks::on_create(has_dependences != 0);
}

extern "C" fn on_task_schedule(left: Option<&AtomicU64>, _: c_int, entered: Option<&AtomicU64>) {
    let [left, entered] = [left, entered].map(|it| it.map_or(0, |it| it.swap(0, Relaxed)));
    // SAFETY: a task's word starts as 0, is set only as the task is made, and has just been cleared.
    unsafe { tasks::on_switch(left, entered) }
}

extern "C" fn on_task_dependence() {
    tasks::on_dependence();
}

extern "C" fn on_sync_region(kind: c_int, endpoint: c_int) {
    if kind == TASKGROUP {
        tasks::on_scope(Scope::TaskGroup, endpoint == BEGIN);
    } else {
        tasks::on_wait();
    }
}

extern "C" fn on_parallel<const BEGINS: bool>() {
    tasks::on_scope(Scope::Parallel, BEGINS);
}

extern "C" fn on_data(
    endpoint: c_int,
    _task: Pointer,
    _construct: Pointer,
    _id: Pointer,
    operation: c_int,
    source: u64,
    _source_device: c_int,
    destination: u64,
    _destination_device: c_int,
    size: u64,
) {
    let Some(runtime) = super::checking() else { return };
    let site = || Call::from_outside("a target construct").stack();
    let tell = |event| runtime.machine.streams.tell_call(site(), event);
    let judge = |start, is_written| {
        Overrun::at(&runtime, start, size, is_written)
            .inspect(|it| it.prevent(&runtime, frames(site())));
    };
    if matches!(operation, UPLOAD | DOWNLOAD) {
        tasks::on_transfer(&runtime, endpoint == BEGIN);
    }
    match (operation, endpoint) {
        (UPLOAD, BEGIN) => judge(source, false),
        (DOWNLOAD, BEGIN) => judge(destination, true),
        // Memory with no variable on the host is from `omp_target_alloc`, or is the runtime's own.
        (ALLOCATE, END) if source != 0 && destination != 0 => {
            tell(CallEvent::Mapped { address: destination, is_one_variable: true })
        }
        (DELETE, BEGIN) => tell(CallEvent::Unmapped(source)),
        _ => {}
    }
}
