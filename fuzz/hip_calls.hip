// Random HIP calls on a few streams and buffers. Usage: hip_calls SEED ordered|careless
//
// An ordered program waits for a buffer's last use before the next, so it must get no finding and the
// right values. A careless one leaves dozens of waits out, so it must get an error, and still run to its end.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstring>
#include <random>

#define OK(call) if ((call) != hipSuccess) { printf("line %d failed\n", __LINE__); exit(1); }
constexpr int CALLS = 400, STREAMS = 3, BUFFERS = 6, COUNT = 2048, BYTES = COUNT * sizeof(int);

enum Kind { DEVICE, POOLED, PINNED, MANAGED, REGISTERED, KINDS };

struct Buffer {
  int *host, *device;
  Kind kind;
  hipEvent_t last_use;
  int value;
};

__global__ void increment(int *values) { values[blockIdx.x * blockDim.x + threadIdx.x]++; }

static std::mt19937 draw;
static bool is_careless;
static hipStream_t streams[STREAMS];

static bool is_skipped() { return is_careless && draw() % 8 == 0; }

static void host_waits(Buffer &buffer) {
  switch (draw() % 3) {
  case 0: OK(hipEventSynchronize(buffer.last_use)); break;
  case 1: OK(hipDeviceSynchronize()); break;
  default: while (hipEventQuery(buffer.last_use) == hipErrorNotReady) {}
  }
}

static void stream_waits(hipStream_t stream, Buffer &buffer) {
  if (is_skipped()) return;
  if (draw() % 4 == 0) host_waits(buffer);
  else OK(hipStreamWaitEvent(stream, buffer.last_use, 0));
}

static void create(Buffer &buffer, hipStream_t stream) {
  buffer = {nullptr, nullptr, Kind(draw() % KINDS), nullptr, 0};
  switch (buffer.kind) {
  case DEVICE: OK(hipMalloc(&buffer.device, BYTES)); break;
  case POOLED: OK(hipMallocAsync((void **)&buffer.device, BYTES, stream)); break;
  case PINNED: OK(hipHostMalloc(&buffer.host, BYTES)); break;
  case MANAGED: OK(hipMallocManaged(&buffer.host, BYTES)); buffer.device = buffer.host; break;
  default: OK(hipHostRegister(buffer.host = (int *)malloc(BYTES), BYTES, hipHostRegisterMapped));
  }
  if (!buffer.device) OK(hipHostGetDevicePointer((void **)&buffer.device, buffer.host, 0));
  OK(hipMemsetAsync(buffer.device, 0, BYTES, stream));
  OK(hipEventCreate(&buffer.last_use));
  OK(hipEventRecord(buffer.last_use, stream));
}

// Work on freed memory would abort the process, so even a careless program waits here.
static void destroy(Buffer &buffer, hipStream_t stream) {
  if (is_careless) OK(hipDeviceSynchronize());
  if (buffer.kind == POOLED) {
    OK(hipStreamWaitEvent(stream, buffer.last_use, 0));
    OK(hipFreeAsync(buffer.device, stream));
  } else {
    host_waits(buffer);
    OK(buffer.kind == REGISTERED ? hipHostUnregister(buffer.host)
       : buffer.kind == PINNED   ? hipHostFree(buffer.host)
                                 : hipFree(buffer.device));
    if (buffer.kind == REGISTERED) free(buffer.host);
  }
  OK(hipEventDestroy(buffer.last_use));
}

static void launch(Buffer &buffer, hipStream_t stream) {
  increment<<<COUNT / 256, 256, 0, stream>>>(buffer.device);
  OK(hipGetLastError());
}

static void launch_as_graph(Buffer &buffer, hipStream_t stream) {
  hipGraph_t graph;
  hipGraphExec_t executable;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed));
  launch(buffer, stream);
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  OK(hipGraphLaunch(executable, stream));
  OK(hipStreamSynchronize(stream));
  OK(hipGraphExecDestroy(executable));
  OK(hipGraphDestroy(graph));
}

static void check(Buffer &buffer) {
  if (!is_skipped()) host_waits(buffer);
  int at = draw() % COUNT, value;
  if (buffer.host) value = ((volatile int *)buffer.host)[at];
  else OK(hipMemcpy(&value, buffer.device + at, sizeof value, hipMemcpyDeviceToHost));
  if (!is_careless && value != buffer.value) {
    printf("%d should be %d\n", value, buffer.value);
    exit(1);
  }
}

int main(int, char **arguments) {
  draw.seed(atoi(arguments[1]));
  is_careless = !strcmp(arguments[2], "careless");
  Buffer buffers[BUFFERS];
  for (auto &stream : streams) OK(hipStreamCreateWithFlags(&stream, draw() % 2 ? hipStreamNonBlocking : 0));
  for (auto &buffer : buffers) create(buffer, streams[0]);

  for (int call = 0; call < CALLS; call++) {
    Buffer &buffer = buffers[draw() % BUFFERS], &other = buffers[draw() % BUFFERS];
    hipStream_t stream = streams[draw() % STREAMS];
    int action = draw() % 10;
    if (action == 0) {
      destroy(buffer, stream);
      create(buffer, streams[draw() % STREAMS]);
    } else if (action < 3) {
      check(buffer);
    } else {
      stream_waits(stream, buffer);
      if (action < 6 && &other != &buffer) {
        stream_waits(stream, other);
        auto side = [](Buffer &it) { return it.host ? it.host : it.device; };
        OK(hipMemcpyAsync(side(buffer), side(other), BYTES, hipMemcpyDefault, stream));
        OK(hipEventRecord(other.last_use, stream));
        buffer.value = other.value;
      } else {
        action == 6 ? launch_as_graph(buffer, stream) : launch(buffer, stream);
        buffer.value++;
      }
      OK(hipEventRecord(buffer.last_use, stream));
    }
  }
  for (auto &buffer : buffers) destroy(buffer, streams[0]);
  OK(hipDeviceSynchronize());
  puts("done");
}
