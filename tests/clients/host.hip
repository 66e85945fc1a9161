// Mistakes on the host side of a HIP program. `host NAME` makes one, and `host NAME fixed` is its
// legal twin. Names that start `legal-` have no mistake. With no argument it lists each case, with
// the finding that it must get. A line that the finding must show ends in the case's name.
#include <fcntl.h>
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "../../cli/include/doorbell.h"

constexpr int N = 256, BYTES = N * sizeof(int);
static bool fixed;
static hipStream_t a, b;
static int *d, *other, *pinned;

__global__ void bump(int *p) { p[blockIdx.x * N + threadIdx.x]++; }
__device__ int table[N];
__global__ void bump_table() { table[threadIdx.x]++; }  // race-on-a-variable
__global__ void publish(int *data, volatile int *flag) {
  data[threadIdx.x] = 7;
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) *flag = 1;
}

__global__ void churn(int *p, int rounds) {
  int value = threadIdx.x;
  for (int i = 0; i < rounds; i++) value = value * 33 ^ i;
  if (blockIdx.x == 0) p[threadIdx.x] = value;
  asm volatile("" : : "v"(value));
}
__global__ void count_until(int *total, volatile int *stop) {
  while (!*stop) atomicAdd(total, 1);
}

static void bump_on(hipStream_t stream, int *p) { bump<<<1, N, 0, stream>>>(p); }
static void require(bool holds) {
  if (!holds) exit(1);
}
#define OK(call) require((call) == hipSuccess)

static int *pin(size_t bytes) {
  int *p;
  OK(hipHostMalloc((void **)&p, bytes));
  return (int *)memset(p, 0, bytes);
}

static hipEvent_t record(hipStream_t stream) {
  hipEvent_t event;
  OK(hipEventCreate(&event));
  OK(hipEventRecord(event, stream));
  return event;
}

// Ordinary memory, which starts and ends inside pages.
static int *registered(size_t bytes) {
  int *p = (int *)calloc(bytes, 1);
  OK(hipHostRegister(p, bytes, hipHostRegisterDefault));
  return p;
}

template <class F> static hipGraphExec_t capture(F work) {
  hipGraph_t graph;
  hipGraphExec_t launchable;
  OK(hipStreamBeginCapture(a, hipStreamCaptureModeRelaxed));
  work();
  OK(hipStreamEndCapture(a, &graph));
  OK(hipGraphInstantiate(&launchable, graph, nullptr, nullptr, 0));
  OK(hipGraphDestroy(graph));
  return launchable;
}

__attribute__((noinline)) static void upload_a_count(int *kept) {
  int local = 3;
  OK(hipMemcpyAsync(d, kept ? kept : &local, sizeof(int), hipMemcpyHostToDevice, a));  // graph-from-a-returned-frame
  asm volatile("" : : "r"(&local) : "memory");
}

static const struct {
  const char *name, *finding;
  void (*run)();
} cases[] = {
  {"refill", "host-access-in-flight", [] {
    OK(hipMemcpyAsync(d, pinned, BYTES, hipMemcpyHostToDevice, a));
    if (fixed) OK(hipStreamSynchronize(a));
    pinned[5] = 1;  // refill
  }},
  {"early-read", "host-access-in-flight", [] {
    bump_on(a, pinned);
    if (fixed) OK(hipStreamSynchronize(a));
    printf("%d\n", pinned[3]);  // early-read
  }},
  {"read-behind-a-long-kernel", "host-access-in-flight", [] {
    churn<<<64, 64, 0, a>>>(d, 100000);
    OK(hipMemcpyAsync(pinned, d, BYTES, hipMemcpyDeviceToHost, a));
    if (fixed) OK(hipStreamSynchronize(a));
    printf("%d\n", pinned[3]);  // read-behind-a-long-kernel
  }},
  {"read-behind-many-kernels", "host-access-in-flight", [] {
    for (int i = 0; i < 400; i++) churn<<<1, 64, 0, a>>>(d, 2000);
    OK(hipMemcpyAsync(pinned, d, BYTES, hipMemcpyDeviceToHost, a));
    if (fixed) OK(hipStreamSynchronize(a));
    printf("%d\n", pinned[3]);  // read-behind-many-kernels
  }},
  {"legal-kernel-that-works-until-told", "", [] {
    count_until<<<2, 64, 0, a>>>(d, pinned);
    __atomic_store_n(pinned, 1, __ATOMIC_RELEASE);
    OK(hipStreamSynchronize(a));
  }},
  {"early-count", "host-access-in-flight", [] {
    int *count = pin(sizeof(int));
    OK(hipMemcpyAsync(count, d, sizeof(int), hipMemcpyDeviceToHost, a));
    if (fixed) OK(hipEventSynchronize(record(a)));
    printf("%d\n", *count);  // early-count
  }},
  {"managed-wrong-stream", "host-access-in-flight", [] {
    int *managed;
    OK(hipMallocManaged(&managed, 16 * BYTES));
    memset(managed, 0, 16 * BYTES);
    bump<<<16, N, 0, a>>>(managed);
    bump_on(b, d);
    usleep(20000);
    OK(hipStreamSynchronize(fixed ? a : b));
    require(managed[9 * N] == 1);  // managed-wrong-stream
  }},
  {"registered-refill", "host-access-in-flight", [] {
    int *host = registered(16 * BYTES), *there;
    OK(hipMalloc(&there, 16 * BYTES));
    OK(hipMemcpyAsync(there, host, 16 * BYTES, hipMemcpyHostToDevice, a));
    require(host[8 * N] == 0);
    if (fixed) OK(hipStreamSynchronize(a));
    host[8 * N] = 1;  // registered-refill
  }},
  {"registered-early-read", "host-access-in-flight", [] {
    int *host = registered(16 * BYTES), *mapped;
    OK(hipHostGetDevicePointer((void **)&mapped, host, 0));
    for (int turn = 0; turn < 3; turn++) bump<<<16, N, 0, a>>>(mapped);
    if (fixed) OK(hipStreamSynchronize(a));
    require(host[8 * N] == 3);  // registered-early-read
  }},
  {"registered-freed", "memory-freed-in-flight", [] {
    int *host = registered(BYTES);
    OK(hipMemcpyAsync(d, host, BYTES, hipMemcpyHostToDevice, a));
    if (fixed) OK(hipStreamSynchronize(a));
    free(host);  // registered-freed
    OK(hipStreamSynchronize(a));
  }},
  {"part-of-a-page", "host-access-in-flight", [] {
    OK(hipMemcpyAsync(d, pinned, BYTES / 2, hipMemcpyHostToDevice, a));  // part-of-a-page
    if (fixed) OK(hipStreamSynchronize(a));
    pinned[5] = 1;  // the store to part of a page
  }},
  {"graph-from-a-returned-frame", "memory-freed-in-flight", [] {
    int kept = 3;
    OK(hipGraphLaunch(capture([&] { upload_a_count(fixed ? &kept : nullptr); }), a));
    OK(hipStreamSynchronize(a));
  }},
  {"graph-from-freed-memory", "memory-freed-in-flight", [] {
    std::vector<int> batch(N);
    hipGraphExec_t upload = capture([&] { OK(hipMemcpyAsync(d, &batch[1], 16, hipMemcpyHostToDevice, a)); });  // graph-from-freed-memory
    OK(hipGraphLaunch(upload, a));
    OK(hipStreamSynchronize(a));
    batch.resize(fixed ? N : 100 * N);
    OK(hipGraphLaunch(upload, a));
    OK(hipStreamSynchronize(a));
  }},
  {"graph-on-freed-device-memory", "memory-freed-in-flight", [] {
    hipGraphExec_t graph = capture([] { bump_on(a, other); });
    if (!fixed) OK(hipFree(other));  // graph-on-freed-device-memory
    OK(hipGraphLaunch(graph, a));
  }},
  {"free-on-another-stream", "memory-freed-in-flight", [] {
    int *block;
    OK(hipMallocAsync((void **)&block, 2 * BYTES, a));
    OK(hipMemsetAsync(block + N, 0, BYTES, a));
    bump_on(a, block + N);
    usleep(20000);
    if (fixed) OK(hipStreamWaitEvent(b, record(a), 0));
    OK(hipFreeAsync(block, b));  // free-on-another-stream
  }},
  {"race-on-a-variable", "missing-dependency", [] {
    bump_table<<<1, N, 0, a>>>();
    bump_table<<<1, N, 0, fixed ? a : b>>>();
  }},
  // HIP polls the copy as it queues the next kernel on a. That is no wait of the program's.
  {"polled-by-hip", "missing-dependency", [] {
    OK(hipMemcpyAsync(d, pinned, BYTES, hipMemcpyHostToDevice, a));  // polled-by-hip
    if (fixed) OK(hipStreamSynchronize(a)); else usleep(20000);
    bump_on(a, other);
    bump_on(b, d);
  }},
  // HIP would by default put the first and the fifth on one queue.
  {"many-streams", "missing-dependency", [] {
    hipStream_t streams[5];
    for (auto &stream : streams) OK(hipStreamCreate(&stream));
    bump<<<1, N, 0, streams[0]>>>(d);  // many-streams
    if (fixed) OK(hipStreamWaitEvent(streams[4], record(streams[0]), 0));
    bump_on(streams[4], d);
  }},
  {"launch-refused", "unread-error", [] {
    bump<<<1, 4096, 0, a>>>(d);  // launch-refused
    if (fixed) require(hipGetLastError() != hipSuccess);
  }},
  {"double-free", "unread-error", [] {
    int *unused;  // No finished command can still be holding it for HIP.
    OK(hipMalloc(&unused, BYTES));
    OK(hipFree(unused));
    (void)hipFree(unused);  // double-free
    if (fixed) require(hipGetLastError() != hipSuccess);
  }},
  {"callback-needs-my-lock", "thread-deadlock", [] {
    static std::mutex lock;
    auto callback = [](hipStream_t, hipError_t, void *) { std::lock_guard<std::mutex> held(lock); };  // callback-needs-my-lock
    lock.lock();
    OK(hipStreamAddCallback(a, callback, nullptr, 0));
    if (fixed) lock.unlock();
    OK(hipStreamSynchronize(a));
  }},
  {"use-after-async-free", "memory-freed-in-flight", [] {
    int *block;
    OK(hipMallocAsync((void **)&block, BYTES, a));
    OK(hipMemsetAsync(block, 0, BYTES, a));
    if (fixed) bump_on(a, block);
    OK(hipFreeAsync(block, a));  // use-after-async-free
    if (!fixed) bump_on(a, block);
  }},
  {"overrun-in-own-pool", "kernel-out-of-bounds", [] {
    int *slab;
    OK(hipMalloc(&slab, 4 * BYTES));
    OK(hipMemset(slab, 0, 4 * BYTES));
    doorbell_declare_block(slab + N, BYTES);
    bump<<<fixed ? 1 : 2, N, 0, a>>>(slab + N);  // overrun-in-own-pool
    doorbell_release_block(slab + N);
  }},
  {"legal-callback-fills-an-upload", "", [] {
    for (int turn = 0; turn < 3; turn++) {
      OK(hipStreamAddCallback(a, [](hipStream_t, hipError_t, void *) { usleep(5000), pinned[0]++; }, nullptr, 0));
      OK(hipMemcpyAsync(d, pinned, BYTES, hipMemcpyHostToDevice, a));
    }
  }},
  {"legal-registered-round-trips", "", [] {
    int *host = registered(25 * BYTES), *there, zero = open("/dev/zero", O_RDONLY);
    OK(hipMalloc(&there, 12 * BYTES));
    for (int turn = 1; turn <= 4; turn++) {
      OK(hipMemcpyAsync(there, host, 12 * BYTES, hipMemcpyHostToDevice, a));
      bump<<<12, N, 0, a>>>(there);
      OK(hipMemcpyAsync(host, there, 12 * BYTES, hipMemcpyDeviceToHost, a));
      require(read(zero, host + 12 * N, 13 * BYTES) == 13 * BYTES);
    }
    OK(hipStreamSynchronize(a));
    require(host[0] == 4 && host[6 * N] == 4 && read(zero, host, 25 * BYTES) == 25 * BYTES);
    OK(hipHostUnregister(host));
    free(host);
  }},
  {"legal-blocking-copies", "", [] {
    static int plain[N];
    for (auto kind : {hipMemcpyHostToHost, hipMemcpyDeviceToHost}) {
      OK(hipMemcpyAsync(d, pinned, BYTES / 2, hipMemcpyHostToDevice, 0));
      record(0);
      usleep(20000);
      plain[0]++;
      OK(hipMemcpy(pinned, kind == hipMemcpyHostToHost ? plain : other, 8, kind));
      pinned[9]++;
    }
  }},
  {"legal-checked-error", "", [] {
    require(hipMemcpy(nullptr, d, BYTES, hipMemcpyDeviceToHost) != hipSuccess);
  }},
  {"legal-pool", "", [] {
    for (int turn = 0; turn < 12; turn++) {
      hipStream_t stream = turn % 3 ? a : b;
      int *block, groups = turn == 7 ? 3000 : 1 + turn % 4;
      OK(hipMallocAsync((void **)&block, groups * BYTES, stream));
      OK(hipMemsetAsync(block + (groups - 1) * N, 0, BYTES, stream));
      bump_on(stream, block + (groups - 1) * N);
      OK(turn == 5 ? hipFree(block) : hipFreeAsync(block, stream));
      usleep(turn * 500);
    }
  }},
  {"wrong-device", "missing-allow-access", [] {
    int *there;
    OK(hipSetDevice(1));
    OK(hipMalloc(&there, BYTES));  // wrong-device
    OK(hipMemset(there, 0, BYTES));
    if (!fixed) OK(hipSetDevice(0));
    bump_on(0, there);
  }},
  {"legal-callback-promise", "", [] {
    static std::promise<void> done;
    bump_on(a, d), bump_on(a, pinned);
    OK(hipStreamAddCallback(a, [](hipStream_t, hipError_t, void *) { done.set_value(); }, nullptr, 0));
    done.get_future().wait();
    bump_on(b, d);
    require(pinned[0] == 1);
  }},
  {"legal-halves-of-a-page", "", [] {
    OK(hipMemcpyAsync(d, pinned, BYTES / 2, hipMemcpyHostToDevice, a));
    require(read(open("/dev/zero", O_RDONLY), pinned + N / 2, BYTES / 2) == BYTES / 2);
    pinned[N - 1] = pinned[0];
  }},
  {"legal-double-buffer", "", [] {
    constexpr int HALF = 10 * BYTES;
    char *both = (char *)pin(2 * HALF);
    int *there, zero = open("/dev/zero", O_RDONLY);
    OK(hipMalloc(&there, HALF));
    hipEvent_t sent[2] = {record(a), record(a)};
    for (int turn = 0; turn < 8; turn++) {
      char *half = both + turn % 2 * HALF;
      OK(hipEventSynchronize(sent[turn % 2]));
      require(read(zero, half, HALF) == HALF);
      OK(hipMemcpyAsync(there, half, HALF, hipMemcpyHostToDevice, a));
      OK(hipEventRecord(sent[turn % 2], a));
      usleep(turn * 1000);
    }
  }},
  {"legal-queries", "", [] {
    bump_on(a, pinned);
    while (hipStreamQuery(a) != hipSuccess) {}
    bump_on(b, pinned);
    hipEvent_t done = record(b);
    usleep(20000);
    while (hipEventQuery(done) != hipSuccess) {}
    require(pinned[1] == 2);
  }},
  {"legal-old-event", "", [] {
    bump_on(a, d);
    hipEvent_t done = record(a);
    usleep(20000);
    OK(hipStreamWaitEvent(b, done, 0));
    usleep(20000);
    bump_on(b, d);
    usleep(20000);
    bump_on(0, d);
  }},
  {"legal-flag", "", [] {
    volatile int *flag = pin(sizeof(int));
    int *earlier = pin(BYTES);
    bump_on(a, earlier);
    publish<<<1, N, 0, a>>>(pinned, flag);
    while (!*flag) {}
    std::atomic_thread_fence(std::memory_order_acquire);
    require(pinned[9] == 7 && write(open("/dev/null", O_WRONLY), earlier, BYTES) == BYTES && earlier[2] == 1);
  }},
  {"legal-threads", "", [] {
    std::vector<std::thread> threads;
    for (int i = 0; i < 3; i++) threads.emplace_back([] {
      hipStream_t own;
      int *host = pin(BYTES), *there;
      OK(hipStreamCreate(&own));
      OK(hipMalloc(&there, BYTES));
      for (int turn = 1; turn <= 20; turn++) {
        OK(hipMemcpyAsync(there, host, BYTES, hipMemcpyHostToDevice, own));
        bump_on(own, there);
        OK(hipMemcpyAsync(host, there, BYTES, hipMemcpyDeviceToHost, own));
        OK(turn % 2 ? hipStreamSynchronize(own) : hipEventSynchronize(record(own)));
        require(host[N - 1] == turn);
      }
    });
    for (auto &thread : threads) thread.join();
  }},
};

// A small global array shares its page, which cannot be protected, so only ThreadSanitizer sees this.
static void load_from_a_global() {
  static int values[64];
  OK(hipHostRegister(values, sizeof values, 0));
  OK(hipMemcpyAsync(values, d, sizeof values, hipMemcpyDeviceToHost, a));
  printf("%d\n", values[3]);  // the load from a global
  OK(hipStreamSynchronize(a));
  OK(hipHostUnregister(values));
}

int main(int argc, char **argv) {
  if (argc == 1) {
    for (auto &c : cases) printf("%s:%s%s\n", c.name, *c.finding ? "error:" : "", c.finding);
    return 0;
  }
  fixed = argc > 2;
  OK(hipStreamCreate(&a));
  OK(hipStreamCreate(&b));
  OK(hipMalloc(&d, BYTES));
  OK(hipMalloc(&other, BYTES));
  OK(hipMemset(d, 0, BYTES));
  OK(hipMemset(other, 0, BYTES));
  pinned = pin(BYTES);
  bump_on(a, other), bump_on(b, d);
  OK(hipDeviceSynchronize());
  for (volatile bool spins = !strcmp(argv[1], "spin"); spins;) {}  // the endless loop
  if (!strcmp(argv[1], "global")) load_from_a_global();
  for (auto &c : cases)
    if (!strcmp(argv[1], c.name)) c.run();
  return hipDeviceSynchronize();
}
