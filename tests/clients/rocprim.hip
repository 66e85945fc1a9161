// rocPRIM's device-wide algorithms. Its scan passes partial sums between running work-groups.
#include "check.h"

#include <algorithm>
#include <numeric>
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_reduce.hpp>
#include <rocprim/device/device_scan.hpp>

const size_t N = 20000;

std::vector<unsigned> scrambled() {
  std::vector<unsigned> values(N);
  for (unsigned i = 0; i < N; i++) values[i] = i * 2654435761u >> 12;
  return values;
}

// Calls `algorithm` once for the size of its workspace, and once to run it.
template <class Algorithm> std::vector<unsigned> result_of(size_t size, Algorithm algorithm) {
  DeviceArray<unsigned> in(scrambled()), out(size);
  size_t bytes;
  OK(algorithm(nullptr, bytes, in.data, out.data));
  DeviceArray<char> workspace(bytes);
  OK(algorithm(workspace.data, bytes, in.data, out.data));
  return out.read();
}

void reduce() {
  const auto found = result_of(1, [](void *workspace, size_t &bytes, unsigned *in, unsigned *out) {
    return rocprim::reduce(workspace, bytes, in, out, 0u, N, rocprim::plus<unsigned>());
  });
  const auto values = scrambled();
  CHECK(found[0] == std::accumulate(values.begin(), values.end(), 0u));
}

void scan() {
  const auto found = result_of(N, [](void *workspace, size_t &bytes, unsigned *in, unsigned *out) {
    return rocprim::inclusive_scan(workspace, bytes, in, out, N, rocprim::plus<unsigned>());
  });
  auto values = scrambled();
  std::partial_sum(values.begin(), values.end(), values.begin());
  CHECK(found == values);
}

void radix_sort() {
  const auto found = result_of(N, [](void *workspace, size_t &bytes, unsigned *in, unsigned *out) {
    return rocprim::radix_sort_keys(workspace, bytes, in, out, N);
  });
  auto values = scrambled();
  std::sort(values.begin(), values.end());
  CHECK(found == values);
}

int main() {
  RUN(reduce);
  RUN(scan);
  RUN(radix_sort);
}
