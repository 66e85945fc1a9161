/* Many ways to make each mistake in docs/findings.md, and the legal patterns beside them.
 *
 *   catalogue              lists the cases: name, expected finding, options of `doorbell run`
 *   catalogue NAME         makes the mistake
 *   catalogue NAME fixed   runs its legal twin
 *
 * Run it from the root of the repository, where it finds the test kernels. */
#include "../common.h"

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>

struct test_case {
  const char *name, *finding, *options;
  void (*run)(void);
};

static struct test_case cases[256];
static size_t case_count;

/* Declares a case, whose body follows and looks at `fixed`. */
#define CASE(name, finding, options)                                          \
  static void name(void);                                                     \
  __attribute__((constructor)) static void add_##name(void) {                 \
    cases[case_count++] = (struct test_case){#name, finding, options, name};  \
  }                                                                           \
  static void name(void)

#define BUG(name, kind) CASE(name, "error[" kind "]", "")
#define WARNED(name, kind) CASE(name, "warning[" kind "]", "")
/* A legal pattern with no buggy twin. */
#define LEGAL(name) CASE(name, "", "")

#include "launch.h"

#include "dispatch.inc"
#include "hangs.inc"
#include "kernels.inc"
#include "lifetime.inc"
#include "order.inc"
#include "ring.inc"
#include "threads.inc"

int main(int argc, char **argv) {
  for (struct test_case *it = cases; it < cases + case_count; it++) {
    if (argc == 1) {
      printf("%s\t%s\t%s\n", it->name, it->finding, it->options);
    } else if (strcmp(argv[1], it->name) == 0) {
      start(argc - 1, argv + 1);
      it->run();
      return finish(true);
    }
  }
  if (argc > 1) fprintf(stderr, "there is no case named %s\n", argv[1]);
  return argc > 1 ? 2 : 0;
}
