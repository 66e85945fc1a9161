//! Has the host's pages watched for OpenMP's `nowait` constructs.

use std::ops::Range;
use std::sync::Arc;

use super::Streams;
use crate::base::{Site, Unchecked, merged};
use crate::event::{CallEvent, Claim, TaskCopies};

impl Streams {
    /// The calling thread has made a task that reads and writes these addresses of the host's. Their
    /// pages stay closed until it passes the result to [`Streams::await_tasks`].
    pub fn make_task(
        &self,
        site: Site,
        read: Vec<Range<u64>>,
        written: Vec<Range<u64>>,
    ) -> Arc<TaskCopies> {
        let state = &self.link.state;
        let copies =
            Arc::new(TaskCopies { read: merged(read).into(), written: merged(written).into() });
        if [&copies.read, &copies.written]
            .iter()
            .any(|it| !state.memory.host_pages.gaps(it).is_empty())
        {
            state.findings.give_up(Unchecked::TargetTask);
        }
        self.tell_call(site, CallEvent::TaskMade(copies.clone()));
        self.claim(&copies, 1);
        copies
    }

    /// The calling thread may have waited for these of the tasks that it has made.
    pub fn await_tasks(&self, tasks: &[Arc<TaskCopies>]) {
        self.tell_call(Site::Unknown, CallEvent::TasksAwaited(tasks.to_vec()));
        tasks.iter().for_each(|it| self.claim(it, -1));
        self.link.state.memory.host_pages.open_unclaimed();
    }

    /// Stops watching the program's pages around `range`, but for those that are locked or `is_needed`.
    pub fn release_pages(&self, range: Range<u64>, is_needed: impl Fn(&Range<u64>) -> bool) {
        let memory = &self.link.state.memory;
        let is_needed = |pages| is_needed(&pages) || !memory.locks_in(pages).is_empty();
        memory.host_pages.release_unless(range, is_needed);
    }

    fn claim(&self, copies: &TaskCopies, change: i32) {
        for claim in [Claim::Reads(copies.read.clone()), Claim::Writes(copies.written.clone())] {
            self.link.state.memory.host_pages.claim(&claim, change);
        }
    }
}
