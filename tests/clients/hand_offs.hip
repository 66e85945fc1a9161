// Hand-offs between two running kernels, and the kinds of memory that they need.
//
// `draw-N` is a program drawn by its number: who touches the data on each side of a flag, on which GPUs and in which
// memory. `draw-N fixed` is legal, and `draw-N` has one thing changed. The verdict follows from that change alone.
#include <unistd.h>

#include <cstring>
#include <random>
#include <string>

#include "check.h"

#ifndef DRAWS
#define DRAWS (HIP_VERSION_MAJOR >= 7 ? 24 : 10)
#endif
#define T threadIdx.x
constexpr int LANES = 128, SYSTEM = __HIP_MEMORY_SCOPE_SYSTEM, AGENT = __HIP_MEMORY_SCOPE_AGENT;
static bool fixed;

enum Kind { COARSE, FINE, HOST, NON_COHERENT };
// When the data is touched: by the kernel before, before the flag, after the flag, or by the kernel after.
enum When { EARLIER, BEFORE, AFTER, LATER };

static int *zeros(Kind kind, int count = LANES) {
  int *made;
  size_t bytes = count * sizeof *made;
  if (kind == COARSE) OK(hipMalloc(&made, bytes));
  else if (kind == FINE) OK(hipExtMallocWithFlags((void **)&made, bytes, hipDeviceMallocFinegrained));
  else OK(hipHostMalloc(&made, bytes, kind == HOST ? hipHostMallocCoherent : hipHostMallocNonCoherent));
  OK(hipMemset(made, 0, bytes));
  OK(hipDeviceSynchronize());
  return made;
}

static hipStream_t stream() {
  hipStream_t made;
  OK(hipStreamCreateWithFlags(&made, hipStreamNonBlocking));
  return made;
}

struct Use {
  int *data, *copy;
  bool writes;
  __device__ __forceinline__ void operator()() const { writes ? data[T] = T : copy[T] = data[T]; }
};
template <int SCOPE> __device__ void set(int *flag) { __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, SCOPE); }
template <int SCOPE> __device__ void await(int *flag) {
  while (!__hip_atomic_load(flag, __ATOMIC_ACQUIRE, SCOPE)) __builtin_amdgcn_s_sleep(1);
}

__global__ void touch(Use use) { use(); }
__global__ void dismiss(int *flag) { set<SYSTEM>(flag); }

// With `dismissal`, it runs on until the other side's stream has done all its work.
template <int SCOPE> __global__ void send(Use use, When when, int *flag, int *dismissal) {
  if (when == BEFORE) use();
  __syncthreads();
  if (T == 0) set<SCOPE>(flag);
  __syncthreads();
  if (when == AFTER) use();
  if (dismissal && T == 0) await<SYSTEM>(dismissal);
}

template <int SCOPE> __global__ void receive(Use use, When when, int *flag) {
  if (when == BEFORE) use();
  __syncthreads();
  if (T == 0) await<SCOPE>(flag);
  __syncthreads();
  if (when == AFTER) use();
}

struct Program {
  bool two_gpus, lingers, receiver_first, sender_writes, receiver_writes, is_narrow;
  When sender, receiver;
  Kind flag, data;
  const char *finding;

  // The reader is the receiver itself, and the writer the sender itself.
  bool streams_data() const { return sender == BEFORE && receiver == AFTER && sender_writes && !receiver_writes; }

  static Program draw(unsigned seed, bool is_legal) {
    std::mt19937 random(seed);
    auto coin = [&] { return random() % 2 == 0; };
    Program it = {coin(), coin(), coin(), coin()};
    it.receiver_writes = !it.sender_writes || random() % 4 == 0;
    it.sender = random() % 3 ? BEFORE : EARLIER, it.receiver = random() % 3 ? AFTER : LATER;
    it.is_narrow = !it.two_gpus && coin();
    it.flag = coin() ? FINE : it.two_gpus || coin() ? HOST : COARSE;
    it.data = coin() || (it.two_gpus && it.streams_data()) ? FINE : COARSE;
    if (is_legal) return it;
    it.finding = "missing-dependency";
    for (;;) switch (random() % 6) {
      case 0: return it.sender = AFTER, it;
      case 1: return it.receiver = BEFORE, it;
      case 2: return it.receiver = EARLIER, it;
      // The kernel after a sender that lingers does come after the receiver's work.
      case 3: if (it.lingers) break; return it.sender = LATER, it;
      case 4: if (!it.two_gpus) break; return it.flag = COARSE, it.finding = "wrong-memory-grain", it;
      case 5: if (!it.two_gpus || !it.streams_data()) break; return it.data = COARSE, it.finding = "wrong-memory-grain", it;
    }
  }

  void run() const {
    int *shared = zeros(data), *word = zeros(flag), *dismissal = lingers ? zeros(FINE) : nullptr;
    Use ours = {shared, zeros(COARSE), sender_writes};
    hipStream_t from = stream();
    OK(hipSetDevice(two_gpus));
    if (two_gpus) OK(hipDeviceEnablePeerAccess(0, 0));
    Use theirs = {shared, zeros(COARSE), receiver_writes};
    hipStream_t to = stream();
    for (bool is_receiver : {receiver_first, !receiver_first}) {
      OK(hipSetDevice(is_receiver && two_gpus));
      hipStream_t own = is_receiver ? to : from;
      Use use = is_receiver ? theirs : ours;
      When when = is_receiver ? receiver : sender;
      if (when == EARLIER) touch<<<1, LANES, 0, own>>>(use);
      if (is_receiver) (is_narrow ? receive<AGENT> : receive<SYSTEM>)<<<1, LANES, 0, own>>>(use, when, word);
      else (is_narrow ? send<AGENT> : send<SYSTEM>)<<<1, LANES, 0, own>>>(use, when, word, dismissal);
      if (when == LATER) touch<<<1, LANES, 0, own>>>(use);
      if (is_receiver && lingers) dismiss<<<1, 1, 0, own>>>(dismissal);
    }
    // A wait that ends while the receiver polls could be what lets it go, and would turn an error into a warning.
    OK(hipStreamSynchronize(to));
    OK(hipStreamSynchronize(from));
  }
};

// Each GPU sums both inputs, between two barriers. Without the second, the next round's input may overtake the sum.
__device__ void meet(int *own, int *other, int round) {
  __syncthreads();
  if (T == 0) {
    __hip_atomic_store(other, round, __ATOMIC_RELEASE, SYSTEM);
    while (__hip_atomic_load(own, __ATOMIC_ACQUIRE, SYSTEM) < round) __builtin_amdgcn_s_sleep(1);
  }
  __syncthreads();
}
__global__ void all_reduce(int *sum, int *ours, int *theirs, int *own, int *other, int round, bool meets_again) {
  meet(own, other, round);
  sum[T] = ours[T] + theirs[T];
  if (meets_again) meet(own + 16, other + 16, round);
}
static void reduce_on_two_gpus() {
  int *input[2], *sum[2], *flags[2];
  hipStream_t streams[2];
  for (int gpu : {0, 1}) {
    OK(hipSetDevice(gpu));
    OK(hipDeviceEnablePeerAccess(1 - gpu, 0));
    input[gpu] = zeros(COARSE), sum[gpu] = zeros(COARSE), flags[gpu] = zeros(FINE), streams[gpu] = stream();
  }
  for (int round = 1; round <= 4; round++)
    for (int gpu : {0, 1}) {
      OK(hipSetDevice(gpu));
      touch<<<1, LANES, 0, streams[gpu]>>>({input[gpu], nullptr, true});
      all_reduce<<<1, LANES, 0, streams[gpu]>>>(sum[gpu], input[gpu], input[1 - gpu], flags[gpu], flags[1 - gpu], round, fixed);
    }
  for (hipStream_t each : streams) OK(hipStreamSynchronize(each));
}

// Two streams run the same kernel, one well after the other. That must not put the second after the first's stream.
__global__ void append(int *words) { words[1 + atomicAdd(words, 1)] = 1; }
__global__ void allocate(int *) {
  int *volatile block = (int *)malloc(64);
  block[0] = 1;
  free(block);
}
static void share(void (*kernel)(int *)) {
  int *words = zeros(COARSE), *data = zeros(COARSE), *copy = zeros(COARSE);
  hipStream_t first = stream(), second = stream();
  touch<<<1, LANES, 0, first>>>({data, nullptr, true});
  kernel<<<1, 1, 0, first>>>(words);
  usleep(50000);
  kernel<<<1, 1, 0, second>>>(words);
  if (fixed) OK(hipStreamSynchronize(first));
  touch<<<1, LANES, 0, second>>>({data, copy, false});
}

__global__ void locked_add(int *words) {
  while (atomicCAS(words, 0, 1)) {}
  __threadfence();
  ((volatile int *)words)[1]++;
  __threadfence();
  atomicExch(words, 0);
}
static void lock_on_two_streams() {
  int *words = zeros(COARSE);
  for (int launch = 0; launch < 3; launch++) locked_add<<<1, 1, 0, stream()>>>(words);
}

// The kernel says when it has begun, so that it surely has to wait.
__global__ void await_host(int *begun, int *flag) {
  __hip_atomic_fetch_add(begun, 1, __ATOMIC_RELEASE, SYSTEM);
  await<SYSTEM>(flag);
}
static void flag_from_host() {
  int *begun = zeros(HOST), *flag = zeros(fixed ? HOST : NON_COHERENT);
  await_host<<<1, 1, 0, stream()>>>(begun, flag);
  while (!fixed && !__atomic_load_n(begun, __ATOMIC_ACQUIRE)) usleep(1000);
  usleep(20000);
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
}

template <int SCOPE> static void send_to_host(Kind flag_kind, Kind data_kind) {
  int *data = zeros(data_kind), *flag = zeros(flag_kind);
  send<SCOPE><<<1, LANES, 0, stream()>>>({data, nullptr, true}, BEFORE, flag, nullptr);
  while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) usleep(100);
  CHECK(data[LANES - 1] == LANES - 1);
}

__global__ void count_up(int *count) { atomicAdd_system(count, 1); }
static void count_on_two_gpus() {
  int *count = zeros(fixed ? FINE : COARSE);
  hipStream_t first = stream();
  count_up<<<1, LANES, 0, first>>>(count);
  OK(hipSetDevice(1));
  OK(hipDeviceEnablePeerAccess(0, 0));
  count_up<<<1, LANES, 0, stream()>>>(count);
  OK(hipStreamSynchronize(first));
}

// Two of four waves meet in LDS, as RCCL's do. The wait gives up after a time, and says so in LDS.
__global__ void pair_up(int *wrong, int *quit, int rounds) {
  __shared__ int arrived, gave_up, notes[2];
  if (T == 0) arrived = gave_up = 0;
  __syncthreads();
  if (T >= 2 * warpSize) return;
  auto meet = [&](int goal) __attribute__((always_inline)) {
    if (T % warpSize) return;
    __hip_atomic_fetch_add(&arrived, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
    for (int tries = 1; __hip_atomic_load(&arrived, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP) < goal; tries++) {
      if (tries % 100000 == 0 && __atomic_load_n(quit, __ATOMIC_SEQ_CST)) {
        *(volatile int *)&gave_up = 1;
        break;
      }
      __builtin_amdgcn_s_sleep(1);
    }
  };
  for (int round = 0; round < rounds; round++) {
    if (T % warpSize == 0) notes[T / warpSize] = round;
    meet(4 * round + 2);
    if (T % warpSize == 0 && notes[1 - T / warpSize] != round) atomicAdd(wrong, 1);
    meet(4 * round + 4);
  }
}

__global__ void sum_unsafely(double *sum) { unsafeAtomicAdd(sum, 0.25); }
static void float_atomic() {
  double *sum;
  OK(hipMallocManaged(&sum, sizeof *sum));
  *sum = 0;
  if (fixed) OK(hipMemAdvise(sum, sizeof *sum, hipMemAdviseSetCoarseGrain, 0));
  sum_unsafely<<<1, 1>>>(sum);
}

__global__ void produce(int *data, bool is_fenced) {
  data[T] = T;
  if (is_fenced) __threadfence_system();
}

// The host uses non-coherent memory after an event with no system fence. `fixed` applies the remedy of this number.
constexpr unsigned REMEDIES = 8;
static void publish(unsigned n) {
  enum { COHERENT, FLAGS, KERNELS_FENCE, COPY_BEFORE, EVENT_BEFORE, STREAM_AFTER, EVENT_AFTER, OTHER_BYTES };
  auto is = [&](unsigned remedy) { return fixed && n == remedy; };
  // HIP 5.2 lacks hipEventDisableSystemFence.
  unsigned weak = n % 2 || HIP_VERSION < 50700000 ? hipEventReleaseToDevice : 0x20000000;
  int *data = zeros(is(COHERENT) ? HOST : NON_COHERENT, 2 * LANES), *other = zeros(COARSE, 2 * LANES);
  hipStream_t first = stream(), second = stream();
  hipEvent_t done, passed_on, plain;
  OK(hipEventCreateWithFlags(&done, is(FLAGS) ? hipEventReleaseToSystem : weak));
  OK(hipEventCreateWithFlags(&passed_on, weak));
  OK(hipEventCreate(&plain));
  produce<<<1, LANES, 0, first>>>(data, is(KERNELS_FENCE));
  produce<<<1, LANES, 0, first>>>(other, false);
  if (is(COPY_BEFORE)) OK(hipMemcpyAsync(other + LANES, other, 4, hipMemcpyDeviceToDevice, first));
  if (is(EVENT_BEFORE)) OK(hipEventRecord(plain, first));
  OK(hipEventRecord(done, first));
  if (n % 3 != 1) OK(hipEventRecord(plain, first));
  else {
    OK(hipStreamWaitEvent(second, done, 0));
    OK(hipEventRecord(passed_on, second));
    done = passed_on;
  }
  if (n % 3 == 2) while (hipEventQuery(done) == hipErrorNotReady) usleep(100);
  else OK(hipEventSynchronize(done));
  if (is(STREAM_AFTER)) OK(hipStreamSynchronize(first));
  if (is(EVENT_AFTER)) OK(hipEventSynchronize(plain));
  volatile int *word = data + (is(OTHER_BYTES) ? LANES : 5);
  if (n == 3) *word = 1;
  else if (*word > 5) abort();
}

// Those with no finding here depend on the target, and have runs of their own in cases.toml.
static const struct {
  const char *name, *finding;
  void (*run)();
} cases[] = {
    {"all-reduce", "error:missing-dependency", reduce_on_two_gpus},
    {"shared-counter", "error:missing-dependency", [] { share(append); }},
    {"shared-heap", "error:missing-dependency", [] { share(allocate); }},
    {"lock-on-two-streams", "", lock_on_two_streams},
    {"non-coherent-flag", "error:wrong-memory-grain", flag_from_host},
    {"non-coherent-flag-to-host", "error:wrong-memory-grain", [] { send_to_host<SYSTEM>(fixed ? HOST : NON_COHERENT, HOST); }},
    {"non-coherent-data-to-host", "error:wrong-memory-grain", [] { send_to_host<SYSTEM>(HOST, fixed ? HOST : NON_COHERENT); }},
    {"agent-scope-to-host", "", [] { (fixed ? send_to_host<SYSTEM> : send_to_host<AGENT>)(HOST, HOST); }},
    {"coarse-counter", "error:wrong-memory-grain", count_on_two_gpus},
    {"barrier-of-two-waves", "", [] { pair_up<<<1, 256>>>(zeros(COARSE), zeros(COARSE), 4); }},
    {"agent-scope", "", [] { Program{true, false, false, true, false, !fixed, BEFORE, AFTER, FINE, FINE}.run(); }},
    {"float-atomic", "", float_atomic},
};

int main(int argc, char **argv) {
  fixed = argc > 2;
  bool is_known = argc == 1;
  for (auto &each : cases) {
    if (argc == 1) printf("%s:%s\n", each.name, each.finding);
    else if (!strcmp(argv[1], each.name)) each.run(), is_known = true;
  }
  for (unsigned n = 0; argc == 1 && n < DRAWS; n++) printf("draw-%u:error:%s\n", n, Program::draw(n, false).finding);
  for (unsigned n = 0; argc == 1 && n < REMEDIES; n++) printf("publish-%u:error:fence-scope-too-weak\n", n);
  unsigned seed;
  if (argc > 1 && sscanf(argv[1], "publish-%u", &seed) == 1) publish(seed), is_known = true;
  if (argc > 1 && sscanf(argv[1], "draw-%u", &seed) == 1) Program::draw(seed, fixed).run(), is_known = true;
  if (argc > 1) OK(hipDeviceSynchronize());
  return !is_known;
}
