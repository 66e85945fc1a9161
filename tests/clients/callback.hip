// A kernel calls a function of another code object through a pointer, as rocFFT does with callbacks.
// Build it twice, once with -DLIBRARY, and link the two.
#include <hip/hip_runtime.h>

using Callback = int (*)(int);
Callback find_callback();

#ifdef LIBRARY
__device__ int triple(int value) { return 3 * value; }
__device__ Callback pointer = triple;

Callback find_callback() {
  Callback found = nullptr;
  return hipMemcpyFromSymbol(&found, HIP_SYMBOL(pointer), sizeof found) == hipSuccess ? found : nullptr;
}
#else
__global__ void apply(int *out, Callback callback) { out[threadIdx.x] = callback(threadIdx.x) + 1; }

int main() {
  int *out;
  if (hipHostMalloc(&out, 64 * sizeof(int)) != hipSuccess) return 1;
  apply<<<1, 64>>>(out, find_callback());
  return hipDeviceSynchronize() != hipSuccess || out[63] != 190;
}
#endif
