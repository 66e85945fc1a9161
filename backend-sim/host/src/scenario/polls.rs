//! Loops that poll, yield or sleep.
//!
//! Another turn of such a loop would see the same, and a search of all its turns would never end.
//! So after a few turns the thread blocks until something that it has looked at changes. But the
//! loop may have a limit, with a slow path behind it, so the search may also let it spin alone.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::{Caller, Choice, Execution, Line, Wait};

/// Looks from one line, with nothing changed between them, that are not yet a polling loop.
const FREE_POLLS: u32 = 2;
/// A loop that also takes a lock may be doing work under it, unseen.
const FREE_POLLS_WITH_LOCK: u32 = 4;
/// Up to here a loop may have a limit of its own, so it costs no time to speak of.
const BRIEF_POLLS: u32 = 100;
/// Past here, in any search, it is taken to have none.
const ENDLESS_POLLS: u64 = 20_000;
/// The looks and yields of one spin, which is enough for 1,024 turns with one of each.
const SPIN_STEPS: u32 = 2100;
/// How often a thread may spin, so that a search with no bound ends.
const SPINS: u32 = 2;

/// A loop that does nothing but lock and unlock lets the others run after so many turns, since it may be polling.
const LOCKED_TURNS: u32 = 1024;
/// How many locks within each other an instrumented loop may take.
const NESTED_LOCKS: usize = 8;

/// A loop that looks at more objects than this is taken to be doing work.
const LOOKS_KEPT: usize = 256;

/// How often an object's value has changed.
pub(super) type Changes = Rc<Cell<u64>>;

#[derive(Clone)]
struct Look {
    changes: Changes,
    seen: u64,
    line: Line,
    count: u32,
}

impl Look {
    fn is_outdated(&self) -> bool {
        self.changes.get() != self.seen
    }
}

/// What a thread has done since it last saw or made a change.
#[derive(Default)]
pub(super) struct Polls {
    looks: Vec<Look>,
    yields: u32,
    unlocks: u32,
    has_locked: bool,
    /// The atomics that it has changed and may yet change back: each one's address and old value, and its
    /// `yields` and `unlocks` until then.
    replaced: Vec<(usize, u64, (u32, u32))>,
    /// What is left of the spin that it is in.
    spin_steps: u32,
    /// In the whole execution.
    spins: u32,
}

impl Polls {
    pub(super) fn restart(&mut self) {
        self.looks.clear();
        (self.yields, self.unlocks, self.has_locked, self.spin_steps) = (0, 0, false, 0);
    }

    pub(super) fn is_spinning_at(&self, line: Line) -> bool {
        self.spin_steps > 0 && self.looks.iter().any(|it| it.line == line)
    }

    /// The thread does something that its loop did not.
    pub(super) fn end_spin(&mut self) {
        if self.spin_steps > 0 {
            self.restart();
        }
    }

    fn take_spin_step(&mut self) -> bool {
        let is_spinning = self.spin_steps > 0;
        self.spin_steps -= u32::from(is_spinning);
        is_spinning
    }

    /// Counts a look, and returns how many there have been like it.
    fn look(&mut self, changes: &Changes, line: Line) -> u32 {
        if self.looks.iter().any(Look::is_outdated) {
            self.looks.clear();
        }
        let is_same = |it: &&mut Look| Rc::ptr_eq(&it.changes, changes) && it.line == line;
        let Some(look) = self.looks.iter_mut().find(is_same) else {
            self.looks.drain(..self.looks.len().saturating_sub(LOOKS_KEPT));
            self.looks.push(Look { changes: changes.clone(), seen: changes.get(), line, count: 1 });
            return 1;
        };
        look.count = look.count.saturating_add(1);
        look.count
    }
}

impl Execution {
    /// Counts a look at the object that has made `changes`. True if the caller had to block.
    pub(super) fn pace_look(&self, changes: &Changes, Caller { line, subject }: Caller) -> bool {
        let mut thread = self.thread();
        let polls = &mut thread.polls;
        if polls.is_spinning_at(line) && polls.take_spin_step() {
            return false;
        }
        polls.end_spin();
        let (repeats, has_locked) =
            (polls.look(changes, line), std::mem::take(&mut polls.has_locked));
        drop(thread);
        if repeats <= if has_locked { FREE_POLLS_WITH_LOCK } else { FREE_POLLS } {
            return false;
        }
        // For a loop on a signal or a ring, running out of turns counts as a time-out.
        let may_spin = subject.is_some() || self.rules.racing_time_outs;
        if may_spin && repeats <= FREE_POLLS_WITH_LOCK + 1 && self.starts_spin(line) {
            return false;
        }
        // A loop that does nothing but load is at last taken to go on for ever.
        let is_endless = !has_locked
            && !self.is_process()
            && u64::from(repeats) > ENDLESS_POLLS.min(self.rules.max_operations / 10);
        let wait = subject.map(|_| Wait { verb: "polls", subject, line });
        self.pause(wait, (!is_endless).then(|| self.poll_interval(repeats)));
        true
    }

    /// Lets the others run, if the caller keeps asking to.
    pub(crate) fn yield_now(&self, line: Line) {
        let Some(repeats) = self.count_yield() else { return };
        if repeats > FREE_POLLS && !(repeats == FREE_POLLS + 1 && self.starts_spin(line)) {
            let wait = Wait { verb: "yields in a loop", subject: None, line };
            self.pause(Some(wait), Some(self.poll_interval(repeats)));
        }
    }

    /// A sleep promises nothing of other threads, so it may end before they run.
    pub(crate) fn sleep(&self, span: Duration, line: Line) {
        // To look and sleep in turns is a wait with a time-out.
        let is_wait = self.rules.racing_time_outs && !self.thread().polls.looks.is_empty();
        if !is_wait {
            self.thread().polls.spin_steps = 0;
        }
        let repeats =
            self.count_yield().filter(|&it| !(is_wait && it == 1 && self.starts_spin(line)));
        let Some(repeats) = repeats else {
            return self
                .clock
                .deadline(Some(span))
                .into_iter()
                .for_each(|it| self.clock.advance_to(it));
        };
        self.tell("sleeps", None, (None, ""), line);
        let deadline = self.clock.deadline(Some(span.max(self.poll_interval(repeats))));
        let wait = Wait { verb: "sleeps", subject: None, line };
        // A whole program may have a watchdog, or wait by sleeping, so there that has to be asked for.
        let may_race = repeats <= FREE_POLLS && (!self.is_process() || self.rules.racing_time_outs);
        let me = self.me();
        self.block_or_race(Some(wait), deadline, may_race, &|| self.is_cancelled(me));
        self.set_cancelled(me, false);
    }

    /// How many there have been in a row, unless the caller is spinning.
    fn count_yield(&self) -> Option<u32> {
        if self.thread().polls.take_spin_step() {
            return None;
        }
        self.count_operation();
        let polls = &mut self.thread().polls;
        polls.yields = polls.yields.saturating_add(1);
        Some(polls.yields)
    }

    fn starts_spin(&self, line: Line) -> bool {
        let may_spin = self.thread().polls.spins < SPINS;
        let spins = may_spin && self.choose(Choice::TimeOut, 2) == 1;
        if spins {
            self.tell("keeps looping while no other thread runs", None, (None, ""), line);
            let polls = &mut self.thread().polls;
            (polls.spin_steps, polls.spins) = (SPIN_STEPS, polls.spins + 1);
        }
        spins
    }

    /// Blocks until something that the caller has looked at changes, or for `span`.
    fn pause(&self, wait: Option<Wait>, span: Option<Duration>) {
        if !std::thread::panicking() {
            let looks = self.thread().polls.looks.clone();
            let has_changed = || looks.iter().any(Look::is_outdated);
            self.block_or_race(wait, self.clock.deadline(span), false, &has_changed);
        }
    }

    /// The caller has changed a value, so it is not only polling.
    pub(crate) fn note_change(&self) {
        self.thread().polls.restart();
    }

    /// How many yields and unlocks the caller has made with no progress.
    pub(crate) fn idle_counts(&self) -> (u32, u32) {
        let polls = &self.thread().polls;
        (polls.yields, polls.unlocks)
    }

    /// The caller has changed the atomic at `address`, and had these idle counts just `before`. An instrumented
    /// lock is only such an atomic, so to change one and then change it back is to lock and unlock, and no progress.
    pub(crate) fn note_replacement(
        &self,
        address: usize,
        (old, new): (u64, u64),
        before: (u32, u32),
    ) {
        let polls = &mut self.thread().polls;
        if let Some((.., (yields, unlocks))) =
            polls.replaced.pop_if(|it| (it.0, it.1) == (address, new))
        {
            (polls.yields, polls.unlocks) = (yields, unlocks + 1);
        } else if new != old {
            polls.replaced.drain(..polls.replaced.len().saturating_sub(NESTED_LOCKS));
            polls.replaced.push((address, old, before));
        }
    }

    pub(super) fn count_unlock(&self) {
        self.thread().polls.unlocks += 1;
    }

    /// See [`LOCKED_TURNS`].
    pub(super) fn pace_locks(&self) {
        if self.thread().polls.unlocks >= LOCKED_TURNS {
            self.thread().polls.unlocks = 0;
            self.pause_for(Duration::from_nanos(1));
        }
    }

    /// The caller has taken a lock, and may change what that guards.
    pub(crate) fn note_lock(&self) {
        self.thread().polls.has_locked = true;
    }

    /// A long loop backs off, so that sleepers get their turn and deadlines come. One in a process may
    /// be getting on unseen, so it must not let long deadlines pass.
    fn poll_interval(&self, repeats: u32) -> Duration {
        let most = if self.is_process() { 17 } else { 40 };
        Duration::from_nanos(1 << repeats.saturating_sub(BRIEF_POLLS).min(most))
    }
}
