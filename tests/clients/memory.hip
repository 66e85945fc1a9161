// Each kind of HIP memory, and each path that a copy can take: staged, pinned and by kernel.
#include "check.h"

__constant__ int factor;
__device__ int calls;

__global__ void scale(int *values) {
  values[threadIdx.x] *= factor;
  if (threadIdx.x == 0) calls++;
}

void copies_of_every_size() {
  for (size_t size : {1, 1000, 1 << 18, 1 << 24}) {
    const auto values = ramp<int>(size, 7);
    CHECK(DeviceArray<int>(values).read() == values);
  }
}

void fills_and_device_copies() {
  const size_t size = 100001;
  DeviceArray<char> from(size), to(size);
  OK(hipMemset(from.data, 1, size));
  OK(hipMemset(from.data + 3, 2, 1001));
  OK(hipMemcpy(to.data, from.data, size, hipMemcpyDeviceToDevice));
  const auto found = to.read();
  for (size_t i = 0; i < size; i++) CHECK(found[i] == (i >= 3 && i < 1004 ? 2 : 1));
}

void pitched_copies() {
  DeviceArray<int> from(ramp<int>(32 * 10)), to(std::vector<int>(64 * 10, -1));
  OK(hipMemcpy2D(to.data, 256, from.data, 128, 100, 10, hipMemcpyDeviceToDevice));
  const auto found = to.read();
  for (int i = 0; i < 640; i++) CHECK(found[i] == (i % 64 < 25 ? i / 64 * 32 + i % 64 : -1));

  std::vector<int> packed(25 * 10);
  OK(hipMemcpy2D(packed.data(), 100, to.data, 256, 100, 10, hipMemcpyDeviceToHost));
  for (int i = 0; i < 250; i++) CHECK(packed[i] == i / 25 * 32 + i % 25);
}

void pitched_memory() {
  const auto values = ramp<int>(25 * 10);
  std::vector<int> found(values.size());
  void *rows;
  size_t pitch;
  OK(hipMallocPitch(&rows, &pitch, 100, 10));
  CHECK(pitch == 256);
  OK(hipMemcpy2D(rows, pitch, values.data(), 100, 100, 10, hipMemcpyHostToDevice));
  OK(hipMemset2D(rows, pitch, 0, 8, 10));
  OK(hipMemcpy2D(found.data(), 100, rows, pitch, 100, 10, hipMemcpyDeviceToHost));
  for (int i = 0; i < 250; i++) CHECK(found[i] == (i % 25 < 2 ? 0 : i));
  OK(hipFree(rows));
}

// `host` and `device` are two names for the same 64 integers.
void scale_in_place(int *host, int *device) {
  for (int i = 0; i < 64; i++) host[i] = i;
  scale<<<1, 64>>>(device);
  OK(hipDeviceSynchronize());
  for (int i = 0; i < 64; i++) CHECK(host[i] == 3 * i);
}

void host_memory_and_symbols() {
  int three = 3, count, *pinned, *managed, *alias;
  OK(hipMemcpyToSymbol(HIP_SYMBOL(factor), &three, sizeof three));

  OK(hipHostMalloc(&pinned, 256));
  scale_in_place(pinned, pinned);
  OK(hipHostFree(pinned));

  OK(hipMallocManaged(&managed, 256));
  scale_in_place(managed, managed);
  OK(hipFree(managed));

  std::vector<int> plain(64);
  OK(hipHostRegister(plain.data(), 256, 0));
  OK(hipHostGetDevicePointer((void **)&alias, plain.data(), 0));
  scale_in_place(plain.data(), alias);
  OK(hipHostUnregister(plain.data()));

  OK(hipMemcpyFromSymbol(&count, HIP_SYMBOL(calls), sizeof count));
  CHECK(count == 3);
}

void free_memory_is_counted() {
  size_t before, after, total;
  OK(hipMemGetInfo(&before, &total));
  DeviceArray<char> block(1 << 24);
  OK(hipMemGetInfo(&after, &total));
  CHECK(before <= total && before - after >= block.bytes());
}

int main() {
  RUN(copies_of_every_size);
  RUN(fills_and_device_copies);
  RUN(pitched_copies);
  RUN(pitched_memory);
  RUN(host_memory_and_symbols);
  RUN(free_memory_is_counted);
}
