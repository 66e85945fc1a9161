/* Hazard: memory-freed-in-flight.
 * The source of a copy is released when the call returns, not when the copy ends. */
#include "../common.h"

int main(int argc, char **argv) {
  start(argc, argv);
  uint8_t *dev = device_buffer(), *staging = host_buffer(0x33);
  hsa_signal_t gate = new_signal(1), done = new_signal(1);

  upload(dev, staging, gate, done);
  if (!fixed) OK(hsa_amd_memory_pool_free(staging)); /* BUG: the copy has not started */
  open_gate(gate);
  wait_zero(done);
  if (fixed) OK(hsa_amd_memory_pool_free(staging));

  bool right = device_holds(dev, 0x33);
  OK(hsa_signal_destroy(gate));
  OK(hsa_signal_destroy(done));
  OK(hsa_amd_memory_pool_free(dev));
  return finish(right);
}
