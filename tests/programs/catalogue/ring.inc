/* The queue protocol: claim, wait for room, write, publish, ring. */

static packet_t marker(hsa_signal_t done) {
  return (packet_t){.header = BARRIER_HEADER, .completion_signal = done};
}

static void finish_slot(hsa_queue_t *q, uint64_t id, hsa_signal_t done) {
  write_body(slot(q, id), NO_SIGNAL, done);
  publish(slot(q, id));
  ring(q, id);
}

BUG(header_first_then_a_pause, "header-before-body") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t done = new_signal(1);
  uint64_t id = reserve(q, 1);
  if (!fixed) publish(slot(q, id));
  long_pause();
  finish_slot(q, id, done);
  wait_zero(done);
}

CASE(header_first_then_a_call, "error[header-before-body]", "--trap-stores") {
  hsa_queue_t *q = new_queue();
  uint64_t id = reserve(q, 1);
  if (!fixed) publish(slot(q, id));
  hsa_signal_t done = new_signal(1);
  finish_slot(q, id, done);
  wait_zero(done);
}

BUG(body_patched_after_the_ring, "header-before-body") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t gate = hold(q), done = new_signal(1);
  packet_t p = marker(fixed ? done : NO_SIGNAL);
  uint64_t id = send(q, &p);
  if (!fixed) slot(q, id)->completion_signal = done;
  open_gate(gate);
  wait_zero(done);
}

CASE(packet_copied_whole, "error[header-before-body]", "--trap-stores") {
  hsa_queue_t *q = new_queue();
  packet_t p = marker(new_signal(1));
  uint64_t id = reserve(q, 1);
  if (fixed) p.header = HSA_PACKET_TYPE_INVALID;
  *slot(q, id) = p;
  if (fixed) publish(slot(q, id));
  ring(q, id);
  wait_zero(p.completion_signal);
}

LEGAL(batch_with_its_first_header_last) {
  hsa_queue_t *q = new_queue();
  for (int lap = 0; lap < 20; lap++) {
    packet_t p = marker(new_signal(4));
    uint64_t first = reserve(q, 4);
    for (int n = 1; n < 4; n++) *slot(q, first + n) = p;
    if (lap == 0) preempted();
    put(q, first, &p);
    ring(q, first + 3);
    wait_zero(p.completion_signal);
  }
}

LEGAL(lone_producer_moves_the_index_last) {
  hsa_queue_t *q = new_queue();
  packet_t p = marker(new_signal(3 * q->size));
  for (uint64_t id = 0; id < 3 * q->size; id++) {
    while (id - hsa_queue_load_read_index_scacquire(q) >= q->size) sched_yield();
    memset(slot(q, id), 0, sizeof p);
    if (id == q->size + 1) preempted();
    *slot(q, id) = p;
    hsa_queue_store_write_index_screlease(q, id + 1);
    ring(q, id);
  }
  wait_zero(p.completion_signal);
}

/* `pause` is what happens between clearing the slot and filling it in. */
static void clear_and_fill(void (*pause)(hsa_queue_t *)) {
  hsa_queue_t *q = new_queue();
  hsa_signal_t done = new_signal(1);
  uint64_t id = reserve(q, 1);
  size_t kept = fixed ? 4 : 0;
  memset((char *)slot(q, id) + kept, 0, sizeof(packet_t) - kept);
  pause(q);
  finish_slot(q, id, done);
  wait_zero(done);
}

static void another_submits(hsa_queue_t *q) { submit(q, NO_SIGNAL, NO_SIGNAL); }
static void time_passes(hsa_queue_t *q) { long_pause(); }
static void nothing_happens(hsa_queue_t *q) { __asm__ volatile("" ::: "memory"); }

BUG(slot_cleared_as_another_rings, "slot-header-zeroed") { clear_and_fill(another_submits); }
BUG(slot_cleared_then_a_pause, "slot-header-zeroed") { clear_and_fill(time_passes); }
CASE(slot_cleared_briefly, "error[slot-header-zeroed]", "--trap-stores") {
  clear_and_fill(nothing_happens);
}

BUG(header_never_set, "slot-header-zeroed") {
  packet_t p = {.header = fixed ? BARRIER_HEADER : 0, .completion_signal = new_signal(1)};
  send(new_queue(), &p);
  wait_zero(p.completion_signal);
}

static void publish_in_halves(void (*pause)(hsa_queue_t *)) {
  hsa_queue_t *q = new_queue();
  dispatch_t p = fill(device_buffer(), 1);
  p.completion_signal = new_signal(1);
  uint64_t id = reserve(q, 1);
  dispatch_t *to = (dispatch_t *)slot(q, id);
  memcpy((char *)to + 4, (char *)&p + 4, 60);
  if (fixed) to->setup = p.setup;
  __atomic_thread_fence(__ATOMIC_RELEASE);
  __atomic_store_n(&to->header, p.header, __ATOMIC_RELAXED);
  pause(q);
  if (!fixed) to->setup = p.setup;
  ring(q, id);
  wait_zero(p.completion_signal);
}

BUG(setup_late_as_another_rings, "header-store-not-atomic") { publish_in_halves(another_submits); }
CASE(setup_after_header, "error[header-store-not-atomic]", "--trap-stores") {
  publish_in_halves(nothing_happens);
}

BUG(no_check_behind_a_stalled_head, "ring-overrun") {
  hsa_queue_t *q = new_queue();
  uint32_t count = fixed ? q->size - 1 : q->size;
  hsa_signal_t gate = hold(q), left = new_signal(count);
  for (uint32_t n = 0; n < count; n++) finish_slot(q, hsa_queue_add_write_index_relaxed(q, 1), left);
  open_gate(gate);
  wait_zero(left);
}

BUG(batch_checks_only_its_first_slot, "ring-overrun") {
  hsa_queue_t *q = new_queue();
  hsa_signal_t gate = hold(q);
  packet_t p = marker(new_signal(q->size));
  uint64_t first = hsa_queue_add_write_index_relaxed(q, q->size), last = first + q->size - 1;
  while ((fixed ? last : first) - hsa_queue_load_read_index_scacquire(q) >= q->size) open_gate(gate);
  for (uint64_t id = first; id <= last; id++) put(q, id, &p);
  ring(q, last);
  open_gate(gate);
  wait_zero(p.completion_signal);
}

LEGAL(completions_prove_that_there_is_room) {
  hsa_queue_t *q = new_queue();
  hsa_signal_t done = new_signal(0);
  for (int batch = 0; batch < 5; batch++) {
    hsa_signal_store_relaxed(done, 1);
    for (uint32_t n = 1; n <= q->size; n++)
      finish_slot(q, hsa_queue_add_write_index_relaxed(q, 1), n == q->size ? done : NO_SIGNAL);
    wait_zero(done);
  }
}

static void *produce_by_add(void *q) {
  hsa_signal_t left = new_signal(150);
  for (int n = 0; n < 150; n++) submit(q, NO_SIGNAL, left);
  poll_zero(left);
  OK(hsa_signal_destroy(left));
  return NULL;
}

static void *produce_by_compare_and_swap(void *argument) {
  hsa_queue_t *q = argument;
  hsa_signal_t left = new_signal(150);
  for (int n = 0; n < 150; sched_yield()) {
    uint64_t read = hsa_queue_load_read_index_scacquire(q), id = hsa_queue_load_write_index_relaxed(q);
    if (id - read >= q->size || hsa_queue_cas_write_index_relaxed(q, id, id + 1) != id) continue;
    finish_slot(q, id, left);
    n++;
  }
  wait_zero(left);
  OK(hsa_signal_destroy(left));
  return NULL;
}

LEGAL(producers_claim_by_add) { in_four_threads(produce_by_add, new_queue()); }
LEGAL(producers_claim_by_compare_and_swap) {
  in_four_threads(produce_by_compare_and_swap, new_queue());
}

/* Some runtimes make no call at all to submit and to wait. */
CASE(everything_by_direct_access, "doorbell: not checked: waits for packets", "") {
  hsa_queue_t *q = new_queue();
  amd_queue_t *raw = (amd_queue_t *)q;
  uint8_t *buffer = device_buffer();
  dispatch_t p = dispatch("fill", 1, buffer, 0);
  p.completion_signal = new_signal(0);
  amd_signal_t *done = (amd_signal_t *)p.completion_signal.handle;
  for (uint32_t n = 0; n < 2 * q->size + 2; n++) {
    uint64_t id = __atomic_fetch_add(&raw->write_dispatch_id, 1, __ATOMIC_RELAXED);
    while (id - __atomic_load_n(&raw->read_dispatch_id, __ATOMIC_ACQUIRE) >= q->size) sched_yield();
    __atomic_fetch_add(&done->value, 1, __ATOMIC_RELAXED);
    put(q, id, &p);
    __atomic_store_n(((amd_signal_t *)q->doorbell_signal.handle)->hardware_doorbell_ptr, id,
                     __ATOMIC_RELEASE);
  }
  while (__atomic_load_n(&done->value, __ATOMIC_ACQUIRE) != 0) sched_yield();
  ((struct arguments *)p.kernarg_address)->second = 1;
  OK(hsa_amd_memory_pool_free(buffer));
  OK(hsa_signal_destroy(p.completion_signal));
}

LEGAL(indices_by_direct_access) {
  hsa_queue_t *q = new_queue();
  amd_queue_t *raw = (amd_queue_t *)q;
  hsa_signal_t left = new_signal(3 * q->size);
  for (uint32_t n = 0; n < 3 * q->size; n++) {
    uint64_t id = __atomic_fetch_add(&raw->write_dispatch_id, 1, __ATOMIC_RELAXED);
    while (id - __atomic_load_n(&raw->read_dispatch_id, __ATOMIC_ACQUIRE) >= q->size) sched_yield();
    finish_slot(q, id, left);
  }
  wait_zero(left);
}

static void publish_four(void (*wait)(hsa_signal_t)) {
  hsa_queue_t *q = new_queue();
  packet_t p = marker(new_signal(4));
  uint64_t first = reserve(q, 4);
  for (int n = 0; n < 4; n++) put(q, first + n, &p);
  ring(q, fixed ? first + 3 : first);
  wait(p.completion_signal);
}

BUG(batch_rung_with_its_first_id, "doorbell-behind") { publish_four(wait_zero); }
CASE(batch_rung_low_and_polled, "error[doorbell-behind]", "--timeout 1") { publish_four(poll_zero); }

BUG(never_rung, "doorbell-behind") {
  hsa_queue_t *q = new_queue();
  packet_t p = marker(new_signal(1));
  put(q, reserve(q, 1), &p);
  preempted();
  if (fixed) ring(q, 0);
  wait_zero(p.completion_signal);
}

BUG(rung_with_the_slot_number, "doorbell-behind") {
  hsa_queue_t *q = new_queue();
  for (uint32_t n = 0; n <= q->size; n++) {
    packet_t p = marker(new_signal(1));
    uint64_t id = reserve(q, 1);
    put(q, id, &p);
    ring(q, fixed ? id : id % q->size);
    wait_zero(p.completion_signal);
  }
}

static void ring_around_publishing(void (*pause)(hsa_queue_t *)) {
  hsa_queue_t *q = new_queue();
  packet_t p = marker(new_signal(1));
  uint64_t id = reserve(q, 1);
  if (!fixed) ring(q, id);
  pause(q);
  put(q, id, &p);
  if (fixed) ring(q, id);
  wait_zero(p.completion_signal);
}

BUG(rung_long_before_publishing, "doorbell-ahead") { ring_around_publishing(time_passes); }
BUG(rung_just_before_publishing, "doorbell-ahead") { ring_around_publishing(nothing_happens); }

BUG(rung_before_claiming, "doorbell-ahead") {
  hsa_queue_t *q = new_queue();
  packet_t p = marker(new_signal(1));
  if (!fixed) ring(q, hsa_queue_load_write_index_relaxed(q));
  put(q, reserve(q, 1), &p);
  if (fixed) ring(q, 0);
  wait_zero(p.completion_signal);
}

static void ring_beyond(uint64_t excess) {
  hsa_queue_t *q = new_queue();
  for (int n = 0; n < 3; n++) {
    packet_t p = marker(new_signal(1));
    uint64_t id = reserve(q, 1);
    put(q, id, &p);
    ring(q, fixed ? id : id + excess);
    wait_zero(p.completion_signal);
  }
}

BUG(rung_far_ahead, "doorbell-ahead") { ring_beyond(8); }
WARNED(rung_with_the_write_index, "doorbell-ahead") { ring_beyond(1); }

BUG(claim_abandoned_before_others, "slot-never-published") {
  hsa_queue_t *q = new_queue();
  uint64_t id = reserve(q, 1);
  if (fixed) finish_slot(q, id, NO_SIGNAL);
  drain(q);
}

BUG(claim_abandoned_then_destroyed, "slot-never-published") {
  hsa_queue_t *q = new_queue();
  uint64_t id = reserve(q, 1);
  if (fixed) finish_slot(q, id, NO_SIGNAL);
  OK(hsa_queue_destroy(q));
}

static void *publish_slot_zero_late(void *q) {
  long_pause();
  finish_slot(q, 0, NO_SIGNAL);
  return NULL;
}

LEGAL(slow_producer_ahead_of_a_waiter) {
  hsa_queue_t *q = new_queue();
  reserve(q, 1);
  pthread_t slow = spawn(publish_slot_zero_late, q);
  drain(q);
  pthread_join(slow, NULL);
}

static hsa_queue_t *single_queue(bool single) {
  hsa_queue_t *q;
  OK(hsa_queue_create(gpu, 64, single ? HSA_QUEUE_TYPE_SINGLE : HSA_QUEUE_TYPE_MULTI,
                      on_queue_error, NULL, UINT32_MAX, UINT32_MAX, &q));
  return q;
}

static void *submit_under_a_lock(void *q) {
  static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&turn);
  submit(q, NO_SIGNAL, NO_SIGNAL);
  pthread_mutex_unlock(&turn);
  return NULL;
}

BUG(submissions_overlap, "single-queue-many-producers") {
  hsa_queue_t *q = single_queue(!fixed);
  uint64_t id = reserve(q, 1);
  pthread_join(spawn(submit_under_a_lock, q), NULL);
  finish_slot(q, id, NO_SIGNAL);
  drain(q);
}

LEGAL(threads_take_turns_on_a_single_queue) {
  hsa_queue_t *q = single_queue(true);
  for (int round = 0; round < 20; round++) in_four_threads(submit_under_a_lock, q);
  drain(q);
}
