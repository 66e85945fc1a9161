/* Hazard: header-before-body.
 * A recorded packet, valid header and all, is copied into the ring front to
 * back. The window is widened: a second stream on the same ring submits while
 * the copy is half done, so the processor runs the previous lap's body.
 * Legal patterns in `fixed`: a doorbell past a slot that is still INVALID, and
 * a doorbell value that goes down on a multi-producer queue. */
#include "../common.h"

int main(int argc, char **argv) {
  start(argc, argv);
  hsa_queue_t *q = new_queue();
  hsa_signal_t mine = new_signal(1), theirs = new_signal(1);

  /* One lap of empty packets makes the stale body known and harmless. */
  for (uint32_t n = 0; n < q->size / 2; n++) submit(q, NO_SIGNAL, NO_SIGNAL);
  drain(q);
  for (uint32_t n = q->size / 2 + 1; n < q->size; n++) submit(q, NO_SIGNAL, NO_SIGNAL);
  drain(q);

  packet_t recorded = {.header = BARRIER_HEADER, .completion_signal = mine};
  uint64_t id = reserve(q, 1);
  char *to = (char *)slot(q, id);

  if (!fixed) memcpy(to, &recorded, 4); /* BUG: the slot now belongs to the processor */
  submit(q, NO_SIGNAL, theirs);
  preempted();
  memcpy(to + 4, (char *)&recorded + 4, sizeof recorded - 4);
  if (fixed) publish(slot(q, id));
  ring(q, id);

  wait_zero(mine);
  wait_zero(theirs);
  OK(hsa_queue_destroy(q));
  OK(hsa_signal_destroy(mine));
  OK(hsa_signal_destroy(theirs));
  return finish(true);
}
