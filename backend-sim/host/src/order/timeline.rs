//! What one thread, queue or copy knows of the past.

use super::clock::{Clock, Tick, next_number};

/// What passes from a release to an acquire.
#[derive(Clone, Debug, Default)]
pub(crate) struct Knowledge {
    /// What happens before.
    pub(super) clock: Clock,
    /// What would happen before, if every flag on the way had been released and acquired.
    pub(super) flagged: Clock,
    /// How many of the `SeqCst` fences so far count as past.
    pub(super) fences: usize,
    /// See [`Stamp::family`].
    pub(super) family: u64,
}

impl Knowledge {
    pub(crate) fn nothing_but_family(&self) -> Self {
        Self { family: self.family, ..Self::default() }
    }

    pub(crate) fn includes(&self, other: &Self) -> bool {
        self.clock.includes(&other.clock)
    }

    pub(crate) fn join(&mut self, other: &Self) {
        self.clock.join(&other.clock);
        self.flagged.join(&other.flagged);
        self.fences = self.fences.max(other.fences);
        if self.family == 0 {
            self.family = other.family;
        }
    }
}

/// Whose timeline it is, which decides how sure we can be that nothing orders it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The simulator's: all that orders it is seen.
    Device,
    /// A thread that may synchronise through std's types, unseen.
    AnyThread,
    /// A thread from `doorbell::thread`, which promises to synchronise through `doorbell::sync`.
    CheckedThread,
}

#[derive(Debug)]
pub(crate) struct TimelineState {
    pub(super) id: u64,
    owner: Owner,
    pub(crate) known: Knowledge,
    /// What an acquire fence would add, from earlier relaxed loads.
    pub(super) unacquired: Knowledge,
    /// What a relaxed store releases, from the last release fence.
    pub(super) fenced: Option<Knowledge>,
    /// The time of its latest tick.
    time: u64,
}

impl TimelineState {
    /// A timeline that starts after `known`.
    pub(crate) fn new(owner: Owner, known: Knowledge) -> Self {
        Self {
            id: next_number(),
            owner,
            known,
            unacquired: Knowledge::default(),
            fenced: None,
            time: 0,
        }
    }

    /// The timeline of a thread that no tracked thread started.
    pub(crate) fn first() -> Self {
        Self::new(Owner::AnyThread, Knowledge { family: next_number(), ..Knowledge::default() })
    }

    pub(crate) fn family(&self) -> u64 {
        self.known.family
    }

    pub(crate) fn is_device(&self) -> bool {
        self.owner == Owner::Device
    }

    pub(crate) fn may_hide_ordering(&self) -> bool {
        self.owner == Owner::AnyThread
    }

    /// The thread uses `doorbell::thread`, and so makes the promise of the threads that it starts.
    pub(crate) fn become_checked(&mut self) {
        if self.owner == Owner::AnyThread {
            self.owner = Owner::CheckedThread;
        }
    }

    pub(crate) fn tick(&mut self) -> Tick {
        self.time = next_number();
        self.known.clock.add(self.latest());
        self.latest()
    }

    pub(crate) fn latest(&self) -> Tick {
        Tick { timeline: self.id, time: self.time }
    }

    pub(crate) fn knows(&self, tick: Tick) -> bool {
        tick.timeline == self.id || self.known.clock.knows(tick)
    }

    pub(crate) fn moment(&mut self) -> Moment {
        let stamp = Stamp { tick: self.tick(), family: self.family(), owner: self.owner };
        Moment { stamp, known: self.known.clone() }
    }
}

/// When and by whom something was done, for a later [`Moment`] to ask about.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    tick: Tick,
    /// Threads that descend from one thread are a family. What orders two families is not seen.
    family: u64,
    owner: Owner,
}

/// A point on a timeline, with all that happens before it.
#[derive(Clone, Debug)]
pub struct Moment {
    stamp: Stamp,
    pub(crate) known: Knowledge,
}

/// Why one thing does not happen before another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unordered {
    /// A flag passes the news from one to the other, with orderings that are too weak.
    pub by_weak_flag: bool,
    /// One side is a thread from `doorbell::thread`, so no unseen lock can excuse it.
    pub is_certain: bool,
    pub(crate) family: u64,
    earlier: Tick,
    /// The time of the other side.
    later: u64,
}

impl Unordered {
    /// The time of the earlier side.
    pub(crate) fn start(self) -> u64 {
        self.earlier.time
    }
}

impl Moment {
    /// What later moments need to know of this one.
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// Its place in the order in which things ran.
    pub fn time(&self) -> u64 {
        self.stamp.tick.time
    }

    /// Whether `earlier` is taken to happen before this moment only because the clock was full.
    pub fn has_forgotten(&self, earlier: Stamp) -> bool {
        earlier.family == self.stamp.family && self.known.clock.assumes(earlier.tick)
    }

    /// `None` if `earlier` happens before this moment, or if that cannot be told.
    pub fn unordered_with(&self, earlier: Stamp) -> Option<Unordered> {
        if earlier.family != self.stamp.family || self.known.clock.knows(earlier.tick) {
            return None;
        }
        Some(Unordered {
            by_weak_flag: self.known.flagged.knows(earlier.tick),
            is_certain: [earlier.owner, self.stamp.owner].contains(&Owner::CheckedThread),
            family: earlier.family,
            earlier: earlier.tick,
            later: self.time(),
        })
    }

    /// Whether it comes after one side of `race`, and ran before the other.
    pub(crate) fn may_pass_on(&self, race: Unordered) -> bool {
        self.time() < race.later && self.known.clock.knows(race.earlier)
    }
}
