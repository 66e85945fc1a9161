/* Things destroyed, reused or out of reach while work needs them. */

BUG(dependency_destroyed_before_it_is_read, "signal-destroyed-in-flight") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t gate = hold(q);
  open_gate(gate);
  if (fixed) drain(q);
  OK(hsa_signal_destroy(gate));
  drain(q);
}

BUG(signal_destroyed_after_a_sleep, "signal-destroyed-in-flight") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t done = launch(q, fill(device_buffer(), 1));
  preempted();
  if (fixed) OK(hsa_queue_destroy(q));
  OK(hsa_signal_destroy(done));
}

BUG(destroyed_signal_stored_to, "signal-destroyed-in-flight") {
  hsa_signal_t s = new_signal(1);
  if (!fixed) OK(hsa_signal_destroy(s));
  hsa_signal_store_relaxed(s, 0);
}

static void rearm_under_a_waiter(void (*store)(hsa_signal_t, hsa_signal_value_t)) {
  hsa_queue_t *consumer = new_queue();
  hsa_signal_t gate = hold(consumer), pooled = new_signal(1);
  submit(consumer, pooled, NO_SIGNAL);
  submit(new_queue(), NO_SIGNAL, pooled);
  wait_zero(pooled);
  if (!fixed) store(pooled, 1);
  open_gate(gate);
  drain(consumer);
  store(pooled, 1);
}

BUG(rearmed_under_a_waiter, "signal-reused-in-flight") {
  rearm_under_a_waiter(hsa_signal_store_screlease);
}
BUG(silently_rearmed_under_a_waiter, "signal-reused-in-flight") {
  rearm_under_a_waiter(hsa_signal_silent_store_relaxed);
}

BUG(rearmed_under_a_copy, "signal-reused-in-flight") {
  hsa_signal_t gate = new_signal(1), done = new_signal(1);
  upload(device_buffer(), host_buffer(1), gate, done);
  open_gate(gate);
  if (fixed) wait_zero(done);
  hsa_signal_store_relaxed(gate, 1);
  wait_zero(done);
}

WARNED(count_overwritten, "signal-reused-in-flight") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t gate = hold(q), left = new_signal(0);
  for (int n = 0; n < 2; n++) {
    (fixed ? hsa_signal_add_relaxed : hsa_signal_store_relaxed)(left, 1);
    submit(q, NO_SIGNAL, left);
  }
  open_gate(gate);
  drain(q);
}

LEGAL(pool_of_signals_and_arguments) {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = device_buffer();
  dispatch_t p[4];
  for (int n = 0; n < 4; n++) {
    p[n] = fill(dev, 0);
    p[n].completion_signal = new_signal(0);
  }
  for (int n = 0; n < 100; n++) {
    (n % 3 ? wait_zero : poll_zero)(p[n % 4].completion_signal);
    hsa_signal_silent_store_relaxed(p[n % 4].completion_signal, 1);
    ((struct arguments *)p[n % 4].kernarg_address)->second = n * 0x01010101u;
    send(q, &p[n % 4]);
  }
  drain(q);
  CHECK(device_holds(dev, 99));
}

static void *launch_and_recycle(void *q) {
  uint8_t *dev = device_buffer();
  dispatch_t p = dispatch("fill", 64, dev, 0);
  for (int n = 0; n < 40; n++) {
    ((struct arguments *)p.kernarg_address)->second = n;
    hsa_signal_t done = launch(q, p);
    (n % 2 ? wait_zero : poll_zero)(done);
    OK(hsa_signal_destroy(done));
  }
  OK(hsa_amd_memory_pool_free(dev));
  OK(hsa_amd_memory_pool_free(p.kernarg_address));
  return NULL;
}

LEGAL(threads_recycle_their_own_resources) {
  basic();
  in_four_threads(launch_and_recycle, new_queue());
}

BUG(arguments_rewritten_at_once, "kernarg-reused-in-flight") {
  hsa_queue_t *q = new_queue();
  dispatch_t p = fill(device_buffer(), 1);
  send(q, &p);
  if (fixed) p.kernarg_address = memcpy((char *)p.kernarg_address + 16, p.kernarg_address, 16);
  ((struct arguments *)p.kernarg_address)->second = 2;
  send(q, &p);
  drain(q);
}

BUG(arguments_recycled_on_the_read_index, "kernarg-reused-in-flight") {
  hsa_queue_t *q = new_queue();
  dispatch_t p = fill(device_buffer(), 1);
  send(q, &p);
  while (hsa_queue_load_read_index_scacquire(q) == 0) sched_yield();
  if (fixed) drain(q);
  ((struct arguments *)p.kernarg_address)->second = 2;
  wait_zero(launch(q, p));
}

BUG(arguments_freed, "kernarg-reused-in-flight") {
  dispatch_t p = fill(device_buffer(), 1);
  hsa_signal_t done = launch(new_queue(), p);
  if (fixed) wait_zero(done);
  OK(hsa_amd_memory_pool_free(p.kernarg_address));
  wait_zero(done);
}

LEGAL(kernel_writes_the_arguments_of_the_next) {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = device_buffer();
  dispatch_t next = fill(dev, 0);
  launch(q, dispatch("fill", 1, (char *)next.kernarg_address + 8, 0x08080808));
  wait_zero(launch(q, next));
  CHECK(device_holds(dev, 8));
}

static void free_after(void (*pause)(void)) {
  hsa_queue_t *q = new_queue();
  uint8_t *dev = device_buffer();
  launch(q, fill(dev, 1));
  pause();
  if (fixed) drain(q);
  OK(hsa_amd_memory_pool_free(dev));
  drain(q);
}

static void no_pause(void) {}

BUG(kernel_buffer_freed_at_once, "memory-freed-in-flight") { free_after(no_pause); }
BUG(kernel_buffer_freed_after_a_sleep, "memory-freed-in-flight") { free_after(preempted); }

BUG(unlocked_under_a_copy, "memory-freed-in-flight") {
  uint8_t *heap = calloc(1, BYTES);
  void *locked, *again;
  hsa_signal_t gate = new_signal(1), done = new_signal(1);
  OK(hsa_amd_memory_lock(heap, BYTES, &gpu, 1, &locked));
  if (fixed) OK(hsa_amd_memory_lock(heap + 64, 64, &gpu, 1, &again));
  upload(device_buffer(), locked, gate, done);
  OK(hsa_amd_memory_unlock(fixed ? heap + 64 : heap));
  open_gate(gate);
  wait_zero(done);
}

LEGAL(dead_pointer_that_is_never_used) {
  uint8_t *dead = device_buffer();
  OK(hsa_amd_memory_pool_free(dead));
  run(dispatch("scale", 64, dead, 0));
}

BUG(executable_destroyed_under_a_launch, "executable-destroyed-in-flight") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t gate = hold(q);
  launch(q, fill(device_buffer(), 1));
  if (!fixed) OK(hsa_executable_destroy(basic()));
  open_gate(gate);
  drain(q);
  if (fixed) OK(hsa_executable_destroy(basic()));
}

BUG(launch_from_a_destroyed_executable, "executable-destroyed-in-flight") {
  dispatch_t p = fill(device_buffer(), 1);
  if (!fixed) OK(hsa_executable_destroy(basic()));
  run(p);
}

BUG(shut_down_with_a_kernel_queued, "teardown-in-flight") {
  hsa_queue_t *q = new_queue();
  hold(q);
  launch(q, fill(device_buffer(), 1));
  if (fixed) OK(hsa_queue_destroy(q));
}

BUG(shut_down_with_a_kernel_not_awaited, "teardown-in-flight") {
  hsa_signal_t done = launch(new_queue(), fill(device_buffer(), 1));
  OK(hsa_init());
  OK(hsa_shut_down());
  preempted();
  if (fixed) wait_zero(done);
}

BUG(shut_down_with_a_copy_not_awaited, "teardown-in-flight") {
  upload(device_buffer(), host_buffer(1), NO_SIGNAL, new_signal(1));
  if (fixed) exit(0);
}

BUG(shut_down_after_the_last_of_two_copies, "teardown-in-flight") {
  hsa_signal_t first = new_signal(1), second = new_signal(1);
  upload(device_buffer(), host_buffer(1), NO_SIGNAL, first);
  preempted();
  upload(device_buffer(), host_buffer(1), NO_SIGNAL, second);
  wait_zero(second);
  if (fixed) wait_zero(first);
}

BUG(queue_used_after_destruction, "teardown-in-flight") {
  hsa_queue_t *q = new_queue();
  if (!fixed) OK(hsa_queue_destroy(q));
  drain(q);
}

BUG(doorbell_rung_after_destruction, "teardown-in-flight") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t doorbell = q->doorbell_signal;
  drain(q);
  if (!fixed) OK(hsa_queue_destroy(q));
  hsa_signal_store_screlease(doorbell, 0);
}

BUG(copy_to_an_ungranted_buffer, "missing-allow-access") {
  uint8_t *dev = filled_device_buffer(1), *out = private_host_buffer(0);
  hsa_signal_t done = new_signal(1);
  if (fixed) OK(hsa_amd_agents_allow_access(1, &gpu, NULL, out));
  download(out, dev, NO_SIGNAL, done);
  wait_zero(done);
  CHECK(all_bytes(out, 1));
}

BUG(kernel_writes_the_heap, "missing-allow-access") {
  uint8_t *heap = malloc(BYTES);
  void *target = heap;
  if (fixed) OK(hsa_amd_memory_lock(heap, BYTES, NULL, 0, &target));
  run(fill(target, 1));
  CHECK(all_bytes(heap, 1));
}

BUG(copy_from_the_heap, "missing-allow-access") {
  uint8_t *heap = calloc(1, BYTES), *dev = device_buffer();
  hsa_signal_t done = new_signal(!fixed);
  if (fixed) OK(hsa_memory_copy(dev, heap, BYTES));
  if (!fixed) upload(dev, heap, NO_SIGNAL, done);
  wait_zero(done);
  CHECK(device_holds(dev, 0));
}

CASE(grant_replaces_the_last, "error[missing-allow-access]", "--gpus 2") {
  uint8_t *shared = host_buffer(0);
  hsa_agent_t agents[2] = {other_gpu(), gpu};
  OK(hsa_amd_agents_allow_access(fixed ? 2 : 1, agents, NULL, shared));
  run(fill(shared, 1));
}

CASE(memory_of_a_peer, "error[missing-allow-access]", "--gpus 2") {
  uint8_t *theirs = allocate(other_gpu(), HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
  if (fixed) OK(hsa_amd_agents_allow_access(1, &gpu, NULL, theirs));
  run(fill(theirs, 1));
}

BUG(memset_on_device_memory, "host-access-to-device-memory") {
  uint8_t *dev = device_buffer();
  if (fixed) OK(hsa_amd_memory_fill(dev, 0, WORDS));
  if (!fixed) memset(dev, 0, BYTES);
  CHECK(device_holds(dev, 0));
}

CASE(large_bar_with_a_grant, "", "--device backend-sim/profiles/large-bar.toml") {
  uint8_t *dev = device_buffer();
  hsa_agent_t agents[2] = {cpu, gpu};
  OK(hsa_amd_agents_allow_access(2, agents, NULL, dev));
  memset(dev, 3, BYTES);
  CHECK(device_holds(dev, 3));
}

BUG(child_uses_the_parents_queue, "use-after-fork") {
  hsa_queue_t *q = new_queue();
  pid_t child = fork();
  if (!child && !fixed) submit(q, NO_SIGNAL, NO_SIGNAL);
  if (!child) exit(0);
  CHECK(waitpid(child, NULL, 0) == child);
  drain(q);
}

/* A doorbell that is stored with no call excuses only the packets that it submits. */
static hsa_queue_t *queue_rung_directly(void) {
  hsa_queue_t *q = new_queue();
  hsa_signal_t passed = new_signal(1);
  uint64_t id = reserve(q, 1);
  write_body(slot(q, id), NO_SIGNAL, passed);
  publish(slot(q, id));
  *((amd_signal_t *)q->doorbell_signal.handle)->hardware_doorbell_ptr = id;
  wait_zero(passed);
  return q;
}

BUG(freed_under_a_copy_after_a_direct_doorbell, "memory-freed-in-flight") {
  queue_rung_directly();
  hsa_signal_t done = new_signal(1);
  uint8_t *device = device_buffer();
  upload(device, host_buffer(1), NO_SIGNAL, done);
  if (fixed) wait_zero(done); else preempted();
  OK(hsa_amd_memory_pool_free(device));
}

BUG(signal_destroyed_on_a_queue_once_rung_directly, "signal-destroyed-in-flight") {
  hsa_signal_t done = new_signal(1);
  submit(queue_rung_directly(), NO_SIGNAL, done);
  if (fixed) wait_zero(done); else preempted();
  OK(hsa_signal_destroy(done));
}

CASE(result_of_a_wait_ignored, "error[host-access-in-flight]", "--inject=spurious-wakeups") {
  hsa_signal_t done = new_signal(1);
  uint8_t *host = host_buffer(0);
  download(host, filled_device_buffer(3), NO_SIGNAL, done);
  if (fixed) wait_zero(done);
  else hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
  CHECK(all_bytes(host, 3));
  wait_zero(done);
}
