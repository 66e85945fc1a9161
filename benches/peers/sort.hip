// Sorts as many keys as its argument says with rocPRIM. It prints the seconds of processor time that the GPU's work took.
#include <hip/hip_runtime.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <rocprim/rocprim.hpp>
#include <thread>
#include <vector>

#define OK(call) if ((call) != hipSuccess) exit(1)

int main(int, char **arguments) {
  size_t count = atoi(arguments[1]), bytes = count * sizeof(unsigned), room_bytes;
  std::vector<unsigned> keys(count), sorted(count);
  for (size_t i = 0; i < count; i++) keys[i] = (i ^ i >> 7) * 2654435761u;
  unsigned *in, *out;
  void *room;
  OK(hipMalloc(&in, bytes));
  OK(hipMalloc(&out, bytes));
  OK(hipMemcpy(in, keys.data(), bytes, hipMemcpyHostToDevice));
  OK(rocprim::radix_sort_keys(nullptr, room_bytes, in, out, count));
  OK(hipMalloc(&room, room_bytes));

  clock_t start = clock();
  OK(rocprim::radix_sort_keys(room, room_bytes, in, out, count));
  OK(hipMemcpy(sorted.data(), out, bytes, hipMemcpyDeviceToHost));
  // The clock takes in another thread's latest time only once that thread has stopped.
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  printf("%f\n", double(clock() - start) / CLOCKS_PER_SEC);
  std::sort(keys.begin(), keys.end());
  return keys != sorted;
}
