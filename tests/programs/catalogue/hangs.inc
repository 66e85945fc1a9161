/* Waits that can never end, and slow ones that do. */

static void *open_late(void *gate) {
  long_pause();
  open_gate(*(hsa_signal_t *)gate);
  return NULL;
}

static void *wait_in_thread(void *signal) {
  wait_zero(*(hsa_signal_t *)signal);
  return NULL;
}

BUG(count_one_too_high, "wait-never-satisfied") {
  hsa_signal_t left = new_signal(fixed ? 1 : 2);
  submit(new_queue(), NO_SIGNAL, left);
  wait_zero(left);
}

BUG(count_passes_zero, "wait-never-satisfied") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t left = new_signal(fixed ? 2 : 1);
  submit(q, NO_SIGNAL, left);
  submit(q, NO_SIGNAL, left);
  drain(q);
  wait_zero(left);
}

BUG(gate_never_opened, "wait-never-satisfied") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t gate = hold(q);
  pthread_t opener = fixed ? spawn(open_late, &gate) : 0;
  drain(q);
  pthread_join(opener, NULL);
}

BUG(every_thread_waits, "wait-never-satisfied") {
  hsa_signal_t gate = new_signal(1);
  pthread_t other = spawn(wait_in_thread, &gate);
  if (fixed) open_gate(gate);
  wait_zero(gate);
  pthread_join(other, NULL);
}

BUG(barrier_or_of_nothing, "wait-never-satisfied") {
  packet_t p = {.header = fixed ? BARRIER_HEADER : HEADER(BARRIER_OR, 1, SYSTEM, SYSTEM),
                .completion_signal = new_signal(1)};
  send(new_queue(), &p);
  wait_zero(p.completion_signal);
}

BUG(copy_ahead_of_its_dependency, "barrier-deadlock") {
  uint8_t *host = host_buffer(1), *first = device_buffer(), *second = device_buffer();
  hsa_signal_t earlier = new_signal(1), later = new_signal(1);
  if (fixed) upload(second, host, NO_SIGNAL, earlier);
  upload(first, host, earlier, later);
  if (!fixed) upload(second, host, NO_SIGNAL, earlier);
  wait_zero(later);
}

BUG(kernel_spins_on_an_unset_flag, "wait-never-satisfied") {
  uint8_t *flag = host_buffer(0);
  hsa_signal_t done = launch(new_queue(), dispatch("wait_flag", 64, flag, 0));
  long_pause();
  if (fixed) __atomic_store_n((uint32_t *)flag, 1, __ATOMIC_RELEASE);
  wait_zero(done);
}

LEGAL(wait_with_a_timeout) {
  uint64_t second;
  OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &second));
  CHECK(hsa_signal_wait_scacquire(new_signal(1), HSA_SIGNAL_CONDITION_EQ, 0, second * 2 / 5,
                                  HSA_WAIT_STATE_BLOCKED) == 1);
}

LEGAL(service_thread_parked_at_exit) {
  static hsa_signal_t never;
  never = new_signal(1);
  spawn(wait_in_thread, &never);
  long_pause();
  drain(new_queue());
  exit(0);
}

static void wait_ahead_of_the_producer(void (*wait)(hsa_signal_t)) {
  hsa_queue_t *q = new_queue();
  hsa_signal_t produced = new_signal(1), done = new_signal(1);
  submit(q, produced, done);
  submit(fixed ? new_queue() : q, NO_SIGNAL, produced);
  wait(done);
}

BUG(waiter_blocks_its_producer, "barrier-deadlock") { wait_ahead_of_the_producer(wait_zero); }
CASE(deadlock_under_a_polling_host, "error[barrier-deadlock]", "--timeout 1") {
  wait_ahead_of_the_producer(poll_zero);
}

BUG(copy_and_packet_wait_for_each_other, "barrier-deadlock") {
  hsa_signal_t copied = new_signal(1), passed = new_signal(1);
  upload(device_buffer(), host_buffer(1), fixed ? NO_SIGNAL : passed, copied);
  submit(new_queue(), copied, passed);
  wait_zero(passed);
}

BUG(barrier_or_with_every_input_stuck, "barrier-deadlock") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t a = new_signal(1), b = new_signal(1);
  packet_t either = {.header = HEADER(BARRIER_OR, 1, SYSTEM, SYSTEM), .dep_signal = {a, b}};
  send(q, &either);
  submit(q, NO_SIGNAL, a);
  submit(fixed ? new_queue() : q, NO_SIGNAL, b);
  drain(q);
}

BUG(cycle_behind_a_second_dependency, "barrier-deadlock") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t a = new_signal(1), b = new_signal(1);
  packet_t both = {.header = BARRIER_HEADER, .dep_signal = {a, NO_SIGNAL, b}};
  send(q, &both);
  submit(new_queue(), NO_SIGNAL, a);
  submit(fixed ? new_queue() : q, NO_SIGNAL, b);
  drain(q);
}

LEGAL(host_breaks_a_cycle) {
  hsa_queue_t *q = new_queue();
  hsa_signal_t gate = hold(q);
  submit(q, NO_SIGNAL, gate);
  pthread_t opener = spawn(open_late, &gate);
  drain(q);
  pthread_join(opener, NULL);
}
