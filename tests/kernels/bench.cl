// Five benchmark kernels in OpenCL C 1.2. Work-groups hold 256 items, and no kernel reads a hidden argument.
#include "ids.h"

#define WG 256
#define TILE 16
#define KERNEL_1D __kernel __attribute__((reqd_work_group_size(WG, 1, 1))) void
#define KERNEL_2D __kernel __attribute__((reqd_work_group_size(TILE, TILE, 1))) void

// Streaming: y = a*x + y.
KERNEL_1D saxpy(__global float *y, __global const float *x, float a)
{
    uint i = GROUP_ID(0) * WG + LOCAL_ID(0);
    y[i] = a * x[i] + y[i];
}

// Local memory and barriers: C = A*B, n x n, n a multiple of TILE.
KERNEL_2D sgemm(__global float *c, __global const float *a, __global const float *b, uint n)
{
    __local float ta[TILE][TILE], tb[TILE][TILE];
    uint lx = LOCAL_ID(0), ly = LOCAL_ID(1);
    uint col = GROUP_ID(0) * TILE + lx, row = GROUP_ID(1) * TILE + ly;
    float acc = 0.0f;
    for (uint t = 0; t < n; t += TILE) {
        ta[ly][lx] = a[row * n + t + lx];
        tb[ly][lx] = b[(t + ly) * n + col];
        BARRIER();
        for (uint k = 0; k < TILE; k++)
            acc += ta[ly][k] * tb[k][lx];
        BARRIER();
    }
    c[row * n + col] = acc;
}

// Barrier-heavy: one partial sum for each work-group.
KERNEL_1D reduce(__global uint *sums, __global const uint *in)
{
    __local uint part[WG];
    uint l = LOCAL_ID(0);
    part[l] = in[GROUP_ID(0) * WG + l];
    BARRIER();
    for (uint s = WG / 2; s > 0; s >>= 1) {
        if (l < s)
            part[l] += part[l + s];
        BARRIER();
    }
    if (l == 0)
        sums[GROUP_ID(0)] = part[0];
}

// Divergent: escape counts. No contraction, so every device gives the same bits.
KERNEL_2D mandel(__global uint *out, uint width, float step, uint limit)
{
#pragma OPENCL FP_CONTRACT OFF
    uint px = GROUP_ID(0) * TILE + LOCAL_ID(0), py = GROUP_ID(1) * TILE + LOCAL_ID(1);
    float cr = (float)px * step - 2.0f, ci = (float)py * step - 1.5f;
    float zr = 0.0f, zi = 0.0f;
    uint it = 0;
    while (it < limit && zr * zr + zi * zi <= 4.0f) {
        float t = zr * zr - zi * zi + cr;
        zi = 2.0f * zr * zi + ci;
        zr = t;
        it++;
    }
    out[py * width + px] = it;
}

// Atomics: 256 bins, counted in local memory, then merged into global memory.
KERNEL_1D histogram(__global uint *bins, __global const uint *in)
{
    __local uint mine[WG];
    uint l = LOCAL_ID(0);
    mine[l] = 0;
    BARRIER();
    ATOMIC_ADD(&mine[in[GROUP_ID(0) * WG + l] >> 24], 1u);
    BARRIER();
    if (mine[l])
        ATOMIC_ADD(&bins[l], mine[l]);
}

// For dispatch cost.
__kernel void empty(void) {}
