// A target region that follows pointers into the host's stack and heap. Run it with HSA_XNACK=1.
#include <stdlib.h>

#pragma omp requires unified_shared_memory

int main(void) {
  int local = 0, *to_local = &local, *block = calloc(1000, sizeof *block);
#pragma omp target
  *to_local = 42;
#pragma omp target teams distribute parallel for
  for (int i = 0; i < 1000; i++) block[i] += i;
  return local != 42 || block[999] != 999;
}
