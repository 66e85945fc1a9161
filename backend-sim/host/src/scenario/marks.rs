//! Ordering that passes through the checker's own types, such as `loom::sync::Mutex`.
//!
//! Only the checker knows of it. So after each step a thread leaves a mark there, with all that it
//! knows, and other threads ask the checker which marks they have come after.

use super::Execution;
use crate::order::Knowledge;

#[derive(Default)]
pub(super) struct Marks {
    /// What the thread knew at each of its marks, oldest first.
    made: Vec<(u64, Knowledge)>,
    /// How many marks of each thread it is known to come after.
    passed: Vec<usize>,
}

impl Execution {
    /// Takes in what the scenario has ordered through the checker's own types.
    pub(super) fn learn_from_checker(&self, is_needed_now: bool) {
        if self.has_own_threads()
            || std::thread::panicking()
            || !is_needed_now && self.engine.knows_our_order()
        {
            return;
        }
        let (me, mut threads) = (self.me(), self.threads.borrow_mut());
        let count = threads.len();
        threads[me].marks.passed.resize(count, 0);
        for other in 0..count {
            let Ok([ours, theirs]) = threads.get_disjoint_mut([me, other]) else { continue };
            let ahead = &theirs.marks.made[ours.marks.passed[other]..];
            let passed = ahead.iter().take_while(|it| self.engine.is_after(other, it.0)).count();
            ahead[..passed].iter().for_each(|(_, known)| ours.timeline.known.join(known));
            ours.marks.passed[other] += passed;
        }
    }

    /// Records what the caller would pass on, if it now released through the checker's own types.
    pub(super) fn mark_for_checker(&self) {
        let Some(mark) = (!std::thread::panicking()).then(|| self.engine.mark()).flatten() else {
            return;
        };
        let thread = &mut *self.thread();
        match thread.marks.made.last_mut() {
            Some((last, known)) if *last == mark => known.join(&thread.timeline.known),
            _ => thread.marks.made.push((mark, thread.timeline.known.clone())),
        }
    }
}
