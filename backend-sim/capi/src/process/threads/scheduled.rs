//! Makes the program's calls of libc's thread and time functions under the [scheduler](crate::process::schedule).

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use doorbell_host::process::{self, AT_ONCE, Action, Entrance, Limit, NEVER, Stack};
use doorbell_sim::internal::Sharing;
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, EBUSY, ETIMEDOUT, clockid_t, timespec};

use super::functions::Function;
use super::polls::{Poll, span};
use crate::base::host_memory::sharing;
use crate::process::schedule::with_stack;

/// libc's function, with the first four arguments that it is to get.
type Real<'a> = &'a dyn Fn(usize, usize, usize, usize) -> usize;

/// glibc's value of a `pthread_once_t` whose function has returned.
const ONCE_IS_DONE: u32 = 2;
const TIME_UTC: c_int = 1;

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

unsafe fn limit_at(clock: clockid_t, time: usize) -> Option<Limit> {
    // SAFETY: the caller gives null or a `timespec`.
    if time == 0 { Some(NEVER) } else { process::limit_at(clock, unsafe { span(time) }?) }
}

/// The result of a function that gives its error in `errno`.
fn by_errno(status: c_int) -> usize {
    if status == 0 {
        return 0;
    }
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = status };
    usize::MAX
}

/// Makes the call, or gives `None` if it is left to libc.
///
/// # Safety
/// The arguments must be those of `function`, and the caller must be [in the program](process::is_in_program).
pub(super) unsafe fn call(
    function: Function,
    arguments: [usize; 7],
    caller: u64,
    in_libc: &dyn Fn([usize; 7]) -> usize,
) -> Option<usize> {
    use Action::*;
    use Function::*;
    let [a, b, c, d, e, f, g] = arguments;
    let real = &|a, b, c, d| in_libc([a, b, c, d, e, f, g]);
    // SAFETY: here and below, the caller's promise.
    unsafe {
        let perform = |action, operand, limit| {
            keeping_errno(|| {
                with_stack(caller, |stack| process::perform(action, a, operand, limit, stack))
            })
        };
        let act = |action, limit| perform(action, 0, limit) as usize;
        let cancellable = |wait: &dyn Fn() -> c_int| {
            self::pthread_testcancel();
            let status = wait();
            self::pthread_testcancel();
            status
        };
        let take_unit = |limit| by_errno(cancellable(&|| perform(TakeUnit, 0, limit)));
        let wait = |limit| cancellable(&|| perform(WaitOnCondition, b, limit)) as usize;
        let join = |limit| {
            let has_ended =
                keeping_errno(|| with_stack(caller, |stack| process::join(a as _, limit, stack)))?;
            let refusal = if limit == AT_ONCE { EBUSY } else { ETIMEDOUT };
            Some(if has_ended { reap(a, b) } else { refusal as usize })
        };
        let doze = |span| {
            cancellable(&|| {
                keeping_errno(|| with_stack(caller, |stack| (process::sleep(span, stack), 0).1))
            }) as usize
        };
        let read_clock = |clock, place: usize| {
            let now = process::time_of(clock)?;
            *(place as *mut timespec) =
                timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() };
            Some(())
        };
        let (of_day, of_clock) = (|| limit_at(CLOCK_REALTIME, b), || limit_at(b as _, c));
        Some(match function {
            pthread_mutex_lock => act(LockMutex, NEVER),
            pthread_mutex_trylock => act(LockMutex, AT_ONCE),
            pthread_mutex_timedlock => act(LockMutex, of_day()?),
            pthread_mutex_clocklock => act(LockMutex, of_clock()?),
            pthread_rwlock_rdlock => act(LockToRead, NEVER),
            pthread_rwlock_tryrdlock => act(LockToRead, AT_ONCE),
            pthread_rwlock_timedrdlock => act(LockToRead, of_day()?),
            pthread_rwlock_clockrdlock => act(LockToRead, of_clock()?),
            pthread_rwlock_wrlock => act(LockToWrite, NEVER),
            pthread_rwlock_trywrlock => act(LockToWrite, AT_ONCE),
            pthread_rwlock_timedwrlock => act(LockToWrite, of_day()?),
            pthread_rwlock_clockwrlock => act(LockToWrite, of_clock()?),
            pthread_spin_lock => act(LockSpinning, NEVER),
            pthread_spin_trylock => act(LockSpinning, AT_ONCE),
            pthread_mutex_unlock => unlock(UnlockMutex, a),
            pthread_rwlock_unlock => unlock(UnlockShared, a),
            pthread_spin_unlock => unlock(UnlockSpinning, a),
            sem_wait => take_unit(NEVER),
            sem_trywait => by_errno(perform(TakeUnit, 0, AT_ONCE)),
            sem_timedwait => take_unit(of_day()?),
            sem_clockwait => take_unit(of_clock()?),
            sem_post => by_errno(perform(GiveUnit, 0, NEVER)),
            pthread_cond_signal => act(NotifyOne, NEVER),
            pthread_cond_broadcast => act(NotifyAll, NEVER),
            pthread_cond_destroy => {
                act(AwaitNoWaiters, NEVER);
                in_libc(arguments)
            }
            pthread_cond_wait => wait(NEVER),
            pthread_cond_timedwait => wait(limit_at(process::clock_of(a), c)?),
            pthread_cond_clockwait => wait(limit_at(c as _, d)?),
            pthread_barrier_wait if !process::is_shared_barrier(a) => act(MeetAtBarrier, NEVER),
            pthread_once if AtomicU32::from_ptr(a as _).load(SeqCst) == ONCE_IS_DONE => {
                unlock(PassOnce, a)
            }
            pthread_once => {
                act(BeginOnce, NEVER);
                let _end = Once(a);
                real(a, b, 0, 0)
            }
            pthread_create => keeping_errno(|| create([a, b, c, d], caller, real)),
            pthread_join => join(NEVER)?,
            pthread_tryjoin_np => join(AT_ONCE)?,
            pthread_timedjoin_np => join(limit_at(CLOCK_REALTIME, c)?)?,
            pthread_clockjoin_np => join(limit_at(c as _, d)?)?,
            pthread_cancel => {
                let status = real(a, 0, 0, 0);
                process::interrupt(a as _);
                status
            }
            syscall if a as i64 == libc::SYS_futex => futex(arguments, caller, real)?,
            sched_yield => {
                keeping_errno(|| with_stack(caller, |stack| (process::yield_now(stack), 0).1))
            }
            sleep => doze(Duration::from_secs((a as u32).into())),
            usleep => doze(Duration::from_micros((a as u32).into())),
            nanosleep => doze(span(a)?),
            clock_nanosleep if b as c_int & libc::TIMER_ABSTIME == 0 => doze(span(c)?),
            clock_nanosleep => doze(span(c)?.saturating_sub(process::time_of(a as _)?)),
            clock_gettime if b != 0 => read_clock(a as _, b).map(|()| 0)?,
            timespec_get if b as c_int == TIME_UTC => read_clock(CLOCK_REALTIME, a).map(|()| b)?,
            gettimeofday if a != 0 => {
                let (status, now) = (real(a, b, 0, 0), process::time_of(CLOCK_REALTIME)?);
                *(a as *mut libc::timeval) = libc::timeval {
                    tv_sec: now.as_secs() as _,
                    tv_usec: now.subsec_micros().into(),
                };
                status
            }
            time => {
                let now = process::time_of(CLOCK_REALTIME)?.as_secs();
                (a as *mut u64).as_mut().into_iter().for_each(|it| *it = now);
                now as usize
            }
            _ => {
                let wanted = Poll::of(function, arguments)?;
                let left = keeping_errno(|| {
                    with_stack(caller, |stack| {
                        process::wait_for_files(&wanted.files, wanted.span, stack)
                    })
                });
                wanted.finish(function, arguments, left, in_libc)
            }
        })
    }
}

fn keeping_errno<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own.
    unsafe {
        let (before, result) = (*libc::__errno_location(), action());
        *libc::__errno_location() = before;
        result
    }
}

/// Makes a call that never switches threads, and whose line the story does not tell.
unsafe fn unlock(action: Action, address: usize) -> usize {
    // SAFETY: the caller gives the object that the action needs.
    keeping_errno(|| unsafe { process::perform(action, address, 0, NEVER, &|_| {}) }) as usize
}

/// Ends a `pthread_once` as it is dropped, since the program's function may throw.
struct Once(usize);

impl Drop for Once {
    fn drop(&mut self) {
        // The function may have forked.
        if process::is_in_program() {
            // SAFETY: only the address is used.
            unsafe { unlock(Action::EndOnce, self.0) };
        }
    }
}

/// Joins a thread that the scheduler has seen end, and that is only left to exit.
unsafe fn reap(thread: usize, result: usize) -> usize {
    let _hidden = doorbell_host::Hidden::now();
    // SAFETY: these are the arguments of the program's join.
    unsafe { libc::pthread_join(thread as _, result as _) as usize }
}

unsafe fn create(
    [id, attributes, routine, argument]: [usize; 4],
    caller: u64,
    real: Real<'_>,
) -> usize {
    type Start = (Entrance, usize, usize);
    /// Nothing is left to drop when the routine runs, since `pthread_exit` unwinds through here.
    extern "C-unwind" fn run(start: *mut Start) -> *mut c_void {
        // SAFETY: it is the start that was leaked below, which holds the program's function and its argument.
        unsafe {
            let (entrance, routine, argument) = start.read();
            entrance.enter();
            drop(Box::from_raw(start.cast::<std::mem::MaybeUninit<Start>>()));
            transmute::<usize, extern "C-unwind" fn(usize) -> *mut c_void>(routine)(argument)
        }
    }
    let start = |entrance| {
        let start = Box::into_raw(Box::<Start>::new((entrance, routine, argument)));
        match real(id, attributes, run as *const () as usize, start as usize) as c_int {
            // SAFETY: libc has stored the new thread's id there.
            0 => Ok(unsafe { *(id as *const libc::pthread_t) }),
            error => Err(error),
        }
    };
    with_stack(caller, |stack| process::start_thread(stack, start)) as usize
}

unsafe fn futex(
    [number, word, flags, value, time, _, bits]: [usize; 7],
    caller: u64,
    real: Real<'_>,
) -> Option<usize> {
    let (flags, is_for_all) = (flags as c_int, bits as u32 == u32::MAX);
    let perform = |action, operand, limit| {
        // SAFETY: these are the arguments of the program's call.
        let act =
            |stack: Stack<'_>| unsafe { process::perform(action, word, operand, limit, stack) };
        keeping_errno(|| with_stack(caller, act))
    };
    let clock =
        if flags & libc::FUTEX_CLOCK_REALTIME == 0 { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
    // SAFETY: a wait's time is null or a `timespec`.
    let limit = unsafe {
        match flags & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT if time == 0 => NEVER,
            libc::FUTEX_WAIT => {
                process::limit_at(clock, process::time_of(clock)?.saturating_add(span(time)?))?
            }
            libc::FUTEX_WAIT_BITSET => limit_at(clock, time)?,
            command => {
                // A waiter may be woken for no reason, so any other kind of wake can wake them all.
                let is_plain =
                    command == libc::FUTEX_WAKE || command == libc::FUTEX_WAKE_BITSET && is_for_all;
                let woken = perform(
                    Action::WakeFutex,
                    if is_plain { value as u32 as usize } else { usize::MAX },
                    NEVER,
                );
                let others = real(number, word, flags as usize, value);
                return Some(if others == usize::MAX { others } else { others + woken as usize });
            }
        }
    };
    // Many callers leave the private flag out, `std::future` among them.
    let is_shared = flags & libc::FUTEX_PRIVATE_FLAG == 0
        && sharing(word as u64..word as u64 + 4) == Some(Sharing::Shared);
    Some(by_errno(perform(
        if is_shared { Action::WaitOnSharedFutex } else { Action::WaitOnFutex },
        value,
        limit,
    )))
}
