//! The stack of a call that is made again and again, without unwinding it each time.
//!
//! Unwinding costs microseconds. But a frame's size follows from the return address into it, so a
//! stack is one that was seen before if it starts at the same place, and each return address is
//! still where it was.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use doorbell_sim::internal::WorkName;
use rustc_hash::FxHashMap;

use super::module::Module;
use super::sites::{self, Addresses, MAX_DEPTH};

/// A thread remembers this many stacks that start at one place, and this many places.
const MAX_STACKS: usize = 32;
const MAX_PLACES: usize = 4096;

/// The callers of this library.
#[derive(Default)]
pub(crate) struct Callers {
    /// Return addresses, innermost first.
    pub(crate) addresses: Addresses,
    /// Where each of those is stored.
    slots: Addresses,
    /// The last call that was made from here, and its number among the stored stacks.
    last: Cell<Option<(WorkName, u32)>>,
    /// Whether the stream 0 means the per-thread one here, or `None` if that cannot be told.
    pub(crate) is_per_thread: OnceCell<Option<bool>>,
}

impl Callers {
    #[inline(never)]
    pub(crate) fn get() -> Rc<Self> {
        thread_local!(static SEEN: RefCell<FxHashMap<usize, Vec<Rc<Callers>>>> = RefCell::default());
        let anchor = 0_u8;
        let place = std::hint::black_box(&raw const anchor).addr();
        let remembered = SEEN.try_with(|seen| {
            let mut seen = seen.try_borrow_mut().ok()?;
            if seen.len() > MAX_PLACES {
                seen.clear();
            }
            let stacks = seen.entry(place).or_default();
            if let Some(callers) = stacks.iter().rfind(|it| it.is_current()) {
                return Some(callers.clone());
            }
            let callers = Rc::new(Self::unwind());
            // Not so in a signal's frame, or where return addresses are kept elsewhere.
            if callers.is_current() {
                stacks.drain(..stacks.len().saturating_sub(MAX_STACKS - 1));
                stacks.push(callers.clone());
            }
            Some(callers)
        });
        remembered.ok().flatten().unwrap_or_else(|| Rc::new(Self::unwind()))
    }

    fn unwind() -> Self {
        let (ours, mut callers) = (&Module::ours().addresses, Self::default());
        // SAFETY: only Windows needs the lock that this leaves out.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                let address = frame.ip() as u64;
                if address != 0 && !(callers.addresses.is_empty() && ours.contains(&address)) {
                    callers.addresses.push(address);
                    callers.slots.push(frame.sp() as u64 - 8);
                }
                callers.addresses.len() < MAX_DEPTH
            });
        }
        callers
    }

    fn is_current(&self) -> bool {
        // SAFETY: a slot is read only once all further in have matched, so its frame is on this
        // thread's stack.
        let holds = |(&slot, &address): (&u64, &u64)| unsafe { (slot as *const u64).read_volatile() } == address;
        cfg!(target_arch = "x86_64") && self.slots.iter().zip(&self.addresses).all(holds)
    }

    /// The number by which a site knows this stack, inside the call `name`.
    pub(crate) fn number(&self, name: WorkName) -> u32 {
        let known = self.last.get().filter(|it| it.0 == name).map(|it| it.1);
        let number = known.unwrap_or_else(|| sites::intern(self.addresses.clone(), Some(name)));
        self.last.set(Some((name, number)));
        number
    }
}
