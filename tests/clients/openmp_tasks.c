/* The host's use of what `nowait` constructs copy. `openmp_tasks NAME` makes a mistake, and `openmp_tasks NAME fixed` is
   its legal twin. With no argument it lists the cases. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 4096, LARGE = 1 << 19 };
static int fixed, *in, *out;

static void require(int holds) {
  if (!holds) exit(1);
}

static void wait_if(int is_wanted) {
  if (is_wanted) {
#pragma omp taskwait
  }
}

/* Copies the first `count` elements of `in` to `out`, plus one. */
static void start(int count) {
  int *from = in, *to = out;
#pragma omp target teams distribute parallel for map(to : from[0 : count]) map(from : to[0 : count]) nowait
  for (int i = 0; i < count; i++) to[i] = from[i] + 1;
}

static void read_of(int count) {
  start(count);
  wait_if(fixed);
  int last = ((volatile int *)out)[count - 1];  // early_read, large_read
  wait_if(1);
  require(out[0] == 1 && (!fixed || last == 1));
}

static void early_read(void) { read_of(N); }
static void large_read(void) { read_of(LARGE); }

static void early_write(void) {
  start(N);
  wait_if(fixed);
  ((volatile int *)in)[7] = 5;  // early_write
  wait_if(1);
}

/* Neither construct waits for a task that was made before it. */
static void after_other_constructs(void) {
  start(N);
#pragma omp parallel for num_threads(2)
  for (int i = N; i < 2 * N; i++) in[i] = i;
#pragma omp taskgroup
  wait_if(fixed);
  require(((volatile int *)out)[9] == 1 || !fixed);  // after_other_constructs
  wait_if(1);
}

static void early_free(void) {
  start(N);
  wait_if(fixed);
  free(realloc(in, N * sizeof *in));  // early_free
  wait_if(1);
}

static void update(void) {
  int *v = out;
#pragma omp target data map(to : v[0 : N])
  {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++) v[i] = 3;
#pragma omp target update from(v[0 : N]) nowait depend(out : v[0])
    if (fixed) {
#pragma omp taskwait depend(in : v[0])
    }
    require(((volatile int *)v)[9] == 3 || !fixed);  // update
    wait_if(1);
  }
}

static void in_a_team(void) {
#pragma omp parallel num_threads(2)
  {
#pragma omp single nowait
    {
      start(N);
      if (!fixed) require(((volatile int *)out)[0] < 2);  // in_a_team
    }
#pragma omp barrier
    require(out[N - 1] == 1);
  }
}

/* The host reads an input, uses the bytes beside a result, and has its own copy of what stays mapped. */
static void legal_overlap(void) {
  for (int turn = 0; turn < 20; turn++) {
#pragma omp taskgroup
    {
      start(N - 3);
      ((volatile int *)out)[N - 3] = ((volatile int *)in)[0];
    }
    require(out[N - 4] == turn + 1 && out[N - 3] == turn);
    for (int i = 0; i < N; i++) in[i] = turn + 1;
  }
  int *from = in, *to = out;
#pragma omp target data map(to : from[0 : N]) map(from : to[0 : N])
  {
    start(N);
    ((volatile int *)in)[0] = ((volatile int *)out)[0] = 0;
    wait_if(1);
  }
  require(out[0] == 21);
}

static void legal_dependent_task(void) {
  int *to = out;
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp target map(from : to[0 : N]) nowait depend(out : to[0])
    for (int i = 0; i < N; i++) to[i] = 4;
#pragma omp task depend(in : to[0])
    require(to[N - 1] == 4);
#pragma omp target map(tofrom : in[0 : N]) nowait if (!fixed)
    in[0]++;
  }
  require(in[0] == 1);
}

static void on_the_stack(void) {
  int v = 0;
#pragma omp target map(from : v) nowait
  v = 1;
  wait_if(1);
  require(v == 1);
}

#define EARLY(name) {#name, "error:host-access-in-flight", name}

static struct {
  const char *name, *finding;
  void (*run)(void);
} cases[] = {
    EARLY(early_read), EARLY(large_read), EARLY(early_write), EARLY(update), EARLY(in_a_team),
    EARLY(after_other_constructs),
    {"early_free", "error:memory-freed-in-flight", early_free},
    {"legal_overlap", "", legal_overlap},
    {"legal_dependent_task", "", legal_dependent_task},
    {"on_the_stack", NULL, on_the_stack},
};

int main(int argc, char **argv) {
  fixed = argc > 2, in = calloc(LARGE, sizeof *in), out = calloc(LARGE, sizeof *out);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (argc == 1 && cases[i].finding) printf("%s:%s\n", cases[i].name, cases[i].finding);
    else if (argc > 1 && !strcmp(argv[1], cases[i].name)) cases[i].run();
  }
}
