/* Threads under `doorbell run --seed`.
 *
 *   schedules NAME         runs that case
 *   schedules NAME fixed   runs its legal twin, if it is a mistake */
#define _GNU_SOURCE
#include "common.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static atomic_int flag, other_flag;
static int plain, ends[2];

static pthread_t spawn(void *(*task)(void *), intptr_t argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, task, (void *)argument) == 0);
  return thread;
}

/* Runs `task` on so many threads at once, and gives each its number. */
static void on_threads(int count, void *(*task)(void *)) {
  pthread_t threads[8];
  for (int i = 0; i < count; i++) threads[i] = spawn(task, i);
  for (int i = 0; i < count; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

/* ---- legal programs, of which a seed decides all ---- */

static void *take_turns(void *me) {
  hsa_queue_t *queue = new_queue();
  for (int i = 0; i < 4; i++) {
    drain(queue);
    pthread_mutex_lock(&mutex);
    putchar('a' + (intptr_t)me);
    pthread_mutex_unlock(&mutex);
  }
  OK(hsa_queue_destroy(queue));
  return NULL;
}

static void turns(void) { on_threads(3, take_turns); }

static void an_hour(void) {
  struct timespec limit, now;
  time_t start = time(NULL);
  sleep(1800);
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_sec += 1800;
  pthread_mutex_lock(&mutex);
  while (pthread_cond_timedwait(&changed, &mutex, &limit) != ETIMEDOUT) {
  }
  pthread_mutex_unlock(&mutex);
  clock_gettime(CLOCK_REALTIME, &now);
  CHECK(now.tv_sec - start == 3600);
}

static void unlock(void *it) { pthread_mutex_unlock(it); }

static void *wait_for_ever(void *unused) {
  pthread_mutex_lock(&mutex);
  pthread_cleanup_push(unlock, &mutex);
  for (;;) pthread_cond_wait(&changed, &mutex);
  pthread_cleanup_pop(0);
  return unused;
}

static void cancelled(void) {
  void *result;
  pthread_t thread = spawn(wait_for_ever, 0);
  CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
  CHECK(pthread_mutex_trylock(&mutex) == 0);
}

static void left_behind(void) { pthread_detach(spawn(wait_for_ever, 0)); }

static void *count(void *unused) {
  pthread_mutex_lock(&inner);
  plain++;
  pthread_mutex_unlock(&inner);
  return unused;
}

static void forked(void) {
  int status;
  if (fork() == 0) on_threads(2, count), _exit(plain == 2 ? 0 : 1);
  CHECK(wait(&status) > 0 && status == 0);
}

static void *poll_under_lock(void *steps) {
  for (bool is_over = false; !is_over;) {
    pthread_mutex_lock(&mutex);
    for (intptr_t i = 0; i < (intptr_t)steps; i++) pthread_cond_signal(&changed);
    is_over = plain;
    pthread_mutex_unlock(&mutex);
  }
  return NULL;
}

/* Whatever the length of a loop that keeps taking a lock, another thread gets that too. */
static void no_starving(void) {
  for (int steps = 1; steps < 13; steps++) {
    plain = 0;
    pthread_t thread = spawn(poll_under_lock, steps);
    usleep(100);
    pthread_mutex_lock(&mutex);
    plain = 1;
    pthread_mutex_unlock(&mutex);
    pthread_join(thread, NULL);
  }
}

static void *write_late(void *unused) {
  usleep(25 * 1000);
  plain = 1;
  CHECK(write(ends[1], "x", 1) == 1);
  return unused;
}

/* The time-outs of `poll` and `select` pass on the same clock as a sleep, and a pipe hands `plain` over. */
static void polled(void) {
  char byte;
  fd_set set;
  CHECK(pipe(ends) == 0);
  pthread_t thread = spawn(write_late, 0);
  struct pollfd end = {ends[0], POLLIN, 0};
  CHECK(poll(&end, 1, 10) == 0 && poll(NULL, 0, 10) == 0);
  FD_ZERO(&set);
  FD_SET(ends[0], &set);
  struct timeval limit = {1, 0};
  CHECK(select(ends[0] + 1, &set, NULL, NULL, &limit) == 1 && FD_ISSET(ends[0], &set) && limit.tv_usec / 10000 == 99);
  CHECK(read(ends[0], &byte, 1) == 1 && plain == 1);
  pthread_join(thread, NULL);
}

static mtx_t c11_mutex;
static cnd_t c11_changed;

static int count_in_c11(void *unused) {
  CHECK(mtx_lock(&c11_mutex) == thrd_success && ++plain && cnd_signal(&c11_changed) == thrd_success);
  CHECK(mtx_unlock(&c11_mutex) == thrd_success);
  return -7;
}

static void c11(void) {
  thrd_t thread;
  int result;
  struct timespec limit;
  CHECK(mtx_init(&c11_mutex, mtx_plain) == thrd_success && cnd_init(&c11_changed) == thrd_success);
  CHECK(thrd_create(&thread, count_in_c11, NULL) == thrd_success && mtx_lock(&c11_mutex) == thrd_success);
  CHECK(mtx_trylock(&c11_mutex) == thrd_busy && timespec_get(&limit, TIME_UTC) == TIME_UTC);
  limit.tv_sec += 1;
  while (cnd_timedwait(&c11_changed, &c11_mutex, &limit) != thrd_timedout) {
  }
  CHECK(plain == 1 && mtx_unlock(&c11_mutex) == thrd_success);
  CHECK(thrd_join(thread, &result) == thrd_success && result == -7);
}

/* libc calls this, and its last call is a jump. */
__attribute__((optimize("O2"))) static void count_at_exit(void *unused) {
  pthread_mutex_lock(&mutex);
  plain++;
  sched_yield();
  pthread_mutex_unlock(&mutex);
}

static void *set_destructor(void *me) {
  pthread_key_t key;
  CHECK(pthread_key_create(&key, count_at_exit) == 0 && pthread_setspecific(key, &key) == 0);
  return me;
}

static void destructors(void) { on_threads(3, set_destructor); }

static void *count_widely(void *unused) {
  static _Atomic __int128 total;
  total += (__int128)1 << 100;
  return unused;
}

static void wide_atomic(void) { on_threads(2, count_widely); }

/* ---- legal programs, whose waits cannot be seen ---- */

static void *answer_by_flag(void *unused) {
  while (!flag) {
  }
  other_flag = 1;
  return unused;
}

static void spins(void) {
  pthread_t thread = spawn(answer_by_flag, 0);
  flag = 1;
  while (!other_flag) {
  }
  pthread_join(thread, NULL);
}

static void *use_pipe(void *me) {
  char byte;
  if (me) usleep(1000);
  CHECK((me ? write(ends[1], "x", 1) : read(ends[0], &byte, 1)) == 1);
  return NULL;
}

static void piped(void) {
  CHECK(pipe(ends) == 0);
  on_threads(2, use_pipe);
}

static void post(union sigval semaphore) { sem_post(semaphore.sival_ptr); }

/* libc starts a timer's thread by itself. */
static void foreign_thread(void) {
  static sem_t posted;
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = post, .sigev_value.sival_ptr = &posted};
  CHECK(sem_init(&posted, 0, 0) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20 * 1000 * 1000}, NULL) == 0);
  CHECK(sem_wait(&posted) == 0);
}

/* ---- mistakes ---- */

static void *notify_after_idling(void *unused) {
  for (int i = 0; i < 400; i++) count(NULL);
  if (fixed) pthread_mutex_lock(&mutex);
  flag = 1;
  pthread_cond_signal(&changed); // the notification
  if (fixed) pthread_mutex_unlock(&mutex);
  return unused;
}

static void lost_wake_up(void) {
  pthread_t thread = spawn(notify_after_idling, 0);
  pthread_mutex_lock(&mutex);
  while (!flag) pthread_cond_wait(&changed, &mutex); // the wait
  pthread_mutex_unlock(&mutex);
  pthread_join(thread, NULL);
}

static void *take_both(void *me) {
  pthread_mutex_t *first = me && !fixed ? &inner : &mutex, *second = first == &mutex ? &inner : &mutex;
  pthread_mutex_lock(first);
  pthread_mutex_lock(second); // the second lock
  pthread_mutex_unlock(second);
  pthread_mutex_unlock(first);
  return NULL;
}

static void lock_inversion(void) { on_threads(2, take_both); }

static void *beat(void *unused) {
  for (;;) sleep(1);
  return unused;
}

static void beside_a_heartbeat(void) { pthread_detach(spawn(beat, 0)), lock_inversion(); }

static void destroyed_under_a_waiter(void) {
  left_behind();
  usleep(1000);
  if (!fixed) pthread_cond_destroy(&changed); // the destruction
}

/* ---- mistakes that show once the program is instrumented ---- */

static void *pass_by_flag(void *me) {
  if (me) {
    plain = 1; // the write
    atomic_store_explicit(&flag, 1, fixed ? memory_order_release : memory_order_relaxed);
  } else if (atomic_load_explicit(&flag, memory_order_acquire)) {
    CHECK(plain == 1); // the read
  }
  return NULL;
}

static void relaxed_flag(void) { on_threads(2, pass_by_flag); }

static void *enter_alone(void *me) {
  static atomic_int inside;
  atomic_store_explicit(me ? &flag : &other_flag, 1, memory_order_release);
  if (fixed) atomic_thread_fence(memory_order_seq_cst);
  if (!atomic_load_explicit(me ? &other_flag : &flag, memory_order_acquire)) CHECK(inside++ == 0);
  return NULL;
}

static void store_buffering(void) { on_threads(2, enter_alone); }

static void *copy_in(void *me) {
  static char text[64];
  static volatile size_t size = 20;
  memcpy(text + (fixed ? 32 : 8) * (intptr_t)me, "the text of a thread", size); // the copy
  return text;
}

static void copied(void) { on_threads(2, copy_in); }

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
  struct {
    const char *name;
    void (*run)(void);
  } cases[] = {
      CASE(turns), CASE(an_hour), CASE(cancelled), CASE(left_behind), CASE(forked), CASE(no_starving), CASE(polled),
      CASE(c11), CASE(destructors), CASE(wide_atomic), CASE(spins), CASE(piped), CASE(foreign_thread),
      CASE(lost_wake_up), CASE(lock_inversion), CASE(beside_a_heartbeat), CASE(destroyed_under_a_waiter),
      CASE(relaxed_flag), CASE(store_buffering), CASE(copied),
  };
  for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
    if (strcmp(argv[1], cases[i].name) == 0) {
      start(argc - 1, argv + 1);
      cases[i].run();
      return finish(true);
    }
  }
  return 2;
}
