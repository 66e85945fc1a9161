/* Maps that leave their heap block, and results that never reach the host. `openmp_memory NAME` makes a mistake, and
   `openmp_memory NAME fixed` is its legal twin. With no argument it lists the cases. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 1000, LARGE = 1 << 19 };
static int fixed;

static void require(int holds) {
  if (!holds) exit(1);
}

/* A block that is just large enough, or else one element short. */
static int *block(int count) { return calloc(count - !fixed, sizeof(int)); }

static void upload_of(int count) {
  int *v = block(count), sum = 0;
#pragma omp target map(to : v[0 : count]) map(tofrom : sum)  // upload, large_upload
  sum += v[0];
  require(sum == 0);
}

static void upload(void) { upload_of(N); }
static void large_upload(void) { upload_of(LARGE); }

static void download(void) {
  int *v = block(N);
#pragma omp target map(from : v[0 : N])  // download
  for (int i = 0; i < N; i++) v[i] = 7;
  require(v[0] == 7);
}

static void update(void) {
  int *v = block(N);
#pragma omp target data map(alloc : v[0 : N])
  {
#pragma omp target update to(v[1 : N - 1])  // update
  }
}

static void routine(void) {
  int device = omp_get_default_device(), *there = omp_target_alloc(N * sizeof(int), device);
  omp_target_memcpy(there, block(N), N * sizeof(int), 0, 0, device, omp_get_initial_device());  // routine
  omp_target_free(there, device);
}

static void mapped_to(void) {
  static int v[N];
  if (fixed) {
#pragma omp target map(tofrom : v)
    for (int i = 0; i < N; i++) v[i] += i;
  } else {
#pragma omp target map(to : v)
    for (int i = 0; i < N; i++) v[i] += i;
  }
  require(v[N - 1] == (fixed ? N - 1 : 0));
}

static void half_updated(void) {
  static int v[N];
#pragma omp target enter data map(to : v)
#pragma omp target teams distribute parallel for
  for (int i = 0; i < N; i++) v[i] = i;
#pragma omp target update from(v[0 : fixed ? N : N / 2])
#pragma omp target exit data map(release : v)  // half_updated
}

static void left_mapped(void) {
  static int v[N];
#pragma omp target enter data map(to : v)
#pragma omp target
  v[3] = 1;
#pragma omp target update from(v) if (fixed)
}

/* What is read on the device, or is private, is no result. */
static void legal_scratch(void) {
  int a[N], b[N], between[N], within[N], private[N], sum = 0;
  double scale = 2;
  for (int i = 0; i < N; i++) a[i] = private[i] = 1;
#pragma omp target data map(to : a) map(alloc : between, within) map(from : b)
  {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++) between[i] = a[i], a[i] = 2;
#pragma omp target firstprivate(private, scale)
    {
      for (int i = 0; i < N; i++) within[i] = between[i] + a[i], private[i] += i;
      for (int i = 0; i < N; i++) b[i] = within[N - 1 - i] + private[a[i] - 2], scale += b[i];
      b[0] += scale < 0;
    }
  }
#pragma omp target teams distribute parallel for map(to : b) reduction(+ : sum)
  for (int i = 0; i < N; i++) sum += b[i];
  require(sum == 4 * N);
}

#define OVERRUN(name) {#name, "error:copy-out-of-bounds", name}
#define DROPPED(name) {#name, "warning:result-dropped", name}

static struct {
  const char *name, *finding;
  void (*run)(void);
} cases[] = {
    OVERRUN(upload),    OVERRUN(large_upload), OVERRUN(download),    OVERRUN(update), OVERRUN(routine),
    DROPPED(mapped_to), DROPPED(half_updated), DROPPED(left_mapped), {"legal_scratch", "", legal_scratch},
};

int main(int argc, char **argv) {
  int on_host = 1;
  fixed = argc > 2;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  require(!on_host);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (argc == 1) printf("%s:%s\n", cases[i].name, cases[i].finding);
    else if (!strcmp(argv[1], cases[i].name)) cases[i].run();  // mapped_to, left_mapped
  }
}
