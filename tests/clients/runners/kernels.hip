// A launch with a race that a test's own checks cannot see, and its correct twin.
#include <hip/hip_runtime.h>

__global__ void count(int *total, bool is_atomic) {
  if (is_atomic) atomicAdd(total + 1, 1);
  else total[1] += 1;
}

extern "C" int launch(bool is_correct) {
  int *total;
  if (hipMalloc(&total, 8) != hipSuccess || hipMemset(total, 0, 8) != hipSuccess) return 1;
  count<<<4, 1>>>(total, is_correct);
  return hipFree(total) != hipSuccess;
}
