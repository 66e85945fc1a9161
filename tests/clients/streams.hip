// Ways to order work: streams, events, callbacks, graphs, a grid-wide barrier and a second GPU.
// It needs two GPUs.
#include <cassert>

#include "check.h"

#include <hip/hip_cooperative_groups.h>

const int N = 256;

struct Stream {
  hipStream_t handle;
  Stream() { OK(hipStreamCreateWithFlags(&handle, hipStreamNonBlocking)); }
  ~Stream() { OK(hipStreamDestroy(handle)); }
  operator hipStream_t() const { return handle; }
};

__global__ void add(int *values, int amount) {
  values[blockIdx.x * blockDim.x + threadIdx.x] += amount;
}

void blocking_copy_then_own_stream() {
  Stream stream;
  DeviceArray<int> values(ramp<int>(N));
  add<<<4, 64, 0, stream>>>(values.data, 1);
  OK(hipStreamSynchronize(stream));
  CHECK(values.read() == ramp<int>(N, 1));
}

void events_and_callbacks() {
  Stream first, second;
  DeviceArray<int> values(N);
  hipEvent_t start, end;
  OK(hipEventCreate(&start));
  OK(hipEventCreate(&end));
  int *pinned;
  OK(hipHostMalloc(&pinned, values.bytes()));
  for (int i = 0; i < N; i++) pinned[i] = i;

  OK(hipMemcpyAsync(values.data, pinned, values.bytes(), hipMemcpyHostToDevice, first));
  OK(hipEventRecord(start, first));
  add<<<4, 64, 0, first>>>(values.data, 1);
  OK(hipEventRecord(end, first));
  OK(hipStreamWaitEvent(second, end, 0));
  add<<<4, 64, 0, second>>>(values.data, 10);
  OK(hipMemcpyAsync(pinned, values.data, values.bytes(), hipMemcpyDeviceToHost, second));
  auto double_all = [](hipStream_t, hipError_t, void *values) {
    for (int i = 0; i < N; i++) static_cast<int *>(values)[i] *= 2;
  };
  OK(hipStreamAddCallback(second, double_all, pinned, 0));
  OK(hipMemcpyAsync(values.data, pinned, values.bytes(), hipMemcpyHostToDevice, second));
  OK(hipStreamSynchronize(second));
  CHECK(values.read() == ramp<int>(N, 22, 2));

  float milliseconds = -1;
  OK(hipEventElapsedTime(&milliseconds, start, end));
  CHECK(milliseconds > 0);
  OK(hipEventDestroy(start));
  OK(hipEventDestroy(end));
  OK(hipHostFree(pinned));
}

// HIP maps streams onto four queues, and recycles its signals and argument blocks.
void many_launches_on_many_streams() {
  const int rounds = 300;
  Stream streams[6];
  DeviceArray<int> values(ramp<int>(6 * 64));
  for (int round = 0; round < rounds; round++)
    for (int i = 0; i < 6; i++) add<<<1, 64, 0, streams[i]>>>(values.data + 64 * i, 1);
  OK(hipDeviceSynchronize());
  CHECK(values.read() == ramp<int>(6 * 64, rounds));
}

void captured_graph() {
  Stream stream;
  DeviceArray<int> values(ramp<int>(N));
  hipGraph_t graph;
  hipGraphExec_t runnable;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  add<<<4, 64, 0, stream>>>(values.data, 1);
  add<<<4, 64, 0, stream>>>(values.data, 10);
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
  for (int i = 0; i < 3; i++) OK(hipGraphLaunch(runnable, stream));
  OK(hipStreamSynchronize(stream));
  CHECK(values.read() == ramp<int>(N, 33));
  OK(hipGraphExecDestroy(runnable));
  OK(hipGraphDestroy(graph));
}

void value_written_by_a_stream() {
  Stream stream;
  DeviceArray<unsigned> value(1);
  OK(hipStreamWriteValue32(stream, value.data, 7, 0));
  OK(hipStreamSynchronize(stream));
  CHECK(value.read()[0] == 7);
}

__global__ void reverse(int *values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int mirrored = values[N - 1 - i];
  cooperative_groups::this_grid().sync();
  values[i] = mirrored;
}

void cooperative_launch() {
  Stream stream;
  DeviceArray<int> values(ramp<int>(N));
  void *arguments[] = {&values.data};
  OK(hipLaunchCooperativeKernel((void *)reverse, dim3(2), dim3(128), arguments, 0, stream));
  OK(hipStreamSynchronize(stream));
  CHECK(values.read() == ramp<int>(N, N - 1, -1));
}

void peer_copy_and_access() {
  DeviceArray<int> near(ramp<int>(N));
  OK(hipSetDevice(1));
  DeviceArray<int> far(N);
  OK(hipMemcpyPeer(far.data, 1, near.data, 0, far.bytes()));
  add<<<4, 64>>>(far.data, 1);
  CHECK(far.read() == ramp<int>(N, 1));

  OK(hipSetDevice(0));
  OK(hipDeviceEnablePeerAccess(1, 0));
  add<<<4, 64>>>(far.data, 10);
  OK(hipMemcpyPeer(near.data, 0, far.data, 1, far.bytes()));
  CHECK(near.read() == ramp<int>(N, 11));
}

// HIP 7.2's wait can return before its handler has run, and the handler still needs the stream.
void streams_destroyed_right_after_a_wait() {
  DeviceArray<int> values(ramp<int>(N));
  hipEvent_t event;
  OK(hipEventCreate(&event));
  for (int i = 0; i < 200; i++) {
    Stream stream;
    add<<<4, 64, 0, stream>>>(values.data, 1);
    OK(hipEventRecord(event, stream));
    OK(hipStreamSynchronize(stream));
  }
  CHECK(values.read() == ramp<int>(N, 200));
}

int main() {
  RUN(blocking_copy_then_own_stream);
  RUN(events_and_callbacks);
  RUN(many_launches_on_many_streams);
  RUN(captured_graph);
  RUN(value_written_by_a_stream);
  RUN(streams_destroyed_right_after_a_wait);
  RUN(cooperative_launch);
  RUN(peer_copy_and_access);
}
