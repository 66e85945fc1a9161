// An all-reduce across every GPU of one process.
#include <rccl/rccl.h>

#include "check.h"

#define NCCL(call) CHECK((call) == ncclSuccess)

int main() {
  constexpr int N = 1000;
  int gpus;
  OK(hipGetDeviceCount(&gpus));
  CHECK(gpus > 1);
  std::vector<ncclComm_t> ranks(gpus);
  std::vector<hipStream_t> streams(gpus);
  std::vector<float *> buffers(gpus);
  NCCL(ncclCommInitAll(ranks.data(), gpus, nullptr));

  std::vector<float> values(N);
  for (int gpu = 0; gpu < gpus; gpu++) {
    for (int i = 0; i < N; i++) values[i] = i * (gpu + 1);
    OK(hipSetDevice(gpu));
    OK(hipStreamCreate(&streams[gpu]));
    OK(hipMalloc(&buffers[gpu], sizeof(float[N])));
    OK(hipMemcpy(buffers[gpu], values.data(), sizeof(float[N]), hipMemcpyHostToDevice));
  }
  NCCL(ncclGroupStart());
  for (int gpu = 0; gpu < gpus; gpu++)
    NCCL(ncclAllReduce(buffers[gpu], buffers[gpu], N, ncclFloat, ncclSum, ranks[gpu], streams[gpu]));
  NCCL(ncclGroupEnd());

  for (int gpu = 0; gpu < gpus; gpu++) {
    OK(hipSetDevice(gpu));
    OK(hipStreamSynchronize(streams[gpu]));
    OK(hipMemcpy(values.data(), buffers[gpu], sizeof(float[N]), hipMemcpyDeviceToHost));
    for (int i = 0; i < N; i++) CHECK(values[i] == i * gpus * (gpus + 1) / 2);
  }
  for (auto rank : ranks) NCCL(ncclCommDestroy(rank));
}
