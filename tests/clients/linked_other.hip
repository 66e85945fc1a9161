// The other half of linked.hip.
#include <hip/hip_runtime.h>

__device__ int other_counter = 20;
__constant__ int other_constant = 3;
__managed__ int other_managed = 100;
__device__ int own_function(int);
__device__ int other_function(int x) { return 2 * own_function(x); }
__global__ void other_kernel(int *out) { *out = own_function(other_counter); }
