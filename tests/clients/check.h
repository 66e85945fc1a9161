// What the HIP programs here share: checks that end the program, and a device array.
#pragma once
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

inline void require(bool holds, const char *what, const char *file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
  exit(1);
}

inline void require_success(hipError_t status, const char *call, const char *file, int line) {
  if (status != hipSuccess) fprintf(stderr, "%s:%d: %s\n", file, line, call);
  require(status == hipSuccess, hipGetErrorName(status), file, line);
}

#define CHECK(condition) require((condition), #condition, __FILE__, __LINE__)
#define OK(call) require_success((call), #call, __FILE__, __LINE__)

template <class T> struct DeviceArray {
  T *data;
  size_t size;

  explicit DeviceArray(size_t size) : size(size) { OK(hipMalloc(&data, bytes())); }
  explicit DeviceArray(const std::vector<T> &values) : DeviceArray(values.size()) {
    OK(hipMemcpy(data, values.data(), bytes(), hipMemcpyHostToDevice));
  }
  DeviceArray(const DeviceArray &) = delete;
  ~DeviceArray() { OK(hipFree(data)); }

  size_t bytes() const { return size * sizeof(T); }
  std::vector<T> read() const {
    std::vector<T> values(size);
    OK(hipMemcpy(values.data(), data, bytes(), hipMemcpyDeviceToHost));
    return values;
  }
};

// first, first + step, first + 2 * step and so on.
template <class T> std::vector<T> ramp(size_t size, T first = 0, T step = 1) {
  std::vector<T> values(size);
  for (size_t i = 0; i < size; i++) values[i] = first + step * T(i);
  return values;
}

// Each test of a program prints its name when it has passed.
#define RUN(test) (test(), printf("passed: %s\n", #test), fflush(stdout))
