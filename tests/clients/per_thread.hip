// Built with -fgpu-default-stream=per-thread, so each thread has a default stream of its own.
// `per_thread NAME` makes a mistake, and `per_thread NAME fixed` is its legal twin.
#include <cstring>
#include <thread>

#include "check.h"

__global__ void bump(int *p) { p[threadIdx.x]++; }

int main(int argc, char **argv) {
  if (argc == 1) return puts("two-threads:error:missing-dependency\nblocking-stream:error:missing-dependency") < 0;
  bool fixed = argc > 2;
  int *counts;
  OK(hipMalloc(&counts, 256));
  OK(hipMemset(counts, 0, 256));
  bump<<<1, 64>>>(counts);  // two-threads, blocking-stream
  if (fixed) OK(hipStreamSynchronize(nullptr));
  hipStream_t other = nullptr;
  if (!strcmp(argv[1], "blocking-stream")) OK(hipStreamCreate(&other));
  std::thread([=] {
    bump<<<1, 64, 0, other>>>(counts);
    OK(hipStreamSynchronize(other));
  }).join();
  OK(hipDeviceSynchronize());
}
