// Unified memory: run it with HSA_XNACK=1 or on an APU. `unified refill` changes its input before the kernel has ended,
// `unified streams` lets two streams write one vector, and `unified freed` reads managed memory after its free.
#include <cstring>

#include "check.h"

constexpr int N = 3000;
static int in_a_variable[N];

__global__ void add(int *out, const int *in) {
  for (int i = threadIdx.x; i < N; i += blockDim.x) out[i] += in[i];
}

static void use_managed_memory(const int *ones, bool reads_after_free) {
  int *managed, answer = -1;
  size_t bytes = N * sizeof(int);
  OK(hipMallocManaged(&managed, bytes));
  memset(managed, 0, bytes);
  OK(hipMemAdvise(managed, bytes, hipMemAdviseSetReadMostly, 0));
  OK(hipMemRangeGetAttribute(&answer, sizeof answer, hipMemRangeAttributeReadMostly, managed, bytes));
  CHECK(answer == 1);
  OK(hipMemPrefetchAsync(managed, bytes, 0));
  add<<<1, 64>>>(managed, ones);
  OK(hipDeviceSynchronize());
  OK(hipMemRangeGetAttribute(&answer, sizeof answer, hipMemRangeAttributeLastPrefetchLocation, managed, bytes));
  CHECK(answer == 0 && managed[N - 1] == 1);
  OK(hipFree(managed));
  if (reads_after_free) answer = *(volatile int *)managed;  // the late read
}

int main(int argc, char **argv) {
  const char *mistake = argc > 1 ? argv[1] : "";
  int is_unified, on_the_stack[N] = {};
  OK(hipDeviceGetAttribute(&is_unified, hipDeviceAttributePageableMemoryAccess, 0));
  CHECK(is_unified);

  std::vector<int> ones(N, 1), on_the_heap(N, 5);
  hipStream_t other;
  OK(hipStreamCreateWithFlags(&other, hipStreamNonBlocking));
  for (int *out : {in_a_variable, on_the_stack, on_the_heap.data()}) add<<<1, 64>>>(out, ones.data());
  if (!strcmp(mistake, "refill")) ones[7] = 2;
  if (!strcmp(mistake, "streams")) add<<<1, 64, 0, other>>>(on_the_heap.data(), ones.data());
  OK(hipDeviceSynchronize());
  CHECK(*mistake || (in_a_variable[N - 1] == 1 && on_the_stack[0] == 1 && on_the_heap[7] == 6));

  use_managed_memory(ones.data(), !strcmp(mistake, "freed"));
}
