// Whole programs, for what users wait for. The first argument picks one, and the second is its size.
#include <hip/hip_runtime.h>

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#define OK(call) if ((call) != hipSuccess) exit(1)

struct Particle { int left, right; };

__global__ void set_left(Particle *all) { all[blockIdx.x * 256 + threadIdx.x].left = 1; }
__global__ void set_right(Particle *all) { all[blockIdx.x * 256 + threadIdx.x].right = 2; }
__global__ void count(int *total) { ++*total; }
template <int N> __global__ void race(int *word) { word[N] += blockIdx.x + 1; }

// Two streams write different fields of the same structs at once.
static bool fields(size_t megabytes) {
  size_t count = (megabytes << 20) / sizeof(Particle);
  Particle *all, last;
  hipStream_t streams[2];
  OK(hipMalloc(&all, count * sizeof(Particle)));
  for (auto &stream : streams) OK(hipStreamCreate(&stream));
  set_left<<<count / 256, 256, 0, streams[0]>>>(all);
  set_right<<<count / 256, 256, 0, streams[1]>>>(all);
  OK(hipDeviceSynchronize());
  OK(hipMemcpy(&last, all + count - 1, sizeof last, hipMemcpyDeviceToHost));
  return last.left == 1 && last.right == 2;
}

// Uploads one registered buffer a piece at a time, and waits once.
static bool pieces(size_t total) {
  constexpr size_t PIECE = 256;
  std::vector<int> host(total * PIECE, 7), back(host.size());
  int *device;
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  OK(hipMalloc(&device, host.size() * sizeof(int)));
  OK(hipHostRegister(host.data(), host.size() * sizeof(int), 0));
  for (size_t at = 0; at < host.size(); at += PIECE)
    OK(hipMemcpyAsync(device + at, &host[at], PIECE * sizeof(int), hipMemcpyHostToDevice, stream));
  count<<<1, 1, 0, stream>>>(device);
  OK(hipStreamSynchronize(stream));
  OK(hipHostUnregister(host.data()));
  host[0]++;
  OK(hipMemcpy(back.data(), device, back.size() * sizeof(int), hipMemcpyDeviceToHost));
  return back == host;
}

// Tiny tests, each with a buffer of its own, an upload, a kernel and a download.
static bool tests(size_t total) {
  for (int test = 0; test < total; test++) {
    int *device, value = test;
    OK(hipMalloc(&device, sizeof value));
    OK(hipMemcpy(device, &value, sizeof value, hipMemcpyHostToDevice));
    count<<<1, 1>>>(device);
    OK(hipMemcpy(&value, device, sizeof value, hipMemcpyDeviceToHost));
    OK(hipFree(device));
    if (value != test + 1) return false;
  }
  return true;
}

// The first `total` of these kernels each have a race.
template <int... N> static bool findings(size_t total, std::integer_sequence<int, N...>) {
  void (*kernels[])(int *) = {race<N>...};
  int *words;
  OK(hipMalloc(&words, sizeof...(N) * sizeof(int)));
  OK(hipMemset(words, 0, sizeof...(N) * sizeof(int)));
  for (size_t index = 0; index < total; index++) kernels[index % sizeof...(N)]<<<2, 1>>>(words);
  return hipDeviceSynchronize() == hipSuccess;
}

int main(int, char **arguments) {
  std::string name = arguments[1];
  size_t size = atoi(arguments[2]);
  return !(name == "fields"   ? fields(size)
           : name == "pieces" ? pieces(size)
           : name == "tests"  ? tests(size)
                              : findings(size, std::make_integer_sequence<int, 200>()));
}
