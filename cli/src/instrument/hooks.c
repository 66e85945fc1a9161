// What `doorbell instrument` links into a program, in place of ThreadSanitizer's runtime.
//
// The compiler calls a function of this file for each atomic and each access to memory, and the
// file also stands in for libc's threads, time and heap. Each function does what was asked, unless
// a search is watching the calling thread. Then it hands the request to the search's `struct hooks`,
// which is `Hooks` in doorbell-host. It is C so that it needs no runtime, and is never instrumented.
//
// Under `doorbell run --seed` the whole process is one execution. The drop-in library then stands in for
// libc, so only the compiler's calls and `free` go to the hooks, which the library supplies.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { FRAMES = 256 };
enum access { READ, WRITE, FREE, UNMAP };
enum operation { LOAD, STORE, EXCHANGE, ADD, SUB, AND, OR, XOR, NAND, COMPARE_EXCHANGE };
// `Action` in doorbell-host.
enum action {
    LOCK_MUTEX, UNLOCK_MUTEX, LOCK_TO_READ, LOCK_TO_WRITE, UNLOCK_SHARED, LOCK_SPINNING, UNLOCK_SPINNING,
    TAKE_UNIT, GIVE_UNIT, WAIT_ON_CONDITION, NOTIFY_ONE, NOTIFY_ALL, MEET_AT_BARRIER, BEGIN_ONCE, END_ONCE,
    PASS_ONCE, WAIT_ON_FUTEX, WAIT_ON_SHARED_FUTEX, WAKE_FUTEX
};
// Deadlines for a call that waits for good, and for one that only tries.
#define NEVER INT64_MAX
#define AT_ONCE INT64_MIN
#define SECOND 1000000000

// The return addresses of the calling thread, outermost first.
struct stack {
    size_t depth;
    // How many of `numbers` the search has filled in since their frames last changed.
    size_t numbered;
    void *callers[FRAMES];
    uint32_t numbers[FRAMES];
};

struct atomic {
    volatile void *address;
    uint64_t operand, expected;
    int size, operation, order, failure_order;
};

// Times are nanoseconds since the execution began.
struct hooks {
    bool (*is_followed)(void);
    void (*access)(struct stack *, const volatile void *address, size_t size, int access);
    uint64_t (*atomic)(struct stack *, const struct atomic *);
    void (*fence)(struct stack *, int order);
    int (*posix)(struct stack *, enum action, const volatile void *object, uintptr_t operand, int64_t deadline);
    clockid_t (*clock_of)(pthread_cond_t *);
    void *(*spawn)(struct stack *, size_t *thread);
    void (*enter)(void *entrance);
    void (*join)(struct stack *, size_t thread);
    void (*sleep)(struct stack *, int64_t span);
    void (*yield)(struct stack *);
    int64_t (*now)(void);
    void (*refuse)(struct stack *, const char *what);
};

// Set only in the process of an execution.
static const struct hooks *search;
// Whether a search has this thread, and it is running the program's code and not doorbell's.
static _Thread_local bool watching;
static _Thread_local struct stack stack;
// Set only under `doorbell run --seed`.
static const struct hooks *run;

// Whether either wants to hear of this thread's atomics and accesses.
#define FOLLOWED (watching || (run && !search && run->is_followed()))
#define HOOKS (search ? search : run)

static inline void push(void *caller) {
    size_t depth = stack.depth++;
    if (depth < FRAMES && stack.callers[depth] != caller) {
        stack.callers[depth] = caller;
        if (stack.numbered > depth) stack.numbered = depth;
    }
}

#define CALLER __builtin_return_address(0)

// Runs statements that call the search on behalf of the code at `caller`.
#define TELL(caller, ...)          \
    do {                           \
        int program_errno = errno; \
        watching = false;          \
        push(caller);              \
        __VA_ARGS__;               \
        stack.depth--;             \
        watching = search != NULL; \
        errno = program_errno;     \
    } while (0)

// The function that this file stands in for.
#define REAL(name)                                                                 \
    ({                                                                             \
        static void *cache;                                                        \
        void *real = __atomic_load_n(&cache, __ATOMIC_RELAXED);                    \
        if (!real) __atomic_store_n(&cache, real = find(#name), __ATOMIC_RELAXED); \
        (__typeof__(&name))real;                                                   \
    })

// `dlsym` may allocate, although it is declared never to call back.
static _Thread_local volatile bool is_finding;

static void *find(const char *name) {
    bool was_watching = watching;
    watching = false, is_finding = true;
    void *real = dlsym(RTLD_NEXT, name);
    // Without a version, an older glibc gives condition variables of another layout.
    if (!strncmp(name, "pthread_cond_", 13) && real == dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5"))
        real = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
    watching = was_watching, is_finding = false;
    return real;
}

// A program may define any of these itself.
#define STAND_IN __attribute__((weak))

// ---- The search's side

// See rust_std.rs.
extern bool doorbell_std_reports_overflows __attribute__((weak));

static char *heap_start, *heap_next, *heap_end;
static int64_t clock_at_start[CLOCK_TAI + 1];

// Makes this process one whose children run executions. The name changes with `struct hooks`.
bool doorbell_begin_search_v2(const struct hooks *hooks) {
    // The same addresses in every run, since a program may hash them.
    void *wanted = (void *)0x2000000000;
    size_t size = (size_t)16 << 30;
    heap_start = mmap(wanted, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (heap_start == MAP_FAILED) return false;
    heap_next = heap_start, heap_end = heap_start + size;
    // One thread runs at a time, and an arena for each would move the stacks about.
    mallopt(M_ARENA_MAX, 1);
    for (clockid_t clock = 0; clock <= CLOCK_TAI; clock++) {
        struct timespec now = {0};
        clock_gettime(clock, &now);
        clock_at_start[clock] = (now.tv_sec + 1) * SECOND;
    }
    if (&doorbell_std_reports_overflows) doorbell_std_reports_overflows = false;
    search = hooks;
    return true;
}

// Returns whether the thread was being watched.
bool doorbell_watch(bool is_watched) {
    bool was_watched = watching;
    watching = is_watched && search;
    return was_watched;
}

// ---- Calls and plain accesses

void __tsan_init(void) {
    const struct hooks *(*of_run)(void) = run ? NULL : dlsym(RTLD_DEFAULT, "hsa_doorbell_hooks_v2");
    if (of_run) run = of_run();
    // The program must not find an error of that look-up.
    dlerror();
}

void __tsan_func_entry(void *caller) { push(caller); }
void __tsan_func_exit(void) { stack.depth--; }

static __attribute__((noinline)) void tell_access(void *caller, const volatile void *address, size_t size, int kind) {
    TELL(caller, HOOKS->access(&stack, address, size, kind));
}

#define ACCESS(address, size, kind) (FOLLOWED ? tell_access(CALLER, address, size, kind) : (void)0)

// Only Rust's volatile accesses are told apart. crossbeam reads that way what it may then discard.
#define ACCESSES(prefix, size)                                                         \
    void __tsan_##prefix##read##size(void *address) { ACCESS(address, size, READ); }   \
    void __tsan_##prefix##write##size(void *address) { ACCESS(address, size, WRITE); } \
    void __tsan_##prefix##volatile_read##size(void *address) { (void)address; }        \
    void __tsan_##prefix##volatile_write##size(void *address) { ACCESS(address, size, WRITE); }
#define ALL_ACCESSES(size) ACCESSES(, size) ACCESSES(unaligned_, size)
ALL_ACCESSES(1) ALL_ACCESSES(2) ALL_ACCESSES(4) ALL_ACCESSES(8) ALL_ACCESSES(16)

void __tsan_read_range(void *address, size_t size) { ACCESS(address, size, READ); }
void __tsan_write_range(void *address, size_t size) { ACCESS(address, size, WRITE); }
void __tsan_vptr_read(void **pointer) { ACCESS(pointer, sizeof *pointer, READ); }

// A destructor stores the table that is there already, which is harmless.
void __tsan_vptr_update(void **pointer, void *table) {
    if (*pointer != table) ACCESS(pointer, sizeof *pointer, WRITE);
}

void *__tsan_memset(void *to, int byte, size_t size) {
    ACCESS(to, size, WRITE);
    return REAL(memset)(to, byte, size);
}

void *__tsan_memmove(void *to, const void *from, size_t size) {
    ACCESS(from, size, READ), ACCESS(to, size, WRITE);
    return REAL(memmove)(to, from, size);
}

void *__tsan_memcpy(void *to, const void *from, size_t size) __attribute__((alias("__tsan_memmove")));

// GCC leaves these calls to libc, so the linker sends them here. See `WRAPPED` in c.rs.
void *__wrap_memset(void *to, int byte, size_t size) __attribute__((alias("__tsan_memset")));
void *__wrap_memmove(void *to, const void *from, size_t size) __attribute__((alias("__tsan_memmove")));
void *__wrap_memcpy(void *to, const void *from, size_t size) __attribute__((alias("__tsan_memmove")));

// ---- Atomics. Outside a search each is sequentially consistent, which any ordering allows.

#define ALL __ATOMIC_SEQ_CST

static __attribute__((noinline)) uint64_t tell_atomic(void *caller, struct atomic atomic) {
    uint64_t found;
    TELL(caller, found = HOOKS->atomic(&stack, &atomic));
    return found;
}

#define ATOMIC(operation, operand, expected, failure_order) \
    tell_atomic(CALLER, (struct atomic){word, operand, expected, sizeof *word, operation, order, failure_order})

#define UPDATE(bits, T, name, operation, builtin)                                     \
    T __tsan_atomic##bits##_##name(volatile T *word, T value, int order) {            \
        return FOLLOWED ? ATOMIC(operation, value, 0, 0) : builtin(word, value, ALL); \
    }

#define SWAP_IF(bits, T, name)                                                                                  \
    int __tsan_atomic##bits##_compare_exchange_##name(volatile T *word, T *expected, T value, int order, int failure) { \
        if (!FOLLOWED) return __atomic_compare_exchange_n(word, expected, value, false, ALL, ALL);              \
        T wanted = *expected, found = ATOMIC(COMPARE_EXCHANGE, value, wanted, failure);                         \
        if (found != wanted) *expected = found;                                                                 \
        return found == wanted;                                                                                 \
    }

#define ATOMICS(bits, T)                                                                                          \
    T __tsan_atomic##bits##_load(volatile T *word, int order) {                                                   \
        return FOLLOWED ? ATOMIC(LOAD, 0, 0, 0) : __atomic_load_n(word, ALL);                                     \
    }                                                                                                             \
    void __tsan_atomic##bits##_store(volatile T *word, T value, int order) {                                      \
        FOLLOWED ? (void)ATOMIC(STORE, value, 0, 0) : __atomic_store_n(word, value, ALL);                         \
    }                                                                                                             \
    T __tsan_atomic##bits##_compare_exchange_val(volatile T *word, T expected, T value, int order, int failure) { \
        if (FOLLOWED) return ATOMIC(COMPARE_EXCHANGE, value, expected, failure);                                  \
        return __sync_val_compare_and_swap(word, expected, value);                                                \
    }                                                                                                             \
    SWAP_IF(bits, T, strong) SWAP_IF(bits, T, weak) UPDATE(bits, T, exchange, EXCHANGE, __atomic_exchange_n)      \
    UPDATE(bits, T, fetch_add, ADD, __atomic_fetch_add) UPDATE(bits, T, fetch_sub, SUB, __atomic_fetch_sub)       \
    UPDATE(bits, T, fetch_and, AND, __atomic_fetch_and) UPDATE(bits, T, fetch_or, OR, __atomic_fetch_or)          \
    UPDATE(bits, T, fetch_xor, XOR, __atomic_fetch_xor) UPDATE(bits, T, fetch_nand, NAND, __atomic_fetch_nand)

ATOMICS(8, uint8_t) ATOMICS(16, uint16_t) ATOMICS(32, uint32_t) ATOMICS(64, uint64_t)

void __tsan_atomic_thread_fence(int order) {
    if (FOLLOWED) TELL(CALLER, HOOKS->fence(&stack, order));
    __atomic_thread_fence(ALL);
}

void __tsan_atomic_signal_fence(int order) { (void)order; }

static int posix(void *caller, enum action action, const volatile void *object, uintptr_t operand, int64_t deadline) {
    int status;
    TELL(caller, status = HOOKS->posix(&stack, action, object, operand, deadline));
    return status;
}

// The memory model has no words this wide, so a lock makes them atomic. That orders more than a relaxed one does.
typedef unsigned __int128 wide;
static bool is_wide_locked;

#define WIDE(change)                                                                 \
    ({                                                                               \
        bool is_followed = FOLLOWED;                                                 \
        if (is_followed) posix(CALLER, BEGIN_ONCE, word, 0, NEVER);                  \
        while (__atomic_test_and_set(&is_wide_locked, ALL)) sched_yield();           \
        wide old = *word;                                                            \
        change;                                                                      \
        __atomic_clear(&is_wide_locked, ALL);                                        \
        if (is_followed) posix(CALLER, END_ONCE, word, 0, NEVER);                    \
        old;                                                                         \
    })
#define WIDE_UPDATE(name, new) wide __tsan_atomic128_##name(volatile wide *word, wide value) { return WIDE(*word = (new)); }

WIDE_UPDATE(store, value) WIDE_UPDATE(exchange, value) WIDE_UPDATE(fetch_add, old + value)
WIDE_UPDATE(fetch_sub, old - value) WIDE_UPDATE(fetch_and, old & value) WIDE_UPDATE(fetch_or, old | value)
WIDE_UPDATE(fetch_xor, old ^ value) WIDE_UPDATE(fetch_nand, ~(old & value))
wide __tsan_atomic128_load(volatile wide *word) { return WIDE(); }

wide __tsan_atomic128_compare_exchange_val(volatile wide *word, wide expected, wide value) {
    return WIDE(if (old == expected) *word = value);
}

int __tsan_atomic128_compare_exchange_strong(volatile wide *word, wide *expected, wide value) {
    wide wanted = *expected;
    return (*expected = __tsan_atomic128_compare_exchange_val(word, wanted, value)) == wanted;
}

int __tsan_atomic128_compare_exchange_weak(volatile wide *, wide *, wide)
    __attribute__((alias("__tsan_atomic128_compare_exchange_strong")));

// ---- The heap. An execution never uses an address twice, so an address names one object.

static bool is_ours(void *block) { return (char *)block >= heap_start && (char *)block < heap_end; }

// Its size is kept just before it. The memory is fresh, and so zero.
static void *allocate(size_t size, size_t alignment) {
    if (alignment < 16) alignment = 16;
    uintptr_t start = ((uintptr_t)heap_next + sizeof size + alignment - 1) & -alignment;
    if (start > (uintptr_t)heap_end || size > (uintptr_t)heap_end - start) return errno = ENOMEM, NULL;
    heap_next = (char *)start + size;
    ((size_t *)start)[-1] = size;
    return (void *)start;
}

STAND_IN size_t malloc_usable_size(void *block) {
    return is_ours(block) ? ((size_t *)block)[-1] : REAL(malloc_usable_size)(block);
}

STAND_IN void *malloc(size_t size) { return watching ? allocate(size, 0) : REAL(malloc)(size); }

STAND_IN void *calloc(size_t count, size_t size) {
    size_t total;
    // An older `dlsym` calls this, and does without.
    if (is_finding) return NULL;
    if (!watching || __builtin_mul_overflow(count, size, &total)) return REAL(calloc)(count, size);
    return allocate(total, 0);
}

STAND_IN void *aligned_alloc(size_t alignment, size_t size) {
    return watching ? allocate(size, alignment) : REAL(aligned_alloc)(alignment, size);
}

STAND_IN int posix_memalign(void **block, size_t alignment, size_t size) {
    if (!watching) return REAL(posix_memalign)(block, alignment, size);
    return (*block = allocate(size, alignment)) ? 0 : ENOMEM;
}

STAND_IN void free(void *block) {
    if (block && !is_finding) ACCESS(block, malloc_usable_size(block), FREE);
    if (!search && !is_finding) REAL(free)(block);
}

STAND_IN void *realloc(void *block, size_t size) {
    if (!search && block) ACCESS(block, malloc_usable_size(block), FREE);
    if (!search) return REAL(realloc)(block, size);
    void *moved = malloc(size);
    if (block && moved) {
        size_t old = malloc_usable_size(block);
        memcpy(moved, block, old < size ? old : size);
        ACCESS(block, old, FREE);
    }
    return moved;
}

STAND_IN int munmap(void *start, size_t size) {
    if (watching) return 0;
    if (!search) ACCESS(start, size, UNMAP);
    return REAL(munmap)(start, size);
}

// ---- Time and chance

static int64_t nanoseconds(const struct timespec *time) {
    if (time->tv_sec >= NEVER / SECOND / 2) return NEVER;
    return time->tv_sec * SECOND + time->tv_nsec;
}

static bool is_virtual(clockid_t clock) {
    return watching && clock >= 0 && clock <= CLOCK_TAI && clock != CLOCK_PROCESS_CPUTIME_ID &&
           clock != CLOCK_THREAD_CPUTIME_ID;
}

static int64_t now(void) {
    int64_t time;
    TELL(NULL, time = search->now());
    return time;
}

static int64_t deadline_at(clockid_t clock, const struct timespec *time) {
    return !time || nanoseconds(time) == NEVER ? NEVER : nanoseconds(time) - clock_at_start[clock];
}

static int64_t deadline_after(const struct timespec *span) {
    return !span || nanoseconds(span) == NEVER ? NEVER : now() + nanoseconds(span);
}

STAND_IN int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!is_virtual(clock)) return REAL(clock_gettime)(clock, time);
    int64_t total = clock_at_start[clock] + now();
    *time = (struct timespec){total / SECOND, total % SECOND};
    return 0;
}

static int sleep_for(void *caller, int64_t span) {
    TELL(caller, search->sleep(&stack, span));
    return 0;
}

STAND_IN int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    if (!is_virtual(clock)) return REAL(clock_nanosleep)(clock, flags, time, left);
    return sleep_for(CALLER, flags & TIMER_ABSTIME ? deadline_at(clock, time) - now() : nanoseconds(time));
}

STAND_IN int nanosleep(const struct timespec *span, struct timespec *left) {
    return watching ? sleep_for(CALLER, nanoseconds(span)) : REAL(nanosleep)(span, left);
}

STAND_IN int usleep(useconds_t span) { return watching ? sleep_for(CALLER, span * 1000L) : REAL(usleep)(span); }

STAND_IN unsigned sleep(unsigned span) {
    return watching ? (unsigned)sleep_for(CALLER, (long)span * SECOND) : REAL(sleep)(span);
}

STAND_IN int sched_yield(void) {
    if (!watching) return REAL(sched_yield)();
    TELL(CALLER, search->yield(&stack));
    return 0;
}

// The keys of a hash map must be the same in each execution, even if doorbell's code draws them.
STAND_IN ssize_t getrandom(void *bytes, size_t size, unsigned flags) {
    static uint64_t state;
    if (!search) return REAL(syscall)(SYS_getrandom, bytes, size, flags);
    for (size_t index = 0; index < size; index++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        ((uint8_t *)bytes)[index] = state >> 56;
    }
    return size;
}

// ---- Futexes and threads

static int by_errno(int status) { return status ? (errno = status, -1) : 0; }

static long futex(void *caller, void *word, int flags, uint32_t value, const struct timespec *time, uint32_t bits) {
    int operation = flags & FUTEX_CMD_MASK;
    clockid_t clock = flags & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    bool is_for_all = bits == FUTEX_BITSET_MATCH_ANY;
    if (operation == FUTEX_WAKE || (operation == FUTEX_WAKE_BITSET && is_for_all))
        return posix(caller, WAKE_FUTEX, word, value, NEVER);
    if (operation == FUTEX_WAIT) return by_errno(posix(caller, WAIT_ON_FUTEX, word, value, deadline_after(time)));
    if (operation == FUTEX_WAIT_BITSET && is_for_all)
        return by_errno(posix(caller, WAIT_ON_FUTEX, word, value, deadline_at(clock, time)));
    TELL(caller, search->refuse(&stack, "a futex operation other than a plain wait or wake"));
    return 0;
}

STAND_IN long syscall(long number, ...) {
    long a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int index = 0; index < 6; index++) a[index] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_futex && watching) return futex(CALLER, (void *)a[0], a[1], a[2], (void *)a[3], a[5]);
    if (number == SYS_getrandom) return getrandom((void *)a[0], a[1], a[2]);
    return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

// A thread of an execution. It is never really joined or detached, so its stack is not used again.
struct thread {
    struct thread *earlier;
    pthread_t id;
    size_t number;
    void *entrance, *(*routine)(void *), *argument, *result;
};

static struct thread *last_thread;

static struct thread *thread_of(pthread_t id) {
    struct thread *thread = watching ? last_thread : NULL;
    while (thread && !pthread_equal(thread->id, id)) thread = thread->earlier;
    return thread;
}

static void *run_thread(void *start) {
    struct thread *thread = start;
    search->enter(thread->entrance);
    watching = true;
    return thread->result = thread->routine(thread->argument);
}

STAND_IN int pthread_create(pthread_t *id, const pthread_attr_t *wanted, void *(*routine)(void *), void *argument) {
    if (!watching) return REAL(pthread_create)(id, wanted, routine, argument);
    struct thread *thread = allocate(sizeof *thread, 0);
    *thread = (struct thread){.earlier = last_thread, .routine = routine, .argument = argument};
    TELL(CALLER, {
        pthread_attr_t attributes;
        size_t size;
        pthread_attr_init(&attributes);
        // The search's own code runs on it too.
        if (wanted && !pthread_attr_getstacksize(wanted, &size)) pthread_attr_setstacksize(&attributes, size + (1 << 20));
        thread->entrance = search->spawn(&stack, &thread->number);
        if (REAL(pthread_create)(&thread->id, &attributes, run_thread, thread))
            search->refuse(&stack, "more threads than the operating system will start");
    });
    *id = (last_thread = thread)->id;
    return 0;
}

STAND_IN int pthread_join(pthread_t id, void **result) {
    struct thread *thread = thread_of(id);
    if (!thread) return REAL(pthread_join)(id, result);
    TELL(CALLER, search->join(&stack, thread->number));
    if (result) *result = thread->result;
    return 0;
}

STAND_IN int pthread_detach(pthread_t id) { return thread_of(id) ? 0 : REAL(pthread_detach)(id); }

STAND_IN void pthread_exit(void *result) {
    struct thread *thread = thread_of(pthread_self());
    if (thread) thread->result = result;
    REAL(pthread_exit)(result);
    __builtin_unreachable();
}

// ---- What libraries tell ThreadSanitizer about their own locks. The hooks see most of those for themselves.

// libstdc++'s `atomic<shared_ptr>` unlocks by a relaxed operation, and leaves the ordering to these two.
STAND_IN void __tsan_mutex_pre_unlock(void *lock) {
    if (FOLLOWED) posix(CALLER, END_ONCE, lock, 0, NEVER);
}

STAND_IN void __tsan_mutex_post_lock(void *lock, unsigned flags) {
    enum { HAS_FAILED = 1 << 5 };
    if (FOLLOWED && !(flags & HAS_FAILED)) posix(CALLER, PASS_ONCE, lock, 0, NEVER);
}

#define IGNORED(name) STAND_IN void name(void) {}
IGNORED(__tsan_acquire) IGNORED(__tsan_release) IGNORED(__tsan_mutex_create) IGNORED(__tsan_mutex_destroy)
IGNORED(__tsan_mutex_pre_lock) IGNORED(__tsan_mutex_post_unlock) IGNORED(__tsan_mutex_pre_signal) IGNORED(__tsan_mutex_post_signal)
IGNORED(__tsan_mutex_pre_divert) IGNORED(__tsan_mutex_post_divert) IGNORED(AnnotateHappensBefore)
IGNORED(AnnotateHappensAfter) IGNORED(AnnotateBenignRaceSized) IGNORED(AnnotateIgnoreReadsBegin)
IGNORED(AnnotateIgnoreReadsEnd) IGNORED(AnnotateIgnoreWritesBegin) IGNORED(AnnotateIgnoreWritesEnd)

#include "locks.c"
