// The smallest useful HIP program: allocate, copy in, launch, copy out, check.
#include "check.h"

__global__ void add(const float *a, const float *b, float *sum, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) sum[i] = a[i] + b[i];
}

void vector_add() {
  const int n = 1000;
  DeviceArray<float> a(ramp<float>(n)), b(ramp<float>(n, 1, 2)), sum(n);
  add<<<(n + 255) / 256, 256>>>(a.data, b.data, sum.data, n);
  OK(hipGetLastError());
  CHECK(sum.read() == ramp<float>(n, 1, 3));
}

int main() { RUN(vector_add); }
