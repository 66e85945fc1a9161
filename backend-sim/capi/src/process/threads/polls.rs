//! `poll`, `select` and `epoll_wait` under the scheduler, whose time-outs must pass in virtual time.
//!
//! The scheduler waits until one of the files is ready, and libc's function is then called with no time
//! to wait. A call with no time-out, or with a mask of signals, may be waiting for a signal, so it is left to libc.

use std::ffi::c_int;
use std::time::Duration;

use libc::{POLLIN, POLLOUT, POLLPRI, pollfd, timespec, timeval};

use super::functions::Function;

/// What a call waits for and for how long, and which of its arguments says that.
pub(super) struct Poll {
    pub(super) files: Vec<pollfd>,
    pub(super) span: Duration,
    time_out: usize,
}

impl Poll {
    /// # Safety
    /// The arguments must be those of `function`.
    pub(super) unsafe fn of(function: Function, arguments: [usize; 7]) -> Option<Self> {
        use Function::*;
        let [a, b, c, d, e, f, _] = arguments;
        let milliseconds = |it: usize| u64::try_from(it as c_int).ok().map(Duration::from_millis);
        let entry = |fd, events| pollfd { fd, events, revents: 0 };
        // SAFETY: here and below, the caller's promise.
        let listed = || unsafe { (0..b).map(|it| (a as *const pollfd).add(it).read()).collect() };
        let selected = || {
            let sets = [(b, POLLIN), (c, POLLOUT), (d, POLLPRI)].into_iter().filter(|it| it.0 != 0);
            // SAFETY: as above.
            let has = |set, fd: c_int| unsafe { *(set as *const u8).add(fd as usize / 8) } >> (fd % 8) & 1 == 1;
            let of_set = |(set, events)| {
                (0..a as c_int).filter(move |&it| has(set, it)).map(move |it| entry(it, events))
            };
            sets.flat_map(of_set).collect()
        };
        // SAFETY: as above.
        let (span, time_out, files) = unsafe {
            match function {
                poll => (milliseconds(c)?, 2, listed()),
                ppoll if d == 0 => (span(c)?, 2, listed()),
                epoll_wait => (milliseconds(d)?, 3, vec![entry(a as c_int, POLLIN)]),
                epoll_pwait if e == 0 => (milliseconds(d)?, 3, vec![entry(a as c_int, POLLIN)]),
                pselect if f == 0 => (span(e)?, 4, selected()),
                select => {
                    let timeval { tv_sec, tv_usec } = *(e as *const timeval).as_ref()?;
                    let span = Duration::from_secs(tv_sec.try_into().ok()?);
                    (
                        span.saturating_add(Duration::from_micros(tv_usec.try_into().ok()?)),
                        4,
                        selected(),
                    )
                }
                _ => return None,
            }
        };
        Some(Self { files, span, time_out })
    }

    /// Makes the `call` at once, when so much of its time is `left`.
    ///
    /// # Safety
    /// As for [`Poll::of`].
    pub(super) unsafe fn finish(
        self,
        function: Function,
        mut arguments: [usize; 7],
        left: Duration,
        call: impl Fn([usize; 7]) -> usize,
    ) -> usize {
        // It serves as a `timeval` too.
        let mut zero = timespec { tv_sec: 0, tv_nsec: 0 };
        let is_pointer = matches!(function, Function::ppoll | Function::select | Function::pselect);
        let given = std::mem::replace(
            &mut arguments[self.time_out],
            if is_pointer { &raw mut zero as usize } else { 0 },
        );
        if let Function::select = function {
            // SAFETY: the caller's promise. Linux leaves the time that is left there.
            unsafe {
                *(given as *mut timeval) =
                    timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() }
            };
        }
        call(arguments)
    }
}

/// `None` for a null or invalid time, whose call is left to libc.
///
/// # Safety
/// `time` must be null or a `timespec`.
pub(super) unsafe fn span(time: usize) -> Option<Duration> {
    // SAFETY: the caller's promise.
    let time = unsafe { (time as *const timespec).as_ref() }?;
    let nanoseconds = u32::try_from(time.tv_nsec).ok().filter(|&it| it < 1_000_000_000)?;
    Some(u64::try_from(time.tv_sec).map_or(Duration::ZERO, |it| Duration::new(it, nanoseconds)))
}
