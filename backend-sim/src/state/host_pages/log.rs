//! The host's accesses to closed pages, from the fault handler to the event log.
//!
//! Nothing here allocates once it is made.

use crate::base::{Actor, Traced};
use crate::event::{HostTouch, TouchKind};

const CAPACITY: usize = 2048;
/// How far back an access looks for one that the same instruction made, as in an unrolled loop.
const REACH: usize = 8;

/// Who made an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Toucher {
    /// The instruction, the stack pointer and the word there, which tell one call stack from another.
    pub place: Option<[u64; 3]>,
    /// The call of HIP's that the thread is inside.
    pub traced: Option<Traced>,
}

/// Return addresses, innermost first, and then zeros.
pub type Stack = [u64; 32];

#[derive(Clone)]
pub(crate) struct Logged {
    pub(crate) touch: HostTouch,
    pub(crate) actor: Actor,
    pub(crate) toucher: Toucher,
    pub(crate) stack: Stack,
    pub(crate) is_freed: bool,
}

#[derive(Default)]
pub(super) struct Log(pub(super) Vec<Logged>);

/// What became of an access.
#[allow(clippy::large_enum_variant, reason = "a box would allocate")]
pub(super) enum Merged {
    /// It repeats the last one, as a poll does.
    Repeat,
    /// It continues a loop.
    Next,
    /// It needs an entry of its own. Its stack may be known.
    No(Option<Stack>),
}

impl Log {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(CAPACITY))
    }

    pub(super) fn is_nearly_full(&self) -> bool {
        self.0.len() >= CAPACITY / 2
    }

    pub(super) fn merge(&mut self, new: HostTouch, actor: Actor, toucher: Toucher) -> Merged {
        // An access of a word may be to a flag, so nothing may change places with it.
        let mut may_move = true;
        for old in self.0.iter_mut().rev().take(REACH) {
            if (old.actor, old.toucher) != (actor, toucher) || toucher.place.is_none() {
                may_move &= old.touch.size.min(new.size) > 8;
                continue;
            }
            let HostTouch { start, size, stride, count, kind, .. } = &mut old.touch;
            let distance = new.start.wrapping_sub(*start);
            if !may_move || (*size, *kind) != (new.size, new.kind) {
                return Merged::No(Some(old.stack));
            } else if distance == 0 && *count == 1 {
                return Merged::Repeat;
            } else if *count == 1 && distance as i64 > 0 || distance == *stride * *count {
                (*stride, *count) = (distance / *count, *count + 1);
                return Merged::Next;
            }
            return Merged::No(Some(old.stack));
        }
        Merged::No(None)
    }

    /// When the log is full, its last entry becomes one for all that is lost.
    pub(super) fn push(&mut self, entry: Logged) {
        let is_full = self.0.len() == self.0.capacity();
        match self.0.last_mut().filter(|_| is_full) {
            None => self.0.push(entry),
            Some(last) => {
                let [old, new] = [last.touch.hull(), entry.touch.hull()];
                let lost = old.start.min(new.start)..old.end.max(new.end);
                last.touch = HostTouch::new(lost, TouchKind::Unseen);
            }
        }
    }
}
