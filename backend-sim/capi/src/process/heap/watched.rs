//! Notices the program releasing memory that the GPU may still need.
//!
//! Registered ranges are watched, and so is what graphs copy to and from. A release is noticed inside
//! `free` or `munmap`, whose caller may hold any lock. So it is only written down there, beside the
//! watched range, and reaches the checks at the program's next call.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{LazyLock, Mutex, OnceLock};

use super::blocks::{self, Block};
use crate::base::lock;
use crate::base::module::Module;
use crate::base::sites::{self, Call, MAX_DEPTH};
use crate::process::current;

/// No more ranges than this are watched.
const MAX_WATCHED: usize = 1 << 16;

/// The states of an entry. A releasing thread takes it from `WATCHED` through `WRITING` to `RELEASED`.
const EMPTY: u8 = 0;
const WATCHED: u8 = 1;
const WRITING: u8 = 2;
const RELEASED: u8 = 3;

/// All zeroes is an empty one.
struct Table {
    entries: [Entry; MAX_WATCHED],
    releases: [Notice; MAX_WATCHED],
}

struct Entry {
    state: AtomicU8,
    range: SharedRange,
}

/// What was released of an entry, and the stack of that call, which a zero ends.
struct Notice {
    range: SharedRange,
    stack: [AtomicU64; MAX_DEPTH],
}

struct SharedRange([AtomicU64; 2]);

impl SharedRange {
    fn get(&self) -> Range<u64> {
        self.0[0].load(Relaxed)..self.0[1].load(Relaxed)
    }

    fn set(&self, range: &Range<u64>) {
        self.0[0].store(range.start, Relaxed);
        self.0[1].store(range.end, Relaxed);
    }
}

/// Which entries are taken. Releases never look at this.
#[derive(Default)]
struct Directory {
    taken: HashMap<Range<u64>, usize>,
    spare: Vec<usize>,
}

static TABLE: OnceLock<Option<&Table>> = OnceLock::new();
/// How many entries have ever been taken.
static USED: AtomicUsize = AtomicUsize::new(0);
static DIRECTORY: LazyLock<Mutex<Directory>> = LazyLock::new(Mutex::default);
/// The code of an allocator that is a shared library. Its frames are left out of a release's stack.
pub(super) static ALLOCATOR: OnceLock<Range<u64>> = OnceLock::new();
/// Set while a release has yet to reach the checks.
static HAS_RELEASES: AtomicBool = AtomicBool::new(false);

/// Watches `range` until all of it is released. Returns false if there is no room.
pub(super) fn add(range: Range<u64>) -> bool {
    // Taking a stack needs this, and finding it allocates.
    Module::ours();
    // SAFETY: the zeroes are a valid table, and are never unmapped.
    let table = TABLE.get_or_init(|| blocks::map_lazily::<Table>().map(|it| unsafe { &*it }));
    let (Some(table), mut directory) = (table, lock(&DIRECTORY)) else { return false };
    let is_watched = |&index: &usize| table.entries[index].state.load(Acquire) == WATCHED;
    if directory.taken.get(&range).is_some_and(is_watched) {
        return true;
    }
    let index = directory.spare.pop().unwrap_or_else(|| USED.load(Relaxed));
    let Some(entry) = table.entries.get(index) else { return false };
    entry.range.set(&range);
    entry.state.store(WATCHED, Release);
    USED.fetch_max(index + 1, Release);
    directory.taken.insert(range.clone(), index);
    blocks::count_watcher(&range, 1)
}

/// The block at `start` is about to go back to the allocator. Gives what was known of it.
///
/// # Safety
/// `start` must be null or a live block of the heap.
#[inline(always)]
pub(super) unsafe fn before_free(start: *mut c_void) -> Option<Block> {
    let block = blocks::forget(start as u64);
    if USED.load(Relaxed) != 0 && !start.is_null() {
        // SAFETY: the caller's promise.
        let size =
            block.map_or_else(|| unsafe { libc::malloc_usable_size(start) } as u64, |it| it.size);
        releasing(start as u64..start as u64 + size);
    }
    block
}

/// `range` is about to go back to the allocator or the kernel.
pub(super) fn releasing(range: Range<u64>) {
    let used = USED.load(Acquire);
    // Looking at each page of a long range would be slower than looking at each entry.
    let is_long = (range.end - range.start) / blocks::UNIT >= used as u64;
    if used != 0
        && (is_long || blocks::may_be_watched(&range))
        && overlapping(&range).next().is_some()
    {
        before_release(range);
    }
}

fn overlapping(range: &Range<u64>) -> impl Iterator<Item = (&'static Entry, &'static Notice)> {
    in_use().filter(|(entry, _)| {
        let (state, watched) = (entry.state.load(Acquire), entry.range.get());
        state != EMPTY && watched.start.max(range.start) < watched.end.min(range.end)
    })
}

fn in_use() -> impl Iterator<Item = (&'static Entry, &'static Notice)> {
    let table = TABLE.get().copied().flatten().into_iter();
    table.flat_map(|it| it.entries.iter().zip(&it.releases)).take(USED.load(Acquire))
}

/// Every release of a range that overlaps a watched one comes here first, on the releasing thread.
///
/// It must not allocate, or take a lock that the caller of `free` or `munmap` could hold.
#[cold]
fn before_release(range: Range<u64>) {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    // The unwinder may free memory of its own.
    if IS_INSIDE.replace(true) {
        return;
    }
    crate::process::host_pages::release(range.clone());
    let stack = Call::from_outside("free").return_addresses();
    for (entry, notice) in overlapping(&range) {
        if entry.state.compare_exchange(WATCHED, WRITING, Acquire, Relaxed).is_ok() {
            notice.range.set(&range);
            let addresses = stack.iter().copied().chain([0]);
            notice.stack.iter().zip(addresses).for_each(|(to, it)| to.store(it, Relaxed));
            entry.state.store(RELEASED, Release);
            HAS_RELEASES.store(true, Release);
        }
    }
    IS_INSIDE.set(false);
}

/// Passes the releases since the last call on to the checks.
#[inline(always)]
pub(crate) fn catch_up() {
    if HAS_RELEASES.load(Relaxed) {
        pass_on();
    }
}

#[cold]
fn pass_on() {
    // A release must count as the host's, so the simulator's own threads leave it for the host's next call.
    if rustix::thread::name()
        .is_ok_and(|name| [c"doorbell-handle", c"doorbell-device"].contains(&&*name))
    {
        return;
    }
    let Some(runtime) = current::runtime() else { return HAS_RELEASES.store(false, Relaxed) };
    let mut directory = lock(&DIRECTORY);
    let is_released = |entry: &Entry| entry.state.load(Acquire) == RELEASED;
    for (index, (entry, notice)) in in_use().enumerate().filter(|(_, it)| is_released(it.0)) {
        let (watched, released) = (entry.range.get(), notice.range.get());
        let stack = notice.stack.iter().map(|it| it.load(Relaxed)).take_while(|&it| it != 0);
        let stack = stack.skip_while(|it| ALLOCATOR.get().is_some_and(|code| code.contains(it)));
        let (first, site) = (watched.start.max(released.start), sites::of_stack(stack.collect()));
        runtime.machine.allocations.note_freed_while_locked(first, site);
        if released.start > watched.start || released.end < watched.end {
            entry.state.store(WATCHED, Release);
            continue;
        }
        entry.state.store(EMPTY, Release);
        blocks::count_watcher(&watched, -1);
        if directory.taken.get(&watched) == Some(&index) {
            directory.taken.remove(&watched);
        }
        directory.spare.push(index);
    }
    // The flag stays set until here, so that the releasing thread's next call waits for this one.
    HAS_RELEASES.swap(false, AcqRel);
    HAS_RELEASES.fetch_or(in_use().any(|it| is_released(it.0)), AcqRel);
}
