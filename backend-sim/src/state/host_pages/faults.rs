//! What becomes of an access to a closed page. Signals must be blocked, and nothing here allocates.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use doorbell_host::lock;

use super::log::{Logged, Merged, Stack, Toucher};
use super::{HostPages, Locked};
use crate::base::Actor;
use crate::base::pages::PAGE;
use crate::event::{HostTouch, TouchKind};

/// A step costs microseconds. A process may take this many, and a few more for each change of claims.
const FIRST_STEPS: u64 = 1 << 17;
const STEPS_PER_CHANGE: u64 = 1;
/// After this many steps the checks are asked to catch up, since they may open the page. While
/// that changes nothing, the number doubles.
const STEPS_BETWEEN_LOOKS: u32 = 256;
/// What it costs, in steps, to let the device answer a store.
const COST_OF_ANSWER: u64 = 64;

#[derive(Default)]
pub(super) struct Budget {
    spent: u64,
    steps_since_look: u32,
    looks_in_vain: u32,
    /// What [`HostPages::changes`] was when the device last caught up.
    changes_at_look: u64,
    /// The host has since stored a word, which work may be waiting for.
    has_stored_word: bool,
}

/// Whether the host may touch a page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    /// It is in no area. This many areas have gone, and one of those may have been the fault's cause.
    Foreign(u64),
    Opened,
    /// The device should catch up first, since it may then be opened.
    Unsettled,
    /// The same, and work may be waiting for a word that the host has stored.
    Unanswered,
    Refused,
}

impl HostPages {
    fn lock_in_handler(&self) -> Locked<'_> {
        Locked { table: Some(lock(&self.table)), mask: None }
    }

    fn allowance(&self) -> u64 {
        FIRST_STEPS + STEPS_PER_CHANGE * self.changes.load(SeqCst)
    }

    /// Opens the page of `address` if it can be. If work `may_be_held` by a callback, even what it is
    /// known to touch is unsettled.
    pub(crate) fn admit(
        &self,
        address: u64,
        is_write: bool,
        has_caught_up: bool,
        may_be_held: bool,
    ) -> Admission {
        let mut table = self.lock_in_handler();
        let removals = table.removals;
        let Some(area) = table.at(address) else { return Admission::Foreign(removals) };
        let index = area.indices(&(address..address + 1)).start;
        let is_unknown = self.is_unknown() || area.kernels > 0;
        if !is_unknown && area.pages[index].allows(is_write) {
            area.open_around(index);
            return Admission::Opened;
        }
        let (changes, is_full) = (self.changes.load(SeqCst), table.log.is_nearly_full());
        let budget = &mut table.budget;
        if has_caught_up {
            let looks_in_vain =
                if budget.changes_at_look == changes { budget.looks_in_vain + 1 } else { 0 };
            *budget = Budget {
                looks_in_vain,
                spent: budget.spent,
                changes_at_look: changes,
                ..Budget::default()
            };
            return Admission::Refused;
        }
        // The device answers even when no steps are left, or this access would seem to come before the end
        // of a wait that the host has ended. Pages are then given up, so few faults follow.
        let awaits_answer = budget.has_stored_word || self.gates.load(SeqCst) > 0;
        if awaits_answer && budget.spent + COST_OF_ANSWER < self.allowance() {
            budget.spent += COST_OF_ANSWER;
        }
        let has_news = budget.changes_at_look != changes && (is_unknown || may_be_held);
        let is_due = is_full
            || budget.steps_since_look >= STEPS_BETWEEN_LOOKS << budget.looks_in_vain.min(8);
        match (awaits_answer, has_news || is_due) {
            (true, _) => Admission::Unanswered,
            (_, true) => Admission::Unsettled,
            _ => Admission::Refused,
        }
    }

    /// Whether an access to `range` could conflict with unfinished work, and whether that is unknown.
    pub(crate) fn is_contested(&self, range: &Range<u64>, is_write: bool) -> (bool, bool) {
        let mut table = self.lock();
        let areas = table.within(range);
        let is_unknown = !areas.is_empty() && self.kernels.load(SeqCst) > 0
            || areas.iter().any(|it| it.kernels > 0);
        let mut pages = areas.iter().flat_map(|it| &it.pages[it.indices(range)]);
        (is_unknown || pages.any(|it| !it.allows(is_write)), is_unknown)
    }

    /// Whether the host has stored a word that a stream may be waiting for. The caller must then let the
    /// device catch up, or its next access would seem to come before the end of that wait.
    pub(crate) fn take_stored_word(&self) -> bool {
        std::mem::take(&mut self.lock().budget.has_stored_word) || self.gates.load(SeqCst) > 0
    }

    /// What to add to the addresses of `range` to touch them now, if one area has them all. The caller
    /// must take one from `steps_under_way` once it has.
    pub(crate) fn begin_step(&self, range: &Range<u64>) -> Option<u64> {
        let mut table = self.lock_in_handler();
        let area = table.at(range.start).filter(|it| range.end <= it.addresses.end)?;
        self.steps_under_way.fetch_add(1, SeqCst);
        Some(area.alias.wrapping_sub(area.addresses.start))
    }

    /// Logs an access, and tells whether there are steps left. `unwind` gives its stack.
    pub(crate) fn log(
        &self,
        touch: HostTouch,
        (actor, toucher): (Actor, Toucher),
        unwind: &dyn Fn() -> Stack,
    ) -> bool {
        let mut table = self.lock();
        let merged = table.log.merge(touch, actor, toucher);
        // The checks order a kernel's poll themselves, but a stream's wait for a value only by when it ended.
        let may_end_wait = table.at(touch.start).is_some_and(|it| it.kernels > 0);
        let Budget { spent, steps_since_look, has_stored_word, .. } = &mut table.budget;
        *steps_since_look += 1;
        // A poll may go on for ever, but it does not hold the program up.
        let is_free = matches!(merged, Merged::Repeat) && touch.kind == TouchKind::Load;
        let can_step = is_free || *spent < self.allowance();
        *spent += u64::from(can_step && !is_free);
        *has_stored_word |= may_end_wait
            && !matches!(merged, Merged::Next)
            && touch.kind != TouchKind::Load
            && touch.size <= 8;
        let Merged::No(stack) = merged else { return can_step };
        // The unwinder may take the dynamic loader's lock.
        drop(table);
        let (stack, mut table) = (stack.unwrap_or_else(unwind), self.lock());
        let range = touch.hull();
        let is_freed =
            table.at(range.start).is_some_and(|it| it.pages[it.indices(&range).start].is_freed);
        table.log.push(Logged { touch, actor, toucher, stack, is_freed });
        self.has_log.store(true, SeqCst);
        can_step && !is_freed
    }

    /// Opens the page of `address` whatever claims it, and logs that the host goes unseen there.
    pub(crate) fn give_up(&self, address: u64, actor: Actor) {
        let mut table = self.lock_in_handler();
        let Some(area) = table.at(address) else { return };
        self.may_have_open_pages.store(true, SeqCst);
        let index = area.indices(&(address..address + 1)).start;
        let pages = area.give_up(index);
        drop(table);
        self.log_unseen(pages, actor);
    }

    /// Lends the page of `address` for good, and logs that. Tells whether it is watched.
    pub(crate) fn keep_open(&self, address: u64, actor: Actor) -> bool {
        let mut table = self.lock();
        let Some(area) = table.at(address) else { return false };
        let page = address / PAGE * PAGE..address / PAGE * PAGE + PAGE;
        let index = area.indices(&page).start;
        if area.pages[index].is_kept_open {
            return true;
        }
        area.lend(&page, true, self.is_unknown());
        (area.pages[index].is_kept_open, area.has_kept_open) = (true, true);
        drop(table);
        self.log_unseen(page, actor);
        true
    }

    fn log_unseen(&self, pages: Range<u64>, actor: Actor) {
        let (touch, toucher) =
            (HostTouch::new(pages, TouchKind::Unseen), Toucher { place: None, traced: None });
        self.lock().log.push(Logged {
            touch,
            actor,
            toucher,
            stack: Stack::default(),
            is_freed: false,
        });
        self.has_log.store(true, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::pages::Pages;
    use crate::event::Claim;

    #[test]
    fn the_device_answers_a_store_though_no_steps_are_left() {
        let (alias, pages) = (Pages::zeroed(PAGE).unwrap(), Pages::zeroed(PAGE).unwrap());
        let (table, address) = (HostPages::with_room(), pages.address());
        // SAFETY: both outlive the table, and nothing touches either.
        unsafe { table.watch_chunk(address..address + PAGE, alias.address(), false) };
        table.claim(&Claim::Anything, 1);
        table.claim(&Claim::Gate, 1);
        table.lock().budget.spent = table.allowance();
        assert!(table.admit(address, true, false, false) == Admission::Unanswered);
    }
}
