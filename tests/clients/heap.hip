// Copies and registered ranges in the host's heap. `heap NAME` makes a mistake, and `heap NAME fixed` is its legal
// twin. With no argument it lists the cases. A line that the finding must show ends in the case's name.
#include <hip/hip_runtime.h>
#include <sys/mman.h>

#include <cstring>
#include <vector>

constexpr int N = 256, BYTES = N * sizeof(int), LARGE = 4 << 20;
static bool fixed;
static hipStream_t stream;
static char *device;

__device__ int table[N];
__global__ void bump() { table[threadIdx.x]++; }
__global__ void load(int *from) { table[threadIdx.x] = from[threadIdx.x]; }

static void require(bool holds) {
  if (!holds) exit(1);
}
#define OK(call) require((call) == hipSuccess)

// A block that is just large enough, or else one byte short.
static char *block(size_t size) { return (char *)calloc(size - !fixed, 1); }

// Memory that an upload is using, unless `fixed`.
template <class T> static T *in_flight(T *memory) {
  OK(hipHostRegister(memory, BYTES, 0));
  OK(hipMemcpyAsync(device, memory, BYTES, hipMemcpyHostToDevice, stream));
  if (fixed) OK(hipStreamSynchronize(stream)), OK(hipHostUnregister(memory));
  return memory;
}

static const char *OVERRUN = "error:copy-out-of-bounds", *FREED = "error:memory-freed-in-flight";

static struct {
  const char *name, *finding;
  void (*run)();
} cases[] = {
  {"upload", OVERRUN, [] {
    std::vector<int> host(N - !fixed);
    OK(hipMemcpy(device, host.data(), BYTES, hipMemcpyHostToDevice));  // upload
  }},
  {"download", OVERRUN, [] {
    OK(hipMemcpy(block(BYTES), device, BYTES, hipMemcpyDeviceToHost));  // download
  }},
  {"from-the-middle", OVERRUN, [] {
    OK(hipMemcpyAsync(block(LARGE) + LARGE - 8, device, 8, hipMemcpyDefault, stream));  // from-the-middle
  }},
  {"large", OVERRUN, [] {
    OK(hipMemcpyAsync(device, block(LARGE), LARGE, hipMemcpyHostToDevice, stream));  // large
  }},
  {"pitched", OVERRUN, [] {
    OK(hipMemcpy2D(block(3 * 100 + 64), 100, device, 64, 64, 4, hipMemcpyDeviceToHost));  // pitched
  }},
  {"box", OVERRUN, [] {
    hipMemcpy3DParms copy = {};
    copy.srcPtr = make_hipPitchedPtr(block(128 * 7 + 64), 128, 64, 4), copy.dstPtr = make_hipPitchedPtr(device, 64, 64, 4);
    copy.extent = {64, 4, 2}, copy.kind = hipMemcpyHostToDevice;
    OK(hipMemcpy3D(&copy));  // box
  }},
  {"on-the-host", OVERRUN, [] {
    OK(hipMemcpy(block(BYTES), calloc(BYTES, 1), BYTES, hipMemcpyHostToHost));  // on-the-host
  }},
  {"variable", OVERRUN, [] {
    OK(hipMemcpyToSymbol(HIP_SYMBOL(table), block(BYTES), BYTES));  // variable
  }},
  {"registered", OVERRUN, [] {
    char *host = block(8192);
    OK(hipHostRegister(host, 8192, 0));
    OK(hipMemcpyAsync(device, host, 8192, hipMemcpyHostToDevice, stream));  // registered
  }},
  {"shrunk", OVERRUN, [] {
    OK(hipMemcpy(device, realloc(calloc(LARGE, 1), BYTES - !fixed), BYTES, hipMemcpyHostToDevice));  // shrunk
  }},
  {"node", OVERRUN, [] {
    hipGraph_t graph;
    hipGraphNode_t node;
    OK(hipGraphCreate(&graph, 0));
    OK(hipGraphAddMemcpyNode1D(&node, graph, nullptr, 0, block(BYTES), device, BYTES, hipMemcpyDeviceToHost));  // node
  }},
  {"legal-refused", "", [] {
    require(hipMemcpy(calloc(8, 1), device + LARGE - 8, 16, hipMemcpyDeviceToHost) != hipSuccess);
    require(hipMemcpyFromSymbol(calloc(8, 1), HIP_SYMBOL(table), 2 * BYTES) != hipSuccess);
  }},
  {"deleted", FREED, [] {
    delete[] in_flight(new int[N]());  // deleted
    OK(hipStreamSynchronize(stream));
  }},
  {"deleted-under-a-kernel", FREED, [] {
    int *host = new int[N](), *there;
    OK(hipHostRegister(host, BYTES, 0));
    OK(hipHostGetDevicePointer((void **)&there, host, 0));
    load<<<1, N, 0, stream>>>(there);
    if (fixed) OK(hipStreamSynchronize(stream)), OK(hipHostUnregister(host));
    delete[] host;  // deleted-under-a-kernel
    OK(hipStreamSynchronize(stream));
  }},
  {"reallocated", FREED, [] {
    require(realloc(in_flight(calloc(BYTES, 1)), 2 * BYTES));  // reallocated
  }},
  {"mapped-over", FREED, [] {
    int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    void *host = in_flight(mmap(nullptr, BYTES, access, flags, -1, 0));
    require(mmap(host, BYTES, access, flags | MAP_FIXED, -1, 0) == host);  // mapped-over
  }},
};

int main(int argc, char **argv) {
  if (argc == 1) {
    for (auto &c : cases) printf("%s:%s\n", c.name, c.finding);
    return 0;
  }
  fixed = argc > 2;
  OK(hipStreamCreate(&stream));
  OK(hipMalloc(&device, LARGE));
  OK(hipMemset(device, 0, LARGE));
  bump<<<1, N>>>();
  OK(hipDeviceSynchronize());
  for (auto &c : cases)
    if (!strcmp(argv[1], c.name)) c.run();
  return hipDeviceSynchronize();
}
