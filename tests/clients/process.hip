// A process in an awkward state, which the argument names. With `fixed` after it, each is correct.
//   descriptors   races when it has no descriptor left
//   full          races when no file can grow
//   fork          launches from a forked child; the fixed child only exits
//   handler       installs a crash handler after its first launch, which is always correct
#include <fcntl.h>
#include <hip/hip_runtime.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>

// The store is too wide to be an atomic one, so a race is an error on every target.
typedef unsigned Quad __attribute__((ext_vector_type(4)));
__global__ void claim(int *p) { *(Quad *)p = Quad(blockIdx.x + 1); }

int main(int argc, char **argv) {
  std::string state = argv[1];
  bool fixed = argc > 2;
  int *cell, groups = fixed ? 1 : 2;
  if (hipMalloc(&cell, 256)) return 1;
  claim<<<1, 1>>>(cell);
  if (hipDeviceSynchronize()) return 1;

  rlimit few = {64, 64}, none = {0, 0};
  if (state == "descriptors") {
    setrlimit(RLIMIT_NOFILE, &few);
    while (open("/dev/null", O_RDONLY) >= 0) {}
  }
  if (state == "full") setrlimit(RLIMIT_FSIZE, &none);
  if (state == "handler") signal(SIGSEGV, [](int) { _exit(99); }), groups = 1;
  if (state == "fork") {
    groups = 1;
    if (fork()) return wait(nullptr) < 0;
    if (fixed) return 0;
  }
  claim<<<groups, 1>>>(cell);
  return hipDeviceSynchronize();
}
