/* Threads under `doorbell run --seed`.
 *
 *   schedules NAME         runs that case
 *   schedules NAME fixed   runs its legal twin, if it is a mistake */
#define _GNU_SOURCE
#include "common.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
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

static int post_late(void *semaphore) {
  usleep(20 * 1000);
  return sem_post(semaphore);
}

static void foreign_thread(void) {
  sem_t posted;
  thrd_t thread;
  CHECK(sem_init(&posted, 0, 0) == 0 && thrd_create(&thread, post_late, &posted) == thrd_success);
  CHECK(sem_wait(&posted) == 0 && thrd_join(thread, NULL) == thrd_success);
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

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
  struct {
    const char *name;
    void (*run)(void);
  } cases[] = {CASE(turns),          CASE(an_hour),      CASE(cancelled),      CASE(left_behind),
               CASE(forked),         CASE(spins),        CASE(piped),          CASE(foreign_thread),
               CASE(lost_wake_up),   CASE(relaxed_flag), CASE(lock_inversion), CASE(store_buffering)};
  for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
    if (strcmp(argv[1], cases[i].name) == 0) {
      start(argc - 1, argv + 1);
      cases[i].run();
      return finish(true);
    }
  }
  return 2;
}
