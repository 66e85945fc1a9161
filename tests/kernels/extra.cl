// Benchmark kernels of other kinds than those in bench.cl, so that tuning stays general.
#include "ids.h"
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define WG 256
#define KERNEL __kernel __attribute__((reqd_work_group_size(WG, 1, 1))) void

// C = A*B, n x n. Each 64 items own a 16x16 tile: on the matrix unit, or else by plain loops.
KERNEL mfma(__global float *c, __global const float *a, __global const float *b, uint n)
{
    uint item = GROUP_ID(0) * WG + LOCAL_ID(0), tile = item / 64, x = item % 16, y = item % 64 / 16;
    uint row = tile / (n / 16) * 16, col = tile % (n / 16) * 16;
    float4 sum = 0;
#ifdef __AMDGCN__
    for (uint k = 0; k < n; k += 4)
        sum = __builtin_amdgcn_mfma_f32_16x16x4f32(a[(row + x) * n + k + y], b[(k + y) * n + col + x], sum, 0, 0, 0);
#else
    __global const float *rows = a + (row + 4 * y) * n;
    for (uint k = 0; k < n; k++)
        sum += (float4)(rows[k], rows[n + k], rows[2 * n + k], rows[3 * n + k]) * b[k * n + col + x];
#endif
    __global float *out = c + (row + 4 * y) * n + col + x;
    out[0] = sum.x, out[n] = sum.y, out[2 * n] = sum.z, out[3 * n] = sum.w;
}

// Double precision: 32 rounds of a division and a square root, both correctly rounded.
KERNEL roots(__global uint *out)
{
#pragma OPENCL FP_CONTRACT OFF
    uint i = GROUP_ID(0) * WG + LOCAL_ID(0);
    double x = i + 1.0, sum = 0;
    for (uint round = 0; round < 32; round++) {
#ifdef __AMDGCN__
        sum += __builtin_sqrt(x) / (x + 0.5);
#else
        sum += sqrt(x) / (x + 0.5);
#endif
        x = x * 1.25 + 1.0;
    }
    out[i] = (uint)__builtin_astype(sum, ulong);
}

// Scattered access: each item reads where its own word points.
KERNEL gather(__global uint *out, __global const uint *in, uint n)
{
    uint i = GROUP_ID(0) * WG + LOCAL_ID(0);
    out[i] = in[in[i] % n];
}

// Each item writes a place of its own, far from its neighbours'. n is a power of two.
KERNEL scatter(__global uint *out, __global const uint *in, uint n)
{
    uint i = GROUP_ID(0) * WG + LOCAL_ID(0);
    out[i * 2654435761u & (n - 1)] = in[i];
}
