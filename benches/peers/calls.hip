// Times HIP's commonest calls. It prints the nanoseconds of each, in the order that hip.rs names them.
#include <hip/hip_runtime.h>

#include <chrono>
#include <cstdio>
#include <ctime>

#define OK(call) if ((call) != hipSuccess) exit(1)
constexpr int COUNT = 1000, BYTES = 64 << 10;

__global__ void count(int *total) { ++*total; }

template <class F> static void measure(hipStream_t stream, F call) {
  auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < COUNT; i++) call();
  OK(hipStreamSynchronize(stream));
  printf("%f\n", std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / COUNT);
}

int main() {
  static int pageable[BYTES / sizeof(int)];
  int *device, *pinned;
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  OK(hipMalloc(&device, BYTES));
  OK(hipHostMalloc(&pinned, BYTES));
  OK(hipMemcpy(device, pageable, BYTES, hipMemcpyHostToDevice));
  auto launch = [&] { count<<<1, 1, 0, stream>>>(device); };
  launch();
  OK(hipStreamSynchronize(stream));

  measure(stream, launch);
  measure(stream, [&] { launch(); OK(hipStreamSynchronize(stream)); });
  measure(stream, [&] { OK(hipMemcpyAsync(pinned, device, BYTES, hipMemcpyDeviceToHost, stream)); });
  measure(stream, [&] {
    OK(hipMemcpyAsync(device, pinned, BYTES, hipMemcpyHostToDevice, stream));
    OK(hipStreamSynchronize(stream));
  });
  measure(stream, [&] { OK(hipMemcpy(pageable, device, BYTES, hipMemcpyDeviceToHost)); });

  // This one is in processor time, of all threads.
  clock_t start = clock();
  for (int i = 0; i < COUNT; i++) OK(hipMemcpy(pageable, device, 8, hipMemcpyDeviceToHost));
  printf("%f\n", (clock() - start) * 1e9 / CLOCKS_PER_SEC / COUNT);
  return pageable[0] != 2 * COUNT + 1;
}
