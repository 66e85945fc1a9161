//! Learns of blocks from the allocators that announce them: the sanitizers', jemalloc and tcmalloc.
//!
//! Each calls its hook for a release before it takes the block back, by whichever of its entry
//! points that happens. So C++'s `new` and `delete` need no stand-ins.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs;
use std::mem::transmute_copy;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};

use super::blocks::{self, Block};
use super::watched;
use crate::base::module::Module;

type Pointer = *mut c_void;

/// jemalloc gives a block of this size or more an extent of its own.
static LARGE: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The function that the program would get by this name, or null.
pub(super) fn exported(name: &CStr) -> Pointer {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// Looks functions up in the program's own table of symbols, unless that was stripped.
pub(super) fn in_program() -> impl Fn(&CStr) -> Pointer {
    let file = fs::File::open("/proc/self/exe").ok().map(ReadCache::new);
    move |name| {
        let address = file.as_ref().and_then(|file| {
            let program = ElfFile64::<Endianness, _>::parse(file).ok()?;
            let symbol = program.symbol_by_name_bytes(name.to_bytes())?;
            symbol.is_definition().then(|| Module::main().bias + symbol.address())
        });
        address.unwrap_or(0) as Pointer
    }
}

/// Installs the hooks of each allocator that `find` has. Returns whether there was any.
pub(super) fn install(find: impl Fn(&CStr) -> Pointer) -> bool {
    [sanitizer(&find), jemalloc(&find), tcmalloc(&find)].contains(&Some(true))
}

/// # Safety
/// `address` must be null, or that of a function of the type `F`.
unsafe fn function<F>(address: Pointer) -> Option<F> {
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { transmute_copy(&address) })
}

fn sanitizer(find: impl Fn(&CStr) -> Pointer) -> Option<bool> {
    type Install =
        unsafe extern "C" fn(extern "C" fn(Pointer, usize), unsafe extern "C" fn(Pointer)) -> c_int;
    // SAFETY: these are the types in `sanitizer/allocator_interface.h`.
    unsafe {
        let install: Install = function(find(c"__sanitizer_install_malloc_and_free_hooks"))?;
        Some(install(allocated, freeing) != 0)
    }
}

fn jemalloc(find: impl Fn(&CStr) -> Pointer) -> Option<bool> {
    type Control =
        unsafe extern "C" fn(*const c_char, Pointer, *mut usize, Pointer, usize) -> c_int;
    unsafe extern "C" fn on_allocate(_: Pointer, _: c_int, block: Pointer) {
        // SAFETY: jemalloc passes null or a live block.
        unsafe { allocated_with_slack(block, 0) }
    }
    unsafe extern "C" fn on_free(_: Pointer, _: c_int, block: Pointer) {
        // SAFETY: as above.
        unsafe { freeing(block) }
    }
    extern "C" fn on_resize(_: Pointer, _: c_int, block: Pointer, old: usize, new: usize) {
        watched::releasing(block as u64..(block as usize + old) as u64);
        blocks::forget(block as u64);
        allocated(block, new);
    }
    // SAFETY: `mallctl` has this type, and fails if a name or a size is not what it expects. The hooks
    // are laid out as `hooks_t`, and leave out only trailing arguments.
    unsafe {
        let control: Control = function(find(c"mallctl"))?;
        let (mut answer, mut size) = (0_usize, size_of::<usize>());
        let (to, size) = ((&raw mut answer).cast(), &raw mut size);
        if control(c"arenas.lextent.0.size".as_ptr(), to, size, null_mut(), 0) == 0 {
            LARGE.store(answer, Relaxed);
        }
        let mut hooks = [on_allocate as Pointer, on_free as _, on_resize as _, null_mut()];
        let (name, length) = (c"experimental.hooks.install".as_ptr(), size_of_val(&hooks));
        Some(control(name, to, size, hooks.as_mut_ptr().cast(), length) == 0)
    }
}

fn tcmalloc(find: impl Fn(&CStr) -> Pointer) -> Option<bool> {
    type Add = unsafe extern "C" fn(Pointer) -> c_int;
    extern "C" fn unmapping(start: Pointer, size: usize) {
        watched::releasing(start as u64..(start as u64).saturating_add(size as u64));
    }
    // SAFETY: each takes a hook of the type that it has in `gperftools/malloc_hook_c.h`.
    unsafe {
        let add = |name, hook| Some(function::<Add>(find(name))?(hook) != 0);
        let is_added = add(c"MallocHook_AddDeleteHook", freeing as Pointer)?;
        // The first question about a size allocates, which would recurse inside the hook.
        let block = libc::malloc(1);
        std::hint::black_box(libc::malloc_usable_size(block));
        libc::free(block);
        let is_added = is_added && add(c"MallocHook_AddNewHook", allocated_with_slack as Pointer)?;
        // Some releases define `munmap` too, and make its system call themselves.
        add(c"MallocHook_AddMunmapHook", unmapping as Pointer);
        Some(is_added)
    }
}

extern "C" fn allocated(start: Pointer, size: usize) {
    let owns_its_pages = size >= LARGE.load(Relaxed);
    blocks::note(Block { start: start as u64, size: size as u64, owns_its_pages });
}

/// For an allocator whose users may ask for a block's true size, and then use all of that.
///
/// # Safety
/// `start` must be null or a live block of the heap.
unsafe extern "C" fn allocated_with_slack(start: Pointer, _: usize) {
    if !start.is_null() {
        // SAFETY: the caller's promise.
        allocated(start, unsafe { libc::malloc_usable_size(start) });
    }
}

/// # Safety
/// `start` must be null or a live block of the heap.
unsafe extern "C" fn freeing(start: Pointer) {
    // SAFETY: the caller's promise.
    unsafe { watched::before_free(start) };
}
