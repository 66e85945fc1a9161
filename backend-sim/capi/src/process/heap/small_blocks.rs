//! Pages of their own for the first small blocks that a GPU program allocates itself.
//!
//! Only a page that holds no other data can be protected, and which blocks will be registered is not
//! known until later. A page for every small block would cost too much, so each place in the program's
//! executable gets some. If a later block is registered, the run says what it could not check.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

use super::hooks;
use crate::base::module::Module;

/// At 4 KiB each, these take at most 32 MiB.
const MOST: u32 = 8192;
/// `operator new` calls `malloc` within this many bytes of its start.
const NEW_BYTES: u64 = 128;

static GIVEN: AtomicU32 = AtomicU32::new(0);
/// By a hash of the place. Each gets as many as this can count.
static GIVEN_AT: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; _];
/// The code of the program and of `operator new`.
static CODE: OnceLock<[Range<u64>; 2]> = OnceLock::new();
/// Which word of `operator new`'s frame is its return address, or 0 while that is not known.
static NEW_CALLER: AtomicUsize = AtomicUsize::new(0);

/// A process that is not linked with HIP begins only when it starts the runtime.
pub(super) fn begin() {
    let new = hooks::exported(c"_Znwm") as u64;
    CODE.get_or_init(|| [Module::main().addresses.clone(), new..new + NEW_BYTES]);
}

/// Whether the block that is being asked for is to have a page of its own.
///
/// # Safety
/// `stack` must be the stack pointer on entry to the allocator's function.
#[inline(always)]
pub(super) unsafe fn gets_page(stack: *const u64) -> bool {
    let Some([program, new]) = CODE.get().filter(|_| GIVEN.load(Relaxed) < MOST) else {
        return false;
    };
    // SAFETY: the return address is there, and above it are the frames of `new` and of its callers.
    let word = |index| unsafe { stack.add(index).read_volatile() };
    let is_new = new.contains(&word(0));
    if is_new && NEW_CALLER.load(Relaxed) == 0 {
        NEW_CALLER.store(slot_of_caller(stack as u64), Relaxed);
    }
    let place = word(if is_new { NEW_CALLER.load(Relaxed) } else { 0 });
    let given = &GIVEN_AT[place as usize % GIVEN_AT.len()];
    program.contains(&place)
        && given.fetch_update(Relaxed, Relaxed, |it| it.checked_add(1)).is_ok()
        && GIVEN.fetch_add(1, Relaxed) < MOST
}

/// Which word from `stack` on holds the return address of the function that called the allocator.
#[cold]
fn slot_of_caller(stack: u64) -> usize {
    let (mut frames_above, mut slot) = (0, 0);
    // SAFETY: only Windows needs the lock that this leaves out.
    unsafe {
        backtrace::trace_unsynchronized(|frame| {
            frames_above += usize::from(frame.sp() as u64 > stack);
            if frames_above == 2 {
                slot = (frame.sp() as u64 - stack) as usize / 8 - 1;
            }
            frames_above < 2
        });
    }
    slot
}
