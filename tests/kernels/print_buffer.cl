// OpenCL's printf.
#define DEVICE
#define GLOBAL __global
#define CONSTANT __constant
#include "print_buffer.h"

__kernel void report(int n, float x)
{
    printf("n: %d, x: %5.2f, %ld%% of %s|%s|\n", n, x, (long)n << 40, "four", "");
    printf("%v4hlg %v3hld %v2hhx %v2hd %g\n", (float4)(x, 1, 2, 3), (int3)(n, 1, 2), (uchar2)(n, 1), (short2)(n, 1), (double)x / 3);
}
