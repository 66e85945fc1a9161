/* Hazard: ring-overrun.
 * The "ring is full" test is off by one, so the producer writes into the slot
 * of the oldest packet that the processor has not released.
 * Legal patterns in `fixed`: the write index runs ahead of a full ring, and
 * many packets share one counting completion signal. */
#include "../common.h"

static bool must_wait(hsa_queue_t *q, uint64_t id) {
  uint64_t ahead = id - hsa_queue_load_read_index_scacquire(q);
  return fixed ? ahead >= q->size : ahead > q->size;
}

int main(int argc, char **argv) {
  start(argc, argv);
  hsa_queue_t *q = new_queue();
  uint32_t total = q->size + 8;
  hsa_signal_t gate = new_signal(1), left = new_signal(total);
  bool opened = false;

  /* Packet 0 stalls the queue until the producer first feels back-pressure. */
  for (uint32_t n = 0; n < total; n++) {
    uint64_t id = hsa_queue_add_write_index_scacq_screl(q, 1);
    while (must_wait(q, id)) {
      if (!opened) open_gate(gate);
      opened = true;
      sched_yield();
    }
    write_body(slot(q, id), n == 0 ? gate : NO_SIGNAL, left);
    publish(slot(q, id));
    ring(q, id);
  }
  if (!opened) open_gate(gate);
  wait_zero(left);

  OK(hsa_queue_destroy(q));
  OK(hsa_signal_destroy(gate));
  OK(hsa_signal_destroy(left));
  return finish(true);
}
