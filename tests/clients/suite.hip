// Two bad kernels and two leaks in one process, for `--keep-going` and `--leaks`.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstring>

__global__ void overrun(int *p) { p[threadIdx.x + 1] = 1; }  // the overrun
__global__ void fill(int *p) { p[threadIdx.x] = 2; }

int main(int, char **argv) {
  int *kept, *freed, first = 0;
  hipStream_t stream;
  hipEvent_t event;
  if (hipMalloc(&kept, 256) || hipStreamCreate(&stream)) return 1;  // the leaks
  if (hipMalloc(&freed, 256) || hipEventCreate(&event) || hipFree(freed) || hipEventDestroy(event)) return 1;
  if (!strcmp(argv[1], "faults")) {
    overrun<<<1, 64, 0, stream>>>(kept);
    fill<<<1, 64, 0, stream>>>(freed);  // the late use
  }
  fill<<<1, 64, 0, stream>>>(kept);
  if (hipMemcpy(&first, kept, sizeof first, hipMemcpyDeviceToHost)) return 1;
  printf("went on to %d\n", first);
  return strcmp(argv[1], "leaks") && (hipFree(kept) || hipStreamDestroy(stream));
}
