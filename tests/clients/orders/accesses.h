// The statements by which the host's own code and work share bytes, and the flags between them.
#pragma once
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <string>

#include "../check.h"

constexpr int MOST_ACCESSES = 64, LARGEST_SPAN = 3 * 4096, FLAGS = 1024, LANES = 64;

struct Span {
  char *start;
  int width, stride, count;
  bool writes;
  // Counts the program's accesses. It is also the value that is written.
  int number;
};

// What an access has to itself, in pinned memory, so that it can race with nothing there.
struct Own {
  char *pointer;
  unsigned scalar;
};

static int accesses, file;
static unsigned *flags, *sums, host_sum;
static Own *owns;
static char *staging;

static void prepare_accesses() {
  OK(hipSetDevice(0));
  OK(hipHostMalloc((void **)&flags, FLAGS * sizeof *flags));
  OK(hipHostMalloc((void **)&owns, MOST_ACCESSES * sizeof *owns));
  OK(hipMalloc(&sums, MOST_ACCESSES * LANES * sizeof *sums));
  OK(hipMalloc(&staging, MOST_ACCESSES * LARGEST_SPAN));
  OK(hipMemset(sums, 0, MOST_ACCESSES * LANES * sizeof *sums));
  OK(hipMemset(staging, 7, MOST_ACCESSES * LARGEST_SPAN));
  file = memfd_create("bytes", 0);
}

// A checksum of all that was loaded since the last call. Nothing may be running.
static size_t take_sums() {
  std::string all(MOST_ACCESSES * LANES * sizeof *sums, 0);
  OK(hipMemcpy(&all[0], sums, all.size(), hipMemcpyDeviceToHost));
  OK(hipMemset(sums, 0, all.size()));
  OK(hipDeviceSynchronize());
  memset(flags, 0, FLAGS * sizeof *flags);
  size_t checksum = std::hash<std::string>()(all) + host_sum;
  accesses = host_sum = 0;
  return checksum;
}

template <class T> __host__ __device__ unsigned use(volatile T *element, const Span &span) {
  if (span.writes) *element = span.number;
  return span.writes ? 0 : *element;
}

// A kernel's accesses must not look volatile, as a store does that shares a load's wait.
template <class T> __device__ unsigned use_plainly(char *start, const Span &span) {
  uint64_t sum = 0;
  if (span.writes)
    for (int i = threadIdx.x; i < span.count; i += LANES) *(T *)(start + i * span.stride) = span.number;
  else
    for (int i = threadIdx.x; i < span.count; i += LANES) sum += *(T *)(start + i * span.stride);
  // Both halves count, or the compiler would load only the lower.
  return sum ^ sum >> 32;
}

enum Extra { NONE, SUM, SCALAR, PRINT };

template <Extra extra> __global__ void sweep(Span span, Own *own, size_t difference, unsigned *sums, unsigned *flag) {
  char *start = span.start ? span.start : difference ? (char *)sums + difference : own->pointer;
  if (extra == PRINT && threadIdx.x == 0) printf("sweeping\n");
  unsigned sum = span.width == 1 ? use_plainly<uint8_t>(start, span) : span.width == 4 ? use_plainly<uint32_t>(start, span) : use_plainly<uint64_t>(start, span);
  if (extra == SUM) atomicAdd(sums, sum);
  else sums[threadIdx.x] = sum;
  if (extra == SCALAR && threadIdx.x == 0) own->scalar = 1;
  if (!flag) return;
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}

// HIP 5 can hang once kernels on two of a process's streams have printed.
static bool may_print() {
  static int printers;
  return HIP_VERSION >= 60000000 || !printers++;
}

static void launch_sweep(hipStream_t stream, Span span, const std::string &route, const std::string &extra, unsigned *flag) {
  CHECK(span.number < MOST_ACCESSES);
  Own *own = owns + span.number;
  unsigned *its_sums = sums + span.number * LANES;
  size_t difference = route == "difference" ? span.start - (char *)its_sums : 0;
  if (route == "table") own->pointer = span.start;
  if (route != "argument") span.start = nullptr;
  auto kernel = extra == "sum" ? sweep<SUM> : extra == "scalar" ? sweep<SCALAR> : extra == "print" && may_print() ? sweep<PRINT> : sweep<NONE>;
  hipLaunchKernelGGL(kernel, 1, LANES, 0, stream, span, own, difference, its_sums, flag);
}

static void copy_part(hipStream_t stream, Span span) {
  CHECK(span.number < MOST_ACCESSES);
  // Downloads read the first slot, which no upload writes.
  char *there = staging + (span.writes ? 0 : span.number * LARGEST_SPAN);
  char *to = span.writes ? span.start : there, *from = span.writes ? there : span.start;
  if (span.count == 1) return OK(hipMemcpyAsync(to, from, span.width, hipMemcpyDefault, stream));
  OK(hipMemcpy2DAsync(to, span.stride, from, span.stride, span.width, span.count, hipMemcpyDefault, stream));
}

// Moves bytes between the buffer and `ours`, in one of the ways that are no plain loop.
static void move(char *theirs, char *ours, size_t size, bool writes, const std::string &way) {
  char *to = writes ? theirs : ours, *from = writes ? ours : theirs;
  if (way == "libc") return (void)memcpy(to, from, size);
  if (way == "string") {
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
  } else if (way == "call") {
    CHECK(pwrite(file, from, size, 0) == size && pread(file, to, size, 0) == size);
  } else if (way == "vectored") {
    iovec out[] = {{from, size / 2}, {from + size / 2, size - size / 2}}, in[] = {{to, 1}, {to + 1, size - 1}};
    CHECK(pwritev(file, out, 2, 0) == size && preadv(file, in, 2, 0) == size);
  } else {
    static FILE *stream = tmpfile();
    rewind(stream);
    CHECK(fwrite(from, 1, size, stream) == size);
    rewind(stream);
    CHECK(fread(to, 1, size, stream) == size);
  }
}

static void touch(Span span, const std::string &way) {
  bool is_dense = span.width == span.stride && way != "loop";
  std::string ours(is_dense ? span.width * span.count : span.width, span.number);
  for (int i = 0; i < (is_dense ? 1 : span.count); i++) {
    char *at = span.start + i * span.stride;
    if (way != "loop") move(at, &ours[0], ours.size(), span.writes, way);
    else host_sum += span.width == 1 ? use((uint8_t *)at, span) : span.width == 4 ? use((uint32_t *)at, span) : use((uint64_t *)at, span);
    host_sum += std::hash<std::string>()(ours);
  }
}

__global__ void release_atomically(unsigned *flag) { __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM); }
__global__ void release_by_update(unsigned *flag) { __hip_atomic_fetch_add(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM); }
__global__ void release_by_fence(volatile unsigned *flag) {
  __threadfence_system();
  *flag = 1;
}

static void release(hipStream_t stream, unsigned *flag, const std::string &form) {
  if (form == "atomic") release_atomically<<<1, 1, 0, stream>>>(flag);
  else if (form == "update") release_by_update<<<1, 1, 0, stream>>>(flag);
  else if (form == "fence") release_by_fence<<<1, 1, 0, stream>>>(flag);
  else OK(hipStreamWriteValue32(stream, flag, 1, 0));
}

static void await(unsigned *flag, const std::string &form) {
  auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(100);
  void *(*volatile copy)(void *, const void *, size_t) = memcpy;
  for (unsigned value = 0; !value;) {
    if (form == "acquire") value = __atomic_load_n(flag, __ATOMIC_ACQUIRE);
    else if (form == "update") value = __sync_val_compare_and_swap(flag, 1, 1);
    else if (form == "libc") copy(&value, flag, sizeof value);
    else value = *(volatile unsigned *)flag, usleep(20), CHECK(std::chrono::steady_clock::now() < deadline);
  }
}

__global__ void hold_atomically(unsigned *flag) { while (!__hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)); }
__global__ void hold_by_update(unsigned *flag) { while (!atomicCAS_system(flag, 1u, 1u)); }
__global__ void hold_volatile(volatile unsigned *flag) {
  while (!*flag);
  __threadfence_system();
}

static void hold(hipStream_t stream, unsigned *flag, const std::string &form) {
  if (form == "atomic") hold_atomically<<<1, 1, 0, stream>>>(flag);
  else if (form == "update") hold_by_update<<<1, 1, 0, stream>>>(flag);
  else if (form == "volatile") hold_volatile<<<1, 1, 0, stream>>>(flag);
  else OK(hipStreamWaitValue32(stream, flag, 1, hipStreamWaitValueGte, ~0u));
}

static void set(unsigned *flag, const std::string &form) {
  if (form == "store") __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  else __atomic_exchange_n(flag, 1, __ATOMIC_SEQ_CST);
}
