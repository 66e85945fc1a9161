// Two threads on POSIX's locks and C11's atomics. Each execution has fresh statics.

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

static int data;
static bool is_careful;

// The sum of what the two return.
static intptr_t beside(void *(*theirs)(void *), void *(*ours)(void *)) {
    pthread_t other;
    void *result;
    pthread_create(&other, NULL, theirs, NULL);
    intptr_t own = (intptr_t)ours(NULL);
    pthread_join(other, &result);
    return own + (intptr_t)result;
}

#define THREAD(name) static void *name(__attribute__((unused)) void *argument)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

THREAD(finish) {
    pthread_mutex_lock(&mutex);
    data = 1;
    pthread_mutex_unlock(&mutex);
    pthread_cond_signal(&changed);
    return NULL;
}

THREAD(await) {
    pthread_mutex_lock(&mutex);
    while (!data) {
        if (!is_careful) pthread_mutex_unlock(&mutex), pthread_mutex_lock(&mutex);
        pthread_cond_wait(&changed, &mutex);
    }
    pthread_mutex_unlock(&mutex);
    return (void *)1;
}

bool posix_condition(bool is_right) { return is_careful = is_right, beside(finish, await) == 1; }

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

THREAD(count) {
    is_careful ? pthread_rwlock_wrlock(&lock) : pthread_rwlock_rdlock(&lock);
    data++;
    pthread_rwlock_unlock(&lock);
    pthread_rwlock_rdlock(&lock);
    intptr_t is_counted = data > 0;
    pthread_rwlock_unlock(&lock);
    return (void *)is_counted;
}

bool posix_read_write_lock(bool is_right) { return is_careful = is_right, beside(count, count) == 2 && data == 2; }

static sem_t semaphore;
static pthread_barrier_t barrier;

THREAD(give) {
    data = 1;
    sem_post(&semaphore);
    pthread_barrier_wait(&barrier);
    return (void *)(intptr_t)data;
}

THREAD(take) {
    sem_wait(&semaphore);
    data++;
    pthread_barrier_wait(&barrier);
    return NULL;
}

bool posix_semaphore_and_barrier(void) {
    sem_init(&semaphore, 0, 0);
    pthread_barrier_init(&barrier, NULL, 2);
    return beside(give, take) == 2 && !pthread_barrier_destroy(&barrier);
}

static pthread_spinlock_t spin_lock;

static void set_up(void) { pthread_spin_init(&spin_lock, PTHREAD_PROCESS_PRIVATE), data += 10; }

THREAD(spin) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    pthread_spin_lock(&spin_lock);
    data++;
    pthread_spin_unlock(&spin_lock);
    return NULL;
}

bool posix_spin_lock_and_once(void) { return beside(spin, spin), data == 12; }

bool posix_time_outs(void) {
    struct timespec deadline, end;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 3600;
    sem_init(&semaphore, 0, 0);
    pthread_mutex_lock(&mutex);
    pthread_rwlock_rdlock(&lock);
    while (pthread_cond_timedwait(&changed, &mutex, &deadline) != ETIMEDOUT) continue;
    clock_gettime(CLOCK_REALTIME, &end);
    return end.tv_sec == deadline.tv_sec && pthread_mutex_trylock(&mutex) == EBUSY &&
           pthread_rwlock_trywrlock(&lock) == EBUSY && sem_timedwait(&semaphore, &deadline) && errno == ETIMEDOUT;
}

static atomic_bool flag;

THREAD(raise_flag) {
    data = 1;
    atomic_store_explicit(&flag, true, is_careful ? memory_order_release : memory_order_relaxed);
    return NULL;
}

THREAD(poll_flag) {
    while (!atomic_load_explicit(&flag, memory_order_acquire)) continue;
    return (void *)(intptr_t)data;
}

bool c11_flag(bool is_right) { return is_careful = is_right, beside(raise_flag, poll_flag) == 1; }
