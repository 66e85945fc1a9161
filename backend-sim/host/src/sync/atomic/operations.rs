//! The operations of every atomic, on values widened to 64 bits.

use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

use crate::scenario::{Caller, Failure, Found, Goal, Line, Request};
use crate::shared::Object;
use crate::sync::Operation;

/// What an atomic holds.
pub(super) trait Value: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
    /// What a step shows. An address would differ from run to run.
    fn shown(self) -> Option<i128>;
}

macro_rules! integer_values {
    ($($integer:ty),*) => {$(
        impl Value for $integer {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }

            fn shown(self) -> Option<i128> {
                Some(self as i128)
            }
        }
    )*};
}

integer_values!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

impl Value for bool {
    fn to_bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits != 0
    }

    fn shown(self) -> Option<i128> {
        Some(self.into())
    }
}

impl<T> Value for *mut T {
    fn to_bits(self) -> u64 {
        self.expose_provenance() as u64
    }

    fn from_bits(bits: u64) -> Self {
        std::ptr::with_exposed_provenance_mut(bits as usize)
    }

    fn shown(self) -> Option<i128> {
        self.is_null().then_some(0)
    }
}

pub(crate) fn name(order: Ordering) -> &'static str {
    match order {
        Relaxed => "Relaxed",
        Acquire => "Acquire",
        Release => "Release",
        AcqRel => "AcqRel",
        _ => "SeqCst",
    }
}

#[inline]
#[track_caller]
fn operation(object: &Object) -> Option<Operation> {
    Operation::on(object, "atomic", Line::caller())
}

#[inline]
#[track_caller]
fn request(operation: Option<&Operation>, order: Ordering) -> Request {
    let caller = Caller { line: Line::caller(), subject: operation.map(|it| it.subject) };
    Request { order, is_flag: true, caller }
}

#[inline]
fn id_of(operation: Option<&Operation>) -> u64 {
    operation.map_or(0, |it| it.execution.id)
}

pub(crate) fn remark(found: Found, order: Ordering) -> &'static str {
    match (found.is_stale, order) {
        (false, _) => name(order),
        (true, Relaxed) => "Relaxed, stale",
        (true, Acquire) => "Acquire, stale",
        (true, _) => "SeqCst, stale",
    }
}

/// `peek` loads the real atomic, here and below.
#[inline]
#[track_caller]
pub(super) fn load<V: Value>(object: &Object, order: Ordering, peek: impl Fn() -> V) -> V {
    assert!(!matches!(order, Release | AcqRel), "there is no such thing as a {order:?} load");
    let operation = operation(object);
    let found = object.load(request(operation.as_ref(), order), Goal::Any, &|| peek().to_bits());
    let found = found.expect("any value will do");
    let value = V::from_bits(found.value);
    operation.inspect(|it| it.tell_with("loads", value.shown(), remark(found, order)));
    value
}

/// `swap` puts `value` in the real atomic.
#[inline]
#[track_caller]
pub(super) fn store<V: Value>(
    object: &Object,
    (value, order): (V, Ordering),
    peek: impl Fn() -> V,
    swap: impl FnOnce() -> V,
) {
    assert!(!matches!(order, Acquire | AcqRel), "there is no such thing as an {order:?} store");
    object.take_over();
    let operation = operation(object);
    let change = || (swap().to_bits(), Some(value.to_bits()));
    let how = (request(operation.as_ref(), order), None);
    let (found, _) = object.change(how, &|| peek().to_bits(), change);
    object.note_new_value(id_of(operation.as_ref()), found.value, value.to_bits());
    operation.inspect(|it| it.tell_with("stores to", value.shown(), name(order)));
}

/// A read-modify-write, which returns the old value, and fails unless that is any `expected` one.
/// `real` does it to the real atomic, and returns the old value and any new one. It is given a
/// test for whether to fail spuriously.
#[inline]
#[track_caller]
pub(super) fn update<V: Value>(
    object: &Object,
    (expected, order, on_failure): (Option<V>, Ordering, Ordering),
    peek: impl Fn() -> V,
    real: impl FnOnce(&dyn Fn() -> bool) -> (V, Option<V>),
) -> Result<V, V> {
    assert!(
        !matches!(on_failure, Release | AcqRel),
        "there is no such thing as a {on_failure:?} failure ordering"
    );
    let operation = operation(object);
    let operation = operation.as_ref();
    let is_spurious = || operation.is_some_and(|it| it.execution.is_spurious(&it.state, 1));
    let is_caused_by = &|found| expected.is_some_and(|it| it.to_bits() != found);
    let how = (request(operation, order), Some(Failure { order: on_failure, is_caused_by }));
    let (found, new) = object.change(how, &|| peek().to_bits(), || {
        let (old, new) = real(&is_spurious);
        (old.to_bits(), new.map(V::to_bits))
    });
    new.inspect(|&new| object.note_new_value(id_of(operation), found.value, new));
    let old = V::from_bits(found.value);
    if let Some(operation) = operation {
        match new.map(V::from_bits) {
            Some(new) => operation.tell_with("updates", new.shown(), name(order)),
            None => operation.tell_with("fails to update", old.shown(), remark(found, on_failure)),
        }
        // A spin lock polls by a read-modify-write that changes nothing.
        if new.is_none_or(|new| new == found.value) {
            operation.pace_poll();
        }
    }
    if new.is_some() { Ok(old) } else { Err(old) }
}

/// The ordering of the real operation, which is at least what any caller asks for.
pub(super) const REAL: Ordering = SeqCst;
