//! Calls that a search takes as one step, such as those of the owned API.
//!
//! Their insides are checked once, by doorbell's own tests. In a user's search, other threads run
//! before such a call and wherever it blocks, but nowhere else inside it. Its operations still order
//! and conflict as ever, and a race with any of them is tried before the first.

use super::{Access, CallStack, Execution, Line};

#[derive(Default)]
pub(super) struct Calls {
    /// How many whole calls the thread is in.
    depth: u32,
    /// It has made an operation since the outermost began, or since it last blocked.
    pub(super) has_begun_step: bool,
    /// The program's line that called the simulator, if it is in such a call.
    line: Option<Line>,
    /// It is being held back, so its wait is not the runtime's.
    pub(super) is_held: bool,
}

impl Calls {
    /// Whether a thread of a process is in a call of HIP's, and not held back there.
    pub(super) fn is_in_runtime(&self) -> bool {
        self.line.is_some() && !self.is_held
    }
}

impl Execution {
    pub(crate) fn begin_whole_call(&self) {
        self.thread().calls.depth += 1;
    }

    /// Begins a whole call whose one switch point is now, when it holds no lock. Calls of one `name`
    /// count as uses of one object.
    pub(crate) fn begin_step(&self, name: &'static str) {
        let key = name.bytes().fold(0_u64, |key, it| key.wrapping_mul(31).wrapping_add(it.into()));
        self.begin_whole_call();
        self.switch_point(
            &self.object(1 << 62 | key >> 2),
            Access::Write,
            Line::Code(CallStack::default()),
        );
    }

    /// Begins a whole call that has no switch point before it blocks.
    pub(crate) fn continue_step(&self) {
        self.begin_whole_call();
        self.thread().calls.has_begun_step = true;
    }

    pub(crate) fn end_whole_call(&self) {
        let calls = &mut self.thread().calls;
        calls.depth -= 1;
        calls.has_begun_step &= calls.depth > 0;
    }

    /// Whether the caller's present is doorbell's business, and not the program's.
    pub(crate) fn is_in_whole_call(&self) -> bool {
        self.thread().calls.depth > 0
    }

    pub(super) fn is_in_one_step(&self) -> bool {
        !self.rules.splits_whole_calls && self.is_in_whole_call()
    }

    /// Whether the caller's next operation belongs to the step of its last.
    pub(super) fn continues_step(&self) -> bool {
        // A checker's own threads learn our ordering only at their switch points.
        self.has_own_threads()
            && self.is_in_one_step()
            && std::mem::replace(&mut self.thread().calls.has_begun_step, true)
    }

    pub(crate) fn set_calling_line(&self, line: Option<Line>) {
        self.thread().calls.line = line;
    }

    pub(crate) fn calling_line(&self) -> Option<Line> {
        self.thread().calls.line
    }
}
