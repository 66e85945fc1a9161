// The tutorial's program. It uploads on one stream and computes on another, and has a bug.
#include <hip/hip_runtime.h>

#include <cstdio>

#define CHECK(call) if ((call) != hipSuccess) return 2
constexpr int COUNT = 1 << 16, BYTES = COUNT * sizeof(float);

__global__ void square(float *values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] *= values[i];
}

int main() {
  float *host, *device;
  hipStream_t transfers, compute;
  CHECK(hipHostMalloc(&host, BYTES));
  CHECK(hipMalloc(&device, BYTES));
  CHECK(hipStreamCreate(&transfers));
  CHECK(hipStreamCreate(&compute));
  for (int i = 0; i < COUNT; i++) host[i] = 3;

  CHECK(hipMemcpyAsync(device, host, BYTES, hipMemcpyHostToDevice, transfers));
  square<<<COUNT / 256, 256, 0, compute>>>(device);
  CHECK(hipGetLastError());
  CHECK(hipStreamSynchronize(transfers));
  CHECK(hipMemcpyAsync(host, device, BYTES, hipMemcpyDeviceToHost, compute));
  CHECK(hipStreamSynchronize(compute));

  printf("3 squared is %g\n", host[COUNT - 1]);
  return host[COUNT - 1] != 9;
}
