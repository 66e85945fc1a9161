// OpenMP offload: a loop, a reduction, a region with a serial part, and dependent tasks.
#include <omp.h>
#include <stdio.h>

enum { N = 1000 };

static int failed(const char *what) {
  fprintf(stderr, "failed: %s\n", what);
  return 1;
}

int main(void) {
  float x[N], y[N];
  for (int i = 0; i < N; i++) x[i] = i, y[i] = 1;

  // With no usable GPU the runtime computes everything on the host, and says nothing.
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  if (on_host) return failed("offload");

#pragma omp target teams distribute parallel for map(to : x) map(tofrom : y)
  for (int i = 0; i < N; i++) y[i] += 2 * x[i];
  for (int i = 0; i < N; i++)
    if (y[i] != 2 * i + 1) return failed("loop");

  double sum = 0;
#pragma omp target teams distribute parallel for map(to : y) reduction(+ : sum)
  for (int i = 0; i < N; i++) sum += y[i];
  if (sum != N * N) return failed("reduction");

  int totals[2];
#pragma omp target teams num_teams(2) map(from : totals)
  {
    int step = omp_get_team_num() + 1, total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int i = 0; i < N; i++) total += step;
    totals[step - 1] = total;
  }
  if (totals[0] != N || totals[1] != 2 * N) return failed("serial part");

  // The critical section keeps this in generic mode, where the main wave and the workers meet at different barriers.
  int cells[256], threads = 0;
#pragma omp target map(from : cells) map(tofrom : threads)
  {
#pragma omp critical
    threads = omp_get_num_threads();
#pragma omp parallel for
    for (int i = 0; i < 256; i++) cells[i] = 7;
    threads += cells[3];
  }
  if (threads != 8) return failed("generic mode");

#pragma omp target data map(tofrom : x)
  {
    for (int round = 0; round < 4; round++) {
#pragma omp target teams distribute parallel for nowait depend(inout : x)
      for (int i = 0; i < N; i++) x[i] *= 2;
    }
#pragma omp taskwait
  }
  for (int i = 0; i < N; i++)
    if (x[i] != 16 * i) return failed("tasks");

  puts("passed: openmp");
}
