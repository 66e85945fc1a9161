//! One call of a lock, channel or atomic, inside a scenario.

use std::rc::Rc;
use std::time::Instant;

use crate::scenario::{Access, Caller, Execution, Line, ObjectState, Subject, Wait};
use crate::shared::Object;

pub(crate) struct Operation {
    pub(crate) execution: Rc<Execution>,
    pub(crate) state: Rc<ObjectState>,
    pub(crate) subject: Subject,
    pub(crate) line: Line,
}

impl Operation {
    /// A call at `line` on `object`, which is a `kind` of thing. `None` outside a scenario.
    #[inline]
    pub(crate) fn on(object: &Object, kind: &'static str, line: Line) -> Option<Self> {
        Execution::current().map(|execution| Self::in_scenario(execution, object, kind, line))
    }

    fn in_scenario(
        execution: Rc<Execution>,
        object: &Object,
        kind: &'static str,
        line: Line,
    ) -> Self {
        object.require_fresh(kind, line);
        Self::of(object.state_in(&execution), execution, kind, line)
    }

    pub(crate) fn of(
        state: Rc<ObjectState>,
        execution: Rc<Execution>,
        kind: &'static str,
        line: Line,
    ) -> Self {
        let subject = state.subject.get().unwrap_or_else(|| execution.story.new_subject(kind));
        state.subject.set(Some(subject));
        Self { execution, state, subject, line }
    }

    /// Lets other threads run, before the caller looks at the object or changes it.
    pub(crate) fn switch_point(&self, access: Access) {
        self.execution.switch_point(&self.state, access, self.line);
    }

    pub(crate) fn tell(&self, verb: &'static str) {
        self.tell_with(verb, None, "");
    }

    pub(crate) fn tell_with(&self, verb: &'static str, value: Option<i128>, remark: &'static str) {
        self.execution.tell(verb, Some(self.subject), (value, remark), self.line);
    }

    pub(crate) fn wait(&self, verb: &'static str) -> Wait {
        Wait { verb, subject: Some(self.subject), line: self.line }
    }

    /// Blocks until `ready` (true) or the deadline (false).
    pub(crate) fn block(
        &self,
        verb: &'static str,
        deadline: Option<Instant>,
        ready: &dyn Fn() -> bool,
    ) -> bool {
        ready() || {
            self.tell(verb);
            self.execution.block(Some(self.wait(verb)), deadline, ready)
        }
    }

    /// The caller has looked in vain. If it keeps doing so, it blocks until the object changes.
    pub(crate) fn pace_poll(&self) {
        self.execution
            .pace_poll(&self.state, Caller { line: self.line, subject: Some(self.subject) });
    }

    /// The caller has made progress that others may be waiting for.
    pub(crate) fn announce_change(&self) {
        self.execution.note_change();
        self.execution.announce(&self.state);
    }
}
