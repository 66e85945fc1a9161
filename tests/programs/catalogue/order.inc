/* Conflicting accesses that nothing orders, or with no fence between them. */

static hsa_signal_t when_fixed(hsa_signal_t s) { return fixed ? s : NO_SIGNAL; }

BUG(copy_overwrites_what_another_reads, "missing-dependency") {
  uint8_t *dev = filled_device_buffer(1), *out = host_buffer(0);
  hsa_signal_t read = new_signal(1), written = new_signal(1);
  download(out, dev, NO_SIGNAL, read);
  preempted();
  upload(dev, host_buffer(2), when_fixed(read), written);
  wait_zero(written);
  wait_zero(read);
  CHECK(all_bytes(out, 1));
}

BUG(kernel_reads_an_upload_in_flight, "missing-dependency") {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = filled_device_buffer(0), *out = host_buffer(0);
  hsa_signal_t uploaded = new_signal(1);
  upload(dev, host_buffer(7), NO_SIGNAL, uploaded);
  submit(q, when_fixed(uploaded), NO_SIGNAL);
  wait_zero(launch(q, copy(out, dev)));
  wait_zero(uploaded);
  CHECK(all_bytes(out, 7));
}

BUG(two_queues_write_one_buffer, "missing-dependency") {
  uint8_t *dev = device_buffer();
  hsa_signal_t first = launch(new_queue(), dispatch("fill", WORDS / 2 + !fixed, dev, 0));
  run(dispatch("fill", WORDS / 2, dev + BYTES / 2, 0));
  wait_zero(first);
  CHECK(device_holds(dev, 0));
}

BUG(blocking_copy_of_unfinished_output, "missing-dependency") {
  uint8_t *dev = device_buffer(), out[BYTES];
  hsa_signal_t done = launch(new_queue(), fill(dev, 3));
  if (fixed) poll_zero(done);
  OK(hsa_memory_copy(out, dev, BYTES));
  wait_zero(done);
  CHECK(all_bytes(out, 3));
}

BUG(read_index_taken_for_completion, "missing-dependency") {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = device_buffer();
  hsa_signal_t done = launch(q, fill(dev, 3));
  while (hsa_queue_load_read_index_scacquire(q) == 0) sched_yield();
  if (fixed) wait_zero(done);
  CHECK(device_holds(dev, 3));
  wait_zero(done);
}

BUG(one_of_two_completions_awaited, "missing-dependency") {
  uint8_t *a = device_buffer(), *b = device_buffer();
  hsa_signal_t first = launch(new_queue(), fill(a, 1)), second = launch(new_queue(), fill(b, 2));
  wait_zero(second);
  if (fixed) wait_zero(first);
  CHECK(device_holds(a, 1));
  wait_zero(first);
}

LEGAL(readers_and_atomics_in_parallel) {
  uint8_t *dev = filled_device_buffer(5), *counter = host_buffer(0);
  hsa_signal_t done[4] = {launch(new_queue(), copy(host_buffer(0), dev)),
                          launch(new_queue(), copy(host_buffer(0), dev)),
                          launch(new_queue(), dispatch("count", 100, counter, 0)),
                          launch(new_queue(), dispatch("count", 100, counter, 0))};
  CHECK(device_holds(dev, 5));
  for (int n = 0; n < 4; n++) wait_zero(done[n]);
  CHECK(*counter == 200);
}

LEGAL(flag_between_running_kernels) {
  uint8_t *flag = filled_device_buffer(0);
  hsa_signal_t waiter = launch(new_queue(), dispatch("wait_flag", 64, flag, 0));
  preempted();
  run(dispatch("count", 1, flag, 0));
  wait_zero(waiter);
}

static bool open_from_handler(hsa_signal_value_t value, void *gate) {
  open_gate(*(hsa_signal_t *)gate);
  return false;
}

LEGAL(order_through_a_handler) {
  uint8_t *dev = device_buffer(), *out = host_buffer(0);
  static hsa_signal_t gate;
  hsa_signal_t filled = launch(new_queue(), fill(dev, 9)), done = new_signal(1);
  gate = new_signal(1);
  download(out, dev, gate, done);
  OK(hsa_amd_signal_async_handler(filled, HSA_SIGNAL_CONDITION_EQ, 0, open_from_handler, &gate));
  wait_zero(done);
  CHECK(all_bytes(out, 9));
  OK(hsa_amd_memory_pool_free(dev));
}

LEGAL(order_through_another_thread) {
  uint8_t *dev = device_buffer();
  hsa_signal_t filled = launch(new_queue(), fill(dev, 9));
  pthread_join(spawn(wait_in_thread, &filled), NULL);
  CHECK(device_holds(dev, 9));
  OK(hsa_signal_destroy(filled));
}

LEGAL(order_through_wait_any) {
  uint8_t *dev = device_buffer();
  hsa_signal_t signals[2] = {new_signal(1), launch(new_queue(), fill(dev, 9))};
  hsa_signal_condition_t conditions[2] = {HSA_SIGNAL_CONDITION_EQ, HSA_SIGNAL_CONDITION_EQ};
  hsa_signal_value_t values[2] = {0, 0}, seen;
  CHECK(hsa_amd_signal_wait_any(2, signals, conditions, values, UINT64_MAX, HSA_WAIT_STATE_BLOCKED,
                                &seen) == 1);
  CHECK(device_holds(dev, 9));
}

LEGAL(order_through_compare_and_swap) {
  uint8_t *dev = device_buffer();
  hsa_signal_t done = launch(new_queue(), fill(dev, 9));
  while (hsa_signal_cas_scacquire(done, 0, 1) != 0) sched_yield();
  CHECK(device_holds(dev, 9));
}

LEGAL(order_through_a_value_pointer) {
  uint8_t *dev = device_buffer();
  dispatch_t p = fill(dev, 9);
  volatile hsa_signal_value_t *value;
  OK(hsa_amd_signal_create(1, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &p.completion_signal));
  send(new_queue(), &p);
  preempted();
  OK(hsa_amd_signal_value_pointer(p.completion_signal, &value));
  while (__atomic_load_n(value, __ATOMIC_ACQUIRE) != 0) sched_yield();
  CHECK(device_holds(dev, 9));
}

LEGAL(order_through_a_direct_store) {
  uint8_t *dev = device_buffer();
  hsa_signal_t gate = new_signal(1), done = new_signal(1);
  for (uint8_t round = 0; round < 2; round++) {
    uint8_t *out = host_buffer(0xff);
    download(out, dev, gate, done);
    run(fill(dev, round));
    __atomic_store_n(&((amd_signal_t *)gate.handle)->value, 0, __ATOMIC_RELEASE);
    wait_zero(done);
    CHECK(all_bytes(out, round));
    hsa_signal_store_relaxed(gate, 1);
    hsa_signal_store_relaxed(done, 1);
  }
}

/* Fills `dev`, and copies it to the result with a second kernel. */
static void fill_then_copy(uint16_t first, uint16_t between, uint16_t second) {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = filled_device_buffer(0), *out = host_buffer(0);
  dispatch_t a = fill(dev, 4), b = copy(out, dev);
  packet_t barrier = {.header = between};
  a.header = first;
  b.header = second;
  send(q, &a);
  if (between) send(q, &barrier);
  send(q, &b);
  drain(q);
  CHECK(all_bytes(out, 4));
}

#define KERNEL(barrier, acquire, release) HEADER(KERNEL_DISPATCH, barrier, acquire, release)

BUG(reader_lacks_the_bit, "barrier-bit-missing") {
  fill_then_copy(KERNEL(1, SYSTEM, SYSTEM), 0, KERNEL(fixed, SYSTEM, SYSTEM));
}

BUG(barrier_packet_lacks_the_bit, "barrier-bit-missing") {
  fill_then_copy(KERNEL(0, SYSTEM, SYSTEM), HEADER(BARRIER_AND, fixed, NONE, NONE),
                 KERNEL(0, SYSTEM, SYSTEM));
}

BUG(marker_lacks_the_bit, "barrier-bit-missing") {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = device_buffer();
  hsa_signal_t filled = launch(q, fill(dev, 4));
  packet_t p = {.header = HEADER(BARRIER_AND, fixed, SYSTEM, SYSTEM),
                .completion_signal = new_signal(1)};
  send(q, &p);
  wait_zero(p.completion_signal);
  CHECK(device_holds(dev, 4));
  wait_zero(filled);
}

BUG(no_release_between_kernels, "fence-scope-too-weak") {
  fill_then_copy(KERNEL(1, SYSTEM, fixed ? AGENT : NONE), 0, KERNEL(1, AGENT, AGENT));
}

BUG(no_acquire_between_kernels, "fence-scope-too-weak") {
  fill_then_copy(KERNEL(1, SYSTEM, AGENT), HEADER(BARRIER_AND, 1, fixed ? AGENT : NONE, NONE),
                 KERNEL(1, NONE, AGENT));
}

BUG(agent_release_before_a_copy, "fence-scope-too-weak") {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = device_buffer();
  dispatch_t p = fill(dev, 4);
  p.header = KERNEL(1, AGENT, AGENT);
  wait_zero(launch(q, p));
  if (fixed) drain(q);
  CHECK(device_holds(dev, 4));
}

BUG(agent_acquire_after_a_copy, "fence-scope-too-weak") {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = device_buffer(), *out = host_buffer(0);
  packet_t wait = {.header = HEADER(BARRIER_AND, 0, NONE, NONE), .dep_signal = {new_signal(1)}};
  dispatch_t p = copy(out, dev);
  p.header = KERNEL(1, AGENT, SYSTEM);
  upload(dev, host_buffer(6), NO_SIGNAL, wait.dep_signal[0]);
  if (fixed) wait_zero(wait.dep_signal[0]);
  send(q, &wait);
  wait_zero(launch(q, p));
  CHECK(all_bytes(out, 6));
}

BUG(copy_after_six_signals, "too-many-dependencies") {
  uint8_t *dev = device_buffer();
  hsa_signal_t deps[6], done = new_signal(1);
  for (int i = 0; i < 6; i++) deps[i] = new_signal(0);
  OK(hsa_amd_memory_async_copy(dev, gpu, host_buffer(7), cpu, BYTES, fixed ? 5 : 6, deps, done));
  wait_zero(done);
  CHECK(device_holds(dev, 7));
}

BUG(host_refills_an_upload, "host-access-in-flight") {
  uint8_t *dev = device_buffer(), *staging = host_buffer(7);
  hsa_signal_t uploaded = new_signal(1);
  upload(dev, staging, NO_SIGNAL, uploaded);
  CHECK(all_bytes(staging, 7));
  if (fixed) wait_zero(uploaded);
  memset(staging, 8, BYTES);
  wait_zero(uploaded);
  CHECK(device_holds(dev, 7));
}

BUG(host_reads_unfinished_output, "host-access-in-flight") {
  uint8_t *out = host_buffer(0);
  hsa_signal_t done = launch(new_queue(), fill(out, 3));
  if (fixed) wait_zero(done);
  CHECK(all_bytes(out, 3));
  wait_zero(done);
}
