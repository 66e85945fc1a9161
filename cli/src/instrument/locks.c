// Stand-ins for the locks of C and C++, which glibc ships compiled. `hooks.c` includes this file.
//
// In a search each passes its call to `posix.rs` in doorbell-host.

struct once {
    void *caller, *word;
};

static void end_once(struct once *once) { posix(once->caller, END_ONCE, once->word, 0, NEVER); }

// glibc's states of a `pthread_once_t`.
enum { NOT_RUN, RUNNING, DONE };

// The routine may throw, and then another thread may try.
static int run_once(void *caller, pthread_once_t *word, void (*routine)(void)) {
    if (*word == DONE) return posix(caller, PASS_ONCE, word, 0, NEVER);
    posix(caller, BEGIN_ONCE, word, 0, NEVER);
    __attribute__((cleanup(end_once))) struct once once = {caller, word};
    return REAL(pthread_once)(word, routine);
}

// The first byte of the guard of a C++ static says that it is set up, and compiled code tests that.
// These cannot pass the call on, since a static libstdc++ has nothing behind them. So they keep their
// state in the guard's second word, and yield where they must wait.
STAND_IN int __cxa_guard_acquire(uint32_t *guard) {
    bool is_followed = FOLLOWED;
    if (is_followed) posix(CALLER, BEGIN_ONCE, guard, 0, NEVER);
    uint32_t found;
    while ((found = __sync_val_compare_and_swap(guard + 1, NOT_RUN, RUNNING)) == RUNNING) sched_yield();
    if (is_followed && found == DONE) posix(CALLER, END_ONCE, guard, 0, NEVER);
    return found == NOT_RUN;
}

static void end_guard(void *caller, uint32_t *guard, uint32_t state) {
    bool is_followed = FOLLOWED;
    if (state == DONE && is_followed) tell_atomic(caller, (struct atomic){guard, 1, 0, 1, STORE, __ATOMIC_RELEASE, 0});
    else if (state == DONE) __atomic_store_n((uint8_t *)guard, 1, ALL);
    __atomic_store_n(guard + 1, state, ALL);
    if (is_followed) posix(caller, END_ONCE, guard, 0, NEVER);
}

STAND_IN void __cxa_guard_release(uint32_t *guard) { end_guard(CALLER, guard, DONE); }
STAND_IN void __cxa_guard_abort(uint32_t *guard) { end_guard(CALLER, guard, NOT_RUN); }

// The C++ library counts an exception's owners where no hook sees it. Each call that may let one go orders
// as that count does, so that the destructor comes after all the handlers.
#define DROPS_EXCEPTION(name)                                       \
    void __real_##name(void *) __attribute__((weak));               \
    void __wrap_##name(void *owner) {                               \
        if (FOLLOWED) posix(CALLER, END_ONCE, &run, 0, NEVER);      \
        if (FOLLOWED) posix(CALLER, PASS_ONCE, &run, 0, NEVER);     \
        __real_##name(owner);                                       \
    }
DROPS_EXCEPTION(__cxa_end_catch)
DROPS_EXCEPTION(_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv)
DROPS_EXCEPTION(_ZNSt13__future_base12_Result_baseD2Ev)

#define LOCK_FUNCTION(name, parameters, arguments, in_search) \
    STAND_IN int name parameters { return watching ? in_search : REAL(name) arguments; }

// `result` is `by_errno`, or nothing for a function that returns its error.
#define ACTS(T, name, action, deadline, result) LOCK_FUNCTION(name, (T *it), (it), result(posix(CALLER, action, it, 0, deadline)))

// The forms that wait for good, for no time, until a time of day, and until a time of any clock.
#define WAITS(T, forever, try, timed, clocked, action, result)                                       \
    ACTS(T, forever, action, NEVER, result) ACTS(T, try, action, AT_ONCE, result)                    \
    LOCK_FUNCTION(timed, (T *it, const struct timespec *time), (it, time),                           \
                  result(posix(CALLER, action, it, 0, deadline_at(CLOCK_REALTIME, time))))           \
    LOCK_FUNCTION(clocked, (T *it, clockid_t clock, const struct timespec *time), (it, clock, time), \
                  result(posix(CALLER, action, it, 0, deadline_at(clock, time))))

WAITS(pthread_mutex_t, pthread_mutex_lock, pthread_mutex_trylock, pthread_mutex_timedlock,
      pthread_mutex_clocklock, LOCK_MUTEX, )
WAITS(pthread_rwlock_t, pthread_rwlock_rdlock, pthread_rwlock_tryrdlock, pthread_rwlock_timedrdlock,
      pthread_rwlock_clockrdlock, LOCK_TO_READ, )
WAITS(pthread_rwlock_t, pthread_rwlock_wrlock, pthread_rwlock_trywrlock, pthread_rwlock_timedwrlock,
      pthread_rwlock_clockwrlock, LOCK_TO_WRITE, )
WAITS(sem_t, sem_wait, sem_trywait, sem_timedwait, sem_clockwait, TAKE_UNIT, by_errno)

ACTS(pthread_mutex_t, pthread_mutex_unlock, UNLOCK_MUTEX, NEVER, )
ACTS(pthread_rwlock_t, pthread_rwlock_unlock, UNLOCK_SHARED, NEVER, )
ACTS(sem_t, sem_post, GIVE_UNIT, NEVER, by_errno)
ACTS(pthread_cond_t, pthread_cond_signal, NOTIFY_ONE, NEVER, )
ACTS(pthread_cond_t, pthread_cond_broadcast, NOTIFY_ALL, NEVER, )
ACTS(pthread_barrier_t, pthread_barrier_wait, MEET_AT_BARRIER, NEVER, )
ACTS(pthread_spinlock_t, pthread_spin_lock, LOCK_SPINNING, NEVER, )
ACTS(pthread_spinlock_t, pthread_spin_trylock, LOCK_SPINNING, AT_ONCE, )
ACTS(pthread_spinlock_t, pthread_spin_unlock, UNLOCK_SPINNING, NEVER, )

static clockid_t clock_of(pthread_cond_t *condition) {
    clockid_t clock;
    TELL(NULL, clock = search->clock_of(condition));
    return clock;
}

typedef const struct timespec *deadline;
#define WAIT_UNTIL(time) posix(CALLER, WAIT_ON_CONDITION, it, (uintptr_t)mutex, time)

LOCK_FUNCTION(pthread_cond_wait, (pthread_cond_t *it, pthread_mutex_t *mutex), (it, mutex), WAIT_UNTIL(NEVER))
LOCK_FUNCTION(pthread_cond_timedwait, (pthread_cond_t *it, pthread_mutex_t *mutex, deadline time), (it, mutex, time),
              WAIT_UNTIL(deadline_at(clock_of(it), time)))
LOCK_FUNCTION(pthread_cond_clockwait, (pthread_cond_t *it, pthread_mutex_t *mutex, clockid_t clock, deadline time),
              (it, mutex, clock, time), WAIT_UNTIL(deadline_at(clock, time)))
LOCK_FUNCTION(pthread_once, (pthread_once_t *it, void (*routine)(void)), (it, routine), run_once(CALLER, it, routine))
