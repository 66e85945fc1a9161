//! What an execution notes down, in case it has to explain a failure.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Hold, Line, Record, Step, Subject, ThreadNumber};
use crate::lock;

/// A process may run for ever, so it keeps between this many of its latest steps and twice that.
const STEPS_KEPT: usize = 50_000;

pub(crate) struct Story {
    is_bounded: bool,
    /// The steps are kept there, so that the watch can tell them if the execution hangs.
    record: Arc<Record>,
    /// The last subject of each kind.
    subjects: RefCell<Vec<Subject>>,
    holds: RefCell<Vec<Hold>>,
    /// The latest panic, and how many steps came before it.
    panic: RefCell<Option<(String, usize)>>,
}

impl Story {
    pub(super) fn new(record: Arc<Record>, is_bounded: bool) -> Self {
        lock(&record.steps).clear();
        let (subjects, holds, panic) = Default::default();
        Self { is_bounded, record, subjects, holds, panic }
    }

    /// The next subject of this kind.
    pub(crate) fn new_subject(&self, kind: &'static str) -> Subject {
        let mut subjects = self.subjects.borrow_mut();
        let Some(last) = subjects.iter_mut().find(|it| it.kind == kind) else {
            subjects.push(Subject { kind, number: 1 });
            return Subject { kind, number: 1 };
        };
        last.number += 1;
        *last
    }

    pub(super) fn add(&self, step: Step) {
        let mut steps = lock(&self.record.steps);
        if self.is_bounded && steps.len() == 2 * STEPS_KEPT {
            steps.drain(..STEPS_KEPT);
        }
        steps.push(step);
    }

    pub(crate) fn hold(&self, hold: Hold) {
        self.holds.borrow_mut().push(hold);
    }

    pub(super) fn holder_of(&self, subject: Subject) -> Option<ThreadNumber> {
        self.holds.borrow().iter().rfind(|it| it.subject == subject)?.thread
    }

    /// Undoes a [`Story::hold`], and returns its line.
    pub(crate) fn let_go(&self, thread: Option<ThreadNumber>, subject: Subject) -> Option<Line> {
        let mut holds = self.holds.borrow_mut();
        let index = holds.iter().rposition(|it| (it.subject, it.thread) == (subject, thread))?;
        Some(holds.remove(index).line)
    }

    /// Remembers a panic that has just begun. It is a failure unless the scenario catches it.
    pub(crate) fn note_panic(&self, text: String) {
        *self.panic.borrow_mut() = Some((text, lock(&self.record.steps).len()));
    }

    /// Drops the steps that the latest panic made as it unwound, and returns its text.
    pub(super) fn end_at_panic(&self) -> Option<String> {
        let (text, steps) = self.panic.take()?;
        lock(&self.record.steps).truncate(steps);
        Some(text)
    }

    pub(super) fn finish(&self) -> (Vec<Step>, Vec<Hold>) {
        (lock(&self.record.steps).clone(), self.holds.take())
    }
}
