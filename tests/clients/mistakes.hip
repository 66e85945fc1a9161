// Three everyday mistakes. Usage: mistakes event|barrier|bounds [fixed]. With no argument it lists them.
// The tests find the lines that a report must name by the comments at their ends.
#include <string>

#include "check.h"

const int N = 256;

__global__ void produce(int *values) {
  values[threadIdx.x] = threadIdx.x; // event: write
}

__global__ void consume(const int *values, int *doubled) {
  doubled[threadIdx.x] = 2 * values[threadIdx.x]; // event: read
}

void event(bool fixed) {
  DeviceArray<int> values(std::vector<int>(N, 0)), doubled(N);
  hipStream_t first, second;
  hipEvent_t produced;
  OK(hipStreamCreate(&first));
  OK(hipStreamCreate(&second));
  OK(hipEventCreate(&produced));
  produce<<<1, N, 0, first>>>(values.data); // event: first launch
  OK(hipEventRecord(produced, first));
  if (fixed) OK(hipStreamWaitEvent(second, produced, 0));
  consume<<<1, N, 0, second>>>(values.data, doubled.data); // event: second launch
  OK(hipDeviceSynchronize());
  CHECK(doubled.read() == ramp<int>(N, 0, 2));
}

__global__ void reverse(int *values, bool fixed) {
  __shared__ int tile[N];
  tile[threadIdx.x] = values[threadIdx.x]; // barrier: write
  if (fixed) __syncthreads();
  values[threadIdx.x] = tile[N - 1 - threadIdx.x]; // barrier: read
}

void barrier(bool fixed) {
  DeviceArray<int> values(ramp<int>(N));
  reverse<<<1, N>>>(values.data, fixed); // barrier: launch
  CHECK(values.read() == ramp<int>(N, N - 1, -1));
}

__global__ void number(int *values, unsigned last) {
  if (threadIdx.x <= last) values[threadIdx.x] = threadIdx.x; // bounds: write
}

void bounds(bool fixed) {
  const int size = 100;
  int *values, last;
  OK(hipMalloc(&values, size * sizeof(int))); // bounds: allocation
  number<<<1, N>>>(values, fixed ? size - 1 : size); // bounds: launch
  OK(hipMemcpy(&last, values + size - 1, sizeof last, hipMemcpyDeviceToHost));
  CHECK(last == size - 1);
}

int main(int argc, char **argv) {
  if (argc == 1) return puts("event:error:missing-dependency\nbarrier:error:lds-race\nbounds:error:kernel-out-of-bounds") < 0;
  const std::string name = argv[1];
  CHECK(name == "event" || name == "barrier" || name == "bounds");
  (name == "event" ? event : name == "barrier" ? barrier : bounds)(argc > 2);
}
