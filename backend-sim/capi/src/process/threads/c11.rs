//! C11's `<threads.h>`. glibc builds it on pthreads with the same objects, but by calls that pass this library by.

use std::ffi::c_int;

use super::functions::Function;

// The values of `thrd_success` and its kin.
const SUCCESS: usize = 0;
const BUSY: usize = 1;
const ERROR: usize = 2;
const NO_MEMORY: usize = 3;
const TIMED_OUT: usize = 4;

/// Makes the call by way of its counterpart, which `posix` calls with four arguments.
///
/// # Safety
/// The arguments must be those of `function`.
pub(super) unsafe fn call(
    function: Function,
    [a, b, c]: [usize; 3],
    posix: impl Fn(Function, [usize; 4]) -> usize,
) -> usize {
    use Function::*;
    let same = |function| posix(function, [a, b, c, 0]);
    let status = match function {
        mtx_lock => same(pthread_mutex_lock),
        mtx_trylock => same(pthread_mutex_trylock),
        mtx_timedlock => same(pthread_mutex_timedlock),
        mtx_unlock => same(pthread_mutex_unlock),
        cnd_signal => same(pthread_cond_signal),
        cnd_broadcast => same(pthread_cond_broadcast),
        cnd_wait => same(pthread_cond_wait),
        cnd_timedwait => same(pthread_cond_timedwait),
        cnd_destroy => same(pthread_cond_destroy),
        call_once => same(pthread_once),
        thrd_yield => same(sched_yield),
        thrd_exit => same(pthread_exit),
        thrd_create => posix(pthread_create, [a, 0, b, c]),
        thrd_join => {
            // The thread's function returned an `int`, which is the low half of this.
            let mut result = 0_usize;
            let status = posix(pthread_join, [a, &raw mut result as usize, 0, 0]);
            // SAFETY: the caller gives null or a place for an `int`.
            unsafe { (b as *mut c_int).as_mut() }.into_iter().for_each(|it| *it = result as c_int);
            status
        }
        thrd_sleep => {
            return match posix(clock_nanosleep, [libc::CLOCK_REALTIME as usize, 0, a, b]) as c_int {
                0 => 0,
                libc::EINTR => -1_isize as usize,
                _ => -2_isize as usize,
            };
        }
        _ => unreachable!("only C11's functions have that role"),
    };
    match status as c_int {
        0 => SUCCESS,
        libc::EBUSY => BUSY,
        libc::ENOMEM => NO_MEMORY,
        libc::ETIMEDOUT => TIMED_OUT,
        _ => ERROR,
    }
}
