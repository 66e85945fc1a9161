// The ways in which ordinary kernels wait for each other. Each is legal when `fixed`, and has one mistake otherwise.
#include <cstring>

#include "check.h"

#define T threadIdx.x
#define B blockIdx.x
constexpr int LANES = 128, GROUPS = 6, SYSTEM = __HIP_MEMORY_SCOPE_SYSTEM, AGENT = __HIP_MEMORY_SCOPE_AGENT;
static bool fixed;

static int *zeros(int count = LANES * GROUPS, bool is_fine = false) {
  int *made;
  OK(hipExtMallocWithFlags((void **)&made, count * sizeof *made, is_fine ? hipDeviceMallocFinegrained : 0));
  OK(hipMemset(made, 0, count * sizeof *made));
  OK(hipDeviceSynchronize());
  return made;
}
static hipStream_t stream() {
  hipStream_t made;
  OK(hipStreamCreateWithFlags(&made, hipStreamNonBlocking));
  return made;
}
static void expect(const int *at, int value, hipStream_t after = nullptr) {
  int found;
  OK(after ? hipStreamSynchronize(after) : hipDeviceSynchronize());
  OK(hipMemcpy(&found, at, sizeof found, hipMemcpyDeviceToHost));
  CHECK(!fixed || found == value);
}
template <int SCOPE = AGENT> __device__ void publish(int *flag, int value) { __hip_atomic_store(flag, value, __ATOMIC_RELEASE, SCOPE); }
template <int SCOPE = AGENT> __device__ void await(int *flag, int value) {
  while (__hip_atomic_load(flag, __ATOMIC_ACQUIRE, SCOPE) < value) __builtin_amdgcn_s_sleep(1);
}
#define EITHER(kernel) (fixed ? kernel<true> : kernel<false>)

// The lock is dropped before the update.
template <bool FIXED> __global__ void spin_lock(int *lock, int *sum) {
  if (T) return;
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  if (FIXED) *sum += 1;
  __threadfence();
  atomicExch(lock, 0);
  __threadfence();
  if (!FIXED) *sum += 1;
}
template <bool FIXED> __global__ void ticket_lock(int *lock, int *sum) {
  if (T) return;
  int ticket = atomicAdd(lock, 1);
  await(lock + 32, ticket);
  if (FIXED) *sum += 1;
  publish(lock + 32, ticket + 1);
  __threadfence();
  if (!FIXED) *sum += 1;
}
static void contend(void (*kernel)(int *, int *), int streams, int groups) {
  int *lock = zeros(), *sum = zeros();
  for (int n = 0; n < streams; n++) kernel<<<groups, 64, 0, stream()>>>(lock, sum);
  expect(sum, streams * groups);
}

// A group counts itself before its part is stored.
template <bool FIXED> __global__ void last_block(int *count, int *parts, int *sum, int first, int all) {
  __shared__ bool is_last;
  if (T == 0) {
    if (FIXED) parts[first + B] = 2;
    __threadfence();
    is_last = atomicAdd(count, 1) == all - 1;
    __threadfence();
    if (!FIXED) parts[first + B] = 2;
  }
  __syncthreads();
  if (is_last && T < all) atomicAdd(sum, parts[T]);
}
static void reduce(int streams) {
  int *count = zeros(), *parts = zeros(), *sum = zeros();
  for (int n = 0; n < streams; n++) EITHER(last_block)<<<GROUPS, LANES, 0, stream()>>>(count, parts, sum, n * GROUPS, streams * GROUPS);
  expect(sum, 2 * streams * GROUPS);
}

// A scan with decoupled look-back, whose groups set their status before their value.
template <bool FIXED> __global__ void look_back(int *next, int *status, int *own, int *prefix) {
  if (T) return;
  int tile = atomicAdd(next, 1), sum = 3;
  own[tile] = 3;
  publish(status + tile, 1);
  for (int before = tile - 1; before >= 0; before--) {
    int seen;
    while (!(seen = __hip_atomic_load(status + before, __ATOMIC_ACQUIRE, AGENT))) {}
    sum += (seen == 2 ? prefix : own)[before];
    if (seen == 2) break;
  }
  if (FIXED) prefix[tile] = sum;
  publish(status + tile, 2);
  __threadfence();
  if (!FIXED) prefix[tile] = sum;
}
static void scan(int streams) {
  int *next = zeros(), *status = zeros(), *own = zeros(), *prefix = zeros();
  for (int n = 0; n < streams; n++) EITHER(look_back)<<<GROUPS, 64, 0, stream()>>>(next, status, own, prefix);
  expect(prefix + streams * GROUPS - 1, 3 * streams * GROUPS);
}

// A triangular solve. Each row waits for the one before, and the mistake is to wait for the one before that.
template <bool FIXED> __global__ void solve(int *done, int *x, int first) {
  int row = first + B, needed = row - (FIXED ? 1 : 2);
  if (T == 0 && needed >= 0) await(done + 32 * needed, 1);
  __syncthreads();
  x[row * LANES + T] = 1 + (row ? x[row * LANES - 1 - T] : 0);
  __syncthreads();
  if (T == 0) publish(done + 32 * row, 1);
}
static void substitute(int streams, int rows) {
  int *done = zeros(), *x = zeros();
  for (int n = 0; n < streams; n++) EITHER(solve)<<<rows, LANES, 0, stream()>>>(done, x, n * rows);
  expect(x + (streams * rows - 1) * LANES, streams * rows);
}

// A ring of two slots between two kernels.
constexpr int ITEMS = 6;
enum Slip { NONE, EARLY_HEAD, EARLY_TAIL };
template <Slip SLIP, int SCOPE> __global__ void produce(int *ring, int *head, int *tail, int items) {
#pragma nounroll
  for (int n = 0; n < items; n++) {
    if (T == 0) await<SCOPE>(tail, n - 1);
    if (T == 0 && SLIP == EARLY_HEAD) publish<SCOPE>(head, n + 1);
    __syncthreads();
    ring[n % 2 * LANES + T] = n;
    __syncthreads();
    if (T == 0 && SLIP != EARLY_HEAD) publish<SCOPE>(head, n + 1);
  }
}
template <Slip SLIP, int SCOPE> __global__ void consume(int *ring, int *head, int *tail, int items, int *sums) {
#pragma nounroll
  for (int n = 0; n < items; n++) {
    if (T == 0) await<SCOPE>(head, n + 1);
    if (T == 0 && SLIP == EARLY_TAIL) publish<SCOPE>(tail, n + 1);
    __syncthreads();
    sums[T] += ring[n % 2 * LANES + T];
    __syncthreads();
    if (T == 0 && SLIP != EARLY_TAIL) publish<SCOPE>(tail, n + 1);
  }
}
template <Slip SLIP, int SCOPE = AGENT> static void pipeline() {
  if (fixed && SLIP != NONE) return pipeline<NONE, SCOPE>();
  bool is_far = SCOPE == SYSTEM;
  int *ring = zeros(2 * LANES, is_far), *head = zeros(1, is_far), *tail = zeros(1, is_far);
  hipStream_t first = stream();
  OK(hipSetDevice(is_far));
  if (is_far) OK(hipDeviceEnablePeerAccess(0, 0));
  int *sums = zeros();
  hipStream_t second = stream();
  consume<SLIP, SCOPE><<<1, LANES, 0, second>>>(ring, head, tail, ITEMS, sums);
  OK(hipSetDevice(0));
  produce<SLIP, SCOPE><<<1, LANES, 0, first>>>(ring, head, tail, ITEMS);
  expect(sums, ITEMS * (ITEMS - 1) / 2, second);
}

// Each group has a flag of its own, and the mistake is to set it before the group's tile is stored.
template <bool FIXED> __global__ void fill_tiles(int *tiles, int *flags) {
  if (!FIXED && T == 0) publish(flags + B, 1);
  __syncthreads();
  tiles[B * LANES + T] = 4;
  __syncthreads();
  if (FIXED && T == 0) publish(flags + B, 1);
}
__global__ void sum_tiles(int *tiles, int *flags, int *sum) {
  if (T == 0) await(flags + B, 1);
  __syncthreads();
  atomicAdd(sum, tiles[B * LANES + T]);
}
static void tiles() {
  int *data = zeros(), *flags = zeros(), *sum = zeros();
  hipStream_t first = stream(), second = stream();
  EITHER(fill_tiles)<<<GROUPS, LANES, 0, first>>>(data, flags);
  sum_tiles<<<GROUPS, LANES, 0, second>>>(data, flags, sum);
  expect(sum, 4 * GROUPS * LANES, second);
}

// The groups count themselves as done, and the stream that waits for them goes on to another kernel.
template <bool FIXED> __global__ void fill_and_count(int *tiles, int *count) {
  if (!FIXED && T == 0) atomicAdd(count, 1);
  __syncthreads();
  tiles[B * LANES + T] = 4;
  __threadfence();
  __syncthreads();
  if (FIXED && T == 0) atomicAdd(count, 1);
}
__global__ void await_count(int *count) {
  while (atomicAdd(count, 0) < GROUPS) {}
  __threadfence();
}
__global__ void sum_all(int *tiles, int *sum) { atomicAdd(sum, tiles[B * LANES + T]); }
static void counted() {
  int *data = zeros(), *count = zeros(), *sum = zeros();
  hipStream_t first = stream(), second = stream();
  await_count<<<1, 1, 0, second>>>(count);
  sum_all<<<GROUPS, LANES, 0, second>>>(data, sum);
  EITHER(fill_and_count)<<<GROUPS, LANES, 0, first>>>(data, count);
  expect(sum, 4 * GROUPS * LANES, second);
}

// One work-item sets or awaits the flag for its group, and the mistake is to leave out a barrier on one side.
template <bool MEETS> __device__ void give(int *data, int *flag) {
  data[T] = 7;
  if (MEETS) __syncthreads();
  if (T == 0) publish(flag, 1);
}
template <bool MEETS> __device__ void take(int *data, int *flag, int *copy) {
  if (T == 0) await(flag, 1);
  if (MEETS) __syncthreads();
  copy[T] = data[T];
}
template <bool FIXED> __global__ void give_and_take(int *data, int *flag, int *copy) {
  B ? take<true>(data, flag, copy) : give<FIXED>(data, flag);
}
__global__ void giver(int *data, int *flag) { give<true>(data, flag); }
template <bool FIXED> __global__ void taker(int *data, int *flag, int *copy) { take<FIXED>(data, flag, copy); }
static void lone_look() {
  int *data = zeros(), *flag = zeros(), *copy = zeros();
  giver<<<1, LANES, 0, stream()>>>(data, flag);
  EITHER(taker)<<<1, LANES, 0, stream()>>>(data, flag, copy);
  expect(copy + LANES - 1, 7);
}

// The flag is not reset, so in the second round it tells nothing.
static void stale_flag() {
  int *data = zeros(), *flags = zeros(), *copy = zeros();
  for (int round : {0, 1}) {
    giver<<<1, LANES, 0, stream()>>>(data, flags + round * fixed);
    taker<true><<<1, LANES, 0, stream()>>>(data, flags + round * fixed, copy);
    expect(copy, 7);
  }
}

// The mistake is for the first group to speak for all.
template <bool FIXED> __global__ void fill_and_tell(int *tiles, int *count) {
  tiles[B * LANES + T] = 4;
  __syncthreads();
  if (T == 0 && (FIXED || B == 0)) __hip_atomic_fetch_add(count, FIXED ? 1 : GROUPS, __ATOMIC_RELEASE, AGENT);
}
static void spokesman() {
  int *data = zeros(), *count = zeros(), *sum = zeros();
  hipStream_t first = stream(), second = stream();
  EITHER(fill_and_tell)<<<GROUPS, LANES, 0, first>>>(data, count);
  await_count<<<1, 1, 0, second>>>(count);
  sum_all<<<GROUPS, LANES, 0, second>>>(data, sum);
  expect(sum, 4 * GROUPS * LANES, second);
}

// A wait in LDS that counts its tries there. The mistake is to set the flag before the value.
template <bool FIXED> __global__ void count_tries(int *out) {
  __shared__ int flag, value, tries;
  if (T == 0) flag = tries = value = 0;
  __syncthreads();
  if (T == LANES - 1) {
    if (FIXED) value = 8;
    __hip_atomic_store(&flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
    __threadfence_block();
    if (!FIXED) value = 8;
  } else if (T == 0) {
    while (!__hip_atomic_load(&flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP)) atomicAdd(&tries, 1);
    out[0] = value, out[1] = tries;
  }
}

// A flag in the old style: volatile, between fences.
template <bool FIXED> __global__ void post(int *data, volatile int *flag) {
  if (FIXED) data[T] = 5;
  __threadfence();
  __syncthreads();
  if (T == 0) *flag = 1;
  __threadfence();
  __syncthreads();
  if (!FIXED) data[T] = 5;
}
__global__ void collect(int *data, volatile int *flag, int *sum) {
  while (!*flag) {}
  __threadfence();
  atomicAdd(sum, data[T]);
}
static void volatile_flag() {
  int *data = zeros(), *flag = zeros(), *sum = zeros();
  collect<<<1, LANES, 0, stream()>>>(data, flag, sum);
  EITHER(post)<<<1, LANES, 0, stream()>>>(data, flag);
  expect(sum, 5 * LANES);
}

// An all-reduce in two stages, as vLLM's: each group has flags, and the mistake is to leave out the middle barrier.
struct Ranks { int *input[2], *part[2], *flags[2]; };
__device__ void meet(const Ranks &ranks, int rank, int stage, int round) {
  __syncthreads();
  if (T < 2) {
    publish<SYSTEM>(ranks.flags[T] + (stage * GROUPS + B) * 2 + rank, round);
    await<SYSTEM>(ranks.flags[rank] + (stage * GROUPS + B) * 2 + T, round);
  }
  __syncthreads();
}
template <bool FIXED> __global__ void two_stages(Ranks ranks, int rank, int round, int *out) {
  int at = B * LANES + T, half = gridDim.x * LANES;
  meet(ranks, rank, 0, round);
  ranks.part[rank][at] = ranks.input[0][rank * half + at] + ranks.input[1][rank * half + at];
  if (FIXED) meet(ranks, rank, 1, round);
  for (int from : {0, 1}) out[from * half + at] = ranks.part[from][at];
  meet(ranks, rank, 2, round);
}
__global__ void assign(int *to, int value) { to[B * LANES + T] = value; }
static void all_reduce() {
  Ranks ranks;
  int *out[2];
  hipStream_t streams[2];
  // With several groups, one's last barrier can pass for another's middle one.
  int groups = fixed ? GROUPS / 2 : 1;
  for (int gpu : {0, 1}) {
    OK(hipSetDevice(gpu));
    OK(hipDeviceEnablePeerAccess(1 - gpu, 0));
    ranks.input[gpu] = zeros(), ranks.part[gpu] = zeros(LANES * GROUPS, true), ranks.flags[gpu] = zeros(LANES, true);
    out[gpu] = zeros(), streams[gpu] = stream();
  }
  for (int round = 1; round <= 3; round++)
    for (int gpu : {0, 1}) {
      OK(hipSetDevice(gpu));
      assign<<<GROUPS, LANES, 0, streams[gpu]>>>(ranks.input[gpu], round + gpu);
      EITHER(two_stages)<<<groups, LANES, 0, streams[gpu]>>>(ranks, gpu, round, out[gpu]);
    }
  for (int gpu : {0, 1}) expect(out[gpu], 7, streams[gpu]);
}

// Each word carries its own flag, as in RCCL's low-latency protocol. The mistake is a load that does not wait for it.
__global__ void send_words(uint64_t *words) { words[T] = 1ull << 32 | 6; }
template <bool FIXED> __global__ void take_words(uint64_t *words, int *out) {
  uint64_t word = FIXED ? 0 : words[T];
  while (FIXED && !(word >> 32)) {
    asm volatile("" ::: "memory");
    word = __builtin_nontemporal_load(words + T);
  }
  out[T] = word;
}
static void flags_in_data() {
  auto words = (uint64_t *)zeros(2 * LANES, true);
  send_words<<<1, LANES, 0, stream()>>>(words);
  OK(hipSetDevice(1));
  OK(hipDeviceEnablePeerAccess(0, 0));
  int *out = zeros();
  EITHER(take_words)<<<1, LANES, 0, stream()>>>(words, out);
  expect(out, 6);
  OK(hipSetDevice(0));
}

static const struct {
  const char *name, *finding;
  void (*run)();
} cases[] = {
    {"spin-lock", "global-race", [] { contend(EITHER(spin_lock), 1, GROUPS); }},
    {"spin-lock-on-streams", "missing-dependency", [] { contend(EITHER(spin_lock), 3, 1); }},
    {"ticket-lock", "global-race", [] { contend(EITHER(ticket_lock), 1, GROUPS); }},
    {"ticket-lock-on-streams", "missing-dependency", [] { contend(EITHER(ticket_lock), 3, 1); }},
    {"contended-locks", "global-race", [] { contend(EITHER(spin_lock), 3, GROUPS), contend(EITHER(ticket_lock), 3, GROUPS); }},
    {"last-block", "global-race", [] { reduce(1); }},
    {"last-block-on-streams", "global-race", [] { reduce(3); }},
    {"look-back", "global-race", [] { scan(1); }},
    {"look-back-on-streams", "global-race", [] { scan(2); }},
    {"solver", "global-race", [] { substitute(1, GROUPS); }},
    {"solver-on-streams", "missing-dependency", [] { substitute(3, 1); }},
    {"early-head", "missing-dependency", pipeline<EARLY_HEAD>},
    {"early-tail", "missing-dependency", pipeline<EARLY_TAIL>},
    {"early-head-on-two-gpus", "missing-dependency", pipeline<EARLY_HEAD, SYSTEM>},
    {"tiles", "fence-scope-too-weak", tiles},
    {"counted", "missing-dependency", counted},
    {"lone-send", "global-race", [] { EITHER(give_and_take)<<<2, 2 * LANES>>>(zeros(), zeros(), zeros()); }},
    {"lone-look", "missing-dependency", lone_look},
    {"stale-flag", "missing-dependency", stale_flag},
    {"spokesman", "missing-dependency", spokesman},
    {"busy-wait", "lds-race", [] { EITHER(count_tries)<<<1, LANES>>>(zeros()); }},
    {"volatile-flag", "missing-dependency", volatile_flag},
    {"all-reduce", "missing-dependency", all_reduce},
    {"flags-in-data", "missing-dependency", flags_in_data},
};

int main(int argc, char **argv) {
  fixed = argc > 2;
  bool is_known = argc == 1;
  for (auto &each : cases) {
    if (argc == 1) printf("%s:error:%s\n", each.name, each.finding);
    else if (!strcmp(argv[1], each.name)) each.run(), is_known = true;
  }
  if (argc > 1) OK(hipDeviceSynchronize());
  return !is_known;
}
