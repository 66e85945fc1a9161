//! Notices the program freeing heap memory that the GPU may still need.
//!
//! The library exports `free` in place of libc's. Until some address is watched, that only passes
//! the call on.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, PoisonError, RwLock};

use doorbell_sim::internal::Unchecked;

use super::current;
use crate::base::lock;
use crate::base::sites::{self, Addresses, Call};

/// No more addresses than this are watched.
const MAX_WATCHED: usize = 1 << 16;

/// Registered memory, and what graphs copy to and from. An address stays until it is freed.
static WATCHED: RwLock<BTreeSet<u64>> = RwLock::new(BTreeSet::new());
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
/// The watched addresses in each block that was freed, and the stack of that call.
static FREED: Mutex<Vec<(Vec<u64>, Addresses)>> = Mutex::new(Vec::new());
static HAS_NEWS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// This module frees memory too.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    fn __libc_free(block: *mut c_void);
}

pub(crate) fn watch(address: u64) {
    let mut watched = WATCHED.write().unwrap_or_else(PoisonError::into_inner);
    if watched.len() < MAX_WATCHED {
        watched.insert(address);
    } else if let Some(runtime) = current::runtime() {
        runtime.machine.state.findings.give_up(Unchecked::HeapBlocks);
    }
    drop(watched);
    if !IS_WATCHING.swap(true, Relaxed) {
        listen_to_sanitizer();
    }
}

/// A sanitizer's allocator is in the program itself, so its `free` comes ahead of this library's.
fn listen_to_sanitizer() {
    type Install = unsafe extern "C" fn(
        extern "C" fn(*mut c_void, usize),
        unsafe extern "C" fn(*mut c_void),
    ) -> c_int;
    extern "C" fn on_malloc(_: *mut c_void, _: usize) {}
    // SAFETY: that is its type, and it calls `on_free` with each block before that is freed.
    unsafe {
        let install: Option<Install> = transmute(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"__sanitizer_install_malloc_and_free_hooks".as_ptr(),
        ));
        install.map(|install| install(on_malloc, on_free));
    }
}

/// # Safety
/// `block` must be null or a live block of the heap.
unsafe extern "C" fn on_free(block: *mut c_void) {
    if IS_WATCHING.load(Relaxed) && !block.is_null() && !IS_INSIDE.replace(true) {
        // SAFETY: the caller's promise.
        unsafe { notice(block) };
        IS_INSIDE.set(false);
    }
}

fn unwatch(address: u64) {
    WATCHED.write().unwrap_or_else(PoisonError::into_inner).remove(&address);
}

/// Stands in for libc's `free`.
///
/// # Safety
/// As for libc's.
pub unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { on_free(block) };
    // SAFETY: the caller's promise. A block that `dlsym` frees while it looks for `free` is leaked.
    next_free().inspect(|free| unsafe { free(block) });
}

/// The `free` that this library hides: libc's, or that of an allocator which was loaded later.
fn next_free() -> Option<unsafe extern "C" fn(*mut c_void)> {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    static IS_LOOKING: AtomicBool = AtomicBool::new(false);
    if NEXT.load(Relaxed).is_null() && !IS_LOOKING.swap(true, Relaxed) {
        // SAFETY: the name is a C string.
        let next = unsafe { libc::dlsym(libc::RTLD_NEXT, c"free".as_ptr()) };
        NEXT.store(if next.is_null() { __libc_free as *mut c_void } else { next }, Relaxed);
    }
    // SAFETY: it is null or a `free`.
    unsafe { transmute(NEXT.load(Relaxed)) }
}

/// Looks `free` up now. Its first call may come from inside `dlerror`, where `dlsym` is not safe.
pub(super) fn find_libc() {
    next_free();
}

/// # Safety
/// `block` must be a live block of the heap.
unsafe fn notice(block: *mut c_void) {
    // This thread may be the writer. In a forked child, the lock may be held for good.
    let Ok(watched) = WATCHED.try_read() else { return };
    let Some(&first) = watched.range(block as u64..).next() else { return };
    // SAFETY: the caller's promise.
    let bytes = block as u64..block as u64 + unsafe { libc::malloc_usable_size(block) } as u64;
    if !bytes.contains(&first) {
        return;
    }
    let addresses = Vec::from_iter(watched.range(bytes).copied());
    drop(watched);
    addresses.iter().copied().for_each(unwatch);
    let stack = Call::from_outside("free").return_addresses();
    lock(&FREED).push((addresses, stack));
    HAS_NEWS.store(true, Relaxed);
}

/// Passes on the frees since the last call. `free` itself cannot, since its caller may hold any lock.
#[inline(always)]
pub(crate) fn catch_up() {
    if HAS_NEWS.load(Relaxed) {
        pass_on();
    }
}

#[cold]
fn pass_on() {
    // The frees must count as the host's, and come before the freeing thread's next call. So the handler
    // thread leaves them alone, and the news stands until they have been passed on.
    static PASSING: Mutex<()> = Mutex::new(());
    if rustix::thread::name()
        .is_ok_and(|name| [c"doorbell-handle", c"doorbell-device"].contains(&&*name))
    {
        return;
    }
    let Some(runtime) = current::runtime() else { return HAS_NEWS.store(false, Relaxed) };
    let _turn = lock(&PASSING);
    let freed = std::mem::take(&mut *lock(&FREED));
    for (addresses, stack) in freed {
        let site = sites::of_stack(stack);
        addresses
            .iter()
            .for_each(|&it| runtime.machine.allocations.note_freed_while_locked(it, site));
    }
    let later = lock(&FREED);
    HAS_NEWS.store(!later.is_empty(), Relaxed);
}
