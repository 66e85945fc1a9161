/* Hazard: wait-never-satisfied.
 * A signal is armed for a copy that the runtime then refuses. Nothing will
 * decrement it, yet the next synchronisation waits on it.
 * Both variants make the refused call (a null source, a documented error) on
 * purpose; a returned error status is not a hazard by itself. */
#include "../common.h"

int main(int argc, char **argv) {
  start(argc, argv);
  uint8_t *dev = device_buffer();
  hsa_signal_t latest = new_signal(0);

  hsa_signal_store_screlease(latest, 1);
  hsa_status_t status = hsa_amd_memory_async_copy(dev, gpu, NULL, cpu, BYTES, 0, NULL, latest);
  bool refused = status != HSA_STATUS_SUCCESS;
  if (refused && fixed) hsa_signal_store_screlease(latest, 0); /* BUG when left armed */

  wait_zero(latest);
  OK(hsa_signal_destroy(latest));
  OK(hsa_amd_memory_pool_free(dev));
  return finish(refused);
}
