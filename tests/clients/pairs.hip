// Eight aligned bytes are loaded and stored at once, which RCCL relies on. The kernels race on purpose.
#include <hip/hip_runtime.h>

constexpr int TURNS = 400000;

__global__ void store(uint4 *cells) {
  for (unsigned turn = 0; turn < TURNS; turn++) {
    cells[threadIdx.x] = make_uint4(turn, turn, turn, turn);
    asm volatile("" ::: "memory");
  }
}

__global__ void load(const uint4 *cells, int *torn) {
  int count = 0;
  for (unsigned turn = 0; turn < TURNS; turn++) {
    uint4 cell = cells[threadIdx.x];
    count += (cell.x != cell.y) + (cell.z != cell.w);
    asm volatile("" ::: "memory");
  }
  atomicAdd(torn, count);
}

int main() {
  uint4 *cells;
  int *torn, total = 1;
  hipStream_t one, other;
  if (hipMalloc(&cells, 1024) || hipMalloc(&torn, 4) || hipMemset(cells, 0, 1024) || hipMemset(torn, 0, 4)) return 2;
  if (hipStreamCreate(&one) || hipStreamCreate(&other) || hipDeviceSynchronize()) return 2;
  store<<<1, 64, 0, one>>>(cells);
  load<<<1, 64, 0, other>>>(cells, torn);
  return hipMemcpy(&total, torn, 4, hipMemcpyDeviceToHost) || total != 0;
}
