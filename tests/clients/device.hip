// Mistakes inside kernels. With no argument it lists its cases as NAME:LEVEL:KIND. `device NAME` makes the mistake, at
// the line whose comment names it, and `device NAME fixed` is its legal twin. A case with no kind is legal either way.
#include <cstring>

#include "check.h"

#define T threadIdx.x
constexpr int N = 256, BYTES = N * sizeof(int);
static bool fixed;
static int *zeros, *unset;

// Lanes of one wave

__global__ void lanes_add(int *sum, bool atomic) {
  if (atomic) atomicAdd(sum, T);
  else sum[0] += T;  // lanes-lose-an-update
}

__global__ void lanes_count(int *count, bool one) {
  if (!one || T == 0) *count += 1;  // lanes-count
}

__global__ void lanes_bin(int *out, bool atomic) {
  __shared__ int bins[32];
  bins[T] = 0;
  __syncthreads();
  if (atomic) atomicAdd(&bins[T / 4], 3);
  else bins[T / 4] += 3;  // lanes-share-a-bin
  __syncthreads();
  out[T] = bins[T];
}

__global__ void lanes_halve(float *value, bool one) {
  if (!one || T == 0) *value = *value / 4 + 8;  // lanes-repeat-an-update
}

// With 32 lanes a ballot fits in 32 bits, so half of that stands in.
__global__ void compact(int *out, bool whole) {
  unsigned long long kept = __ballot(T % 2), half = (1ull << warpSize / 2) - 1;
  int place = __popcll(kept & (whole ? ~0ull : half) & ((1ull << T % warpSize) - 1));
  if (T % 2) out[T / warpSize * warpSize + place] = T;  // short-ballot
}

__global__ void lock_step(int *out) {
  __shared__ volatile int cells[32];
  cells[T] = T;
  for (int step = 16; step > 0; step /= 2)
    if (T < step) cells[T] += cells[T + step];
  out[0] = cells[0];
  out[1] |= 4;
  out[2] = max(out[2], 7);
}

// Fences

__global__ void locked_add(int *lock, volatile int *count, bool fence) {
  while (atomicCAS(lock, 0, 1)) {}
  if (fence) __threadfence();
  *count = *count + 1;  // lock-without-fences
  if (fence) __threadfence();
  else __threadfence_block();
  atomicExch(lock, 0);
}

__global__ void last_block_sums(unsigned *done, int *parts, int *total, bool fence) {
  __shared__ bool is_last;
  if (T == 0) {
    parts[blockIdx.x] = blockIdx.x;
    if (fence) __threadfence();
    is_last = atomicAdd(done, 1) == gridDim.x - 1;
    if (fence) __threadfence();
  }
  __syncthreads();
  if (is_last && T < gridDim.x) atomicAdd(total, parts[T]);  // last-block-without-fences
}

__global__ void produce(int *flag, int *data, bool fence) {
  data[T] = T;
  if (fence) __threadfence();
  if (T == 0) atomicAdd(flag, 1);
}

__global__ void consume(int *flag, int *data, int *out, bool fence) {
  while (atomicAdd(flag, 0) == 0) {}
  if (fence) __threadfence();
  out[T] = data[T];  // two-kernels-without-fences
}

__global__ void running_minimum(int *least, const int *values, int n, bool peek) {
  for (int i = 0; i < n; i++) {
    int candidate = values[i] - i - (int)blockIdx.x - 1;
    if (!peek || candidate < *least) atomicMin(least, candidate);  // peek-before-atomic
  }
}

__global__ void read_the_sum(float *sum, float *out, bool read) {
  atomicAdd(sum, 1.0f);
  if (read) out[blockIdx.x] = sum[T];  // read-during-atomics
}

__global__ void overwrite(int *out, bool apart) {
  out[(apart ? 32 * blockIdx.x : 0) + T] = blockIdx.x + 1;  // groups-store-to-one-row
}

__global__ void store_atomically(int *word) { __atomic_store_n(word, blockIdx.x + T, __ATOMIC_RELAXED); }

__global__ void multiply(unsigned *product) {
  unsigned seen = *product, assumed;
  do {
    assumed = seen;
    seen = atomicCAS(product, assumed, assumed * 3 + 1);
  } while (seen != assumed);
}

__global__ void mark(int *flag) { atomicExch(flag, blockIdx.x + 1); }

__global__ void mark_in_lds(int *out) {
  __shared__ int winner;
  atomicExch(&winner, T);
  __syncthreads();
  out[T] = winner;
}

// Uninitialised values

__global__ void scale(int *out, const int *in) {
  out[T] = 4 * in[T];  // unset-shifted
}

__global__ void scale_in_place(int *values) {
  values[T] >>= 1;  // unset-shifted-in-place
}

__global__ void green(unsigned *out, const unsigned *pixels) {
  out[T] = pixels[T] >> 8 & 255;  // unset-masked
}

__global__ void narrow(_Float16 *out, const float *in) {
  out[T] = in[T];  // unset-narrowed
}

// On RDNA a flat load counts towards a wait for LDS, so with one of them after it, the read of LDS has arrived.
__global__ void wait_behind_flat(int *out) {
#if defined(__gfx1030__) || defined(__gfx1100__) || defined(__gfx1151__)
  __shared__ int cell;
  *(volatile int *)&cell = 0;
  int near, far;
  asm volatile("ds_read_b32 %0, %2\n flat_load_dword %1, %3\n s_waitcnt lgkmcnt(1)\n v_add_nc_u32 %0, 1, %0\n s_waitcnt 0"
               : "=&v"(near), "=&v"(far) : "v"(0), "v"(out) : "memory");
  *out = near + far;
#endif
}

__global__ void widen(int *out, const unsigned char *in) {
  out[T] = in[T];  // unset-widened
}

__global__ void reverse(int *out, const int *in) {
  __shared__ int tile[N];
  tile[T] = in[T];
  __syncthreads();
  out[T] = tile[N - 1 - T] + 1;  // unset-through-lds
}

__global__ void fill(int *out, int n) {
  if (T < n) out[T] = T;
}

__global__ void sum_lanes(int *out, const int *in) {
  int sum = in[T];
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down(sum, step, 32);
  if (T == 0) *out = sum;  // unset-through-shuffles
}

__global__ void copy(int *out, const int *in) { out[T] = in[T]; }

__global__ void increment(int *out, const int *in) {
  out[T] = in[T] + 1;  // unset-after-a-copy
}

struct alignas(4) Halves {
  unsigned short low, high;
};

__global__ void set_halves(Halves *pairs, bool both) {
  pairs[T].low = T;
  if (both) pairs[T].high = T;
}

__global__ void add_halves(int *out, const Halves *pairs) {
  Halves pair = pairs[T];
  out[T] = pair.low * 3 + pair.high;  // unset-field
}

__global__ void neighbour(int *out, int running) {
  if (T < running) out[T] = __shfl_xor((int)T, 16);  // shuffle-from-an-idle-lane
}

struct Padded {
  char tag;
  int value;
  unsigned first : 3, second : 7;
};

__global__ void set_padded(Padded *items) { items[T].tag = 1, items[T].value = T, items[T].first = 2, items[T].second = T; }

__global__ void move_padded(Padded *out, const Padded *in) {
  Padded item = in[T];
  item.tag += item.second, item.first = 1;
  out[T] = item;
}

// Overruns inside an allocation

__device__ int first_table[64], second_table[64];

__global__ void past_a_variable(int index) {
  first_table[index] = 1;  // past-a-variable
  second_table[T + 1] = 2;
}

__device__ void set_each(int *values, int shift) {
  values[T + shift] = 1;  // past-a-variable-by-pointer
}

__global__ void past_by_pointer(int shift) { set_each(first_table, shift), second_table[63] = T < 64; }

__global__ void shared_pair(int *out, int step) {
  __shared__ int left[64], right[64];
  left[T] = 1, right[T] = 2;
  __syncthreads();
  out[T] = left[T + step] + right[63 - T];  // past-a-shared-array
}

__global__ void local_pair(int *out, int count) {
  int near[100], far[100];
  for (int i = 0; i < 100; i++) near[(i + T) % 100] = i, far[(i + T) % 100] = i;
  int sum = near[T] + far[T];
  if (count > 100) sum += near[T + 99] + far[T + 98];  // past-a-local-array
  out[T] = sum;
}

__global__ void take(int **blocks, int bytes) { blocks[T] = (int *)malloc(bytes); }

__global__ void write_block(int **blocks, int index) {
  blocks[T][index] = 1;  // past-a-heap-block, use-after-free
}

__global__ void read_block(int **blocks, int *out) {
  out[T] = blocks[T][1] + 1;  // unset-heap-block
}

__global__ void give_back(int **blocks) {
  free(blocks[T]);  // double-free
}

static void download(const void *from, int bytes = BYTES) {
  static char copy[BYTES];
  OK(hipMemcpy(copy, from, bytes, hipMemcpyDeviceToHost));  // download-with-a-hole
}

static int *input() { return fixed ? zeros : unset; }

__global__ void halve(int *values) {
  values[T] /= 2;  // junk-in-unused-cells
}

__global__ void triple(int *out, const int *in) {
  out[T] = 3 * in[T];  // unset-recycled-block
}

static void recycle() {
  int *block;
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  for (int owner = 0; owner < 2; owner++) {
    OK(hipMallocAsync((void **)&block, BYTES, stream));
    if (owner == 0 || fixed) fill<<<1, N, 0, stream>>>(block, N);
    triple<<<1, N, 0, stream>>>(zeros, block);
    OK(hipFreeAsync(block, stream));
  }
}

__global__ void shift_left(int *values, bool is_signed) {
  values[(is_signed ? long(T) - 1 : long(T - 1)) + 1] = 1;  // wrapped-index
}

static int **blocks() {
#if HIP_VERSION_MAJOR >= 6
  OK(hipDeviceSetLimit(hipLimitStackSize, 8192));
#endif
  take<<<1, 8>>>((int **)unset, 64);
  return (int **)unset;
}

static void two_kernels() {
  hipStream_t streams[2];
  for (auto &stream : streams) OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  OK(hipDeviceSynchronize());
  produce<<<1, 32, 0, streams[0]>>>(zeros, zeros + 64, fixed);
  consume<<<1, 32, 0, streams[1]>>>(zeros, zeros + 64, zeros + 128, fixed);
}

static const struct {
  const char *name, *finding;
  void (*run)();
} cases[] = {
    {"lanes-lose-an-update", "error:global-race", [] { lanes_add<<<1, 32>>>(zeros, fixed); }},
    {"lanes-count", "error:global-race", [] { lanes_count<<<1, 32>>>(zeros, fixed); }},
    {"lanes-share-a-bin", "error:lds-race", [] { lanes_bin<<<1, 32>>>(zeros, fixed); }},
    {"lanes-repeat-an-update", "warning:global-race", [] { lanes_halve<<<1, 32>>>((float *)zeros, fixed); }},
    {"short-ballot", "error:global-race", [] { compact<<<1, 64>>>(zeros, fixed); }},
    {"wait-behind-flat", "", [] { wait_behind_flat<<<1, 1>>>(zeros); }},
    {"lock-step", "", [] { lock_step<<<1, 32>>>(zeros); }},
    {"lock-without-fences", "error:global-race", [] { locked_add<<<4, 1>>>(zeros, zeros + 64, fixed); }},
    {"last-block-without-fences", "error:global-race",
     [] { last_block_sums<<<8, 128>>>((unsigned *)zeros, zeros + 64, zeros + 128, fixed); }},
    {"two-kernels-without-fences", "error:fence-scope-too-weak", two_kernels},
    {"peek-before-atomic", "error:global-race", [] { running_minimum<<<4, 1>>>(zeros, zeros + 64, 16, !fixed); }},
    {"read-during-atomics", "error:global-race", [] { read_the_sum<<<4, 1>>>((float *)zeros, (float *)unset, !fixed); }},
    {"groups-store-to-one-row", "error:global-race", [] { overwrite<<<4, 32>>>(zeros, fixed); }},
    {"atomic-stores", "", [] { store_atomically<<<4, 64>>>(zeros); }},
    {"compare-and-swap-loop", "", [] { multiply<<<4, 96>>>((unsigned *)zeros); }},
    {"unused-exchange", "", [] { mark<<<4, 1>>>(zeros), mark_in_lds<<<1, 128>>>(zeros); }},
    {"unset-shifted", "error:uninitialised-read", [] { scale<<<1, N>>>(zeros, input()); }},
    {"unset-shifted-in-place", "error:uninitialised-read", [] { scale_in_place<<<1, N>>>(input()), download(input()); }},
    {"junk-in-unused-cells", "warning:uninitialised-read",
     [] { fill<<<1, N>>>(unset, N - !fixed), halve<<<1, N>>>(unset), halve<<<1, N>>>(unset), download(unset, BYTES / 2); }},
    {"unset-recycled-block", "error:uninitialised-read", recycle},
    {"wrapped-index", "error:kernel-out-of-bounds", [] { shift_left<<<1, 1>>>(zeros, fixed); }},
    {"unset-masked", "error:uninitialised-read", [] { green<<<1, N>>>((unsigned *)zeros, (unsigned *)input()); }},
    {"unset-narrowed", "error:uninitialised-read", [] { narrow<<<1, 32>>>((_Float16 *)zeros, (float *)input()); }},
    {"unset-widened", "error:uninitialised-read", [] { widen<<<1, 32>>>(zeros + 64, (unsigned char *)input()); }},
    {"unset-through-lds", "error:uninitialised-read", [] { reverse<<<1, N>>>(zeros, input()); }},
    {"unset-through-shuffles", "error:uninitialised-read",
     [] { fill<<<1, 32>>>(unset, fixed ? 32 : 31), sum_lanes<<<1, 32>>>(zeros, unset); }},
    {"unset-after-a-copy", "error:uninitialised-read",
     [] { copy<<<1, N>>>(zeros, input()), increment<<<1, N>>>(zeros, zeros); }},
    {"unset-field", "error:uninitialised-read",
     [] { set_halves<<<1, N>>>((Halves *)unset, fixed), add_halves<<<1, N>>>(zeros, (Halves *)unset); }},
    {"shuffle-from-an-idle-lane", "error:uninitialised-read", [] { neighbour<<<1, 32>>>(zeros, fixed ? 32 : 24); }},
    {"download-with-a-hole", "warning:uninitialised-download", [] { fill<<<1, N>>>(unset, N - !fixed), download(unset); }},
    {"padding", "",
     [] {
       set_padded<<<1, 64>>>((Padded *)unset), move_padded<<<1, 64>>>((Padded *)zeros, (Padded *)unset);
       download(zeros, 64 * sizeof(Padded));
     }},
    {"past-a-variable", "warning:kernel-out-of-bounds", [] { past_a_variable<<<1, 1>>>(fixed ? 63 : 64); }},
    {"past-a-variable-by-pointer", "error:kernel-out-of-bounds", [] { past_by_pointer<<<1, 32>>>(fixed ? 32 : 33); }},
    {"past-a-shared-array", "error:kernel-out-of-bounds", [] { shared_pair<<<1, 64>>>(zeros, !fixed); }},
    {"past-a-local-array", "error:kernel-out-of-bounds", [] { local_pair<<<1, 2>>>(zeros, 100 + !fixed); }},
    {"past-a-heap-block", "error:kernel-out-of-bounds", [] { write_block<<<1, 7>>>(blocks(), fixed ? 15 : 16); }},
    {"unset-heap-block", "error:uninitialised-read",
     [] { write_block<<<1, 8>>>(blocks(), fixed), read_block<<<1, 8>>>((int **)unset, zeros); }},
    {"use-after-free", "error:memory-freed-in-flight",
     [] { give_back<<<1, 2>>>(blocks() + (fixed ? 2 : 0)), write_block<<<1, 2>>>((int **)unset, 0); }},
    {"double-free", "error:memory-freed-in-flight",
     [] { give_back<<<1, 2>>>(blocks() + (fixed ? 2 : 0)), give_back<<<1, 2>>>((int **)unset); }},
};

int main(int argc, char **argv) {
  fixed = argc > 2;
  for (auto &each : cases) {
    if (argc == 1) printf("%s:%s\n", each.name, each.finding);
    if (argc == 1 || strcmp(argv[1], each.name)) continue;
    OK(hipMalloc(&zeros, BYTES));
    OK(hipMalloc(&unset, BYTES));
    OK(hipMemset(zeros, 0, BYTES));
    each.run();
    // Junk is an error once it reaches the host.
    if (!strncmp(each.name, "unset-", 6)) download(zeros);
    OK(hipDeviceSynchronize());
    return 0;
  }
  return argc > 1;
}
