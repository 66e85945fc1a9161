//! Signals: the 64-bit values on which hosts and packets wait.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::{AgentId, Deadline, Error, Result, SignalHandle};

/// A signed comparison of a signal's value with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    /// `value == operand`
    Equal = 0,
    /// `value != operand`
    NotEqual = 1,
    /// `value < operand`
    Less = 2,
    /// `value >= operand`
    AtLeast = 3,
}

impl Condition {
    /// The condition with this `hsa_signal_condition_t` number.
    pub const fn from_raw(raw: u32) -> Option<Self> {
        match raw {
            0 => Some(Self::Equal),
            1 => Some(Self::NotEqual),
            2 => Some(Self::Less),
            3 => Some(Self::AtLeast),
            _ => None,
        }
    }

    /// Whether `value` meets the condition.
    pub const fn holds(self, value: i64, operand: i64) -> bool {
        match self {
            Self::Equal => value == operand,
            Self::NotEqual => value != operand,
            Self::Less => value < operand,
            Self::AtLeast => value >= operand,
        }
    }
}

/// An atomic change to a signal that returns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SignalOp {
    /// Wrapping addition.
    Add,
    /// Wrapping subtraction.
    Subtract,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
}

/// Called with a value that met the condition. It returns whether to keep watching.
pub type SignalHandler = Box<dyn FnMut(i64) -> bool + Send>;

/// An HSA signal, destroyed on drop.
///
/// Orderings mean what they do for Rust's atomics, but none panics: a load ignores the release
/// half of its ordering, and a store the acquire half.
pub trait Signal: Send + Sync + 'static {
    /// The name of this signal in packets and copies.
    fn handle(&self) -> SignalHandle;

    /// Reads the value.
    #[track_caller]
    fn load(&self, order: Ordering) -> i64;

    /// Sets the value and wakes waiters.
    #[track_caller]
    fn store(&self, value: i64, order: Ordering);

    /// Sets the value, and need not wake anyone. It re-arms a signal without a system call.
    #[track_caller]
    fn silent_store(&self, value: i64, order: Ordering);

    /// Changes the value atomically.
    #[track_caller]
    fn update(&self, op: SignalOp, operand: i64, order: Ordering);

    /// Sets the value and returns the old one.
    #[track_caller]
    fn exchange(&self, value: i64, order: Ordering) -> i64;

    /// Sets the value if it is `expected`. Either way, returns the old one.
    #[track_caller]
    fn compare_exchange(&self, expected: i64, value: i64, order: Ordering) -> Result<i64, i64>;

    /// Blocks until the condition holds, and returns the value that met it.
    ///
    /// # Errors
    /// [`TimedOut`](crate::ErrorKind::TimedOut) at the deadline. A failed queue leaves its
    /// signals unchanged, so it does not end the wait.
    #[track_caller]
    fn wait(
        &self,
        condition: Condition,
        operand: i64,
        deadline: Deadline,
        order: Ordering,
    ) -> Result<i64>;

    /// Runs `handler` on the runtime's handler thread whenever the condition holds, until it
    /// returns `false`. The value is loaded with acquire ordering.
    #[track_caller]
    fn watch(&self, condition: Condition, operand: i64, handler: SignalHandler) -> Result<()>;

    /// When the last packet to complete this signal started and ended, on the system's clock. It
    /// must be complete, and have been on a [timed](crate::QueueConfig::timed) queue of `gpu`.
    #[track_caller]
    fn times(&self, gpu: AgentId) -> Result<Range<Duration>> {
        let _ = gpu;
        Err(Error::not_implemented("time a packet"))
    }
}
