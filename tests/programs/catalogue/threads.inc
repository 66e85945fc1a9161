/* Work that one thread or handler waits for, and another depends on. */

static uint8_t *shared_buffer;
static sem_t handed_over;
static int is_told;

static void hand_over(void) { CHECK(sem_post(&handed_over) == 0); }
static void take_over(void) { CHECK(sem_wait(&handed_over) == 0); }

/* Starts to fill the shared buffer, and returns the completion signal. */
static hsa_signal_t produce(uint8_t *buffer) {
  CHECK(sem_init(&handed_over, 0, 0) == 0);
  return launch(new_queue(), fill(shared_buffer = buffer, 5));
}

static void *consume_after_a_sleep(void *unused) {
  fixed ? take_over() : preempted();
  run(copy(device_buffer(), shared_buffer));
  return unused;
}

BUG(thread_sleeps_in_place_of_a_hand_over, "missing-dependency") {
  hsa_signal_t done = produce(device_buffer());
  pthread_t consumer = spawn(consume_after_a_sleep, NULL);
  wait_zero(done);
  hand_over();
  pthread_join(consumer, NULL);
}

static void *read_after_a_sleep(void *unused) {
  fixed ? take_over() : long_pause();
  CHECK(all_bytes(shared_buffer, 5));
  return unused;
}

BUG(thread_reads_what_another_polled_for, "host-access-in-flight") {
  hsa_signal_t done = produce(host_buffer(0));
  pthread_t reader = spawn(read_after_a_sleep, NULL);
  poll_zero(done);
  hand_over();
  pthread_join(reader, NULL);
}

static void *free_after_a_sleep(void *unused) {
  fixed ? take_over() : preempted();
  OK(hsa_amd_memory_pool_free(shared_buffer));
  return unused;
}

BUG(thread_frees_what_another_waited_for, "memory-freed-in-flight") {
  hsa_signal_t done = produce(device_buffer());
  pthread_t other = spawn(free_after_a_sleep, NULL);
  wait_zero(done);
  hand_over();
  pthread_join(other, NULL);
}

static void tell(void) {
  if (fixed) hand_over();
  __atomic_store_n(&is_told, 1, __ATOMIC_RELEASE);
}

static void *consume_once_told(void *unused) {
  if (fixed) take_over();
  while (!__atomic_load_n(&is_told, __ATOMIC_ACQUIRE)) sched_yield();
  run(copy(device_buffer(), shared_buffer));
  return unused;
}

WARNED(thread_is_told_by_an_atomic, "missing-dependency") {
  hsa_signal_t done = produce(device_buffer());
  pthread_t consumer = spawn(consume_once_told, NULL);
  wait_zero(done);
  tell();
  pthread_join(consumer, NULL);
}

static bool tell_from_handler(hsa_signal_value_t value, void *unused) {
  (void)value, (void)unused;
  tell();
  return false;
}

static void tell_at_zero(hsa_signal_t done) {
  OK(hsa_amd_signal_async_handler(done, HSA_SIGNAL_CONDITION_EQ, 0, tell_from_handler, NULL));
}

BUG(handler_is_taken_to_have_run, "missing-dependency") {
  tell_at_zero(produce(device_buffer()));
  consume_after_a_sleep(NULL);
}

WARNED(handler_tells_by_an_atomic, "missing-dependency") {
  tell_at_zero(produce(device_buffer()));
  consume_once_told(NULL);
}

static void *wait_and_consume(void *signal) {
  wait_zero(*(hsa_signal_t *)signal);
  run(copy(device_buffer(), shared_buffer));
  return NULL;
}

LEGAL(four_threads_wait_for_one_signal) {
  hsa_signal_t done = produce(device_buffer());
  in_four_threads(wait_and_consume, &done);
}

LEGAL(signal_hands_over_between_threads) {
  hsa_signal_t done = produce(device_buffer()), told = new_signal(1);
  pthread_t consumer = spawn(wait_and_consume, &told);
  wait_zero(done);
  open_gate(told);
  pthread_join(consumer, NULL);
}
