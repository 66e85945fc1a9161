// Runs the programs in a file, whose statements `oracle.py` defines, and prints each one's name and
// a checksum at its end.
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <thread>

#include "../check.h"
#include "accesses.h"

constexpr int WORDS = 1024, BYTES = WORDS * sizeof(int), ROW = 256, ROWS = BYTES / ROW, THREADS = 64;
constexpr int BUFFER_SIZE = 3 * BYTES;

__global__ void combine(int4 *to, const int4 *from) {
  for (int i = threadIdx.x; i < WORDS / 4; i += THREADS) to[i] = from[i];
}
__global__ void idle() {}

struct Stream {
  hipStream_t handle;
  int device;
};

static std::map<int, Stream> streams;
static std::map<int, int *> buffers;
static std::map<int, hipEvent_t> events;
static std::map<int, hipGraph_t> graphs;
static std::map<int, std::vector<hipGraphNode_t>> nodes;
static std::map<int, hipGraphExec_t> executables;
static std::map<int, uint64_t *> words;
static std::map<int, bool> blocks;
static std::vector<std::function<void()>> clean_up;
static std::vector<int *> contents;
volatile int seen;

static hipStream_t on(int stream) {
  OK(hipSetDevice(streams.at(stream).device));
  return streams[stream].handle;
}

template <class Query> static void poll(Query query) {
  hipError_t status;
  while ((status = query()) == hipErrorNotReady) usleep(50);
  OK(status);
}

static hipMemcpy3DParms box(int *to, int *from) {
  hipMemcpy3DParms p = {};
  p.dstPtr = make_hipPitchedPtr(to, ROW, ROW, ROWS / 2), p.srcPtr = make_hipPitchedPtr(from, ROW, ROW, ROWS / 2);
  p.extent = make_hipExtent(ROW, ROWS / 2, 2), p.kind = hipMemcpyDefault;
  return p;
}

static void make_buffer(int number, const std::string &kind) {
  int *&p = buffers[number];
  OK(hipSetDevice(kind == "device1"));
  if (kind == "pinned") {
    OK(hipHostMalloc((void **)&p, BUFFER_SIZE));
    clean_up.push_back([p] { OK(hipHostFree(p)); });
  } else if (kind == "registered" || kind == "vector") {
    void *block = kind == "vector" ? malloc(BUFFER_SIZE + 100) : aligned_alloc(BYTES, BUFFER_SIZE);
    p = (int *)block + (kind == "vector" ? 12 : 0);
    OK(hipHostRegister(p, BUFFER_SIZE, hipHostRegisterDefault));
    clean_up.push_back([p, block] { OK(hipHostUnregister(p)), free(block); });
    OK(hipHostGetDevicePointer((void **)&buffers[-number], p, 0));
  } else if (kind == "pageable") {
    p = (int *)malloc(BUFFER_SIZE);
  } else {
    OK(kind == "managed" ? hipMallocManaged(&p, BUFFER_SIZE) : hipMalloc(&p, BUFFER_SIZE));
    clean_up.push_back([p] { OK(hipFree(p)); });
  }
  contents.push_back(p);
  if (kind[0] != 'd') return (void)memset(p, 0, BUFFER_SIZE);
  OK(hipMemset(p, 0, BUFFER_SIZE));
  OK(hipDeviceSynchronize());
}

// A kernel reaches registered memory by another address.
static int *mapped(int buffer) { return buffers.count(-buffer) ? buffers[-buffer] : buffers.at(buffer); }

static uint64_t *word(int number) {
  uint64_t *&p = words[number];
  if (p) return p;
  if (number % 2) OK(hipExtMallocWithFlags((void **)&p, 8, hipMallocSignalMemory));
  else OK(hipHostMalloc((void **)&p, 8));
  clean_up.push_back([p] { OK(hipFree(p)); });
  *p = 0;
  return p;
}

static void copy(hipStream_t s, int *to, int *from, const std::string &form) {
  hipMemcpy3DParms p = box(to, from);
  hip_Memcpy2D driver = {};
  driver.srcMemoryType = driver.dstMemoryType = hipMemoryTypeUnified;
  driver.srcHost = driver.srcDevice = from, driver.dstHost = driver.dstDevice = to;
  driver.srcPitch = driver.dstPitch = driver.WidthInBytes = ROW, driver.Height = ROWS;
  if (form == "plain") OK(hipMemcpy(to, from, BYTES, hipMemcpyDefault));
  else if (form == "with-stream") OK(hipMemcpyWithStream(to, from, BYTES, hipMemcpyDefault, s));
  else if (form == "async") OK(hipMemcpyAsync(to, from, BYTES, hipMemcpyDefault, s));
  else if (form == "2d") OK(hipMemcpy2D(to, ROW, from, ROW, ROW, ROWS, hipMemcpyDefault));
  else if (form == "2d-async") OK(hipMemcpy2DAsync(to, ROW, from, ROW, ROW, ROWS, hipMemcpyDefault, s));
  else if (form == "3d") OK(hipMemcpy3D(&p));
  else if (form == "3d-async") OK(hipMemcpy3DAsync(&p, s));
  else OK(hipMemcpyParam2DAsync(&driver, s));
}

static void fill(hipStream_t s, int *to, const std::string &form) {
  hipMemcpy3DParms p = box(to, to);
  if (form == "plain") OK(hipMemset(to, 0, BYTES));
  else if (form == "d32") OK(hipMemsetD32(to, 0, WORDS));
  else if (form == "2d") OK(hipMemset2D(to, ROW, 0, ROW, ROWS));
  else if (form == "3d") OK(hipMemset3D(p.dstPtr, 0, p.extent));
  else if (form == "async") OK(hipMemsetAsync(to, 0, BYTES, s));
  else if (form == "d16-async") OK(hipMemsetD16Async(to, 0, 2 * WORDS, s));
  else if (form == "2d-async") OK(hipMemset2DAsync(to, ROW, 0, ROW, ROWS, s));
  else OK(hipMemset3DAsync(p.dstPtr, 0, p.extent, s));
}

struct KernelNode {
  int *to, *from;
  void *arguments[2] = {&to, &from};
  hipKernelNodeParams parameters = {};

  KernelNode(int to, int from) : to(mapped(to)), from(mapped(from)) {
    parameters.func = (void *)combine, parameters.kernelParams = arguments;
    parameters.gridDim = dim3(1), parameters.blockDim = dim3(THREADS);
  }
};

static hipGraphNode_t add_node(hipGraph_t graph, const std::string &kind, int first, int second) {
  hipGraphNode_t node;
  if (kind == "kernel") {
    KernelNode kernel(first, second);
    OK(hipGraphAddKernelNode(&node, graph, nullptr, 0, &kernel.parameters));
  } else if (kind == "copy") {
    OK(hipGraphAddMemcpyNode1D(&node, graph, nullptr, 0, buffers[first], buffers[second], BYTES, hipMemcpyDefault));
  } else if (kind == "copy3d") {
    hipMemcpy3DParms p = box(buffers[first], buffers[second]);
    OK(hipGraphAddMemcpyNode(&node, graph, nullptr, 0, &p));
  } else if (kind == "fill") {
    hipMemsetParams p = {};
    p.dst = buffers[first], p.elementSize = 1, p.width = p.pitch = BYTES, p.height = 1;
    OK(hipGraphAddMemsetNode(&node, graph, nullptr, 0, &p));
  } else if (kind == "callback") {
    hipHostNodeParams p = {[](void *) {}, (void *)&seen};
    OK(hipGraphAddHostNode(&node, graph, nullptr, 0, &p));
  } else if (kind == "child") OK(hipGraphAddChildGraphNode(&node, graph, nullptr, 0, graphs[first]));
  else if (kind == "record") OK(hipGraphAddEventRecordNode(&node, graph, nullptr, 0, events[first]));
  else if (kind == "wait") OK(hipGraphAddEventWaitNode(&node, graph, nullptr, 0, events[first]));
  else OK(hipGraphAddEmptyNode(&node, graph, nullptr, 0));
  return node;
}

// A word that the host polls or sets is in pinned memory, and shares its page with the others.
static unsigned *flag(int number) { return flags + number; }

// The bytes of a statement whose buffers are its arguments from `first` on, for a kernel or for the host.
static Span span_of(const std::vector<std::string> &s, int first, bool is_kernels) {
  auto n = [&](int index) { return std::stoi(s.at(first + index)); };
  int buffer = std::max(n(0), n(1));
  return {(char *)(is_kernels ? mapped(buffer) : buffers[buffer]) + n(2), n(3), n(4), n(5), n(0) >= 0, ++accesses};
}

static void run(const std::vector<std::string> &s) {
  const std::string &name = s[0];
  auto n = [&](int index) { return std::stoi(s.at(index)); };
  if (name == "stream") {
    Stream &made = streams[n(1)];
    OK(hipSetDevice(made.device = n(3)));
    OK(hipStreamCreateWithFlags(&made.handle, s[2] == "blocking" ? hipStreamDefault : hipStreamNonBlocking));
  } else if (name == "destroy") {
    OK(hipStreamDestroy(on(n(1))));
    streams.erase(n(1));
  } else if (name == "event") {
    const unsigned flags[] = {hipEventDefault, hipEventDisableTiming, hipEventBlockingSync, hipEventDisableTiming | hipEventReleaseToSystem};
    OK(hipSetDevice(n(2)));
    OK(hipEventCreateWithFlags(&events[n(1)], flags[n(3)]));
  } else if (name == "kernel") {
    int *to = mapped(n(2)), *from = mapped(n(3));
    void *arguments[] = {&to, &from};
    // HIP 5.2 crashes in the first form.
    if (n(4) && HIP_VERSION >= 50700000) OK(hipExtLaunchKernel((void *)combine, dim3(1), dim3(THREADS), arguments, 0, on(n(1)), nullptr, nullptr, 0));
    else OK(hipLaunchKernel((void *)combine, dim3(1), dim3(THREADS), arguments, 0, on(n(1))));
  } else if (name == "host") {
    if (n(1) >= 0) buffers[n(1)][9] = 1;
    else seen = buffers[n(2)][9];
  } else if (name == "sweep") {
    launch_sweep(on(n(1)), span_of(s, 2, true), s[8], s[9], n(10) < 0 ? nullptr : flag(n(10)));
  } else if (name == "sync") {
    if (n(2)) poll([&] { return hipStreamQuery(on(n(1))); });
    else OK(hipStreamSynchronize(on(n(1))));
  } else if (name == "sync_event") {
    if (n(2)) poll([&] { return hipEventQuery(events[n(1)]); });
    else OK(hipEventSynchronize(events[n(1)]));
  } else if (name == "sync_device") {
    void *spare;
    OK(hipSetDevice(n(1)));
    OK(hipMalloc(&spare, 1));
    if (n(2) == 2) return OK(hipFree(spare));
    clean_up.push_back([spare] { OK(hipFree(spare)); });
    OK(hipDeviceSynchronize());
  } else if (name == "callback") {
#if HIP_VERSION >= 50700000
    if (n(2)) return OK(hipLaunchHostFunc(on(n(1)), [](void *) {}, (void *)&seen));
#endif
    OK(hipStreamAddCallback(on(n(1)), [](hipStream_t, hipError_t, void *) {}, nullptr, 0));
  } else if (name == "allocate") {
    OK(hipMallocAsync((void **)&buffers[n(2)], BYTES, on(n(1))));
    blocks[n(2)] = true;
  } else if (name == "free") {
    OK(hipFreeAsync(buffers[n(2)], on(n(1))));
    blocks.erase(n(2));
  } else if (name == "instantiate") {
    hipGraph_t graph = graphs[n(1)];
    if (n(2)) OK(hipGraphClone(&graph, graph));
    OK(hipGraphInstantiate(&executables[n(1)], graph, nullptr, nullptr, 0));
  } else if (name == "set_kernel") {
    KernelNode kernel(n(3), n(4));
    OK(hipGraphExecKernelNodeSetParams(executables[n(1)], nodes[n(1)][n(2)], &kernel.parameters));
  } else if (name == "graph") {
    OK(hipSetDevice(0));
    OK(hipGraphCreate(&graphs[n(1)], 0));
  } else if (name == "burst") {
    for (int i = 0; i < n(2); i++) idle<<<1, 1, 0, on(n(1))>>>();
  } else if (name == "buffer") make_buffer(n(1), s[2]);
  else if (name == "copy") copy(on(n(1)), buffers[n(2)], buffers[n(3)], s[4]);
  else if (name == "fill") fill(on(n(1)), buffers[n(2)], s[3]);
  else if (name == "record") OK(hipEventRecord(events[n(2)], on(n(1))));
  else if (name == "wait") OK(hipStreamWaitEvent(on(n(1)), events[n(2)], 0));
  else if (name == "write_value") OK(hipStreamWriteValue64(on(n(1)), word(n(2)), 1, 0));
  else if (name == "wait_value") OK(hipStreamWaitValue64(on(n(1)), word(n(2)), 1, hipStreamWaitValueGte, ~0ull));
  else if (name == "node") nodes[n(1)].push_back(add_node(graphs[n(1)], s[2], n(3), n(4)));
  else if (name == "edge") OK(hipGraphAddDependencies(graphs[n(1)], &nodes[n(1)][n(2)], &nodes[n(1)][n(3)], 1));
  else if (name == "begin_capture") OK(hipStreamBeginCapture(on(n(1)), hipStreamCaptureModeRelaxed));
  else if (name == "end_capture") OK(hipStreamEndCapture(on(n(1)), &graphs[n(2)]));
  else if (name == "launch") OK(hipGraphLaunch(executables[n(2)], on(n(1))));
  else if (name == "touch") touch(span_of(s, 1, false), s[7]);
  else if (name == "part") copy_part(on(n(1)), span_of(s, 2, false));
  else if (name == "release") release(on(n(1)), flag(n(2)), s[3]);
  else if (name == "poll") await(flag(n(1)), s[2]);
  else if (name == "hold") hold(on(n(1)), flag(n(2)), s[3]);
  else if (name == "set") set(flag(n(1)), s[2]);
  else if (name == "sleep") usleep(n(1));
  else require(false, name.c_str(), __FILE__, __LINE__);
}

static void finish(const std::string &program) {
  for (int device : {1, 0}) OK(hipSetDevice(device)), OK(hipDeviceSynchronize());
  for (auto &block : blocks) OK(hipFreeAsync(buffers[block.first], nullptr));
  // HIP 5.2 never returns from destroying a stream while a pool holds memory.
  hipMemPool_t pool;
  OK(hipDeviceSynchronize());
  OK(hipDeviceGetDefaultMemPool(&pool, 0));
  OK(hipMemPoolTrimTo(pool, 0));
  for (auto &executable : executables) OK(hipGraphExecDestroy(executable.second));
  for (auto &stream : streams)
    if (stream.first > 2) OK(hipStreamDestroy(stream.second.handle));
  std::string all(BUFFER_SIZE, 0);
  size_t checksum = take_sums();
  for (int *buffer : contents) {
    OK(hipMemcpy(&all[0], buffer, BUFFER_SIZE, hipMemcpyDefault));
    checksum = 31 * checksum + std::hash<std::string>()(all);
  }
  for (auto &step : clean_up) step();
  contents.clear();
  buffers.clear(), events.clear(), graphs.clear(), nodes.clear(), executables.clear(), words.clear(), blocks.clear(), clean_up.clear();
  streams = {{0, {nullptr, 0}}, {1, {nullptr, 1}}, {2, {hipStreamPerThread, 0}}};
  printf("\nended %s %zx\n", program.c_str(), checksum), fflush(stdout);
}

int main(int, char **argv) {
  for (int device : {0, 1}) OK(hipSetDevice(device)), OK(hipDeviceEnablePeerAccess(1 - device, 0));
  std::ifstream file(argv[1]);
  std::string program = "none";
  prepare_accesses();
  bool is_on_thread = false;
  for (std::string line; std::getline(file, line);) {
    std::istringstream text(line);
    std::vector<std::string> statement;
    for (std::string word; text >> word;) statement.push_back(word);
    if (statement[0] == "program") {
      finish(program);
      // Doorbell puts a finding under the test that pytest's variable names.
      setenv("PYTEST_CURRENT_TEST", (program = statement[1]).c_str(), 1);
    } else if (is_on_thread) std::thread(run, statement).join();
    else if (statement[0] != "on_thread") run(statement);
    is_on_thread = statement[0] == "on_thread";
  }
  finish(program);
}
