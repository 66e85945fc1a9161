/* Hazard: barrier-deadlock.
 * Each job has a leader on one queue that waits for a helper on the other. Two
 * jobs interleave their submissions, so each helper sits behind the other
 * job's leader.
 * Legal pattern in `fixed`: a waiter is submitted before the packet it needs. */
#include "../common.h"

struct job {
  hsa_queue_t *leader_queue, *helper_queue;
  hsa_signal_t helped, done;
};

static void submit_leader(struct job *j) { submit(j->leader_queue, j->helped, j->done); }
static void submit_helper(struct job *j) { submit(j->helper_queue, NO_SIGNAL, j->helped); }

int main(int argc, char **argv) {
  start(argc, argv);
  hsa_queue_t *q0 = new_queue(), *q1 = new_queue();
  struct job a = {q0, q1, new_signal(1), new_signal(1)};
  struct job b = {q1, q0, new_signal(1), new_signal(1)};

  submit_leader(&a);
  if (fixed) submit_helper(&a);
  submit_leader(&b);
  if (!fixed) submit_helper(&a); /* BUG: queued behind b's leader */
  submit_helper(&b);

  wait_zero(a.done);
  wait_zero(b.done);
  OK(hsa_queue_destroy(q0));
  OK(hsa_queue_destroy(q1));
  OK(hsa_signal_destroy(a.helped));
  OK(hsa_signal_destroy(a.done));
  OK(hsa_signal_destroy(b.helped));
  OK(hsa_signal_destroy(b.done));
  return finish(true);
}
