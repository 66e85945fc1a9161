//! Stand-ins for [`std::sync::atomic`]'s types. In a scenario a load may return any value that the
//! memory model allows. They are larger than std's, so reach foreign memory through `from_ptr`.

pub(crate) mod operations;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{self as real, Ordering::Relaxed};
pub use std::sync::atomic::{Ordering, compiler_fence};

use operations::REAL;

use crate::lock;
use crate::scenario::{Execution, Line};
use crate::shared::Object;

/// As [`std::sync::atomic::fence`].
#[inline]
#[track_caller]
pub fn fence(order: Ordering) {
    assert!(order != Relaxed, "there is no such thing as a relaxed fence");
    crate::shared::fence(order);
    if let Some(execution) = Execution::current() {
        execution.tell("fences", None, (None, operations::name(order)), Line::caller());
    }
}

macro_rules! atomic {
    ($atomic:ident $(<$t:ident>)?, $value:ty) => {
        #[doc = concat!("As [`std::sync::atomic::", stringify!($atomic), "`].")]
        pub struct $atomic $(<$t>)? {
            own: real::$atomic $(<$t>)?,
            /// Where the value is, if `from_ptr` made this one. Otherwise 0.
            address: usize,
            object: Object,
        }

        impl $(<$t>)? $atomic $(<$t>)? {
            /// An atomic that holds `v`.
            #[must_use]
            pub const fn new(v: $value) -> Self {
                Self { own: real::$atomic::new(v), address: 0, object: Object::new() }
            }

            /// The memory at `ptr`, as an atomic.
            ///
            /// # Safety
            /// As for std's.
            pub unsafe fn from_ptr<'a>(ptr: *mut $value) -> &'a Self {
                static MADE: std::sync::Mutex<BTreeMap<usize, usize>> = std::sync::Mutex::new(BTreeMap::new());
                let address = ptr.expose_provenance();
                let make = || Box::into_raw(Box::new(Self { address, ..Self::default() })).expose_provenance();
                let made = *lock(&MADE).entry(address).or_insert_with(make);
                // SAFETY: it is never freed, and all `AtomicPtr`s hold the same fields.
                let made: &Self = unsafe { &*std::ptr::with_exposed_provenance(made) };
                // The memory may be new, although its address is not.
                made.object.note_change_by(0);
                made
            }

            #[inline]
            fn real(&self) -> &real::$atomic $(<$t>)? {
                // SAFETY: it is our own field, or memory that the caller of `from_ptr` vouched for.
                unsafe { real::$atomic::from_ptr(self.as_ptr()) }
            }

            #[inline]
            fn peek(&self) -> $value {
                self.real().load(REAL)
            }

            /// Where the value is.
            #[inline]
            pub const fn as_ptr(&self) -> *mut $value {
                if self.address == 0 { self.own.as_ptr() } else { self.address as *mut $value }
            }

            /// The value, which no other thread can be using.
            pub fn get_mut(&mut self) -> &mut $value {
                self.object.forget_older_stores();
                self.own.get_mut()
            }

            /// The value.
            pub fn into_inner(self) -> $value {
                self.own.into_inner()
            }

            /// Loads the value.
            #[inline]
            #[track_caller]
            pub fn load(&self, order: Ordering) -> $value {
                operations::load(&self.object, order, || self.peek())
            }

            /// Stores `val`.
            #[inline]
            #[track_caller]
            pub fn store(&self, val: $value, order: Ordering) {
                operations::store(&self.object, (val, order), || self.peek(), || self.real().swap(val, REAL));
            }

            /// Stores `val`, and returns the old value.
            #[inline]
            #[track_caller]
            pub fn swap(&self, val: $value, order: Ordering) -> $value {
                self.modify(order, |_| val)
            }

            #[inline]
            #[track_caller]
            fn modify(&self, order: Ordering, change: impl Fn($value) -> $value) -> $value {
                let (Ok(old) | Err(old)) = operations::update(&self.object, (None, order, Relaxed), || self.peek(), |_| {
                    let (Ok(old) | Err(old)) = self.real().fetch_update(REAL, REAL, |old| Some(change(old)));
                    (old, Some(change(old)))
                });
                old
            }

            /// Stores `new` if the value is `current`, and returns the old value.
            #[inline]
            #[track_caller]
            pub fn compare_exchange(&self, current: $value, new: $value, success: Ordering, failure: Ordering) -> Result<$value, $value> {
                self.exchange(current, new, (success, failure), false)
            }

            /// As `compare_exchange`, but it may fail for no reason.
            #[inline]
            #[track_caller]
            pub fn compare_exchange_weak(&self, current: $value, new: $value, success: Ordering, failure: Ordering) -> Result<$value, $value> {
                self.exchange(current, new, (success, failure), true)
            }

            #[inline]
            #[track_caller]
            fn exchange(&self, current: $value, new: $value, orders: (Ordering, Ordering), is_weak: bool) -> Result<$value, $value> {
                operations::update(&self.object, (Some(current), orders.0, orders.1), || self.peek(), |is_spurious| {
                    if is_weak && self.peek() == current && is_spurious() {
                        return (current, None);
                    }
                    let result = self.real().compare_exchange(current, new, REAL, REAL);
                    result.map_or_else(|old| (old, None), |old| (old, Some(new)))
                })
            }

            /// Stores what `f` makes of the value, unless that is `None`, and returns the old value.
            #[inline]
            #[track_caller]
            pub fn fetch_update<F>(&self, set_order: Ordering, fetch_order: Ordering, mut f: F) -> Result<$value, $value>
            where
                F: FnMut($value) -> Option<$value>,
            {
                let mut old = self.load(fetch_order);
                while let Some(new) = f(old) {
                    match self.compare_exchange(old, new, set_order, fetch_order) {
                        Ok(old) => return Ok(old),
                        Err(found) => old = found,
                    }
                }
                Err(old)
            }

            /// The newer name of `fetch_update`.
            #[inline]
            #[track_caller]
            pub fn try_update(&self, set_order: Ordering, fetch_order: Ordering, f: impl FnMut($value) -> Option<$value>) -> Result<$value, $value> {
                self.fetch_update(set_order, fetch_order, f)
            }

            /// Stores what `f` makes of the value, and returns the old value.
            #[inline]
            #[track_caller]
            pub fn update(&self, set_order: Ordering, fetch_order: Ordering, mut f: impl FnMut($value) -> $value) -> $value {
                let (Ok(old) | Err(old)) = self.fetch_update(set_order, fetch_order, |old| Some(f(old)));
                old
            }
        }

        impl $(<$t>)? Default for $atomic $(<$t>)? {
            fn default() -> Self {
                Self::new(real::$atomic::default().into_inner())
            }
        }

        impl $(<$t>)? From<$value> for $atomic $(<$t>)? {
            fn from(v: $value) -> Self {
                Self::new(v)
            }
        }

        impl $(<$t>)? fmt::Debug for $atomic $(<$t>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self.real(), f)
            }
        }
    };
}

macro_rules! modifiers {
    ($value:ty: $($name:ident($val:ident: $operand:ty) => $change:expr;)*) => {$(
        /// Changes the value as its name says, and returns the old one.
        #[inline]
        #[track_caller]
        pub fn $name(&self, $val: $operand, order: Ordering) -> $value {
            self.modify(order, $change)
        }
    )*};
}

macro_rules! bit_modifiers {
    ($value:ty) => {
        modifiers! { $value:
            fetch_and(val: $value) => |old| old & val;
            fetch_nand(val: $value) => |old| !(old & val);
            fetch_or(val: $value) => |old| old | val;
            fetch_xor(val: $value) => |old| old ^ val;
        }
    };
}

macro_rules! integers {
    ($($atomic:ident: $value:ty),*) => {$(
        atomic!($atomic, $value);

        impl $atomic {
            bit_modifiers!($value);
            modifiers! { $value:
                fetch_add(val: $value) => |old| old.wrapping_add(val);
                fetch_sub(val: $value) => |old| old.wrapping_sub(val);
                fetch_max(val: $value) => |old| old.max(val);
                fetch_min(val: $value) => |old| old.min(val);
            }
        }
    )*};
}

integers!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
integers!(AtomicI8: i8, AtomicI16: i16, AtomicI32: i32, AtomicI64: i64, AtomicIsize: isize);
atomic!(AtomicBool, bool);
atomic!(AtomicPtr<T>, *mut T);

impl AtomicBool {
    bit_modifiers!(bool);

    /// Inverts the value, and returns the old one.
    #[inline]
    #[track_caller]
    pub fn fetch_not(&self, order: Ordering) -> bool {
        self.fetch_xor(true, order)
    }
}

impl<T> AtomicPtr<T> {
    modifiers! { *mut T:
        fetch_ptr_add(val: usize) => |old| old.wrapping_add(val);
        fetch_ptr_sub(val: usize) => |old| old.wrapping_sub(val);
        fetch_byte_add(val: usize) => |old| old.wrapping_byte_add(val);
        fetch_byte_sub(val: usize) => |old| old.wrapping_byte_sub(val);
        fetch_and(val: usize) => |old| old.map_addr(|address| address & val);
        fetch_or(val: usize) => |old| old.map_addr(|address| address | val);
        fetch_xor(val: usize) => |old| old.map_addr(|address| address ^ val);
    }
}

impl<T> fmt::Pointer for AtomicPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Pointer::fmt(self.real(), f)
    }
}
