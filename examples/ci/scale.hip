// The HIP code under test in the ctest and pytest recipes.
#include <hip/hip_runtime.h>

__global__ void scale_kernel(float *values, float factor, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) values[i] *= factor;
}

// Multiplies `n` values in place, and returns HIP's status.
extern "C" int scale(float *values, float factor, int n) {
  const size_t bytes = n * sizeof(float);
  float *device = nullptr;
  hipError_t status = hipMalloc(&device, bytes);
  if (status == hipSuccess) status = hipMemcpy(device, values, bytes, hipMemcpyHostToDevice);
  if (status == hipSuccess) {
    scale_kernel<<<(n + 255) / 256, 256>>>(device, factor, n);
    status = hipMemcpy(values, device, bytes, hipMemcpyDeviceToHost);
  }
  const hipError_t freed = hipFree(device);
  return status == hipSuccess ? freed : status;
}
