//! The flags that one kernel sends and looks at. `partners` has the rules.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_isa::{Access, Heard, Hull, Release};

use super::act::Act;
use super::clock::Clock;
use crate::base::overlap;
use crate::event::Region;

/// No flag is larger.
const FLAG_SIZE: u64 = 8;

/// An allocation, how it was touched, whether that may change it, and the instructions.
pub(super) type Touched<'a> = (&'a Region, Access, bool, &'a [Hull]);

/// One instruction's sends or looks, by host address.
pub(super) struct Word {
    pub(super) region: Region,
    pub(super) hull: Hull,
    pub(super) access: Access,
    /// It belongs to the device heap's allocator, whose links order only the heap's blocks.
    pub(super) is_allocators: bool,
    /// For a look: whether it can order other work.
    pub(super) waits: bool,
}

/// The part that a piece of work plays in hand-offs.
pub(super) struct Party {
    pub(super) act: Act,
    /// What came before its start.
    pub(super) clock: Clock,
    pub(super) sends: Vec<Word>,
    pub(super) looks: Vec<Word>,
    /// The time of its last access other than those, or the maximum if one was never released.
    pub(super) busy_until: u32,
    /// The times of its last send that anyone saw, and of its first look that saw anyone's.
    pub(super) sent_until: AtomicU32,
    pub(super) heard_from: AtomicU32,
    /// The number of the first hop in `routes` that can concern it.
    pub(super) first_hop: u64,
}

/// How far hand-offs order two accesses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cover {
    None,
    /// The instruction ran both before the release and after it.
    Some,
    All,
}

/// Whether the instruction may write a flag. On many targets an atomic store is encoded as a plain one.
pub(super) fn may_send(access: Access, hull: &Hull) -> bool {
    access == Access::Atomic
        || hull.may_be_flag
        || hull.range.end - hull.range.start <= FLAG_SIZE
        || hull.release == Release::Shown
}

impl Party {
    pub(super) fn new(act: &Act, clock: &Clock, touches: &[Touched<'_>]) -> Self {
        let (mut sends, mut looks, mut busy_until) = (Vec::new(), Vec::new(), 0);
        let guesses = || touches.iter().flat_map(|it| it.3).filter(|it| it.is_guess);
        for &(region, access, modifies, hulls) in touches {
            for hull in hulls {
                let word = || Word {
                    region: *region,
                    hull: hull.clone(),
                    access,
                    is_allocators: act
                        .kernel
                        .as_ref()
                        .is_some_and(|it| it.is_allocators(&hull.site)),
                    waits: !modifies || hull.fences.has_acquire,
                };
                let is_sent = modifies && may_send(access, hull);
                // An update tells its kernel nothing if its result is unused, or only verifies a guess.
                let is_look = hull.observes && !guesses().any(|it| overlap(&it.range, &hull.range));
                sends.extend(is_sent.then(word));
                looks.extend(is_look.then(word));
                if modifies || !is_look {
                    let is_released = hull.samples.iter().flatten().all(|it| it.is_released);
                    let is_over = hull.is_released && is_released || is_sent;
                    busy_until = busy_until.max(if is_over { hull.times[1] } else { u32::MAX });
                }
            }
        }
        let (act, clock) = (act.clone(), clock.clone());
        Self {
            act,
            clock,
            sends,
            looks,
            busy_until,
            sent_until: 0.into(),
            heard_from: u32::MAX.into(),
            first_hop: 0,
        }
    }

    /// Of a copy or a fill, any of whose `written` bytes may be a flag.
    pub(super) fn of_copy<'a>(
        act: &Act,
        clock: &Clock,
        written: impl Iterator<Item = (&'a Region, Range<u64>)>,
    ) -> Self {
        let word = |(&region, range)| Word {
            region,
            hull: Hull::of_copy(range),
            access: Access::Write,
            is_allocators: false,
            waits: false,
        };
        Self { sends: written.map(word).collect(), ..Self::new(act, clock, &[]) }
    }

    pub(super) fn has_sent(&self, hull: &Hull) -> Cover {
        let is_flag = || self.sends.iter().any(|it| it.hull.site.pc == hull.site.pc);
        match (hull.times, self.sent_until.load(Relaxed)) {
            ([_, last], until) if last <= until && (hull.is_released || is_flag()) => Cover::All,
            ([first, _], until) if first < until && hull.is_released => Cover::Some,
            _ => Cover::None,
        }
    }

    pub(super) fn has_heard(&self, hull: &Hull) -> bool {
        hull.heard != Heard::Nothing && hull.times[1] > self.heard_from.load(Relaxed)
    }
}
