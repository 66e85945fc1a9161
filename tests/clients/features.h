// A legal program made of named features, each of which checks its results.
//
// Usage: PROGRAM            runs them all in one process
//        PROGRAM NAME...    runs these
//        PROGRAM list       prints the names
#pragma once
#include <cstring>
#include <sstream>
#include <string>

#include "check.h"

// Define it, as in 603, if the library is older than its headers.
#ifndef HIP_RELEASE
#define HIP_RELEASE (HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR)
#endif

struct Feature {
  std::string name;
  void (*run)();
  const char *why_absent;
};
static std::vector<Feature> features;
static bool are_named;

#define FEATURE(name)                                                        \
  static void feature_##name();                                              \
  static int listed_##name = (features.push_back({#name, feature_##name}), 0); \
  static void feature_##name()

// Names the features that do not build with this release.
#define ABSENT(why, first, ...) static int absent_##first = list_absent(why, #first " " #__VA_ARGS__);
inline int list_absent(const char *why, const char *names) {
  std::istringstream words(names);
  for (std::string name; words >> name;) features.push_back({name.substr(0, name.find(',')), nullptr, why});
  return 0;
}

// Leaves out the rest of a feature that this release breaks, or this GPU lacks.
struct LeftOut {
  const char *why;
};
inline void leave_out_if(bool holds, const char *why) {
  if (holds) throw LeftOut{why};
}

inline hipDeviceProp_t properties(int device = 0) {
  hipDeviceProp_t all;
  OK(hipGetDeviceProperties(&all, device));
  return all;
}

inline bool gpu_is(const char *prefix) { return !strncmp(properties().gcnArchName, prefix, strlen(prefix)); }

// What a function writes through its first argument.
#define GET(type, function, ...) [&] { type got_{}; OK(function(&got_, ##__VA_ARGS__)); return got_; }()

// A call that must fail in this way. The error is then cleared.
#define FAILS(call, error) (CHECK((call) == (error)), (void)hipGetLastError())

// CHECK for kernels.
static __device__ int failed_line;
#define EXPECT(...) ((__VA_ARGS__) ? 0 : atomicMax(&failed_line, __LINE__))

// Hides a value from the optimiser, so that the GPU does the work.
template <class T> __host__ __device__ T opaque(T value) {
  volatile T copy = value;
  return copy;
}

inline void finish_kernels() {
  OK(hipGetLastError());
  OK(hipDeviceSynchronize());
  int line;
  OK(hipMemcpyFromSymbol(&line, HIP_SYMBOL(failed_line), sizeof line));
  require(line == 0, "this EXPECT", __BASE_FILE__, line);
}

template <class Body> __global__ void run_body(Body body) { body(); }

template <class Body> void on_device(dim3 groups, dim3 items, Body body, size_t shared = 0) {
  run_body<<<groups, items, shared>>>(body);
  finish_kernels();
}

// Gives whether the feature ran to its end.
inline bool run_feature(const Feature &feature) {
  try {
    leave_out_if(!feature.run, feature.why_absent);
    feature.run();
    printf("passed: %s\n", feature.name.c_str());
    return true;
  } catch (LeftOut left) {
    printf("left out: %s: %s\n", feature.name.c_str(), left.why);
    return false;
  }
}

int main(int argc, char **argv) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  std::vector<std::string> wanted(argv + 1, argv + argc);
  bool lists = argc == 2 && wanted[0] == "list";
  are_named = !wanted.empty();
  size_t tried = 0, passed = 0;
  for (const Feature &feature : features) {
    bool is_wanted = wanted.empty();
    for (const std::string &name : wanted) is_wanted |= name == feature.name;
    if (lists) puts(feature.name.c_str());
    if (is_wanted) tried++, passed += run_feature(feature);
  }
  if (lists) return 0;
  require(tried >= wanted.size(), "each argument is the name of a feature", __FILE__, __LINE__);
  printf("%zu passed, %zu left out\n", passed, tried - passed);
}
