/* Hazard: signal-destroyed-in-flight.
 * A stream is torn down and frees its signal while the shared queue still holds
 * a packet that will decrement it. If the runtime recycles the storage, an
 * unrelated new signal takes the decrement. */
#include "../common.h"

int main(int argc, char **argv) {
  start(argc, argv);
  hsa_queue_t *q = new_queue();
  hsa_signal_t gate = new_signal(1), done = new_signal(1);

  submit(q, gate, done);
  if (fixed) {
    open_gate(gate);
    wait_zero(done);
  }
  OK(hsa_signal_destroy(done)); /* BUG unless waited for above */

  hsa_signal_t bystander = new_signal(7);
  if (!fixed) open_gate(gate);
  drain(q);
  bool untouched = hsa_signal_load_scacquire(bystander) == 7;

  OK(hsa_queue_destroy(q));
  OK(hsa_signal_destroy(gate));
  OK(hsa_signal_destroy(bystander));
  return finish(untouched);
}
