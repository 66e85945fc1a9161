// Mistakes in the order that a HIP program asks for. `order NAME` makes one, and `order NAME fixed` is
// its legal twin. With no argument it lists the cases. `orders/` makes random programs of the same kind.
#include <hip/hip_ext.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#include "check.h"

constexpr int N = 1024, BYTES = N * sizeof(int);
static bool fixed;
static hipStream_t left, right;
static int *a, *b, *out;
volatile int seen;

__global__ void put(int *to) { to[threadIdx.x] = 1; }
__global__ void get(const int *from, int *to) { to[threadIdx.x] = from[threadIdx.x] + 1; }
__global__ void count(int *bins) { atomicAdd(&bins[threadIdx.x / 2], 1); }
__global__ void sum(float *bins) { atomicAdd(&bins[threadIdx.x / 2], 1.f); }
__global__ void idle() {}
__global__ void until(volatile int *flag) {
  while (!*flag) {}
}
#define PUT(stream, to) put<<<1, N, 0, stream>>>(to)
#define GET(stream, from) get<<<1, N, 0, stream>>>(from, out)

static int *device() {
  int *p;
  OK(hipMalloc(&p, BYTES));
  OK(hipMemset(p, 0, BYTES));
  OK(hipDeviceSynchronize());
  return p;
}
static int *pinned() {
  int *p;
  OK(hipHostMalloc((void **)&p, BYTES));
  return (int *)memset(p, 0, BYTES);
}
static hipStream_t stream(unsigned flags = hipStreamNonBlocking) {
  hipStream_t made;
  OK(hipStreamCreateWithFlags(&made, flags));
  return made;
}
static hipEvent_t event() {
  hipEvent_t made;
  OK(hipEventCreate(&made));
  return made;
}
static hipEvent_t record(hipStream_t on) {
  hipEvent_t made = event();
  OK(hipEventRecord(made, on));
  return made;
}
static hipGraph_t graph() {
  hipGraph_t made;
  OK(hipGraphCreate(&made, 0));
  return made;
}
static hipGraphNode_t node(hipGraph_t g, std::vector<hipGraphNode_t> after, void *kernel, int *first, int *second = nullptr) {
  void *arguments[] = {&first, &second};
  hipKernelNodeParams p = {};
  p.func = kernel, p.gridDim = dim3(1), p.blockDim = dim3(N), p.kernelParams = arguments;
  hipGraphNode_t made;
  OK(hipGraphAddKernelNode(&made, g, after.data(), after.size(), &p));
  return made;
}
static hipGraphExec_t instantiate(hipGraph_t g) {
  hipGraphExec_t made;
  OK(hipGraphInstantiate(&made, g, nullptr, nullptr, 0));
  return made;
}
static hipGraph_t siblings(int *written, int *read) {
  hipGraph_t g = graph();
  node(g, {}, (void *)put, written), node(g, {}, (void *)get, read, out);
  return g;
}

static const struct {
  const char *name, *finding;
  void (*run)();
} cases[] = {
    {"graph-siblings", "error:missing-dependency", [] {
       hipGraph_t g = graph();
       auto parent = node(g, {}, (void *)put, b), writer = node(g, {parent}, (void *)put, a);
       node(g, {fixed ? writer : parent}, (void *)get, a, out);
       OK(hipGraphLaunch(instantiate(g), left));  // graph-siblings
     }},
    {"child-graph", "error:missing-dependency", [] {
       hipGraph_t outer = graph();
       hipGraphNode_t made;
       OK(hipGraphAddChildGraphNode(&made, outer, nullptr, 0, siblings(a, fixed ? b : a)));
       OK(hipGraphLaunch(instantiate(outer), left));  // child-graph
     }},
    {"updated-graph", "error:missing-dependency", [] {
       hipGraphExec_t launchable = instantiate(siblings(a, b));
       hipGraphNode_t culprit;
       hipGraphExecUpdateResult result;
       OK(hipGraphExecUpdate(launchable, siblings(b, fixed ? a : b), &culprit, &result));
       OK(hipGraphLaunch(launchable, left));  // updated-graph
     }},
    {"escaped-capture", "warning:escaped-capture", [] {
       hipGraph_t g;
       OK(hipStreamBeginCapture(left, hipStreamCaptureModeThreadLocal));
       PUT(fixed ? left : nullptr, a);  // escaped-capture
       GET(left, a);
       OK(hipStreamEndCapture(left, &g));
       OK(hipDeviceSynchronize());
       OK(hipGraphLaunch(instantiate(g), left));
     }},
    {"before-allocation", "error:missing-dependency", [] {
       int *block;
       OK(hipMallocAsync((void **)&block, BYTES, left));  // before-allocation
       if (fixed) OK(hipStreamSynchronize(left));
       PUT(right, block);
       OK(hipStreamSynchronize(right));
       OK(hipFreeAsync(block, left));
     }},
    // These two block on HIP 5.2 only.
    {"memset-is-no-wait", "error:missing-dependency", [] {
       OK(hipMemset(a, 0, BYTES));  // memset-is-no-wait
       if (fixed) OK(hipStreamSynchronize(nullptr));
       GET(right, a);
     }},
    {"device-copy-is-no-wait", "error:missing-dependency", [] {
       OK(hipMemcpy(a, b, BYTES, hipMemcpyDeviceToDevice));  // device-copy-is-no-wait
       if (fixed) OK(hipStreamSynchronize(nullptr));
       GET(right, a);
     }},
    // HIP fills pinned memory on the calling thread before HIP 7.
    {"fill-of-pinned-memory", "error:missing-dependency", [] {
       int *host = pinned();
       OK(hipMemsetAsync(host, 1, BYTES, left));  // fill-of-pinned-memory
       GET(fixed ? left : right, host);
     }},
    {"free-of-nothing-is-no-wait", "error:missing-dependency", [] {
       PUT(left, a);  // free-of-nothing-is-no-wait
       hipEvent_t done = record(left);
       usleep(20000);
       OK(fixed ? hipEventSynchronize(done) : hipFree(nullptr));
       GET(right, a);
     }},
    {"destroy-is-no-wait", "warning:missing-dependency", [] {
       PUT(left, a);
       if (fixed) OK(hipStreamSynchronize(left));
       OK(hipStreamDestroy(left));  // destroy-is-no-wait
       GET(right, a);
     }},
    {"pageable-upload-is-no-wait", "warning:missing-dependency", [] {
       static int plain[N];
       OK(hipMemcpyAsync(a, plain, BYTES, hipMemcpyHostToDevice, left));  // pageable-upload-is-no-wait
       GET(fixed ? left : right, a);
     }},
    {"behind-many-launches", "error:missing-dependency", [] {
       PUT(left, a);  // behind-many-launches
       for (int i = 0; i < 5000; i++) idle<<<1, 1, 0, left>>>();
       if (fixed) OK(hipStreamSynchronize(left));
       GET(right, a);
     }},
    {"legal-gate-behind-many-waits", "", [] {
       int *gate = pinned();
       until<<<1, 1, 0, left>>>(gate);
       GET(left, a);
       PUT(right, a);
       for (int i = 0; i < 1100; i++) {
         idle<<<1, 1, 0, right>>>();
         OK(hipStreamSynchronize(right));
       }
       __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
     }},
    {"many-readers", "error:missing-dependency", [] {
       std::vector<std::pair<hipStream_t, int *>> readers(40);
       for (auto &reader : readers) reader = {stream(), device()};
       for (auto &reader : readers) get<<<1, N, 0, reader.first>>>(a, reader.second);
       for (size_t i = !fixed; i < readers.size(); i++) OK(hipStreamSynchronize(readers[i].first));
       PUT(left, a);  // many-readers
     }},
    {"recorded-again", "error:missing-dependency", [] {
       PUT(left, a);
       hipEvent_t done = record(left);
       if (!fixed) OK(hipEventRecord(done, stream()));  // recorded-again
       OK(hipStreamWaitEvent(right, done, 0));
       GET(right, a);
     }},
    {"recorded-too-early", "error:missing-dependency", [] {
       hipEvent_t done = record(left);
       PUT(left, a);
       if (fixed) OK(hipEventRecord(done, left));
       OK(hipStreamWaitEvent(right, done, 0));  // recorded-too-early
       GET(right, a);
     }},
    {"wrong-stream-waits", "error:missing-dependency", [] {
       PUT(left, a);
       OK(hipStreamWaitEvent(fixed ? right : left, record(left), 0));  // wrong-stream-waits
       GET(right, a);
     }},
    {"waits-for-idle-stream", "error:host-access-in-flight", [] {
       int *host = pinned();
       PUT(left, a);
       OK(hipMemcpyAsync(host, a, BYTES, hipMemcpyDeviceToHost, left));
       record(left);
       usleep(3000);
       OK(hipStreamSynchronize(fixed ? left : right));  // waits-for-idle-stream
       seen = host[5];
     }},
    {"failed-query", "error:missing-dependency", [] {
       int *gate = pinned();
       until<<<1, 1, 0, left>>>(gate);
       PUT(left, a);
       CHECK(hipStreamQuery(left) == hipErrorNotReady);  // failed-query
       __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
       while (fixed && hipStreamQuery(left) != hipSuccess) usleep(50);
       GET(right, a);
     }},
    {"refused-copy", "error:missing-dependency", [] {
       static int host[N];
       PUT(left, a);  // refused-copy
       hipError_t result = hipMemcpyWithStream(host, fixed ? a : nullptr, BYTES, hipMemcpyDeviceToHost, left);
       CHECK((result == hipSuccess) == fixed);
       (void)hipGetLastError();
       GET(right, a);
     }},
    {"counts-before-the-clear", "error:missing-dependency", [] {
       OK(hipMemsetAsync(a, 0, BYTES, left));  // counts-before-the-clear
       if (fixed) OK(hipStreamWaitEvent(right, record(left), 0));
       count<<<1, N, 0, left>>>(a);
       usleep(20000);
       count<<<1, N, 0, right>>>(a);
     }},
    {"sums-before-the-clear", "error:missing-dependency", [] {
       OK(hipMemsetAsync(a, 0, BYTES, left));  // sums-before-the-clear
       if (fixed) OK(hipStreamWaitEvent(right, record(left), 0));
       sum<<<1, N, 0, left>>>((float *)a);
       usleep(20000);
       sum<<<1, N, 0, right>>>((float *)a);
     }},
    {"reads-half-the-counts", "error:missing-dependency", [] {
       count<<<1, N, 0, left>>>(a);  // reads-half-the-counts
       usleep(20000);
       count<<<1, N, 0, right>>>(a);
       if (fixed) OK(hipStreamSynchronize(left));
       GET(right, a);
     }},
    {"held-by-a-callback", "warning:missing-dependency", [] {
       static std::promise<void> gate;
       static std::atomic<bool> has_begun;
       auto hold = [](hipStream_t, hipError_t, void *) { has_begun = true, gate.get_future().wait(); };
       if (!fixed) OK(hipStreamAddCallback(right, hold, nullptr, 0));
       while (!fixed && !has_begun) usleep(50);
       GET(fixed ? left : right, a);
       PUT(left, a);  // held-by-a-callback
       OK(hipStreamSynchronize(left));
       gate.set_value();
     }},
    {"legal-held-by-a-kernel", "", [] {
       int *gate = pinned();
       until<<<1, 1, 0, right>>>(gate);
       GET(right, a);
       PUT(left, a);
       OK(hipStreamSynchronize(left));
       __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
     }},
    {"sums-beside-a-read", "error:missing-dependency", [] {
       sum<<<1, N, 0, left>>>((float *)a);  // sums-beside-a-read
       if (fixed) sum<<<1, N, 0, right>>>((float *)a);
       else GET(right, a);
     }},
    {"any-order-launch", "error:missing-dependency", [] {
       PUT(left, a);  // any-order-launch
#if HIP_VERSION < 50700000
       GET(fixed ? left : right, a);
#else
       hipExtLaunchKernelGGL(get, 1, N, 0, left, nullptr, nullptr, fixed ? 0 : hipExtAnyOrderLaunch, (const int *)a, out);
#endif
     }},
    {"destroyed-stream", "error:used-after-destroy", [] {
       PUT(left, a);
       OK(hipStreamSynchronize(left));
       if (!fixed) OK(hipStreamDestroy(left));  // destroyed-stream
       seen = hipStreamQuery(left);
     }},
    {"destroyed-event", "error:used-after-destroy", [] {
       PUT(left, a);
       hipEvent_t done = record(left);
       OK(hipEventSynchronize(done));
       if (!fixed) OK(hipEventDestroy(done));  // destroyed-event
       seen = hipEventQuery(done);
     }},
    {"unregistered-early", "error:memory-freed-in-flight", [] {
       int *host = (int *)calloc(N, sizeof(int));
       OK(hipHostRegister(host, BYTES, hipHostRegisterDefault));
       PUT(left, b);
       OK(hipMemcpyAsync(a, host, BYTES, hipMemcpyHostToDevice, left));
       if (fixed) OK(hipStreamSynchronize(left));
       OK(hipHostUnregister(host));  // unregistered-early
     }},
    {"legal-host-node-launched-twice", "", [] {
       hipGraph_t graph;
       hipGraphNode_t node;
       hipGraphExec_t executable;
       hipHostNodeParams pause = {[](void *) { usleep(1000); }, nullptr};
       OK(hipGraphCreate(&graph, 0));
       OK(hipGraphAddHostNode(&node, graph, nullptr, 0, &pause));
       OK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
       PUT(left, a);
       for (int i = 0; i < 2; i++) OK(hipGraphLaunch(executable, left));
       GET(left, a);
     }},
    // Some releases start the second node at once, which is their own fault.
    {"legal-branches-behind-a-value", "", [] {
       int *go = pinned();
       hipGraph_t g = graph();
       for (int *to : {b, out}) node(g, {}, (void *)get, a, to);
       hipGraphExec_t launchable = instantiate(g);
       OK(hipStreamWaitValue32(left, go, 1, hipStreamWaitValueGte, ~0u));
       OK(hipGraphLaunch(launchable, left));
       usleep(20000);
       PUT(right, a);
       if (fixed) usleep(20000);
       OK(hipStreamWriteValue32(right, go, 1, 0));
     }},
    {"host-nodes-are-no-wait", "error:missing-dependency", [] {
       static int *host = pinned();
       hipGraph_t g = graph();
       hipGraphNode_t called, filled;
       hipHostNodeParams store = {[](void *) { host[0] = 2; }, nullptr};
       hipMemsetParams fill = {};
       fill.dst = host, fill.elementSize = 1, fill.width = fill.pitch = BYTES, fill.height = 1;
       OK(hipGraphAddHostNode(&called, g, nullptr, 0, &store));
       OK(hipGraphAddMemsetNode(&filled, g, &called, 1, &fill));
       OK(hipGraphLaunch(instantiate(g), left));  // host-nodes-are-no-wait
       GET(fixed ? left : right, host);
     }},
    {"legal-queries-on-threads", "", [] {
       std::vector<std::thread> threads;
       for (int i = 0; i < 4; i++) threads.emplace_back([own = stream(), host = pinned(), there = device()] {
         for (int turn = 0; turn < 60; turn++) {
           PUT(own, there);
           OK(hipMemcpyAsync(host, there, BYTES, hipMemcpyDeviceToHost, own));
           while (hipStreamQuery(own) == hipErrorNotReady) std::this_thread::yield();
           CHECK(host[N - 1]-- == 1);
         }
       });
       for (auto &thread : threads) thread.join();
     }},
    {"legal-gates-that-the-host-opens", "", [] {
       int *go = pinned();
       for (int ticket = 1; ticket <= 4; ticket++) {
         OK(hipStreamWaitValue32(left, go, ticket, hipStreamWaitValueGte, ~0u));
         PUT(left, a);
       }
       GET(right, a);
       OK(hipStreamSynchronize(right));
       for (int ticket = 1; ticket <= 4; ticket++) __atomic_store_n(go, ticket, __ATOMIC_RELEASE), usleep(1000);
     }},
    {"legal-timed-launch", "", [] {
       hipEvent_t start = record(left);
       PUT(left, a);
       hipEvent_t stop = record(left);
       float milliseconds;
       while (hipEventElapsedTime(&milliseconds, start, stop) != hipSuccess) usleep(50);
       GET(right, a);
     }},
};

int main(int argc, char **argv) {
  if (argc == 1) {
    for (auto &c : cases) printf("%s:%s\n", c.name, c.finding);
    return 0;
  }
  fixed = argc > 2;
  a = device(), b = device(), out = device(), left = stream(), right = stream();
  for (auto &c : cases)
    if (!strcmp(argv[1], c.name)) c.run();
  OK(hipDeviceSynchronize());
}
