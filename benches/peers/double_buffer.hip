// Fills one half of a pinned buffer while the other is uploaded and used. The argument is the bytes of a
// half. It prints the nanoseconds of a hand-over, once warm: with only copies, and with a kernel after each.
#include <hip/hip_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#define OK(call) if ((call) != hipSuccess) exit(1)

__global__ void add(int *total, const int *data) { *total += *data; }

int main(int, char **argv) {
  size_t bytes = atol(argv[1]), words = bytes / sizeof(int);
  int turns = std::clamp<size_t>((256 << 20) / bytes, 8, 4000), *host, *device, *total;
  hipStream_t stream;
  hipEvent_t sent[2];
  OK(hipStreamCreate(&stream));
  OK(hipHostMalloc(&host, 2 * bytes));
  OK(hipMalloc(&device, bytes));
  OK(hipMalloc(&total, sizeof(int)));
  OK(hipMemset(total, 0, sizeof(int)));
  for (auto &event : sent) OK(hipEventCreateWithFlags(&event, hipEventDisableTiming));
  for (int round = 0; round < 4; round++) {
    auto start = std::chrono::steady_clock::now();
    for (int turn = 0; turn < turns; turn++) {
      int *half = host + turn % 2 * words;
      OK(hipEventSynchronize(sent[turn % 2]));
      std::fill(half, half + words, turn);
      OK(hipMemcpyAsync(device, half, bytes, hipMemcpyHostToDevice, stream));
      OK(hipEventRecord(sent[turn % 2], stream));
      if (round >= 2) add<<<1, 1, 0, stream>>>(total, device);
    }
    OK(hipStreamSynchronize(stream));
    if (round % 2) printf("%f\n", std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / turns);
  }
}
