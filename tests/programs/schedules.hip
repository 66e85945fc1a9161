// Threads of an instrumented HIP program under `doorbell run --seed`. `schedules NAME fixed` is legal.
#include <unistd.h>

#include <atomic>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "../clients/check.h"

__global__ void add(int *to) { *to += 1; }

int main(int argc, char **argv) {
  std::string name = argv[1];
  bool fixed = argc > 2;
  hipStream_t left, right;
  int *pinned;
  for (hipStream_t *stream : {&left, &right}) OK(hipStreamCreateWithFlags(stream, hipStreamNonBlocking));
  OK(hipHostMalloc(&pinned, sizeof *pinned));
  *pinned = 0;
  if (name == "callback") {
    int count = 1;
    OK(hipStreamAddCallback(left, [](hipStream_t, hipError_t, void *count) { ++*(int *)count; }, &count, 0));
    usleep(10000);
    if (fixed) OK(hipStreamSynchronize(left));
    add<<<1, 1, 0, left>>>(pinned);
    CHECK(count == 2);  // callback
  } else if (name == "pinned") {
    std::thread other([&] { ++*pinned; });  // pinned
    if (fixed) other.join();
    ++*pinned;
    if (!fixed) other.join();
  } else if (name == "atomic") {
    std::atomic<bool> is_done{false};
    std::thread other([&] {
      add<<<1, 1, 0, left>>>(pinned);
      OK(hipStreamSynchronize(left));
      is_done = true;
    });
    while (!is_done) {}
    add<<<1, 1, 0, right>>>(pinned);
    other.join();
  } else {
    std::promise<void> promise;
    auto future = promise.get_future();
    auto fail = [](std::promise<void> promise) {
      try {
        throw std::vector<int>{1, 2};
      } catch (...) {
        promise.set_exception(std::current_exception());
      }
    };
    std::thread other(fail, std::move(promise));
    try {
      future.get();
    } catch (const std::vector<int> &thrown) {
      CHECK(thrown[1] == 2);
    }
    other.join();
  }
  OK(hipDeviceSynchronize());
}
