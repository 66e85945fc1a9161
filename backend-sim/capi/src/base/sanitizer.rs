//! ThreadSanitizer, if the program has it. Device work runs there as fibers.
//!
//! HIP and this library are not instrumented, so the order that they give is told by hand. Every
//! call of a thread's comes before the work that runs later, and after all work that was waited for.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_uint, c_void};
use std::mem::transmute_copy;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use doorbell_sim::internal::{DetectorNews, Ran};

use super::module::Module;
use super::{lock, sites};

/// Switching fibers orders nothing.
const NO_SYNC: c_uint = 1;
/// The fiber that passes on what has finished, and so must learn nothing else.
const RELAY: u32 = u32::MAX;

type OnAddress = unsafe extern "C" fn(usize);
type OnRange = unsafe extern "C" fn(usize, usize);

pub(crate) struct Sanitizer {
    acquire: OnAddress,
    release: OnAddress,
    read_range: OnRange,
    write_range: OnRange,
    enter_function: OnAddress,
    leave_function: unsafe extern "C" fn(),
    current_fiber: unsafe extern "C" fn() -> usize,
    create_fiber: unsafe extern "C" fn(c_uint) -> usize,
    name_fiber: unsafe extern "C" fn(usize, *const c_char),
    switch_to_fiber: unsafe extern "C" fn(usize, c_uint),
    set_report_path: unsafe extern "C" fn(*const c_char),
    fibers: Mutex<HashMap<u32, usize>>,
    /// Their addresses name clocks: of the host's calls, of what was waited for, and of recent work.
    clocks: Box<[u64]>,
}

static SANITIZER: OnceLock<Sanitizer> = OnceLock::new();

/// # Safety
/// `F` must be the function's type.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the name is a C string, and the caller's promise covers the rest.
    unsafe {
        let address: *mut c_void = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| transmute_copy(&address))
    }
}

impl Sanitizer {
    #[inline(always)]
    pub(crate) fn get() -> Option<&'static Self> {
        SANITIZER.get()
    }

    pub(crate) fn is_in_program() -> bool {
        // SAFETY: the function is not called.
        unsafe { function::<OnAddress>(c"__tsan_acquire") }.is_some()
    }

    /// Whether it is in the same program or library as this code.
    pub(crate) fn holds(code: u64) -> bool {
        // SAFETY: the function is not called.
        let own = unsafe { function::<OnAddress>(c"__tsan_acquire") };
        own.and_then(|it| Module::holding(it as usize as u64))
            .is_some_and(|it| it.addresses.contains(&code))
    }

    /// Looks for it in the program.
    pub(crate) fn find() -> Option<&'static Self> {
        // SAFETY: these are the types in `sanitizer/tsan_interface.h` and the instrumentation's ABI.
        let found = unsafe {
            Self {
                acquire: function(c"__tsan_acquire")?,
                release: function(c"__tsan_release")?,
                read_range: function(c"__tsan_read_range")?,
                write_range: function(c"__tsan_write_range")?,
                enter_function: function(c"__tsan_func_entry")?,
                leave_function: function(c"__tsan_func_exit")?,
                current_fiber: function(c"__tsan_get_current_fiber")?,
                create_fiber: function(c"__tsan_create_fiber")?,
                name_fiber: function(c"__tsan_set_fiber_name")?,
                switch_to_fiber: function(c"__tsan_switch_to_fiber")?,
                set_report_path: function(c"__sanitizer_set_report_path")?,
                fibers: Mutex::default(),
                clocks: vec![0; 2 + 2048].into(),
            }
        };
        Some(SANITIZER.get_or_init(|| found))
    }

    /// Its reports go to `prefix.PID`, unless the user has chosen a place.
    pub(crate) fn report_to(&self, prefix: &Path) {
        let is_chosen = std::env::var("TSAN_OPTIONS").is_ok_and(|it| it.contains("log_path"));
        if let (false, Ok(prefix)) = (is_chosen, CString::new(prefix.as_os_str().as_bytes())) {
            // SAFETY: it copies the C string.
            unsafe { (self.set_report_path)(prefix.as_ptr()) };
        }
    }

    fn calls(&self) -> usize {
        &raw const self.clocks[0] as usize
    }

    fn waited_for(&self) -> usize {
        &raw const self.clocks[1] as usize
    }

    fn work(&self, number: u64) -> usize {
        &raw const self.clocks[2 + number as usize % (self.clocks.len() - 2)] as usize
    }

    fn acquire(&self, address: usize) {
        // SAFETY: the address is only a name.
        unsafe { (self.acquire)(address) }
    }

    fn release(&self, address: usize) {
        // SAFETY: as above.
        unsafe { (self.release)(address) }
    }

    pub(crate) fn begin_call(&self) {
        self.release(self.calls());
    }

    pub(crate) fn end_call(&self) {
        self.acquire(self.waited_for());
    }

    /// Orders what this thread has done before the end of every later call.
    pub(crate) fn publish(&self) {
        self.release(self.waited_for());
    }

    /// Runs a handler of the program's, after the calls so far.
    pub(crate) fn calling_back<T>(handler: impl FnOnce() -> T) -> T {
        let Some(sanitizer) = Self::get() else { return handler() };
        sanitizer.acquire(sanitizer.calls());
        sanitizer.end_call();
        let result = handler();
        sanitizer.begin_call();
        sanitizer.publish();
        result
    }

    pub(crate) fn tell(&self, news: DetectorNews) {
        match news {
            DetectorNews::Ran(work) => self.on_fiber(work.thread, || self.gpu_work(&work)),
            DetectorNews::Finished(number) => self.on_fiber(RELAY, || {
                self.acquire(self.work(number));
                self.publish();
            }),
        }
    }

    fn on_fiber(&self, thread: u32, act: impl FnOnce()) {
        let mut fibers = lock(&self.fibers);
        // SAFETY: fibers are never destroyed, and the lock keeps each on one thread at a time.
        unsafe {
            let fiber = *fibers.entry(thread).or_insert_with(|| {
                let fiber = (self.create_fiber)(0);
                (self.name_fiber)(fiber, c"GPU work".as_ptr());
                fiber
            });
            let before = (self.current_fiber)();
            (self.switch_to_fiber)(fiber, NO_SYNC);
            act();
            (self.switch_to_fiber)(before, NO_SYNC);
        }
    }

    /// Reports show this name, called from where the work was submitted.
    #[inline(never)]
    fn gpu_work(&self, Ran { number, site, after, accesses, flags, .. }: &Ran) {
        let earlier = after.iter().map(|&it| self.work(it));
        earlier.chain([self.calls(), self.waited_for()]).for_each(|it| self.acquire(it));
        let stack = sites::return_addresses(*site);
        // SAFETY: these only update the sanitizer's records, and each function entered is left.
        unsafe {
            stack.iter().rev().for_each(|&address| (self.enter_function)(address as usize));
            for (range, writes) in accesses {
                let access = if *writes { self.write_range } else { self.read_range };
                access(range.start as usize, (range.end - range.start) as usize);
            }
            stack.iter().for_each(|_| (self.leave_function)());
        }
        flags
            .iter()
            .map(|&it| it as usize)
            .chain([self.work(*number)])
            .for_each(|it| self.release(it));
    }
}
