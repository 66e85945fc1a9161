//! Telling a race from ordering that cannot be seen, such as that of an `Arc`'s count.
//!
//! A thread can pass on what it knows by unseen means only while it runs the program's own code.
//! So two unordered accesses are a *confirmed* race if no thread that knew of the first had come
//! back from the simulator before the second. Otherwise the search also tries the schedule in which
//! the first such thread pauses as it comes back. If the second access still happens, it is confirmed.
//!
//! A pause does not outlast a time-out, or the program's safety deadlines would fire. So a race with a
//! time-out between its accesses cannot be put to that test, and counts as confirmed.

use std::time::Duration;

use super::{Execution, Pause};
use crate::IS_INSTRUMENTED;
use crate::order::{Moment, Unordered};

/// A thread's return from the simulator to the program.
pub(super) struct Return {
    moment: Moment,
    /// Where it could have paused.
    place: Option<u32>,
    time_outs: u64,
}

impl Execution {
    /// The caller is about to run the program's own code. It must hold no lock of the simulator's.
    pub(crate) fn return_to_program(&self) {
        // With hooks, nothing that orders threads is unseen.
        if IS_INSTRUMENTED
            || self.is_process()
            || std::thread::panicking()
            || self.thread_number().is_none()
            || self.is_in_whole_call()
        {
            return;
        }
        let Some(pause) = self.engine.offer_pause() else { return };
        if pause == Pause::Now {
            // Time passes only when no other thread can run.
            let deadline = self.clock.deadline(Some(Duration::from_nanos(1)));
            self.block_or_race(None, deadline, false, &|| false);
        }
        let place = if let Pause::Possible(place) = pause { Some(place) } else { None };
        let moment = self.thread().timeline.moment();
        self.returns.borrow_mut().push(Return { moment, place, time_outs: self.time_outs.get() });
    }

    /// Whether nothing unseen can have ordered the two. If something can, the search looks further.
    pub(crate) fn confirm(&self, race: Unordered) -> bool {
        let returns = self.returns.borrow();
        let first = returns.iter().find(|it| it.moment.may_pass_on(race));
        let Some(first) = first.filter(|it| it.time_outs == self.time_outs.get()) else {
            return true;
        };
        first.place.inspect(|&place| self.engine.try_pause(place));
        self.record.has_unconfirmed_race.store(true, std::sync::atomic::Ordering::Relaxed);
        false
    }
}
