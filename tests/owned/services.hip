// HIP kernels that need the host, or each other, as the device libraries compile them.
#include <hip/hip_runtime.h>

#include <hip/hip_cooperative_groups.h>

#include <cassert>

extern "C" __global__ void speak(float x) {
  printf("lane %d of %s has %.2f and %llx\n", (int)threadIdx.x, "a string longer than one call holds, by some way", x * threadIdx.x, 1ull << 40);
}

extern "C" __global__ void check(unsigned n) { assert(threadIdx.x < n); }

extern "C" __global__ void keep(int **places, unsigned long size) {
  int *place = places[threadIdx.x] = (int *)malloc(size);
  place[size / sizeof(int) - 1] = threadIdx.x;
}

extern "C" __global__ void collect(int *out, int *const *places, unsigned long size) {
  out[threadIdx.x] = places[threadIdx.x][size / sizeof(int) - 1];
  free(places[threadIdx.x]);
}

extern "C" __global__ void rotate(unsigned *numbers, unsigned *out) {
  if (threadIdx.x == 0) numbers[blockIdx.x] = blockIdx.x;
  cooperative_groups::this_grid().sync();
  if (threadIdx.x == 0) out[blockIdx.x] = numbers[(blockIdx.x + 1) % gridDim.x];
}
