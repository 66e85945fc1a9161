// Small kernels and buffers with which a feature sees what a call did.
#pragma once
#include "features.h"

constexpr int N = 256;
constexpr size_t BYTES = N * sizeof(int);

__global__ void add(int *values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

// N elements that start as 0, 1, 2 and so on.
struct Ramp : DeviceArray<int> {
  Ramp() : DeviceArray(ramp<int>(N)) {}
  bool starts_at(int first) const { return read() == ramp<int>(N, first); }
};

// The same in pinned memory.
struct Pinned {
  int *data;
  explicit Pinned(int first = 0) {
    OK(hipHostMalloc(&data, BYTES));
    memcpy(data, ramp<int>(N, first).data(), BYTES);
  }
  ~Pinned() { OK(hipHostFree(data)); }
  bool starts_at(int first) const { return std::vector<int>(data, data + N) == ramp<int>(N, first); }
};

struct Stream {
  hipStream_t handle = GET(hipStream_t, hipStreamCreate);
  ~Stream() { OK(hipStreamDestroy(handle)); }
  operator hipStream_t() const { return handle; }
  void wait() const { OK(hipStreamSynchronize(handle)); }
};

struct Event {
  hipEvent_t handle = GET(hipEvent_t, hipEventCreate);
  ~Event() { OK(hipEventDestroy(handle)); }
  operator hipEvent_t() const { return handle; }
};

inline void need_two_gpus() { leave_out_if(GET(int, hipGetDeviceCount) < 2, "there is one GPU"); }

inline int attribute(hipDeviceAttribute_t which) { return GET(int, hipDeviceGetAttribute, which, 0); }

// Fills N elements with a ramp by a copy, has a kernel add to them, and reads them back.
inline void use(void *memory, hipStream_t stream = nullptr) {
  Pinned from, to;
  OK(hipMemcpyAsync(memory, from.data, BYTES, hipMemcpyDefault, stream));
  add<<<1, N, 0, stream>>>((int *)memory, 1);
  OK(hipMemcpyAsync(to.data, memory, BYTES, hipMemcpyDefault, stream));
  OK(hipStreamSynchronize(stream));
  CHECK(to.starts_at(1));
}

inline hipMemcpy3DParms linear_copy(void *to, void *from, hipMemcpyKind kind) {
  hipMemcpy3DParms copy = {};
  copy.dstPtr = make_hipPitchedPtr(to, 64, 64, 4), copy.srcPtr = make_hipPitchedPtr(from, 64, 64, 4);
  copy.extent = {64, 4, BYTES / 256}, copy.kind = kind;
  return copy;
}

inline HIP_MEMCPY3D driver_copy(void *to, void *from) {
  HIP_MEMCPY3D copy = {};
  copy.dstMemoryType = copy.srcMemoryType = hipMemoryTypeDevice, copy.dstDevice = to, copy.srcDevice = from;
  copy.WidthInBytes = copy.dstPitch = copy.srcPitch = 64;
  copy.Height = copy.dstHeight = copy.srcHeight = 4, copy.Depth = BYTES / 256;
  return copy;
}
