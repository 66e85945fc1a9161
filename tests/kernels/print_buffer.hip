// HIP's printf under -mprintf-kind=buffered.
#define DEVICE extern "C" __attribute__((device))
#define GLOBAL __attribute__((address_space(1)))
#define CONSTANT __attribute__((address_space(4)))
#include "print_buffer.h"

DEVICE int printf(const char *, ...);

extern "C" __attribute__((global)) void report(int n, float x)
{
    printf("n: %d, x: %5.2f, %s\n", n, x, "and a string");
    printf(n < 0 ? "%d is negative\n" : "%d is not\n", n);
}
