//! Stand-ins for libc's allocator, and for its calls that unmap memory.
//!
//! The library exports each name as a jump through its entry in [`routes`]. Where a call need not be
//! seen, that leads straight to the next definition, so it costs nothing and leaves no frame.
//!
//! Every pointer that is given out is one that the next allocator gave. So a block may still be freed
//! by code that was bound to that allocator directly.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use libc::off_t;
use rustix::param::page_size;

use super::blocks::{self, Block};
use super::{small_blocks, watched};
use crate::base::module::Module;

type Pointer = *mut c_void;

/// Whether calls come here, and go on to glibc's allocator.
static IS_BEFORE_GLIBC: AtomicBool = AtomicBool::new(false);
static IS_PAGING: AtomicBool = AtomicBool::new(false);
static IS_FOLLOWING: AtomicBool = AtomicBool::new(false);

/// glibc never gives a smaller block a mapping of its own, unless it is told to.
const GLIBC_MAPS_FROM: usize = 128 << 10;

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> Pointer;
    fn __libc_calloc(count: usize, size: usize) -> Pointer;
    fn __libc_realloc(block: Pointer, size: usize) -> Pointer;
    fn __libc_free(block: Pointer);
}

/// Calls the macro `$then` with the name of each stand-in.
#[macro_export]
macro_rules! for_each_heap_function {
    ($then:ident) => {
        $then! {
            malloc calloc realloc reallocarray memalign posix_memalign aligned_alloc valloc
            malloc_usable_size free mmap mmap64 munmap mremap
        }
    };
}

/// Declares [`routes`] and [`next`]. After `=` is what a call gives while the look-up is under way.
macro_rules! functions {
    ($($pass_on:ident { $($name:ident($($argument:ident: $type:ty),*) -> $output:ty = $early:expr;)* })*) => {
        /// Where each export jumps to.
        #[allow(non_upper_case_globals, missing_docs)]
        pub mod routes {
            use super::{AtomicPtr, Pointer, c_void};
            $($(pub static $name: AtomicPtr<c_void> = AtomicPtr::new(super::$name as Pointer);)*)*
        }

        #[allow(non_upper_case_globals)]
        mod found {
            use super::{AtomicPtr, c_void, null_mut};
            $($(pub(super) static $name: AtomicPtr<c_void> = AtomicPtr::new(null_mut());)*)*
        }

        /// The definitions that the exports hide.
        #[allow(dead_code, reason = "some are only jumped to")]
        mod next {
            use super::*;
            $($(#[inline(always)]
            pub(super) unsafe fn $name($($argument: $type),*) -> $output {
                if found::$name.load(Relaxed).is_null() {
                    find_next();
                }
                type Function = unsafe extern "C" fn($($type),*) -> $output;
                // SAFETY: it is null or libc's function of this name, whose promises the caller makes.
                unsafe {
                    match transmute::<Pointer, Option<Function>>(found::$name.load(Relaxed)) {
                        Some(function) => function($($argument),*),
                        None => $early,
                    }
                }
            })*)*
        }

        /// Looks them all up at the first call of any, which comes before the process has threads.
        /// A later look-up could be from inside `dlerror`, where `dlsym` is not safe. If `dlsym`
        /// allocates meanwhile, it is refused, and it copes with that.
        #[cold]
        fn find_next() {
            static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
            if !HAS_BEGUN.swap(true, Relaxed) {
                $($(found::$name.store(definition(concat!(stringify!($name), "\0")), Relaxed);)*)*
            }
        }

        $(pub(super) fn $pass_on() {
            find_next();
            $(routes::$name.store(found::$name.load(Relaxed), Relaxed);)*
        })*
    };
}

functions! {
    pass_blocks_on {
        malloc(size: usize) -> Pointer = null_mut();
        calloc(count: usize, size: usize) -> Pointer = null_mut();
        realloc(block: Pointer, size: usize) -> Pointer = null_mut();
        reallocarray(block: Pointer, count: usize, size: usize) -> Pointer = null_mut();
        memalign(alignment: usize, size: usize) -> Pointer = null_mut();
        posix_memalign(block: *mut Pointer, alignment: usize, size: usize) -> c_int = libc::ENOMEM;
        aligned_alloc(alignment: usize, size: usize) -> Pointer = null_mut();
        valloc(size: usize) -> Pointer = null_mut();
        malloc_usable_size(block: Pointer) -> usize = 0;
        free(block: Pointer) -> () = ();
    }
    pass_mappings_on {
        mmap(at: Pointer, size: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Pointer =
            libc::syscall(libc::SYS_mmap, at, size, access, flags, file, offset) as Pointer;
        mmap64(at: Pointer, size: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Pointer =
            libc::syscall(libc::SYS_mmap, at, size, access, flags, file, offset) as Pointer;
        munmap(start: Pointer, size: usize) -> c_int = libc::syscall(libc::SYS_munmap, start, size) as c_int;
        mremap(start: Pointer, old: usize, new: usize, flags: c_int, to: Pointer) -> Pointer =
            libc::syscall(libc::SYS_mremap, start, old, new, flags, to) as Pointer;
    }
}

fn definition(name: &str) -> Pointer {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default().as_ptr();
    // SAFETY: the name is a C string.
    unsafe {
        // If nothing comes later, libc was loaded ahead of this library.
        let later = libc::dlsym(libc::RTLD_NEXT, name);
        if later.is_null() { libc::dlsym(libc::RTLD_DEFAULT, name) } else { later }
    }
}

pub(super) fn next_allocator() -> Option<Module> {
    Module::holding(found::malloc.load(Relaxed) as u64)
}

fn is_in_next_allocator(function: Pointer) -> bool {
    next_allocator().is_some_and(|it| it.addresses.contains(&(function as u64)))
}

/// Begins to note blocks, and goes on if `are_seen` then finds that the program's calls come here.
pub(super) fn follow_blocks(are_seen: impl Fn() -> bool) {
    IS_FOLLOWING.store(true, Relaxed);
    if !are_seen() {
        IS_FOLLOWING.store(false, Relaxed);
        return pass_blocks_on();
    }
    // Other allocators define `__libc_malloc` too, to catch its callers.
    let is_glibc = is_in_next_allocator(libc::gnu_get_libc_version as Pointer);
    IS_BEFORE_GLIBC.store(is_glibc, Release);
}

/// From now on, each of glibc's blocks of a page or more gets pages of its own. That wastes up to a page
/// on each, so it is only for processes that use a GPU.
pub(super) fn begin_paging() {
    IS_PAGING.store(IS_BEFORE_GLIBC.load(Acquire), Relaxed);
}

/// Whether `function` belongs to the next allocator, and that is not glibc's.
pub(super) fn is_in_other_allocator(function: Pointer) -> bool {
    !IS_BEFORE_GLIBC.load(Acquire) && is_in_next_allocator(function)
}

#[inline(always)]
fn noted(start: Pointer, size: usize, owns_its_pages: bool) -> Pointer {
    if IS_FOLLOWING.load(Relaxed) {
        blocks::note(Block { start: start as u64, size: size as u64, owns_its_pages });
    }
    start
}

/// The size to ask for, if a block of `size` is to have pages of its own.
///
/// A page is only ever protected if it holds no other data, since a futex or a system call on that
/// would fail. Few blocks are registered, but which ones is not known until later.
#[inline(always)]
fn in_pages(size: usize) -> Option<usize> {
    if size < blocks::UNIT as usize || !IS_PAGING.load(Relaxed) {
        return None;
    }
    size.checked_next_multiple_of(page_size()).filter(|_| size >= page_size())
}

/// Whether glibc gave this block a mapping of its own, by the `IS_MMAPPED` bit in front of it.
///
/// # Safety
/// `block` must be a live block of glibc's.
unsafe fn is_mapped_alone(block: Pointer) -> bool {
    // SAFETY: the caller's promise.
    unsafe { block.cast::<usize>().sub(1).read() & 2 != 0 }
}

/// Gives `size` bytes of glibc's, which [`in_pages`] gave, on pages of their own.
fn whole_pages(size: usize) -> Pointer {
    // SAFETY: the block is glibc's, and is freed only if it is not returned.
    unsafe {
        // Once glibc has freed a mapping, it takes blocks of that size from its heap, which is much
        // faster. It would never do so for `memalign` alone, which asks for more than it frees.
        if size >= GLIBC_MAPS_FROM {
            let block = next::malloc(size.saturating_add(2 * page_size()));
            if block.is_null() || is_mapped_alone(block) {
                return block;
            }
            next::free(block);
        }
        next::memalign(page_size(), size)
    }
}

// Each of these has the contract of libc's function of its name.

/// Defines a stand-in as a jump to `$target`, with the address of its return address as one more argument.
macro_rules! with_stack {
    ($name:ident($($argument:ident),*) => $target:ident, $x86:literal, $arm:literal) => {
        // SAFETY: the target takes the same arguments, and then one in that register.
        #[unsafe(naked)]
        unsafe extern "C" fn $name($($argument: usize),*) -> Pointer {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(concat!("mov ", $x86, ", rsp"), "jmp {}", sym $target);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x30, x29, [sp, #-16]!",
                concat!("mov ", $arm, ", sp"),
                "bl {}; ldp x30, x29, [sp], #16; ret",
                sym $target,
            );
        }
    };
}

with_stack!(malloc(size) => malloc_from, "rsi", "x1");
with_stack!(calloc(count, each) => calloc_from, "rdx", "x2");

/// As [`in_pages`], for a block of the caller whose return address is at `stack`.
///
/// # Safety
/// As for [`small_blocks::gets_page`].
#[inline(always)]
unsafe fn in_pages_for(size: usize, stack: *const u64) -> Option<usize> {
    // SAFETY: the caller's promise.
    let gets_page = || IS_BEFORE_GLIBC.load(Relaxed) && unsafe { small_blocks::gets_page(stack) };
    in_pages(size).or_else(|| (size < page_size() && gets_page()).then(page_size))
}

/// Whether a block that was noted as small has a page to itself.
pub(super) fn fills_page(Block { start, .. }: Block) -> bool {
    IS_BEFORE_GLIBC.load(Relaxed)
        && start.is_multiple_of(page_size() as u64)
        // SAFETY: the block is live, and glibc's.
        && unsafe { next::malloc_usable_size(start as Pointer) } >= page_size()
}

unsafe extern "C" fn malloc_from(size: usize, stack: *const u64) -> Pointer {
    // SAFETY: `malloc` gives its stack pointer, and any size will do.
    unsafe {
        match in_pages_for(size, stack) {
            Some(rounded) => noted(whole_pages(rounded), size, true),
            None => noted(next::malloc(size), size, false),
        }
    }
}

unsafe extern "C" fn calloc_from(count: usize, each: usize, stack: *const u64) -> Pointer {
    let size = count.saturating_mul(each);
    // SAFETY: `calloc` gives its stack pointer. The block that is touched is glibc's, and has `size` bytes.
    unsafe {
        let Some(rounded) = in_pages_for(size, stack) else {
            return noted(next::calloc(count, each), size, false);
        };
        let block = whole_pages(rounded).cast::<u8>();
        // A new mapping is left untouched. It is all zeroes, unless `MALLOC_PERTURB_` has filled it.
        if !(block.is_null() || is_mapped_alone(block.cast()) && block.read_volatile() == 0) {
            block.write_bytes(0, size);
        }
        noted(block.cast(), size, true)
    }
}

unsafe extern "C" fn realloc(old: Pointer, size: usize) -> Pointer {
    // SAFETY: the caller gives up `old`. What is copied lies in two live blocks of `size` or more.
    unsafe {
        if old.is_null() {
            return malloc(size);
        }
        let (known, rounded) = (watched::before_free(old), in_pages(size));
        let block = next::realloc(old, rounded.unwrap_or(size));
        if block.is_null() {
            known.filter(|_| size != 0).inspect(|&it| blocks::note(it));
            return block;
        }
        let Some(rounded) = rounded else { return noted(block, size, false) };
        if block.addr().is_multiple_of(page_size()) || is_mapped_alone(block) {
            return noted(block, size, true);
        }
        let paged = whole_pages(rounded);
        if paged.is_null() {
            return noted(block, size, false);
        }
        let kept = known.map_or(size, |it| size.min(it.size as usize));
        paged.cast::<u8>().copy_from_nonoverlapping(block.cast(), kept);
        next::free(block);
        noted(paged, size, true)
    }
}

unsafe extern "C" fn reallocarray(old: Pointer, count: usize, each: usize) -> Pointer {
    // SAFETY: the caller's promise. The program may define `realloc` without this function.
    unsafe { libc::realloc(old, count.saturating_mul(each)) }
}

/// Calls `allocate` with the alignment and the size to ask for. An invalid alignment stays as it is.
fn aligned(
    alignment: usize,
    size: usize,
    allocate: impl FnOnce(usize, usize) -> Pointer,
) -> Pointer {
    match in_pages(size).filter(|_| alignment.is_power_of_two() && alignment >= size_of::<usize>())
    {
        Some(rounded) => noted(allocate(alignment.max(page_size()), rounded), size, true),
        None => noted(allocate(alignment, size), size, false),
    }
}

unsafe extern "C" fn memalign(alignment: usize, size: usize) -> Pointer {
    // SAFETY: any numbers will do.
    aligned(alignment, size, |alignment, size| unsafe { next::memalign(alignment, size) })
}

unsafe extern "C" fn aligned_alloc(alignment: usize, size: usize) -> Pointer {
    // SAFETY: any numbers will do.
    aligned(alignment, size, |alignment, size| unsafe { next::aligned_alloc(alignment, size) })
}

unsafe extern "C" fn valloc(size: usize) -> Pointer {
    // SAFETY: any number will do.
    aligned(page_size(), size, |_, size| unsafe { next::valloc(size) })
}

unsafe extern "C" fn posix_memalign(block: *mut Pointer, alignment: usize, size: usize) -> c_int {
    let mut error = 0;
    // SAFETY: the caller promises that `block` can be written.
    aligned(alignment, size, |alignment, size| unsafe {
        error = next::posix_memalign(block, alignment, size);
        if error == 0 { *block } else { null_mut() }
    });
    error
}

/// The program may use as much as this says, so it says no more than a copy is allowed.
unsafe extern "C" fn malloc_usable_size(block: Pointer) -> usize {
    // SAFETY: the caller's promise.
    let ask = || unsafe { next::malloc_usable_size(block) };
    blocks::starting_at(block as u64).map_or_else(ask, |it| it.size as usize)
}

unsafe extern "C" fn free(block: Pointer) {
    // SAFETY: the caller's promise.
    unsafe {
        watched::before_free(block);
        next::free(block);
    }
}

/// The kernel takes whole pages, and refuses a start that is not a page's.
fn unmapping(start: Pointer, size: usize) {
    let end =
        size.checked_next_multiple_of(page_size()).and_then(|it| it.checked_add(start.addr()));
    if let Some(end) = end.filter(|_| start.addr().is_multiple_of(page_size())) {
        watched::releasing(start as u64..end as u64);
    }
}

unsafe extern "C" fn munmap(start: Pointer, size: usize) -> c_int {
    unmapping(start, size);
    // SAFETY: the caller's promise.
    unsafe { next::munmap(start, size) }
}

unsafe extern "C" fn mmap(
    at: Pointer,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: off_t,
) -> Pointer {
    if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == libc::MAP_FIXED {
        unmapping(at, size);
    }
    // SAFETY: the caller's promise.
    unsafe { next::mmap(at, size, access, flags, file, offset) }
}

use self::mmap as mmap64;

/// libc's takes `to` as a variable argument, which is passed in the same register.
unsafe extern "C" fn mremap(
    start: Pointer,
    old: usize,
    new: usize,
    flags: c_int,
    to: Pointer,
) -> Pointer {
    let kept = new.checked_next_multiple_of(page_size()).unwrap_or(usize::MAX);
    let must_move = flags & (libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) != 0;
    if must_move || flags & libc::MREMAP_MAYMOVE != 0 && new > old.next_multiple_of(page_size()) {
        unmapping(start, old);
    } else if new != 0 && kept < old {
        unmapping(start.wrapping_byte_add(kept), old - kept);
    }
    if flags & libc::MREMAP_FIXED != 0 {
        unmapping(to, new);
    }
    // SAFETY: the caller's promise.
    unsafe { next::mremap(start, old, new, flags, to) }
}

/// The allocator of this library's own code. Its blocks need no noting, and no pages of their own.
pub struct OwnAllocator;

impl OwnAllocator {
    /// Whether glibc is asked directly. A block from before that was known is glibc's too.
    #[inline(always)]
    fn is_direct(layout: Layout) -> bool {
        layout.align() <= align_of::<libc::max_align_t>() && IS_BEFORE_GLIBC.load(Relaxed)
    }
}

// SAFETY: each call goes to one of two ways into the same allocator, with an alignment that it gives.
unsafe impl GlobalAlloc for OwnAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            if Self::is_direct(layout) {
                __libc_malloc(layout.size()).cast()
            } else {
                System.alloc(layout)
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            if Self::is_direct(layout) {
                __libc_calloc(1, layout.size()).cast()
            } else {
                System.alloc_zeroed(layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            if Self::is_direct(layout) {
                __libc_realloc(block.cast(), size).cast()
            } else {
                System.realloc(block, layout, size)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            if Self::is_direct(layout) {
                __libc_free(block.cast())
            } else {
                System.dealloc(block, layout)
            }
        }
    }
}
