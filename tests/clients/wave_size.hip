// A sum that is right where a wave has 64 lanes, and wrong where it has 32.
//
//   hipcc --offload-arch=gfx90a --offload-arch=gfx1030 wave_size.hip -o wave_size
//   doorbell run --devices auto -- ./wave_size
//
// With the argument `fixed` it asks the chip for the size of its waves, and is right on both.
#include <cstring>

#include "check.h"

__global__ void sum(const int *values, int *total, bool fixed) {
  const int lanes = fixed ? warpSize : 64;
  int value = values[threadIdx.x];
  for (int distance = lanes / 2; distance; distance /= 2) value += __shfl_down(value, distance);
  if (threadIdx.x % lanes == 0) atomicAdd(total, value);
}

int main(int count, char **arguments) {
  DeviceArray<int> values(ramp<int>(256)), total(std::vector<int>{0});
  sum<<<1, 256>>>(values.data, total.data, count > 1 && !strcmp(arguments[1], "fixed"));
  const int found = total.read()[0], expected = 255 * 256 / 2;
  printf("the sum is %d, and should be %d\n", found, expected);
  return found != expected;
}
