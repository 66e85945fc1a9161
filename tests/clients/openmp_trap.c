/* A trap in a target region, which is how a failed assertion ends. Debian's OpenMP cannot link `assert` itself.
   With no argument it lists that case. */
#include <stdio.h>

int main(int argc, char **argv) {
  if (argc == 1) return puts("trap:error:kernel-trap") < 0;
  int wrong = argc > 2 ? 64 : 37;
#pragma omp target teams distribute parallel for
  for (int i = 0; i < 64; i++) {
    if (i == wrong) __builtin_trap();  // trap
  }
}
