// Stand-ins for the locks of C and C++, which glibc ships compiled. `hooks.c` includes this file.
//
// In a search each lock is made of that file's atomics and futex, in the object's own bytes, and
// starts from the value that glibc gives it.

#define ON(word, operation, operand, expected, order) \
    tell_atomic(caller, (struct atomic){word, operand, expected, 4, operation, order, __ATOMIC_RELAXED})
#define GET(word, order) ON(word, LOAD, 0, 0, order)
// A read-modify-write, so that a failed attempt is never stale.
#define TAKE_BIT(word) (ON(word, OR, 1, 0, __ATOMIC_ACQUIRE) & 1)

// A deadline for a call that does not wait.
#define AT_ONCE INT64_MIN

// Waits until `word` may differ from `seen`. False at the deadline.
static bool wait_while(void *caller, void *word, uint32_t seen, int64_t deadline) {
    return deadline != AT_ONCE && futex_wait(caller, word, seen, deadline) != TIMED_OUT;
}

static int lock_mutex(void *caller, pthread_mutex_t *mutex, int64_t deadline) {
    __typeof__(mutex->__data) *data = &mutex->__data;
    int me = gettid(), kind = data->__kind & 3;
    if (data->__owner == me && kind == PTHREAD_MUTEX_RECURSIVE) return data->__count++, 0;
    if (data->__owner == me && kind == PTHREAD_MUTEX_ERRORCHECK && deadline != AT_ONCE) return EDEADLK;
    while (TAKE_BIT(&data->__lock)) {
        data->__nusers++;
        bool is_in_time = wait_while(caller, &data->__lock, 1, deadline);
        data->__nusers--;
        if (!is_in_time) return deadline == AT_ONCE ? EBUSY : ETIMEDOUT;
    }
    data->__owner = me, data->__count = 1;
    return 0;
}

static int unlock_mutex(void *caller, pthread_mutex_t *mutex) {
    __typeof__(mutex->__data) *data = &mutex->__data;
    int kind = data->__kind & 3;
    if (data->__owner != gettid() && (kind == PTHREAD_MUTEX_RECURSIVE || kind == PTHREAD_MUTEX_ERRORCHECK)) return EPERM;
    if (kind == PTHREAD_MUTEX_RECURSIVE && --data->__count) return 0;
    data->__owner = 0;
    ON(&data->__lock, EXCHANGE, 0, 0, __ATOMIC_RELEASE);
    // No other thread has run since the exchange.
    if (data->__nusers) futex_wake(caller, &data->__lock, INT_MAX);
    return 0;
}

// The word counts notifications. glibc keeps the clock in `__wrefs`.
static int wait_on(void *caller, pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline) {
    uint32_t seen = ON(condition, ADD, 0, 0, __ATOMIC_RELAXED);
    unlock_mutex(caller, mutex);
    bool is_in_time = wait_while(caller, condition, seen, deadline);
    lock_mutex(caller, mutex, NEVER);
    return is_in_time ? 0 : ETIMEDOUT;
}

static int notify(void *caller, pthread_cond_t *condition, int most) {
    ON(condition, ADD, 1, 0, __ATOMIC_RELAXED);
    return futex_wake(caller, condition, most), 0;
}

// One word counts the readers, or is `WRITER`. Only writers release into the next, so that readers
// are not ordered with each other.
enum { WRITER = 1 << 30 };

static int lock_shared(void *caller, pthread_rwlock_t *lock, bool writes, int64_t deadline) {
    uint32_t *words = (uint32_t *)lock, seen = 0, found;
    for (;;) {
        int order = writes ? __ATOMIC_ACQUIRE : __ATOMIC_RELAXED;
        found = ON(words, COMPARE_EXCHANGE, writes ? WRITER : seen + 1, seen, order);
        if (found == seen) return ON(words + 1, ADD, 0, 0, __ATOMIC_ACQUIRE), 0;
        seen = writes || found == WRITER ? 0 : found;
        // A failed compare-and-swap may be stale, and the futex tells.
        if (!seen && found && futex_wait(caller, words, found, deadline == AT_ONCE ? 0 : deadline) == TIMED_OUT)
            return deadline == AT_ONCE ? EBUSY : ETIMEDOUT;
    }
}

static int unlock_shared(void *caller, pthread_rwlock_t *lock) {
    uint32_t *words = (uint32_t *)lock, held = *words == WRITER ? WRITER : 1;
    if (held == WRITER) ON(words + 1, ADD, 1, 0, __ATOMIC_RELEASE);
    if (ON(words, SUB, held, 0, __ATOMIC_RELEASE) == held) futex_wake(caller, words, INT_MAX);
    return 0;
}

// glibc keeps the value in the first word too.
static int take_unit(void *caller, sem_t *semaphore, int64_t deadline) {
    for (;;) {
        uint32_t seen = ON(semaphore, ADD, 0, 0, __ATOMIC_RELAXED);
        if (seen && ON(semaphore, COMPARE_EXCHANGE, seen - 1, seen, __ATOMIC_ACQUIRE) == seen) return 0;
        if (!seen && !wait_while(caller, semaphore, 0, deadline)) return errno = deadline == AT_ONCE ? EAGAIN : ETIMEDOUT, -1;
    }
}

static int give_unit(void *caller, sem_t *semaphore) {
    ON(semaphore, ADD, 1, 0, __ATOMIC_RELEASE);
    return futex_wake(caller, semaphore, INT_MAX), 0;
}

// glibc's words are the arrivals, the round and the number of threads.
static int meet(void *caller, pthread_barrier_t *barrier) {
    uint32_t *words = (uint32_t *)barrier, round = ON(words + 1, ADD, 0, 0, __ATOMIC_RELAXED);
    if ((ON(words, ADD, 1, 0, __ATOMIC_ACQ_REL) + 1) % words[2] == 0) {
        ON(words + 1, ADD, 1, 0, __ATOMIC_RELEASE);
        return futex_wake(caller, words + 1, INT_MAX), PTHREAD_BARRIER_SERIAL_THREAD;
    }
    while (GET(words + 1, __ATOMIC_ACQUIRE) == round) wait_while(caller, words + 1, round, NEVER);
    return 0;
}

// glibc's value of a spin lock that is free.
#ifdef __x86_64__
enum { UNLOCKED = 1 };
#else
enum { UNLOCKED = 0 };
#endif

static int lock_spinning(void *caller, pthread_spinlock_t *lock, int64_t deadline) {
    while (ON(lock, EXCHANGE, !UNLOCKED, 0, __ATOMIC_ACQUIRE) != UNLOCKED)
        if (deadline == AT_ONCE) return EBUSY;
    return 0;
}

// glibc's states of a `pthread_once_t`. The initialiser may throw, and then another may try.
enum { NOT_RUN, RUNNING, DONE };

static bool begin_once(void *caller, void *word) {
    while (GET(word, __ATOMIC_ACQUIRE) != DONE) {
        uint32_t found = ON(word, COMPARE_EXCHANGE, RUNNING, NOT_RUN, __ATOMIC_ACQUIRE);
        if (found == NOT_RUN) return true;
        if (found == RUNNING) wait_while(caller, word, RUNNING, NEVER);
    }
    return false;
}

struct once {
    void *caller, *word;
    uint32_t state;
};

static void end_once(struct once *once) {
    void *caller = once->caller;
    ON(once->word, EXCHANGE, once->state, 0, __ATOMIC_RELEASE);
    futex_wake(caller, once->word, INT_MAX);
}

static int run_once(void *caller, pthread_once_t *word, void (*routine)(void)) {
    if (begin_once(caller, word)) {
        __attribute__((cleanup(end_once))) struct once once = {caller, word, NOT_RUN};
        routine();
        once.state = DONE;
    }
    return 0;
}

// The first byte of the guard of a C++ static says that it is set up, and compiled code tests that.
int __cxa_guard_acquire(uint32_t *guard);
void __cxa_guard_release(uint32_t *guard);
void __cxa_guard_abort(uint32_t *guard);

static void end_guard(void *caller, uint32_t *guard, uint32_t state) {
    if (state == DONE) tell_atomic(caller, (struct atomic){guard, 1, 0, 1, STORE, __ATOMIC_RELEASE, 0});
    end_once(&(struct once){caller, guard + 1, state});
}

// Outside a search these cannot pass the call on, since a static libstdc++ has nothing behind them.
// So they use the same word, and yield where they must wait.
STAND_IN int __cxa_guard_acquire(uint32_t *guard) {
    if (watching) return begin_once(CALLER, guard + 1);
    uint32_t found;
    while ((found = __sync_val_compare_and_swap(guard + 1, NOT_RUN, RUNNING)) == RUNNING) sched_yield();
    return found == NOT_RUN;
}

STAND_IN void __cxa_guard_release(uint32_t *guard) {
    if (watching) return end_guard(CALLER, guard, DONE);
    __atomic_store_n((uint8_t *)guard, 1, ALL), __atomic_store_n(guard + 1, DONE, ALL);
}

STAND_IN void __cxa_guard_abort(uint32_t *guard) {
    watching ? end_guard(CALLER, guard, NOT_RUN) : __atomic_store_n(guard + 1, NOT_RUN, ALL);
}

#define LOCK_FUNCTION(name, parameters, arguments, in_search) \
    STAND_IN int name parameters {                            \
        void *caller = CALLER;                                \
        return watching ? in_search : REAL(name) arguments;   \
    }

// The forms that wait for good, for no time, until a time of day, and until a time of any clock.
#define WAITS(T, forever, try, timed, clocked, function, ...)                                          \
    LOCK_FUNCTION(forever, (T *it), (it), function(caller, it, ##__VA_ARGS__, NEVER))                  \
    LOCK_FUNCTION(try, (T *it), (it), function(caller, it, ##__VA_ARGS__, AT_ONCE))                    \
    LOCK_FUNCTION(timed, (T *it, const struct timespec *time), (it, time),                             \
                  function(caller, it, ##__VA_ARGS__, deadline_at(CLOCK_REALTIME, time)))              \
    LOCK_FUNCTION(clocked, (T *it, clockid_t clock, const struct timespec *time), (it, clock, time),   \
                  function(caller, it, ##__VA_ARGS__, deadline_at(clock, time)))

WAITS(pthread_mutex_t, pthread_mutex_lock, pthread_mutex_trylock, pthread_mutex_timedlock,
      pthread_mutex_clocklock, lock_mutex)
WAITS(pthread_rwlock_t, pthread_rwlock_rdlock, pthread_rwlock_tryrdlock, pthread_rwlock_timedrdlock,
      pthread_rwlock_clockrdlock, lock_shared, false)
WAITS(pthread_rwlock_t, pthread_rwlock_wrlock, pthread_rwlock_trywrlock, pthread_rwlock_timedwrlock,
      pthread_rwlock_clockwrlock, lock_shared, true)
WAITS(sem_t, sem_wait, sem_trywait, sem_timedwait, sem_clockwait, take_unit)

typedef const struct timespec *deadline;
#define CLOCK_OF(condition) ((condition)->__data.__wrefs & 2 ? CLOCK_MONOTONIC : CLOCK_REALTIME)

LOCK_FUNCTION(pthread_mutex_unlock, (pthread_mutex_t *it), (it), unlock_mutex(caller, it))
LOCK_FUNCTION(pthread_rwlock_unlock, (pthread_rwlock_t *it), (it), unlock_shared(caller, it))
LOCK_FUNCTION(sem_post, (sem_t *it), (it), give_unit(caller, it))
LOCK_FUNCTION(pthread_cond_signal, (pthread_cond_t *it), (it), notify(caller, it, 1))
LOCK_FUNCTION(pthread_cond_broadcast, (pthread_cond_t *it), (it), notify(caller, it, INT_MAX))
LOCK_FUNCTION(pthread_cond_wait, (pthread_cond_t *it, pthread_mutex_t *mutex), (it, mutex), wait_on(caller, it, mutex, NEVER))
LOCK_FUNCTION(pthread_cond_timedwait, (pthread_cond_t *it, pthread_mutex_t *mutex, deadline time), (it, mutex, time),
              wait_on(caller, it, mutex, deadline_at(CLOCK_OF(it), time)))
LOCK_FUNCTION(pthread_cond_clockwait, (pthread_cond_t *it, pthread_mutex_t *mutex, clockid_t clock, deadline time),
              (it, mutex, clock, time), wait_on(caller, it, mutex, deadline_at(clock, time)))
LOCK_FUNCTION(pthread_barrier_wait, (pthread_barrier_t *it), (it), meet(caller, it))
// glibc's would wait for arrivals that it has not counted.
LOCK_FUNCTION(pthread_barrier_destroy, (pthread_barrier_t *it), (it), ((void)caller, 0))
LOCK_FUNCTION(pthread_spin_lock, (pthread_spinlock_t *it), (it), lock_spinning(caller, it, NEVER))
LOCK_FUNCTION(pthread_spin_trylock, (pthread_spinlock_t *it), (it), lock_spinning(caller, it, AT_ONCE))
LOCK_FUNCTION(pthread_spin_unlock, (pthread_spinlock_t *it), (it), (ON(it, STORE, UNLOCKED, 0, __ATOMIC_RELEASE), 0))
LOCK_FUNCTION(pthread_once, (pthread_once_t *it, void (*routine)(void)), (it, routine), run_once(caller, it, routine))
