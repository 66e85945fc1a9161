/* Hazard: host-access-to-device-memory.
 * The host checks a result straight through a device-pool pointer. That works
 * where all of VRAM is mapped over PCIe (large BAR) and segfaults elsewhere. */
#include "../common.h"

int main(int argc, char **argv) {
  start(argc, argv);
  uint8_t *dev = filled_device_buffer(0x55);

  bool right = fixed ? device_holds(dev, 0x55) : all_bytes(dev, 0x55); /* BUG: direct read */

  OK(hsa_amd_memory_pool_free(dev));
  return finish(right);
}
