// Kernels that trap, and processes that end before their kernels do. With no argument it lists its cases. Those that
// are not listed need an option or end with a status of their own, and are in cases.toml.
#include <unistd.h>

#include <cassert>
#include <cstring>

#include "check.h"

static bool fixed;
static int *word;

__global__ void insist(unsigned wrong) {
  assert(threadIdx.x != wrong);  // failed-assertion, unawaited-assertion
}

__global__ void give_up(bool really) {
  if (really) __builtin_trap();  // trap
}

typedef unsigned Quad __attribute__((ext_vector_type(4)));
// Too wide to be an atomic store, so that a race is an error on every target.
#define claim(word) (*(Quad *)(word) = Quad(blockIdx.x + 1))

__global__ void clash(int *word) {
  claim(word);  // return, exit, _exit, quick_exit, exec, abort
}

__global__ void grind(int *words, unsigned long rounds, bool races) {
  unsigned x = threadIdx.x;
  words[races ? x / 2 : x] = x;  // the early store
  for (unsigned long i = 0; i < rounds; i++) x = x * x + i;
  words[64 + threadIdx.x] = x;
}

__global__ void serve(int *word, bool races, volatile int *stop) {
  if (races) claim(word);  // the store before the loop
  while (!*stop) {}
}

__global__ void chatter(int *word) {
  for (int line = 0; line < 40; line++) printf("line %d\n", line);
  claim(word);  // after-printf, after-printf-and-_exit
}

static void launch() { clash<<<fixed ? 1 : 2, 1>>>(word); }

static volatile int *start_serving(bool races) {
  int *stop;
  OK(hipHostMalloc(&stop, sizeof *stop));
  *stop = 0;
  serve<<<2, 1>>>(word, races, stop);
  return stop;
}

static const struct {
  const char *name, *finding;
  void (*run)();
} cases[] = {
    {"failed-assertion", "error:kernel-trap", [] { insist<<<1, 64>>>(fixed ? 64 : 37), (void)hipDeviceSynchronize(); }},
    {"unawaited-assertion", "error:kernel-trap", [] { insist<<<1, 64>>>(fixed ? 64 : 37), _exit(0); }},
    {"after-printf", "error:global-race", [] { chatter<<<fixed ? 1 : 2, 1>>>(word); }},
    {"after-printf-and-_exit", "error:global-race", [] { chatter<<<fixed ? 1 : 2, 1>>>(word), _exit(0); }},
    {"trap", "error:kernel-trap", [] { give_up<<<1, 1>>>(!fixed); }},
    {"return", "error:global-race", launch},
    {"exit", "error:global-race", [] { launch(), exit(0); }},
    {"_exit", "error:global-race", [] { launch(), _exit(0); }},
    {"quick_exit", "error:global-race", [] { launch(), quick_exit(0); }},
    {"exec", "error:global-race", [] { launch(), execlp("true", "true", nullptr), exit(1); }},
    {"abort", "error:global-race", [] { launch(), fixed ? exit(0) : abort(); }},
    {"crash", nullptr, [] { launch(), OK(hipDeviceSynchronize()), *(volatile int *)8 = 0; }},
    {"slow", nullptr, [] { grind<<<1, 64>>>(word, 1ul << 40, !fixed), OK(hipDeviceSynchronize()); }},
    {"endless", nullptr, [] { start_serving(!fixed), _exit(0); }},
};

int main(int argc, char **argv) {
  fixed = argc > 2;
  for (auto &each : cases) {
    if (argc == 1 && each.finding) printf("%s:%s\n", each.name, each.finding);
    if (argc == 1 || strcmp(argv[1], each.name)) continue;
    OK(hipMalloc(&word, 128 * sizeof *word));
    each.run();
    return 0;
  }
  return argc > 1;
}
