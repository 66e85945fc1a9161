/* Starts, stops and ends a process in every way that the library must survive.
 * The argument names the way. Each is legal unless its comment says otherwise. */
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common.h"

static char *self;

static void begin(void) {
  cpu.handle = gpu.handle = 0;
  start(1, &self);
}

static void round_trip(void) { CHECK(device_holds(filled_device_buffer(0x42), 0x42)); }

static int thread_count(void) {
  char line[256];
  int count = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
  fclose(status);
  return count;
}

static void once(void) {
  begin();
  round_trip();
  OK(hsa_shut_down());
}

static void repeat(void) {
  for (int i = 0; i < 20; i++) {
    begin();
    hsa_signal_t stale = new_signal(1);
    drain(new_queue());
    OK(hsa_init());
    OK(hsa_shut_down());
    round_trip();
    OK(hsa_shut_down());
    CHECK(hsa_signal_destroy(stale) == HSA_STATUS_ERROR_NOT_INITIALIZED);
  }
  CHECK(hsa_shut_down() == HSA_STATUS_ERROR_NOT_INITIALIZED);
  while (thread_count() > 1) preempted();
}

static void exit_in_flight(void) {
  begin();
  submit(new_queue(), new_signal(1), new_signal(1));
  upload(device_buffer(), host_buffer(1), new_signal(1), new_signal(1));
}

static void expect_child(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void fork_exec(void) {
  begin();
  hsa_queue_t *q = new_queue();
  pid_t child = fork();
  if (!child) _exit(execl(self, self, "once", NULL));
  expect_child(child);
  child = fork();
  if (!child) exit(0);
  expect_child(child);
  child = fork();
  if (!child) {
    once();
    exit(0);
  }
  expect_child(child);
  drain(q);
}

static void *open_late(void *gate) {
  usleep(500 * 1000);
  open_gate(*(hsa_signal_t *)gate);
  return NULL;
}

static void slow_thread(void) {
  begin();
  hsa_signal_t gate = new_signal(1);
  pthread_t thread;
  pthread_create(&thread, NULL, open_late, &gate);
  wait_zero(gate);
  pthread_join(thread, NULL);
}

static bool open_late_from_handler(hsa_signal_value_t value, void *gate) {
  (void)value;
  return open_late(gate);
}

static void slow_handler(void) {
  begin();
  hsa_signal_t gate = new_signal(1);
  OK(hsa_amd_signal_async_handler(new_signal(0), HSA_SIGNAL_CONDITION_EQ, 0,
                                  open_late_from_handler, &gate));
  wait_zero(gate);
}

static void *sleep_for_ever(void *unused) {
  for (;;) pause();
  return unused;
}

/* Hangs, but another thread might yet help, so only a time-out can say so. */
static void unprovable_hang(void) {
  begin();
  alarm(0);
  pthread_t thread;
  pthread_create(&thread, NULL, sleep_for_ever, NULL);
  wait_zero(new_signal(1));
}

static void *wait_for_ever(void *unused) {
  wait_zero(new_signal(1));
  return unused;
}

/* Hangs, and provably so: the only other thread joins the one that waits. */
static void joined_hang(void) {
  begin();
  pthread_t thread;
  pthread_create(&thread, NULL, wait_for_ever, NULL);
  pthread_join(thread, NULL);
}

/* The opener is slow while one thread waits for it and another joins it. */
static void slow_joined_thread(void) {
  begin();
  hsa_signal_t gate = new_signal(1);
  pthread_t parked, opener;
  pthread_create(&parked, NULL, wait_for_ever, NULL);
  pthread_create(&opener, NULL, open_late, &gate);
  pthread_join(opener, NULL);
  wait_zero(gate);
}

/* A bug, after which the process leaves with no chance to clean up. */
static void free_in_flight(void) {
  begin();
  uint8_t *staging = host_buffer(1);
  upload(device_buffer(), staging, new_signal(1), new_signal(1));
  hsa_amd_memory_pool_free(staging);
}

static void bug_then_exit(void) {
  free_in_flight();
  _exit(0);
}

static void bug_then_kill(void) {
  free_in_flight();
  raise(SIGKILL);
}

static sigjmp_buf recovery;

static void recover(int signal) { siglongjmp(recovery, signal); }

static void own_fault_handler(void) {
  signal(SIGSEGV, recover);
  begin();
  volatile char *guard = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!sigsetjmp(recovery, 1)) CHECK(*guard && !"the page is readable");
  round_trip();
}

/* A crash that has nothing to do with the GPU. */
static void null_pointer(void) {
  begin();
  *(volatile int *)(uintptr_t)fixed = 1;
}

/* A bug that only --trap-stores is sure to see: the packet is whole before it is rung. */
static void early_header(void) {
  begin();
  hsa_queue_t *q = new_queue();
  hsa_signal_t done = new_signal(1);
  uint64_t id = reserve(q, 1);
  publish(slot(q, id));
  write_body(slot(q, id), NO_SIGNAL, done);
  ring(q, id);
  wait_zero(done);
}

int main(int argc, char **argv) {
#define WAY(name) {#name, name}
  static const struct {
    const char *name;
    void (*run)(void);
  } ways[] = {WAY(once),          WAY(repeat),        WAY(exit_in_flight),    WAY(fork_exec),
              WAY(slow_thread),   WAY(slow_handler),  WAY(unprovable_hang),   WAY(bug_then_exit),
              WAY(bug_then_kill), WAY(null_pointer),  WAY(own_fault_handler), WAY(early_header),
              WAY(free_in_flight), WAY(joined_hang), WAY(slow_joined_thread)};
  self = argv[0];
  for (size_t i = 0; argc == 2 && i < sizeof ways / sizeof *ways; i++) {
    if (strcmp(argv[1], ways[i].name) == 0) {
      ways[i].run();
      return 0;
    }
  }
  fprintf(stderr, "usage: %s WAY\n", self);
  return 2;
}
