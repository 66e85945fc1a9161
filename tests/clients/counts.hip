// Work whose count is known, however HIP carries it out. With no argument: 3 dispatches and 10 copies.
// `counts fallback` makes 2 copies and computes on the host.
#include "check.h"

__global__ void bump(int *values) { values[threadIdx.x]++; }

int main(int argc, char **) {
  constexpr int N = 64, BYTES = N * sizeof(int);
  DeviceArray<int> small(ramp<int>(N));
  CHECK(small.read() == ramp<int>(N));
  if (argc > 1) return OK(hipMemset(small.data, 0, BYTES)), 0;

  // HIP splits this one among several transfers, and the next one fails.
  DeviceArray<char> large(std::vector<char>(9 << 20));
  CHECK(hipMemcpy(nullptr, small.data, BYTES, hipMemcpyDeviceToHost) != hipSuccess);
  CHECK(hipGetLastError() != hipSuccess);

  DeviceArray<int> other(N);
  hipStream_t stream;
  hipGraph_t graph;
  hipGraphExec_t executable;
  OK(hipStreamCreate(&stream));
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipMemsetAsync(other.data, 0, BYTES, stream));
  OK(hipMemcpyAsync(other.data, small.data, BYTES, hipMemcpyDeviceToDevice, stream));
  bump<<<1, N, 0, stream>>>(other.data);
  OK(hipMemcpyAsync(small.data, other.data, BYTES, hipMemcpyDeviceToDevice, stream));
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  for (int i = 0; i < 3; i++) OK(hipGraphLaunch(executable, stream)), OK(hipStreamSynchronize(stream));
  CHECK(small.read() == ramp<int>(N, 3));
}
