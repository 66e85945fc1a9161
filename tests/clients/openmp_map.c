/* The second region adds to an array that it maps `from`, and not `tofrom` as with an argument. */
#include <stdio.h>

enum { N = 100 };
static int first[N], second[N];

int main(int argc, char **argv) {
#pragma omp target teams distribute parallel for map(from : first)
  for (int i = 0; i < N; i++) first[i] = 1;
  if (argc > 1) {
#pragma omp target teams distribute parallel for map(tofrom : second)
    for (int i = 0; i < N; i++) second[i] += 1;
    return second[0] != 1;
  }
#pragma omp target teams distribute parallel for map(from : second)
  for (int i = 0; i < N; i++) second[i] += 1;
  printf("%d\n", second[0]);
}
