//! The operations of every atomic, on values widened to 64 bits.

use std::panic::Location;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

use crate::scenario::Goal;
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

pub(super) fn name(order: Ordering) -> &'static str {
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
    Operation::on(object, "atomic", Location::caller())
}

/// `real` loads the real atomic.
#[inline]
#[track_caller]
pub(super) fn load<V: Value>(object: &Object, order: Ordering, real: impl Fn() -> V) -> V {
    assert!(!matches!(order, Release | AcqRel), "there is no such thing as a {order:?} load");
    let operation = operation(object);
    let goal = Goal::Any(operation.as_ref().map(|it| it.wait("polls")));
    let loaded = object.load((order, true), goal, &|| real().to_bits()).expect("any value will do");
    let value = V::from_bits(loaded.value);
    let remark = match (loaded.is_stale, order) {
        (false, _) => name(order),
        (true, Relaxed) => "Relaxed, stale",
        (true, Acquire) => "Acquire, stale",
        (true, _) => "SeqCst, stale",
    };
    operation.inspect(|it| it.tell_with("loads", value.shown(), remark));
    value
}

/// `swap` puts `value` in the real atomic.
#[inline]
#[track_caller]
pub(super) fn store<V: Value>(
    object: &Object,
    value: V,
    order: Ordering,
    swap: impl FnOnce() -> V,
) {
    assert!(!matches!(order, Acquire | AcqRel), "there is no such thing as an {order:?} store");
    object.change((order, true), None, || (swap().to_bits(), Some(value.to_bits())));
    operation(object).inspect(|it| it.tell_with("stores to", value.shown(), name(order)));
}

/// A read-modify-write, which returns the old value. `real` does it to the real atomic, and
/// returns the old value and any new one. It is given a test for whether to fail spuriously.
#[inline]
#[track_caller]
pub(super) fn update<V: Value>(
    object: &Object,
    (order, failure): (Ordering, Ordering),
    real: impl FnOnce(&dyn Fn() -> bool) -> (V, Option<V>),
) -> Result<V, V> {
    assert!(
        !matches!(failure, Release | AcqRel),
        "there is no such thing as a {failure:?} failure ordering"
    );
    let operation = operation(object);
    let is_spurious =
        || operation.as_ref().is_some_and(|it| it.execution.is_spurious(&it.state, 1));
    let (old, new) = object.change((order, true), Some(failure), || {
        let (old, new) = real(&is_spurious);
        if let Some(operation) = &operation {
            match new {
                Some(new) => operation.tell_with("updates", new.shown(), name(order)),
                None => operation.tell_with("fails to update", old.shown(), name(failure)),
            }
        }
        (old.to_bits(), new.map(V::to_bits))
    });
    if new.is_some() { Ok(V::from_bits(old)) } else { Err(V::from_bits(old)) }
}

/// The ordering of the real operation, which is at least what any caller asks for.
pub(super) const REAL: Ordering = SeqCst;
