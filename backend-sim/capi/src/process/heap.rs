//! The program's heap: where its blocks are, and when memory that the GPU may need is released.
//!
//! A block is what one call of `malloc`, `new` or their kin gave, and it ends where
//! `malloc_usable_size` says. How blocks are learnt of depends on the program's allocator:
//!
//! | Allocator | Way | A block's size | Pages of its own |
//! |---|---|---|---|
//! | glibc's | [`stand_ins`] | As asked for | In a process that uses a GPU: from one page up, and [some smaller ones](small_blocks) |
//! | A sanitizer's, jemalloc, tcmalloc | [`hooks`] | The allocator's | Those that it fills, and all of a large block of jemalloc's |
//! | Another shared one | [`stand_ins`] | As asked for | Those that it fills |
//! | Valgrind's, or another that comes ahead of this library | None, and the run says so | | |
//!
//! An allocator with hooks is not stood in front of. It has entry points of its own, some of which
//! must be told the very size that was asked for, and a sanitizer must see that size too.

mod blocks;
mod hooks;
mod overruns;
mod small_blocks;
pub(crate) mod stand_ins;
mod watched;

use std::ffi::c_void;
use std::mem::transmute;
use std::ops::Range;
use std::sync::OnceLock;

use doorbell_sim::internal::Unchecked;

pub(crate) use self::overruns::Overrun;
pub(crate) use self::watched::catch_up;
use super::current;
use crate::base::module::Module;
use crate::session::UNCHECKED_VARIABLE;

/// Begins to follow the heap, unless checks are off.
pub(super) fn on_load() {
    let is_checked = std::env::var_os(UNCHECKED_VARIABLE).is_none();
    if is_checked && !(hooks::install(hooks::exported) && sees_blocks()) {
        stand_ins::follow_blocks(sees_blocks);
        // These start HSA only when they first need it, by which time the program has its buffers.
        if [c"libamdhip64", c"libomptarget", c"libgomp"].into_iter().any(Module::is_loaded) {
            stand_ins::begin_paging();
        }
    } else {
        stand_ins::pass_blocks_on();
    }
    if !is_checked {
        stand_ins::pass_mappings_on();
    } else if !hooks::exported(c"hipHostRegister").is_null() {
        small_blocks::begin();
    }
    // SAFETY: it takes no arguments. The program must not find an error of our look-ups.
    unsafe { libc::dlerror() };
}

/// An allocator that is linked into the program does not export its hooks. Reading the program's
/// symbols for them is slow, so it waits until the process turns out to use the GPU.
pub(super) fn on_start() {
    stand_ins::begin_paging();
    is_followed();
    small_blocks::begin();
    allocator_code().map(|code| watched::ALLOCATOR.get_or_init(|| code));
}

/// Where the program's allocator is, if that is a shared library.
pub(super) fn allocator_code() -> Option<Range<u64>> {
    let first = Module::holding(hooks::exported(c"malloc") as u64);
    let allocator = first.filter(|it| it != Module::ours()).or_else(stand_ins::next_allocator);
    allocator.filter(|it| it != Module::main()).map(|it| it.addresses)
}

fn is_followed() -> bool {
    static IS_FOLLOWED: OnceLock<bool> = OnceLock::new();
    *IS_FOLLOWED.get_or_init(|| {
        sees_blocks() && sees_new() || hooks::install(hooks::in_program()) && sees_blocks()
    })
}

fn sees_blocks() -> bool {
    sees(hooks::exported(c"malloc"), hooks::exported(c"free"))
}

/// An allocator that defines `new` beside `malloc` has no need to call the one from the other.
fn sees_new() -> bool {
    let (new, delete) = (hooks::exported(c"_Znwm"), hooks::exported(c"_ZdlPv"));
    !stand_ins::is_in_other_allocator(new) || sees(new, delete)
}

/// Whether a block that the program got and gave back in this way would be noticed both times.
fn sees(allocate: *mut c_void, release: *mut c_void) -> bool {
    type Allocate = unsafe extern "C" fn(usize) -> *mut c_void;
    type Release = unsafe extern "C" fn(*mut c_void);
    // SAFETY: the callers pass null, or a matching pair of functions of these types.
    unsafe {
        let pair = transmute::<*mut c_void, Option<Allocate>>(allocate)
            .zip(transmute::<*mut c_void, Option<Release>>(release));
        pair.is_some_and(|(allocate, release)| {
            let block = allocate(16);
            let was_seen = blocks::starting_at(block as u64).is_some();
            release(block);
            was_seen && blocks::starting_at(block as u64).is_none()
        })
    }
}

/// From now on, a release of any part of `range` is noticed.
pub(crate) fn watch(range: Range<u64>) {
    let gap = match watched::add(range) {
        false => Unchecked::HeapBlocks,
        true if !is_followed() => Unchecked::Allocator,
        true => return,
    };
    current::runtime().inspect(|it| it.machine.state.findings.give_up(gap));
}

/// The whole pages around `range` that hold one live block and nothing else, if it lies in such.
///
/// This takes no lock and allocates nothing.
pub(crate) fn own_pages(range: Range<u64>) -> Option<Range<u64>> {
    let (block, page) = (blocks::holding(range.start)?, rustix::param::page_size() as u64);
    let (down, up) = (|it: u64| it - it % page, |it: u64| it.next_multiple_of(page));
    let pages = match block.owns_its_pages || block.size < page && stand_ins::fills_page(block) {
        true => down(block.start)..up(block.end()),
        false => up(block.start)..down(block.end()),
    };
    (pages.contains(&range.start) && range.end <= pages.end.min(block.end())).then_some(pages)
}
