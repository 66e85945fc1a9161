// HIP's C++ language extensions, feature by feature. maths.hip has the mathematical functions and the number types.
#include <cassert>

#include <hip/hip_runtime.h>
#include <hip/hip_cooperative_groups.h>
#include <unistd.h>

#include <array>
#include <new>
#include <tuple>

#include "features.h"

namespace cg = cooperative_groups;
typedef unsigned long long u64;

// Variables

__device__ int device_values[4] = {1, 2, 3, 4};
__device__ int *device_pointer = &device_values[2];
__constant__ float constant_values[8];
__constant__ const int constant_table[3] = {7, 8, 9};
template <class T> __device__ T variable_template = 5;

FEATURE(device_variables) {
  on_device(1, 1, [] __device__ {
    static int calls = 10;
    EXPECT(++calls == 11 && *device_pointer == 3 && variable_template<long>++ == 5);
    device_values[1] = 20;
  });
  int second;
  OK(hipMemcpyFromSymbol(&second, HIP_SYMBOL(device_values), 4, 4));
  CHECK(second == 20);
}

FEATURE(constant_variables) {
  OK(hipMemcpyToSymbol(HIP_SYMBOL(constant_values), ramp<float>(8).data(), sizeof constant_values));
  on_device(2, 8, [] __device__ {
    EXPECT(constant_values[threadIdx.x] == threadIdx.x && constant_table[blockIdx.x] == 7 + blockIdx.x);
  });
}

__managed__ int managed_scalar = 40;
__managed__ double managed_array[2000];
static __managed__ struct { int a, *b; } managed_struct;
__managed__ int managed_symbol = 1, managed_shared;

FEATURE(managed_variables) {
  CHECK(managed_scalar++ == 40);
  for (int i = 0; i < 2000; i++) managed_array[i] = i;
  managed_struct.b = &managed_scalar;
  on_device(8, 250, [] __device__ {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    managed_array[i] *= 2;
    if (i == 0) managed_struct.a = ++*managed_struct.b;
  });
  CHECK(managed_scalar == 42 && managed_struct.a == 42 && managed_array[1999] == 3998);
}

FEATURE(managed_variables_in_copies) {
  int *address = &managed_symbol, value = 6;
  on_device(1, 1, [=] __device__ { ++*address; });
  DeviceArray<int> copy(1);
  OK(hipMemcpy(copy.data, address, 4, hipMemcpyDefault));
  CHECK(copy.read()[0] == 2);
  OK(hipMemcpy(address, &value, 4, hipMemcpyDefault));
  on_device(1, 1, [] __device__ { EXPECT(managed_symbol == 6); });
  OK(hipMemset(address, 0, 4));
  OK(hipDeviceSynchronize());
  CHECK(managed_symbol == 0);
}

FEATURE(managed_variables_on_two_devices) {
  leave_out_if(GET(int, hipGetDeviceCount) < 2, "there is one GPU");
  for (int device : {1, 0}) {
    OK(hipSetDevice(device));
    on_device(1, 64, [] __device__ { atomicAdd(&managed_shared, 1); });
  }
  CHECK(managed_shared == 128);
}

FEATURE(shared_memory) {
  auto body = [] __device__ {
    __shared__ int fixed[128];
    extern __shared__ double dynamic[];
    HIP_DYNAMIC_SHARED(double, same)
    int i = threadIdx.x;
    fixed[i] = i, dynamic[32 * i] = 2 * i;
    __syncthreads();
    EXPECT(fixed[127 - i] == 127 - i && same[32 * (127 - i)] == 2 * (127 - i));
  };
  on_device(3, 128, body, 128 * 32 * sizeof(double));
}

FEATURE(built_in_variables) {
  DeviceArray<int> seen(std::vector<int>(2 * 3 * 4 * 5 * 3 * 2));
  on_device({2, 3, 4}, {5, 3, 2}, [seen = seen.data, lanes = properties().warpSize] __device__ {
    EXPECT(gridDim.x == 2 && gridDim.y == 3 && gridDim.z == 4 && blockDim.x == 5 && blockDim.y == 3 && blockDim.z == 2);
    EXPECT(warpSize == lanes && hipThreadIdx_y == threadIdx.y && hipBlockIdx_z == blockIdx.z);
    seen[((blockIdx.z * 3 + blockIdx.y) * 2 + blockIdx.x) * 30 + (threadIdx.z * 3 + threadIdx.y) * 5 + threadIdx.x]++;
  });
  CHECK(seen.read() == std::vector<int>(seen.size, 1));
}

// Functions

__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int square(int x) { return x * x; }
__device__ __forceinline__ int negated(int x) { return -x; }
__device__ int (*function_table[])(int) = {twice, square, negated};
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__host__ int side() { return 1; }
__device__ int side() { return 2; }
__host__ __device__ int either_side() { return side(); }

FEATURE(host_and_device_functions) {
  CHECK(either_side() == 1);
  on_device(1, 1, [] __device__ { EXPECT(either_side() == 2); });
}

FEATURE(function_pointers) {
  int (*from_host)(int);
  OK(hipMemcpyFromSymbol(&from_host, HIP_SYMBOL(function_table), sizeof from_host, sizeof from_host));
  on_device(1, 64, [=] __device__ {
    int i = threadIdx.x;
    EXPECT(function_table[i % 3](i) == (i % 3 == 0 ? 2 * i : i % 3 == 1 ? i * i : -i) && from_host(i) == i * i);
  });
}

FEATURE(recursion) {
  on_device(1, 7, [] __device__ { EXPECT(fibonacci(threadIdx.x) == "\0\1\1\2\3\5\10"[threadIdx.x]); });
}

struct Shape {
  __device__ virtual int area() const = 0;
  __device__ virtual ~Shape() {}
};
struct Square : Shape {
  int side;
  __device__ Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};
struct Named {
  __device__ virtual char initial() const { return 'l'; }
};
struct Line : Named, Shape {
  __device__ int area() const override { return 0; }
};

FEATURE(virtual_functions) {
  DeviceArray<char> room(64 * 32);
  DeviceArray<Shape *> shapes(64);
  on_device(1, 64, [room = room.data, shapes = shapes.data] __device__ {
    int i = threadIdx.x;
    shapes[i] = i % 2 ? (Shape *)new (room + 32 * i) Square(i) : new (room + 32 * i) Line;
  });
  on_device(1, 64, [shapes = shapes.data] __device__ {
    int i = threadIdx.x;
    EXPECT(shapes[i]->area() == (i % 2 ? i * i : 0));
    shapes[i]->~Shape();
  });
}

struct Large {
  char first;
  double values[400];
  short last;
};
__global__ void by_value(bool flag, Large large, char3 small, double4 wide, decltype(nullptr)) {
  EXPECT(flag && large.first == 1 && large.values[threadIdx.x] == threadIdx.x && large.last == 2 && small.z == 5 && wide.w == 9);
}
template <class... T> __global__ void variadic(T... values) {
  int sum = 0;
  for (int value : {int(values)...}) sum += value;
  EXPECT(sum == 10);
}

FEATURE(kernel_arguments) {
  Large large = {1, {}, 2};
  for (int i = 0; i < 400; i++) large.values[i] = i;
  by_value<<<1, 400>>>(true, large, make_char3(3, 4, 5), make_double4(6, 7, 8, 9), nullptr);
  variadic<<<1, 1>>>(char(1), 2.0, 3ull, 4.f);
  finish_kernels();
}

__global__ void __launch_bounds__(128, 2) bounded(int *__restrict__ out) { out[threadIdx.x] = 1; }
__global__ void __attribute__((amdgpu_flat_work_group_size(64, 64), amdgpu_waves_per_eu(1, 2))) tuned(int *out) { out[threadIdx.x]++; }

FEATURE(launch_bounds) {
  DeviceArray<int> out(128);
  bounded<<<1, 128>>>(out.data);
  tuned<<<1, 64>>>(out.data);
  CHECK(out.read()[63] == 2 && out.read()[127] == 1);
  CHECK(GET(hipFuncAttributes, hipFuncGetAttributes, (void *)bounded).maxThreadsPerBlock == 128);
}

FEATURE(control_flow_and_private_arrays) {
  on_device(1, 96, [] __device__ {
    int table[100], i = threadIdx.x, sum = 0;
#pragma unroll 4
    for (int j = 0; j < 100; j++) table[j] = opaque(j);
    for (int j = 0;; j++) switch (table[j] % 3) {
        case 0: if (j >= i) goto done; [[fallthrough]];
        case 1: sum++; continue;
        default: sum += 2;
      }
  done:
    EXPECT(sum == (i + 2) / 3 * 4);
  });
}

FEATURE(standard_library) {
  on_device(1, 3, [] __device__ {
    const std::array<int, 3> values = {4, 5, 6};
    auto pair = std::make_tuple(values[threadIdx.x], 0.5);
    EXPECT(std::get<0>(pair) == 4 + threadIdx.x && std::max(opaque(1), 2) == 2);
    char from[37], to[37];
    memset(from, 'a', opaque(37));
    memcpy(to, from, opaque(37));
    EXPECT(to[0] == 'a' && to[36] == 'a');
  });
}

FEATURE(wide_integers) {
  on_device(1, 1, [] __device__ {
    EXPECT(opaque(-9000000000007ll) / opaque(1000ll) == -9000000000ll && opaque(~0ull) % opaque(1000000007ull) == 582344007);
    EXPECT(u64((unsigned __int128)opaque(~0ull) * opaque(~0ull) >> 64) == ~1ull);
  });
}

FEATURE(inline_assembly) {
  on_device(1, 64, [] __device__ {
    float sum;
    asm volatile("v_add_f32 %0, %1, %2" : "=v"(sum) : "v"(float(threadIdx.x)), "v"(1.f));
    EXPECT(sum == threadIdx.x + 1);
  });
}

FEATURE(vector_types) {
  DeviceArray<float4> values(std::vector<float4>(64, make_float4(1, 2, 3, 4)));
  on_device(1, 64, [values = values.data] __device__ {
    float4 value = __ldg(values + threadIdx.x);
    EXPECT(value * value + make_float4(1, 1, 1, 1) == make_float4(2, 5, 10, 17));
    EXPECT((make_int3(opaque(6), 8, 10) / 2).z == 5 && (make_uchar4(opaque(200), 1, 2, 3) + make_uchar4(100, 0, 0, 0)).x == 44);
    EXPECT((make_short2(opaque(3), -4) * make_short2(2, 2)).y == -8 && (-make_double2(opaque(1), 2)).x == -1);
    EXPECT((make_ulonglong2(opaque(1), 2) << make_ulonglong2(40, 40)).x == 1ull << 40);
  });
}

// Services of the host

FEATURE(printf) {
  FILE *log = tmpfile();
  int terminal = dup(1);
  dup2(fileno(log), 1);
  on_device(1, 1, [] __device__ {
    printf("%d %u %#x %lld %c %s %5.2f %e %% %-3d| %*d\n", -1, 2u, 255, 1ll << 40, 'c', "text", 1.5f, 100.0, 7, 3, 8);
    printf("plain\n");
  });
  on_device(2, 70, [] __device__ { printf("%c", 'x'); });
  fflush(stdout);
  dup2(terminal, 1);
  char text[400] = {};
  CHECK(pread(fileno(log), text, sizeof text - 1, 0) > 0);
  CHECK(text == "-1 2 0xff 1099511627776 c text  1.50 1.000000e+02 % 7  |   8\nplain\n" + std::string(140, 'x'));
}

FEATURE(assertion_that_holds) {
  DeviceArray<int> reached(1);
  on_device(1, 1, [reached = reached.data] __device__ {
    assert(opaque(1) == 1);
    if (opaque(false)) abort();
    *reached = 1;
  });
  CHECK(reached.read()[0] == 1);
}

// Unoptimised, the allocator needs more than the default stack.
static void prepare_heap() {
#if HIP_RELEASE >= 600
  OK(hipDeviceSetLimit(hipLimitStackSize, 8192));
#endif
}

FEATURE(malloc_in_many_groups) {
  prepare_heap();
  on_device(4, 70, [] __device__ {
    int count = 1 + threadIdx.x % 5 * 9, *block = (int *)malloc(4 * count);
    for (int i = 0; i < count; i++) block[i] = threadIdx.x;
    EXPECT(opaque(block)[count - 1] == threadIdx.x);
    free(block);
  });
}

FEATURE(malloc_across_kernels) {
  prepare_heap();
  DeviceArray<int *> blocks(3);
  on_device(3, 1, [blocks = blocks.data] __device__ {
    (blocks[blockIdx.x] = (int *)malloc(100 << 5 * blockIdx.x))[24] = blockIdx.x;
  });
  on_device(3, 1, [blocks = blocks.data] __device__ {
    EXPECT(blocks[2 - blockIdx.x][24] == 2 - blockIdx.x);
    free(blocks[2 - blockIdx.x]);
    free(opaque<void *>(nullptr));
  });
}

FEATURE(new_and_delete) {
  prepare_heap();
  on_device(2, 8, [] __device__ {
    Shape *shape = opaque<Shape *>(new Square(threadIdx.x));
    int *zeros = opaque(new int[5]());
    EXPECT(shape->area() == threadIdx.x * threadIdx.x && zeros[4] == 0);
    delete shape;
    delete[] zeros;
  });
}

FEATURE(clocks) {
  on_device(1, 1, [] __device__ {
    long long start = clock64();
    while (clock64() - start < 1000) __builtin_amdgcn_s_sleep(1);
    for (clock_t first = clock(); clock() == first;) {}
#if HIP_RELEASE >= 600
    for (long long first = wall_clock64(); wall_clock64() == first;) {}
#endif
    EXPECT(clock64() != start);
  });
}

FEATURE(hardware_ids) {
  on_device(8, 128, [] __device__ {
    unsigned lane = threadIdx.x % warpSize;
    EXPECT(__lane_id() == lane && __lanemask_eq() == 1ull << lane && __lanemask_lt() == (1ull << lane) - 1);
    EXPECT(__smid() < 1024 && (__lanemask_gt() & (__lanemask_lt() | __lanemask_eq())) == 0);
  });
}

// Synchronisation

FEATURE(barriers_that_count) {
  on_device(2, 200, [] __device__ {
    EXPECT(__syncthreads_count(threadIdx.x % 4 == 0) == 50);
    EXPECT(__syncthreads_and(threadIdx.x < 200) && !__syncthreads_and(threadIdx.x != 199));
    EXPECT(__syncthreads_or(threadIdx.x == 199) && !__syncthreads_or(threadIdx.x == 200));
  });
}

FEATURE(fence_before_the_last_group_sums) {
  DeviceArray<unsigned> cells(std::vector<unsigned>(10));
  on_device(8, 1, [cells = cells.data] __device__ {
    cells[blockIdx.x] = blockIdx.x;
    __threadfence();
    if (atomicInc(cells + 8, 8) != 7) return;
    __threadfence();
    for (int i = 0; i < 8; i++) cells[9] += cells[i];
  });
  CHECK(cells.read()[9] == 28);
}

FEATURE(fence_within_a_group) {
  on_device(1, 128, [] __device__ {
    __shared__ int value, flag;
    if (threadIdx.x == 0) flag = 0;
    __syncthreads();
    if (threadIdx.x == 0) value = 5, __threadfence_block(), atomicExch(&flag, 1);
    if (threadIdx.x != 127) return;
    while (!atomicAdd(&flag, 0)) {}
    __threadfence_block();
    EXPECT(value == 5);
  });
}

FEATURE(fence_to_the_host) {
  int *cells;
  OK(hipHostMalloc(&cells, 8, hipHostMallocCoherent));
  cells[1] = 0;
  run_body<<<1, 1>>>([=] __device__ { cells[0] = 5, __threadfence_system(), atomicAdd_system(cells + 1, 1); });
  while (!__atomic_load_n(cells + 1, __ATOMIC_ACQUIRE)) (void)hipStreamQuery(0);
  CHECK(cells[0] == 5);
  (void)hipGetLastError();
  finish_kernels();
  OK(hipHostFree(cells));
}

// Atomics

// 128 work-items apply `update` to a cell of global memory, and to one of LDS.
template <class T, class Update> void check_atomic(T first, T last, Update update) {
  DeviceArray<T> cell(std::vector<T>{first});
  on_device(2, 64, [=, cell = cell.data] __device__ { update(cell, T(blockIdx.x * 64 + threadIdx.x)); });
  CHECK(cell.read()[0] == last);
  on_device(1, 128, [=] __device__ {
    __shared__ T cell;
    if (threadIdx.x == 0) cell = first;
    __syncthreads();
    update(&cell, T(threadIdx.x));
    __syncthreads();
    EXPECT(cell == last);
  });
}
#define ATOMIC(first, last, ...) check_atomic<T>(first, last, [] __device__(T *p, T i) { __VA_ARGS__; })

template <class T> void arithmetic_atomics() {
  ATOMIC(1, 8129, atomicAdd(p, i), atomicAdd_system(p, T(0)));
  ATOMIC(3, 9, atomicExch(p, T(9)), atomicExch_system(p, T(9)));
  ATOMIC(500, 3, atomicMin(p, i + 4), atomicMin_system(p, i + 3));
  ATOMIC(5, 128, atomicMax(p, i), atomicMax_system(p, i + 1));
  ATOMIC(0, 128, for (T old = 0, seen; (seen = atomicCAS(p, old, old + 1)) != old;) old = seen);
  ATOMIC(0, 7, atomicCAS_system(p, T(0), T(7)));
  ATOMIC(9000, 744, atomicSub(p, i), atomicSub_system(p, T(1)));
}

template <class T> void bitwise_atomics() {
  ATOMIC(0x1ff, 0x100, atomicAnd(p, ~i), atomicAnd_system(p, ~T(0x80)));
  ATOMIC(0x100, 0x1ff, atomicOr(p, i), atomicOr_system(p, T(0x80)));
  ATOMIC(1, 129, atomicXor(p, i + 1), atomicXor_system(p, i));
}

FEATURE(integer_atomics) {
  arithmetic_atomics<int>(), arithmetic_atomics<unsigned>(), arithmetic_atomics<u64>();
  bitwise_atomics<int>(), bitwise_atomics<unsigned>(), bitwise_atomics<u64>();
  typedef unsigned T;
  ATOMIC(0, 8, atomicInc(p, 9));
  ATOMIC(0, 2, atomicDec(p, 9));
}

FEATURE(floating_point_atomics) { arithmetic_atomics<float>(), arithmetic_atomics<double>(); }

template <class T> void hardware_atomics() {
  ATOMIC(1, 8129, unsafeAtomicAdd(p, i));
  ATOMIC(1, 8129, safeAtomicAdd(p, i));
#if HIP_RELEASE >= 600
  ATOMIC(5, 128, unsafeAtomicMax(p, i), safeAtomicMax(p, i + 1));
  ATOMIC(500, 3, unsafeAtomicMin(p, i + 4), safeAtomicMin(p, i + 3));
#endif
}

FEATURE(unsafe_atomics) { hardware_atomics<float>(), hardware_atomics<double>(); }

FEATURE(scoped_atomics) {
  typedef int T;
  ATOMIC(0, 128, __hip_atomic_fetch_add(p, 1, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT));
  ATOMIC(0, 4, __hip_atomic_store(p, 4, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM),
         EXPECT(__hip_atomic_load(p, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT) == 4));
}

// Warps

template <class T> __device__ void shuffle() {
  int lane = __lane_id();
  T mine = lane;
  EXPECT(__shfl(mine, 3) == 3 && __shfl(mine, 1, 8) == lane / 8 * 8 + 1 && __shfl_xor(mine, 5) == (lane ^ 5));
  EXPECT(__shfl_up(mine, 2) == (lane < 2 ? lane : lane - 2) && __shfl_down(mine, 2, 16) == (lane % 16 > 13 ? lane : lane + 2));
}

FEATURE(warp_shuffles) {
  on_device(1, 128, [] __device__ { shuffle<int>(), shuffle<unsigned>(), shuffle<float>(), shuffle<double>(), shuffle<long long>(); });
}

__device__ u64 every_lane() { return ~0ull >> (64 - warpSize); }

FEATURE(warp_votes) {
  on_device(1, 128, [] __device__ {
    int lane = __lane_id();
    EXPECT(__all(lane < 64) && !__all(lane) && __any(lane == 7) && !__any(lane == 64));
    EXPECT(__ballot(lane % 2) == (0xaaaaaaaaaaaaaaaa & every_lane()));
  });
}

#if HIP_RELEASE >= 700
FEATURE(warp_functions_with_masks) {
  on_device(1, 128, [] __device__ {
    int lane = __lane_id(), is_same;
    u64 all = every_lane(), even = all & 0x5555555555555555;
    EXPECT(__activemask() == all && __match_any(lane % 2) == even << lane % 2 && __match_all(7, &is_same) == all && is_same);
    EXPECT(__shfl_up_sync(all, lane, 1) == max(lane - 1, 0) && __shfl_down_sync(all, lane, 1) == min(lane + 1, warpSize - 1));
    __syncwarp();
    if (lane % 2) return;
    EXPECT(__ballot_sync(even, lane < 4) == 5 && __all_sync(even, lane % 2 == 0) && __any_sync(even, lane == 2));
    EXPECT(__shfl_sync(even, lane, 4) == 4 && __shfl_xor_sync(even, 1.0 * lane, 2) == (lane ^ 2));
    EXPECT(__match_any_sync(even, lane / 4) == 5ull << lane / 4 * 4 && __match_all_sync(even, lane, &is_same) == 0 && !is_same);
  });
}

FEATURE(warp_reductions) {
  on_device(1, 128, [] __device__ {
    unsigned lane = __lane_id(), last = warpSize - 1;
    u64 all = every_lane();
    EXPECT(__reduce_add_sync(all, lane) == last * warpSize / 2 && __reduce_min_sync(all, -int(lane)) == -int(last));
    EXPECT(__reduce_max_sync(all, lane) == last && __reduce_or_sync(all, lane) == last);
    EXPECT(__reduce_and_sync(all, lane | 64) == 64 && __reduce_xor_sync(all, lane + 1) == warpSize);
    if (lane < 5) EXPECT(__reduce_add_sync(31ull, lane) == 10);
  });
}
#else
ABSENT("HIP 7 turns them on", warp_functions_with_masks, warp_reductions)
#endif

FEATURE(cross_lane_built_ins) {
  on_device(1, 64, [] __device__ {
    int lane = __lane_id();
    EXPECT(__builtin_amdgcn_readfirstlane(lane + 1) == 1 && __builtin_amdgcn_readlane(lane, 9) == 9);
    EXPECT(__hip_ds_bpermute(4 * (lane ^ 1), lane) == (lane ^ 1) && __hip_ds_permute(4 * (lane ^ 3), lane) == (lane ^ 3));
    EXPECT(__hip_ds_swizzle(lane, 0x041f) == (lane ^ 1) && __hip_move_dpp(lane, 0x1b, 15, 15, false) == (lane ^ 3));
  });
}

// Cooperative groups

FEATURE(thread_blocks_and_tiles) {
  on_device(2, 128, [] __device__ {
    __shared__ int values[128];
    cg::thread_block block = cg::this_thread_block();
    int i = block.thread_rank();
    values[i] = i;
    cg::sync(block);
    EXPECT(block.size() == 128 && block.group_index().x == blockIdx.x && block.thread_index().x == i && values[127 - i] == 127 - i);
    auto tile = cg::tiled_partition<16>(block);
    tile.sync();
    EXPECT(tile.size() == 16 && tile.thread_rank() == i % 16 && tile.shfl(i, 2) == i / 16 * 16 + 2 && tile.shfl_xor(i, 1) == (i ^ 1));
    EXPECT(tile.shfl_up(i, 1) == i - (i % 16 > 0) && tile.shfl_down(i, 1) == i + (i % 16 < 15));
    EXPECT(cg::tiled_partition(block, 4).thread_rank() == i % 4);
  });
}

FEATURE(coalesced_groups) {
  on_device(1, 32, [] __device__ {
    if (threadIdx.x % 4) return;
    cg::coalesced_group active = cg::coalesced_threads();
    active.sync();
    EXPECT(active.size() == 8 && active.thread_rank() == threadIdx.x / 4 && active.shfl(int(threadIdx.x), 1) == 4);
  });
}

#if HIP_RELEASE >= 700
FEATURE(votes_and_partitions_of_groups) {
  on_device(1, 64, [] __device__ {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    int i = tile.thread_rank();
    EXPECT(tile.meta_group_size() == 8 && tile.meta_group_rank() == threadIdx.x / 8);
    EXPECT(tile.ballot(i < 2) == 3 && tile.any(i == 7) && !tile.all(i) && tile.match_any(i / 4) == 15 << i / 4 * 4);
    EXPECT(cg::binary_partition(tile, i < 3).size() == (i < 3 ? 3 : 5));
  });
}
#else
ABSENT("HIP 7 has them", votes_and_partitions_of_groups)
#endif

__global__ void rotate_in_grid(int *values) {
  cg::grid_group grid = cg::this_grid();
  int i = grid.thread_rank();
  values[i] = i;
  grid.sync();
  int next = values[(i + 64) % grid.size()];
  grid.sync();
  values[i] = next;
  EXPECT(grid.is_valid());
}

FEATURE(grid_groups) {
  leave_out_if(!properties().cooperativeLaunch, "this GPU has no cooperative launch");
  DeviceArray<int> values(256);
  void *arguments[] = {&values.data};
  OK(hipLaunchCooperativeKernel((void *)rotate_in_grid, 4, 64, arguments, 0, 0));
  finish_kernels();
  CHECK(values.read()[0] == 64 && values.read()[255] == 63);
}

__global__ void exchange_between_grids(int *values) {
  cg::multi_grid_group all = cg::this_multi_grid();
  values[all.thread_rank()] = all.grid_rank();
  __threadfence_system();
  all.sync();
  __threadfence_system();
  EXPECT(all.num_grids() == 2 && all.size() == 256 && values[(all.thread_rank() + 128) % 256] == 1 - all.grid_rank());
}

FEATURE(multi_grid_groups) {
  leave_out_if(HIP_RELEASE < 600, "HIP 5.2 looks each kernel up on the current device, and aborts");
  leave_out_if(GET(int, hipGetDeviceCount) < 2, "there is one GPU");
  leave_out_if(!properties().cooperativeMultiDeviceLaunch, "this GPU has no cooperative launch");
  int *values;
  OK(hipHostMalloc(&values, 256 * sizeof(int), hipHostMallocCoherent | hipHostMallocPortable));
  void *arguments[] = {&values};
  hipLaunchParams launches[2];
  for (int device : {0, 1}) {
    OK(hipSetDevice(device));
    launches[device] = {(void *)exchange_between_grids, 2, 64, arguments, 0, GET(hipStream_t, hipStreamCreate)};
  }
  OK(hipLaunchCooperativeKernelMultiDevice(launches, 2, 0));
  for (int device : {1, 0}) {
    OK(hipSetDevice(device));
    finish_kernels();
    OK(hipStreamDestroy(launches[device].stream));
  }
  CHECK(values[0] == 0 && values[255] == 1);
  OK(hipHostFree(values));
}
