// Device code: shuffles, shared memory, atomics, recursion, maths, printf, malloc and assert.
// With an argument, the assertion fails.
#include <cassert>
#include <cmath>

#include "check.h"

__global__ void total(const float *values, float *sum, int n) {
  extern __shared__ float partial[];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = i < n ? values[i] : 0;
  for (int distance = warpSize / 2; distance; distance /= 2) value += __shfl_down(value, distance);
  if (threadIdx.x % warpSize == 0) partial[threadIdx.x / warpSize] = value;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (unsigned wave = 1; wave < blockDim.x / warpSize; wave++) value += partial[wave];
  atomicAdd(sum, value);
}

void reduction() {
  DeviceArray<float> values(ramp<float>(1000)), sum(std::vector<float>{0});
  total<<<4, 256, 256 / 32 * sizeof(float)>>>(values.data, sum.data, 1000);
  CHECK(sum.read()[0] == 499500);
}

__device__ __noinline__ int fibonacci(int k) {
  return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2);
}

__global__ void look_up(const int *values, int *found, int k) {
  int table[64];
  for (int i = 0; i < 64; i++) table[i] = values[i] * k;
  found[threadIdx.x] = table[threadIdx.x * k % 64] + fibonacci(k);
}

void stack_and_recursion() {
  DeviceArray<int> values(ramp<int>(64)), found(64);
  look_up<<<1, 64>>>(values.data, found.data, 5);
  const auto result = found.read();
  for (int i = 0; i < 64; i++) CHECK(result[i] == i * 5 % 64 * 5 + 5);
}

// The real time, the cycles, the real time again, and the bits that the cycle counter has.
__global__ void read_clocks(long long *out) {
#if defined __GFX11__ || defined __GFX12__
  const int ask_for_real_time = 0x83;
  out[0] = __builtin_amdgcn_s_sendmsg_rtnl(ask_for_real_time);
  out[1] = __builtin_readcyclecounter();
  out[2] = __builtin_amdgcn_s_sendmsg_rtnl(ask_for_real_time);
#else
  out[0] = __builtin_amdgcn_s_memrealtime();
  out[1] = __builtin_amdgcn_s_memtime();
  out[2] = __builtin_amdgcn_s_memrealtime();
#endif
#ifdef __GFX11__
  out[3] = (1 << 20) - 1;
#else
  out[3] = ~0ull >> 1;
#endif
}

// On the simulator both clocks start together, and the real-time one counts nanoseconds.
void cycles_follow_the_clock_rate() {
  int kilohertz = 0;
  OK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeClockRate, 0));
  DeviceArray<long long> out(4);
  read_clocks<<<1, 1>>>(out.data);
  const auto clocks = out.read();
  const long long first = (clocks[0] - 1) * 1e-6L * kilohertz, last = (clocks[2] + 1) * 1e-6L * kilohertz;
  CHECK(((clocks[1] - first) & clocks[3]) <= last - first);
}

__host__ __device__ double wide(double x) { return sin(x) + pow(x, 1.5) / sqrt(x); }
__host__ __device__ float narrow(float x) { return expf(x) / logf(x) + tanhf(x); }

__global__ void evaluate(double *doubles, float *floats) {
  doubles[threadIdx.x] = wide(doubles[threadIdx.x]);
  floats[threadIdx.x] = narrow(floats[threadIdx.x]);
}

void maths() {
  DeviceArray<double> doubles(ramp<double>(64, 2, 0.25));
  DeviceArray<float> floats(ramp<float>(64, 2, 0.25));
  evaluate<<<1, 64>>>(doubles.data, floats.data);
  const auto wides = doubles.read();
  const auto narrows = floats.read();
  for (int i = 0; i < 64; i++) {
    CHECK(fabs(wides[i] / wide(2 + i * 0.25) - 1) < 1e-15);
    CHECK(fabs(narrows[i] / narrow(2 + i * 0.25f) - 1) < 1e-6);
  }
}

__global__ void greet(int value) {
  unsigned block = blockIdx.x;
  if (threadIdx.x == 70) printf("%s %d %.2f from %u\n", "hello", value, value * 0.5, block);
}

void device_printf() {
  greet<<<2, 128>>>(7);
  OK(hipDeviceSynchronize());
}

__global__ void allocate(int **blocks) {
  int *block = blocks[threadIdx.x] = (int *)malloc(4 * sizeof(int));
  for (int i = 0; i < 4; i++) block[i] = threadIdx.x + i;
}

__global__ void release(int **blocks, int *last) {
  last[threadIdx.x] = blocks[threadIdx.x][3];
  free(blocks[threadIdx.x]);
}

void device_malloc() {
  DeviceArray<int *> blocks(4);
  DeviceArray<int> last(4);
  allocate<<<1, 4>>>(blocks.data);
  release<<<1, 4>>>(blocks.data, last.data);
  CHECK(last.read() == ramp<int>(4, 3));
}

__global__ void all_positive(const int *values) {
  assert(values[blockIdx.x * blockDim.x + threadIdx.x] > 0); // the assertion
}

void assert_all_positive(const std::vector<int> &host) {
  DeviceArray<int> values(host);
  all_positive<<<2, 64>>>(values.data);
  OK(hipDeviceSynchronize());
}

void device_assert() { assert_all_positive(ramp<int>(128, 1)); }

int main(int argc, char **) {
#if __clang_major__ >= 16
  // Unoptimised, `malloc` alone needs more than the default of 1 KiB.
  OK(hipDeviceSetLimit(hipLimitStackSize, 16 << 10));
#endif
  if (argc > 1) {
    auto values = ramp<int>(128, 1);
    values[64 + 5] = 0;
    assert_all_positive(values);
  }
  RUN(reduction);
  RUN(stack_and_recursion);
  RUN(cycles_follow_the_clock_rate);
  RUN(maths);
  RUN(device_printf);
  RUN(device_malloc);
  RUN(device_assert);
}
