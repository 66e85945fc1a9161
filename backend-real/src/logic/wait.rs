//! Waits that end on a failure, which raises no interrupt for the waiter.

use std::time::Duration;

use doorbell::{Deadline, Error, ErrorKind, Result, thread};

/// Polls until `read_index`, which fails once the queue has stopped, reaches `wanted`.
#[cold]
#[track_caller]
pub(crate) fn for_read_index(
    wanted: u64,
    deadline: Deadline,
    read_index: impl Fn() -> Result<u64>,
) -> Result<()> {
    // Eagerly at first, then less and less.
    let mut polls = 0_u64;
    loop {
        let read = match read_index() {
            Ok(read) if read >= wanted => return Ok(()),
            Ok(read) => read,
            Err(error) => return Err(error.here()),
        };
        let remaining = deadline.remaining().unwrap_or(Duration::MAX);
        if remaining.is_zero() {
            let span = deadline.span().unwrap_or_default();
            let message =
                format!("the queue is still full after {span:?}, with packet {read} the oldest");
            return Err(Error::new(ErrorKind::TimedOut, "wait for space in a queue", message));
        }
        polls += 1;
        match polls {
            ..64 => std::hint::spin_loop(),
            64..128 => thread::yield_now(),
            _ => thread::sleep(remaining.min(Duration::from_micros((polls - 127).min(100) * 10))),
        }
    }
}

/// Waits until a signal's value is `wanted`, or `fault` tells that it never will be.
///
/// `sleep` blocks for at most the span that it is given, and returns the value. HSA lets it return
/// early. With a `period`, it is woken that often to look for a fault.
#[track_caller]
pub(crate) fn for_value(
    wanted: impl Fn(i64) -> bool,
    deadline: Deadline,
    period: Option<Duration>,
    sleep: impl Fn(Option<Duration>) -> i64,
    fault: impl Fn() -> Option<Error>,
) -> Result<i64> {
    loop {
        let value = sleep(deadline.remaining().into_iter().chain(period).min());
        if wanted(value) {
            return Ok(value);
        }
        if let Some(fault) = fault() {
            return Err(fault.here());
        }
        if deadline.remaining() == Some(Duration::ZERO) {
            let span = deadline.span().unwrap_or_default();
            let message = format!("its value is still {value} after {span:?}");
            return Err(Error::new(ErrorKind::TimedOut, "wait for a signal", message));
        }
    }
}
