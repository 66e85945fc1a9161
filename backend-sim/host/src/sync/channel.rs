//! What the two ends of a channel share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, TrySendError};
use std::time::Duration;

use super::{Monitor, Operation};
use crate::scenario::{Access, Line};
use crate::shared::Object;
use crate::time::Instant;

pub(super) struct Channel<T> {
    /// `None` if it is unbounded.
    capacity: Option<usize>,
    state: Monitor<State<T>>,
    /// What sends conflict on. The receiver releases into it when it is dropped.
    object: Object,
    /// Senders release into it when they are dropped.
    hang_ups: Object,
}

struct State<T> {
    messages: VecDeque<Message<T>>,
    sent: usize,
    received: usize,
    senders: usize,
    has_receiver: bool,
    /// In a bounded channel: the receiver's past as it freed each place that is not yet used again.
    freed: VecDeque<Object>,
    /// With no capacity: the receiver's past, while it waits.
    waiting_receiver: Option<Object>,
}

struct Message<T> {
    value: T,
    /// The sender's past. With no capacity, the receiver adds its own for the sender.
    past: Arc<Object>,
}

/// How long a receive may block.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    None,
    For(Duration),
    Endless,
}

fn callers_past() -> Object {
    let past = Object::new();
    past.release();
    past
}

impl<T> Channel<T> {
    pub(super) fn new(capacity: Option<usize>) -> Arc<Self> {
        let (messages, freed, waiting_receiver) = Default::default();
        let state = State {
            messages,
            sent: 0,
            received: 0,
            senders: 1,
            has_receiver: true,
            freed,
            waiting_receiver,
        };
        let (state, object, hang_ups) = (Monitor::new(state), Object::new(), Object::new());
        Arc::new(Self { capacity, state, object, hang_ups })
    }

    fn operation(&self, line: Line) -> Option<Operation> {
        Operation::on(&self.object, "channel", line)
    }

    fn note_change(&self, operation: Option<&Operation>) {
        self.object.note_change_by(operation.map_or(0, |it| it.execution.id));
    }

    fn has_room(&self, state: &State<T>, may_wait: bool) -> bool {
        match self.capacity {
            None => true,
            Some(0) => may_wait || state.waiting_receiver.is_some(),
            Some(capacity) => state.messages.len() < capacity,
        }
    }

    pub(super) fn send(&self, value: T, may_wait: bool, line: Line) -> Result<(), TrySendError<T>> {
        let operation = self.operation(line);
        let (operation, waits) = (operation.as_ref(), "waits to send on");
        let can_go_on = |state: &State<T>| !state.has_receiver || self.has_room(state, may_wait);
        let mut state = loop {
            operation.inspect(|it| it.switch_point(Access::Write));
            let state = self.state.lock();
            if can_go_on(&state) {
                break state;
            }
            drop(state);
            if !may_wait {
                operation.inspect(|it| it.tell("finds no room in")).inspect(|it| it.pace_poll());
                return Err(TrySendError::Full(value));
            }
            self.state.wait((operation, waits), None, can_go_on);
        };
        if !state.has_receiver {
            return Err(self.refuse(value, operation));
        }
        let (number, past) = (state.sent, Arc::new(callers_past()));
        state.sent += 1;
        state.messages.push_back(Message { value, past: past.clone() });
        let receivers_past = match self.capacity {
            Some(0) => state.waiting_receiver.take(),
            Some(capacity) if number >= capacity => state.freed.pop_front(),
            _ => None,
        };
        drop(state);
        receivers_past.as_ref().inspect(|it| it.acquire());
        self.note_change(operation);
        operation.inspect(|it| it.tell("sends on"));
        self.state.wake(operation);
        if self.capacity != Some(0) || receivers_past.is_some() {
            return Ok(());
        }

        self.state.wait((operation, waits), None, |it| it.received > number || !it.has_receiver);
        let mut state = self.state.lock();
        let index = state.messages.iter().position(|it| Arc::ptr_eq(&it.past, &past));
        match index.and_then(|index| state.messages.remove(index)) {
            Some(message) => return Err(self.refuse(message.value, operation)),
            None => past.acquire(),
        }
        Ok(())
    }

    fn refuse(&self, value: T, operation: Option<&Operation>) -> TrySendError<T> {
        self.object.acquire();
        operation.inspect(|it| it.tell("finds no receiver on"));
        TrySendError::Disconnected(value)
    }

    pub(super) fn receive(&self, patience: Patience, line: Line) -> Result<T, RecvTimeoutError> {
        let operation = self.operation(line);
        let operation = operation.as_ref();
        let deadline = match patience {
            Patience::For(span) => Instant::now().checked_add(span).map(Into::into),
            Patience::None | Patience::Endless => None,
        };
        let may_give_up = match patience {
            Patience::None => true,
            Patience::For(span) => {
                span.is_zero() || operation.is_some_and(|it| it.execution.races_time_outs())
            }
            Patience::Endless => false,
        };
        // Two looks, each after its own switch point. With one receiver, a channel that is empty
        // at the second was empty at the first, so the call can be taken to happen there.
        if let Some(Operation { execution, .. }) = operation.filter(|_| may_give_up) {
            execution.switch_point(&self.hang_ups.state_in(execution), Access::Write, line);
        }
        let had_senders = self.state.lock().senders > 0;
        // A receive that waits gets the same message whenever it runs, and no sender can tell.
        match operation {
            Some(operation) if may_give_up || self.capacity.is_some() => {
                operation.switch_point(Access::Write)
            }
            Some(operation) => operation.execution.count_operation(),
            None => {}
        }

        let has_message = |state: &State<T>| !state.messages.is_empty();
        let mut is_disconnected = !had_senders;
        if patience != Patience::None && had_senders && !has_message(&self.state.lock()) {
            is_disconnected = self.wait_for_message(operation, deadline);
        }
        if let Some(value) = self.take_message() {
            self.note_change(operation);
            operation.inspect(|it| it.tell("receives from"));
            self.state.wake(operation);
            Ok(value)
        } else if is_disconnected {
            self.hang_ups.acquire();
            operation.inspect(|it| it.tell("finds no sender on"));
            operation.filter(|_| patience == Patience::None).inspect(|it| it.pace_poll());
            Err(RecvTimeoutError::Disconnected)
        } else {
            let verb = if patience == Patience::None { "finds nothing in" } else { "times out on" };
            operation.inspect(|it| it.tell(verb));
            let is_poll = matches!(patience, Patience::None | Patience::For(Duration::ZERO));
            operation.filter(|_| is_poll).inspect(|it| it.pace_poll());
            Err(RecvTimeoutError::Timeout)
        }
    }

    /// False if the wait timed out.
    fn wait_for_message(
        &self,
        operation: Option<&Operation>,
        deadline: Option<std::time::Instant>,
    ) -> bool {
        if self.capacity == Some(0) {
            let mut state = self.state.lock();
            state.waiting_receiver = state.messages.is_empty().then(callers_past);
            drop(state);
            operation.inspect(|it| it.execution.announce(&it.state));
        }
        let is_over = |state: &State<T>| !state.messages.is_empty() || state.senders == 0;
        self.state.wait((operation, "waits to receive from"), deadline, is_over)
    }

    fn take_message(&self) -> Option<T> {
        let mut state = self.state.lock();
        state.waiting_receiver = None;
        let Message { value, past } = state.messages.pop_front()?;
        state.received += 1;
        past.acquire();
        match self.capacity {
            None => {}
            Some(0) => past.release(),
            Some(_) => state.freed.push_back(callers_past()),
        }
        Some(value)
    }

    pub(super) fn add_sender(&self) {
        self.state.lock().senders += 1;
    }

    /// A destructor has no line, so `line` is where this end was made.
    pub(super) fn drop_sender(&self, line: Line) {
        let operation = self.operation(line);
        // Hang-ups commute with each other, and with all but a receive that may give up.
        if let Some(Operation { execution, .. }) = &operation {
            execution.switch_point(&self.hang_ups.state_in(execution), Access::Read, line);
        }
        self.hang_ups.release();
        let mut state = self.state.lock();
        state.senders -= 1;
        if state.senders == 0 {
            drop(state);
            operation.as_ref().inspect(|it| it.tell("drops the last sender of"));
            self.state.wake(operation.as_ref());
        }
    }

    pub(super) fn drop_receiver(&self, line: Line) {
        let operation = self.operation(line);
        let operation = operation.as_ref().inspect(|it| it.switch_point(Access::Write));
        self.object.release();
        let mut state = self.state.lock();
        state.has_receiver = false;
        // With no capacity, each sender takes its message back.
        let unread = (self.capacity != Some(0)).then(|| std::mem::take(&mut state.messages));
        drop(state);
        operation.inspect(|it| it.tell("drops the receiver of"));
        self.state.wake(operation);
        unread.into_iter().flatten().for_each(|message| message.past.acquire());
    }
}
