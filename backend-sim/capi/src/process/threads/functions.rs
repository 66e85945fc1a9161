//! The functions of libc's for threads and time that this library stands in for.

use std::ffi::CStr;

use crate::base::hidden::Hidden;

/// Has `$each!` declare those functions, each with what it does to its first argument.
#[macro_export]
macro_rules! for_each_thread_function {
    ($each:ident) => {
        $each! {
            Acquire: pthread_mutex_lock pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock
                pthread_spin_lock pthread_spin_trylock sem_wait sem_trywait sem_timedwait sem_clockwait
                pthread_rwlock_rdlock pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock
                pthread_rwlock_wrlock pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock
                pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np;
            Release: pthread_mutex_unlock pthread_spin_unlock pthread_rwlock_unlock sem_post;
            Notify: pthread_cond_signal pthread_cond_broadcast;
            Await: pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait;
            Barrier: pthread_barrier_wait;
            Once: pthread_once;
            Create: pthread_create;
            Exit: pthread_exit;
            SystemCall: syscall;
            Unordered: pthread_cancel pthread_cond_destroy sched_yield sleep usleep nanosleep clock_nanosleep
                clock_gettime gettimeofday time timespec_get;
            Poll: poll ppoll select pselect epoll_wait epoll_pwait;
            C11: mtx_lock mtx_trylock mtx_timedlock mtx_unlock cnd_signal cnd_broadcast cnd_wait cnd_timedwait
                cnd_destroy call_once thrd_create thrd_join thrd_exit thrd_sleep thrd_yield;
        }
    };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// If it succeeds.
    Acquire,
    Release,
    Notify,
    /// It also gives up the mutex in its second argument, and takes that again.
    Await,
    Barrier,
    Once,
    Create,
    Exit,
    SystemCall,
    /// It hands nothing over, and matters only to the scheduler.
    Unordered,
    /// The same, and its structures may be in watched pages.
    Poll,
    /// It is another of these under a name of C11's.
    C11,
}

macro_rules! describe {
    ($($role:ident: $($name:ident)*;)*) => {
        /// One of those functions.
        #[allow(non_camel_case_types, missing_docs, reason = "these are libc's names")]
        #[derive(Clone, Copy)]
        pub enum Function { $($($name,)*)* }

        pub(super) static FUNCTIONS: [(Role, Hidden, Function); [$($(Function::$name,)*)*].len()] = [$($((
            Role::$role,
            Hidden::new(match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }),
            Function::$name,
        ),)*)*];
    };
}
for_each_thread_function!(describe);
