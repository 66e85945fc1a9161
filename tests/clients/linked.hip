// Relocatable device code (-fgpu-rdc): this file and linked_other.hip use each other's functions and variables.
#include "features.h"

extern __device__ int other_counter;
extern __constant__ int other_constant;
extern __managed__ int other_managed;
__device__ int other_function(int);
__global__ void other_kernel(int *);
__device__ int own_function(int x) { return x + 1; }

FEATURE(functions_of_another_file) {
  on_device(1, 64, [] __device__ { EXPECT(other_function(threadIdx.x) == 2 * threadIdx.x + 2); });
}

FEATURE(variables_of_another_file) {
  on_device(1, 1, [] __device__ { other_managed += other_counter + other_constant; });
  CHECK(other_managed == 123);
}

FEATURE(kernels_of_another_file) {
  DeviceArray<int> out(1);
  other_kernel<<<1, 1>>>(out.data);
  CHECK(out.read()[0] == 21);
}
