//! Races on the memory of instrumented code, found as ThreadSanitizer finds them.
//!
//! Two accesses race if they share a byte, one changes it, one is not atomic, and neither happens
//! before the other. Freeing a block changes all of it. An execution never uses an address twice, so
//! any access after that is a mistake as well. A whole process does, so there a free is then forgotten.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{CallStack, Cause, Execution, Line, ObjectState, Side, ThreadNumber};
use crate::order::clock::Tick;

const WORD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
    Free,
}

impl Use {
    fn changes(self) -> bool {
        !matches!(self, Self::Read | Self::AtomicRead)
    }

    fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }
}

#[derive(Clone, Copy)]
struct Record {
    tick: Tick,
    stack: CallStack,
    thread: Option<ThreadNumber>,
    kind: Use,
    /// One bit for each byte of the word.
    bytes: u8,
}

impl Record {
    fn conflicts_with(&self, other: &Self) -> bool {
        self.bytes & other.bytes != 0
            && (self.kind.changes() || other.kind.changes())
            && !(self.kind.is_atomic() && other.kind.is_atomic())
    }

    /// Whether all that conflicts with `other` conflicts with this too.
    fn covers(&self, other: &Self) -> bool {
        other.bytes & !self.bytes == 0
            && (self.kind.changes() || !other.kind.changes())
            && (!self.kind.is_atomic() || other.kind.is_atomic())
    }

    fn side(&self) -> Side {
        let verb = match self.kind {
            Use::Read => "read",
            Use::Write => "written",
            Use::AtomicRead => "loaded atomically",
            Use::AtomicWrite => "changed atomically",
            Use::Free => "freed",
        };
        Side { thread: self.thread, verb, line: Line::Code(self.stack) }
    }
}

/// Its bytes, and its state.
type Atomic = (Range<usize>, Rc<ObjectState>);

#[derive(Default)]
pub(super) struct Shadow {
    /// Until other code of the program's can run, all that its first thread does comes before that.
    is_shared: bool,
    /// By address divided by [`WORD`]: the accesses that a later one may race with.
    words: FxHashMap<usize, SmallVec<[Record; 2]>>,
    /// Each freed block's end and its freeing, by its start.
    freed: BTreeMap<usize, (usize, Record)>,
    /// By word too.
    atomics: FxHashMap<usize, SmallVec<[Atomic; 1]>>,
    stacks: FxHashMap<(CallStack, usize), CallStack>,
}

fn words_of(bytes: &Range<usize>) -> Range<usize> {
    bytes.start / WORD..bytes.end.div_ceil(WORD)
}

impl Shadow {
    /// The earlier access that `new` is in conflict with, if any.
    fn add(
        &mut self,
        bytes: &Range<usize>,
        new: Record,
        knows: impl Fn(Tick) -> bool,
    ) -> Option<Record> {
        let freed = |freed: &BTreeMap<_, (usize, Record)>| {
            freed.range(..bytes.end).next_back().filter(|it| it.1.0 > bytes.start).map(|it| it.1.1)
        };
        for word in words_of(bytes) {
            let (first, end) =
                (bytes.start.saturating_sub(word * WORD), WORD.min(bytes.end - word * WORD));
            let new = Record { bytes: ((1_u16 << end) - (1 << first)) as u8, ..new };
            let Some(records) = self.words.get_mut(&word) else {
                if new.kind != Use::Free {
                    self.words.insert(word, smallvec::smallvec![new]);
                    if let Some(old) = freed(&self.freed) {
                        return Some(old);
                    }
                }
                continue;
            };
            let is_fault = |old: &&Record| {
                old.conflicts_with(&new) && (old.kind == Use::Free || !knows(old.tick))
            };
            if let Some(&old) = records.iter().find(is_fault) {
                return Some(old);
            }
            records.retain(|old| !(new.covers(old) && knows(old.tick)));
            records.push(new);
        }
        if new.kind != Use::Free {
            return None;
        }
        freed(&self.freed)
            .or_else(|| self.freed.insert(bytes.start, (bytes.end, new)).map(|it| it.1))
    }
}

impl Execution {
    /// From now on, code of the program's may run beside the caller's.
    pub(crate) fn share_memory(&self) {
        self.shadow.borrow_mut().is_shared = true;
    }

    /// `outer` with one more frame.
    pub(crate) fn call_stack(&self, outer: CallStack, return_address: usize) -> CallStack {
        let stacks = &mut self.shadow.borrow_mut().stacks;
        *stacks.entry((outer, return_address)).or_insert_with(|| outer.with(return_address))
    }

    /// The state of the atomic in these bytes.
    pub(crate) fn atomic_at(&self, bytes: Range<usize>) -> Rc<ObjectState> {
        let mut shadow = self.shadow.borrow_mut();
        let atomics = shadow.atomics.entry(bytes.start / WORD).or_default();
        let known = atomics.iter().find(|it| it.0 == bytes).map(|it| it.1.clone());
        known.unwrap_or_else(|| {
            atomics.push((bytes, self.new_object()));
            atomics[atomics.len() - 1].1.clone()
        })
    }

    /// These bytes are about to be used for something else.
    pub(crate) fn forget_memory(&self, bytes: Range<usize>) {
        let Shadow { words, freed, atomics, .. } = &mut *self.shadow.borrow_mut();
        let range = words_of(&bytes);
        freed.remove(&bytes.start);
        if range.len() > words.capacity() + atomics.capacity() {
            words.retain(|it, _| !range.contains(it));
            atomics.retain(|it, _| !range.contains(it));
        } else {
            range.for_each(|it| _ = (words.remove(&it), atomics.remove(&it)));
        }
    }

    /// Checks an access. A race fails a scenario, and a process reports it and goes on. What a runtime does in
    /// a process is ordered by means that are not seen.
    pub(crate) fn check_use(
        &self,
        bytes: Range<usize>,
        kind: Use,
        stack: impl FnOnce() -> CallStack,
    ) {
        let report = self.process.on_race.get();
        if report.is_some() && self.is_in_whole_call() {
            return;
        }
        match (self.use_memory(bytes, kind, stack), report) {
            (Some(Cause::Race { earlier, later }), Some(report)) => report(earlier, later),
            (Some(cause), None) => self.fail(cause),
            _ => {}
        }
    }

    /// Returns the race that an access makes, if any. An atomic one must have just been made.
    fn use_memory(
        &self,
        bytes: Range<usize>,
        kind: Use,
        stack: impl FnOnce() -> CallStack,
    ) -> Option<Cause> {
        if bytes.is_empty() {
            return None;
        }
        let mut shadow = self.shadow.borrow_mut();
        // A plain store makes a new atomic, as on a stack whose last frame had one there.
        for word in words_of(&bytes).take_while(|_| kind == Use::Write) {
            if let Some(atomics) = shadow.atomics.get_mut(&word) {
                atomics.retain(|it| it.0.end <= bytes.start || bytes.end <= it.0.start);
            }
        }
        if !shadow.is_shared {
            return None;
        }
        drop(shadow);
        let (stack, mut thread) = (stack(), self.thread());
        // What an atomic has released includes its own tick, and no later one.
        let tick = if kind.is_atomic() { thread.timeline.latest() } else { thread.timeline.tick() };
        let new = Record { tick, stack, thread: thread.number, kind, bytes: 0 };
        let old = self.shadow.borrow_mut().add(&bytes, new, |it| thread.timeline.knows(it));
        let (earlier, later) = (old?.side(), new.side());
        Some(if old?.kind == Use::Free {
            Cause::UseAfterFree { earlier, later }
        } else {
            Cause::Race { earlier, later }
        })
    }
}
