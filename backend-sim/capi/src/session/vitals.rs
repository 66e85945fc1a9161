//! What each process that uses the GPU keeps up to date in the ledger, so that it is known even
//! after SIGKILL: whether it left in an orderly way, its latest call, and whether a kernel is pending.
//!
//! Every update is an atomic store, so a signal handler may make it.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// How many processes can be alive or have crashed. A slot is reused once its process has left.
const SLOTS: usize = 4096;
/// More than HSA and HIP have functions.
const NAMES: usize = 2048;
/// Longer than any function's name.
const NAME_WORDS: usize = 8;

#[repr(C)]
pub(crate) struct Table {
    /// Counts claims, so that the slot which was freed longest ago is tried first.
    cursor: AtomicU64,
    slots: [Vitals; SLOTS],
    /// A hash table, so that a call is noted with one store of its index.
    names: [Name; NAMES],
}

#[repr(C)]
struct Name {
    /// Its [`key`], or 0 if the entry is free.
    key: AtomicU64,
    text: [AtomicU64; NAME_WORDS],
}

/// One process's slot. It has a cache line to itself.
#[repr(C, align(64))]
pub(crate) struct Vitals {
    /// 0 once the process has left in an orderly way.
    is_taken: AtomicU64,
    /// The [`key`] of its journal's name.
    owner: AtomicU64,
    /// A [`CallMark`].
    call: AtomicU64,
    /// The signal that is ending it, if a handler saw that.
    signal: AtomicU64,
    has_pending_kernel: AtomicU64,
}

/// A function's index among the names, from 1, above a bit that is set until it returns. 0 is no call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct CallMark(u64);

impl CallMark {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn returned(self) -> Self {
        Self(self.0 & !1)
    }
}

/// A hash that is the same in every process, and never 0.
#[inline]
pub(super) fn key(text: &[u8]) -> u64 {
    use std::hash::BuildHasher;
    rustc_hash::FxBuildHasher.hash_one(text).max(1)
}

impl Table {
    pub(super) fn claim(&self, owner: u64) -> Option<&Vitals> {
        let next = |_| &self.slots[self.cursor.fetch_add(1, SeqCst) as usize % SLOTS];
        let slot = (0..SLOTS).map(next).find(|it| it.is_taken.swap(1, SeqCst) == 0)?;
        for word in [&slot.call, &slot.signal, &slot.has_pending_kernel] {
            word.store(0, SeqCst);
        }
        slot.owner.store(owner, SeqCst);
        Some(slot)
    }

    /// The mark for being inside `function`.
    #[inline]
    pub(crate) fn mark(&self, function: &str) -> CallMark {
        let key = key(function.as_bytes());
        let mut indices = (0..NAMES).map(|step| (key as usize % NAMES + step) % NAMES);
        let is_ours = |&index: &usize| match self.names[index].key.load(Relaxed) {
            0 => self.names[index].fill(key, function),
            found => found == key,
        };
        indices.find(is_ours).map_or(CallMark::NONE, |index| CallMark((index as u64 + 1) << 1 | 1))
    }
}

impl Name {
    /// Says whether the entry now has this key.
    #[cold]
    fn fill(&self, key: u64, text: &str) -> bool {
        if self.key.compare_exchange(0, key, SeqCst, SeqCst).is_err_and(|found| found != key) {
            return false;
        }
        for (word, bytes) in self.text.iter().zip(text.as_bytes().chunks(8)) {
            let padded = std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
            word.store(u64::from_ne_bytes(padded), SeqCst);
        }
        true
    }
}

impl Vitals {
    #[inline]
    pub(crate) fn set_call(&self, mark: CallMark) {
        self.call.store(mark.0, Relaxed);
    }

    #[inline]
    pub(crate) fn set_pending_kernel(&self, is_pending: bool) {
        self.has_pending_kernel.store(is_pending.into(), SeqCst);
    }

    pub(crate) fn has_pending_kernel(&self) -> bool {
        self.has_pending_kernel.load(SeqCst) != 0
    }

    /// This holds even after [`Vitals::leave`], since a library's destructor may still crash.
    pub(crate) fn crash(&self, signal: i32) {
        self.signal.store(signal as u64, SeqCst);
        self.is_taken.store(1, SeqCst);
    }

    pub(crate) fn leave(&self) {
        self.is_taken.store(0, SeqCst);
    }
}

/// What is known of a process that did not leave in an orderly way.
#[derive(Debug, PartialEq, Eq)]
pub struct LastState {
    /// The signal that ended it, if that was one of those that faults and `abort` raise.
    pub signal: Option<i32>,
    /// Its latest call of HIP or HSA, and whether that had yet to return.
    pub call: Option<(String, bool)>,
    /// Whether it left a kernel that was never checked to its end.
    pub has_pending_kernel: bool,
}

/// Reads a copy of the [`Table`], by each process's owner.
pub(super) fn last_states(table: &[u8]) -> BTreeMap<u64, LastState> {
    let word = |bytes: &[u8], at: usize| u64::from_ne_bytes(std::array::from_fn(|n| bytes[at + n]));
    let name = |number: u64| {
        let mut names = table[offset_of!(Table, names)..].chunks(size_of::<Name>()).take(NAMES);
        let text = &names.nth(number.checked_sub(1)? as usize)?[offset_of!(Name, text)..];
        Some(String::from_utf8_lossy(text).trim_end_matches('\0').to_owned())
    };
    let state = |slot: &[u8]| {
        let call = word(slot, offset_of!(Vitals, call));
        let state = LastState {
            signal: Some(word(slot, offset_of!(Vitals, signal)) as i32).filter(|&it| it != 0),
            call: name(call >> 1).map(|name| (name, call & 1 != 0)),
            has_pending_kernel: word(slot, offset_of!(Vitals, has_pending_kernel)) != 0,
        };
        (word(slot, offset_of!(Vitals, owner)), state)
    };
    let slots = table[offset_of!(Table, slots)..].chunks(size_of::<Vitals>()).take(SLOTS);
    slots.filter(|slot| word(slot, offset_of!(Vitals, is_taken)) != 0).map(state).collect()
}
