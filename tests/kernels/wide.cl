// Benchmark kernels of the shapes that test suites are made of, in OpenCL C 1.2.
// Each takes its output, then its inputs, then its scalars. Work-groups hold 256 items.
#include "ids.h"
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define WG 256
#define TILE 16
#define KERNEL __kernel __attribute__((reqd_work_group_size(WG, 1, 1))) void
#define KERNEL_2D __kernel __attribute__((reqd_work_group_size(TILE, TILE, 1))) void
#define ITEM (GROUP_ID(0) * WG + LOCAL_ID(0))
#define X (GROUP_ID(0) * TILE + LOCAL_ID(0))
#define Y (GROUP_ID(1) * TILE + LOCAL_ID(1))

#ifdef __AMDGCN__
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define EXP __builtin_expf
#define SQRT __builtin_sqrtf
#else
#define EXP exp
#define SQRT sqrt
#endif

// Folds each item's value with OP, and gives every item of the group the result.
#define FOLD(part, value, OP)                                                           \
    ({                                                                                  \
        uint own = LOCAL_ID(0);                                                         \
        part[own] = (value);                                                            \
        BARRIER();                                                                      \
        for (uint s = WG / 2; s > 0; s >>= 1) {                                         \
            if (own < s)                                                                \
                part[own] = OP(part[own], part[own + s]);                               \
            BARRIER();                                                                  \
        }                                                                               \
        part[0];                                                                        \
    })
#define SUM(a, b) ((a) + (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

// Element-wise, on 1, 2, 4, 8 and 16 bytes.

KERNEL add_bytes(__global uchar *out, __global const uchar *a, __global const uchar *b, uint n)
{
    uint i = ITEM;
    if (i < n)
        out[i] = MIN(a[i] + b[i], 255);
}

KERNEL threshold(__global uchar *out, __global const uchar *in, uint n)
{
    uint i = ITEM;
    if (i < n)
        out[i] = in[i] > 100 ? 255 - in[i] : 0;
}

KERNEL scale_shorts(__global short *out, __global const short *in, uint n)
{
    uint i = ITEM;
    if (i < n)
        out[i] = in[i] * 3 >> 2;
}

KERNEL half_axpy(__global half *out, __global const half *x, __global const half *y, uint n)
{
    uint i = ITEM;
    if (i < n)
#ifdef __AMDGCN__
        out[i] = 3 * x[i] + y[i];
#else
        vstore_half(3 * vload_half(i, x) + vload_half(i, y), i, out);
#endif
}

KERNEL half_pairs(__global half *out, __global const half *x, __global const half *y, uint n)
{
    uint i = ITEM;
    if (i < n)
#ifdef __AMDGCN__
        ((__global half2 *)out)[i] = ((__global half2 *)x)[i] * ((__global half2 *)y)[i] + (half2)1;
#else
        vstore_half2(vload_half2(i, x) * vload_half2(i, y) + 1, i, out);
#endif
}

KERNEL relu(__global float *out, __global const float *in, uint n)
{
    uint i = ITEM;
    if (i < n)
        out[i] = MAX(in[i] - 7, 0);
}

KERNEL swish(__global float *out, __global const float *in, uint n)
{
    uint i = ITEM;
    if (i < n)
        out[i] = in[i] / (1 + EXP(-in[i]));
}

KERNEL add_doubles(__global double *out, __global const double *a, __global const double *b, uint n)
{
    uint i = ITEM;
    if (i < n)
        out[i] = 2 * a[i] + b[i];
}

KERNEL add_fours(__global float4 *out, __global const float4 *a, __global const float4 *b, uint n)
{
    uint i = ITEM;
    if (i < n)
        out[i] = a[i] + b[i];
}

// 64-bit integers: SplitMix64's finaliser.
KERNEL hash64(__global ulong *out, __global const ulong *in, uint n)
{
    uint i = ITEM;
    if (i < n) {
        ulong z = in[i];
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ul;
        z = (z ^ z >> 27) * 0x94D049BB133111EBul;
        out[i] = z ^ z >> 31;
    }
}

// Index arithmetic with division.

// From planes of pixels to pixels of channels.
KERNEL interleave(__global uint *out, __global const uint *in, uint channels, uint pixels)
{
    uint i = ITEM, channel = i % channels, pixel = i / channels % pixels, image = i / channels / pixels;
    out[i] = in[(image * channels + channel) * pixels + pixel];
}

KERNEL add_bias(__global float *out, __global const float *in, __global const float *bias, uint channels, uint pixels)
{
    uint i = ITEM;
    out[i] = in[i] + bias[i / pixels % channels];
}

// Stencils and transposes, on n x n cells.

KERNEL_2D stencil(__global float *out, __global const float *in, uint n)
{
    uint x = X, y = Y, i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
        out[i] = in[i - 1] + in[i + 1] + in[i - n] + in[i + n] - 4 * in[i];
}

KERNEL_2D blur(__global float *out, __global const float *in, int n)
{
    int x = X, y = Y;
    float sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += in[MIN(MAX(y + dy, 0), n - 1) * n + MIN(MAX(x + dx, 0), n - 1)];
    out[y * n + x] = sum;
}

KERNEL_2D transpose(__global uint *out, __global const uint *in, uint n)
{
    __local uint tile[TILE][TILE + 1];
    uint lx = LOCAL_ID(0), ly = LOCAL_ID(1);
    tile[ly][lx] = in[Y * n + X];
    BARRIER();
    out[(GROUP_ID(0) * TILE + ly) * n + GROUP_ID(1) * TILE + lx] = tile[lx][ly];
}

KERNEL_2D naive_transpose(__global uint *out, __global const uint *in, uint n)
{
    out[X * n + Y] = in[Y * n + X];
}

// Scans and reductions.

// An inclusive sum within each work-group.
KERNEL scan(__global uint *out, __global const uint *in)
{
    __local uint part[WG];
    uint l = LOCAL_ID(0);
    part[l] = in[ITEM];
    BARRIER();
    for (uint s = 1; s < WG; s <<= 1) {
        uint before = l >= s ? part[l - s] : 0;
        BARRIER();
        part[l] += before;
        BARRIER();
    }
    out[ITEM] = part[l];
}

// A grid-stride loop over `stride` items, and one atomic for each work-group.
KERNEL dot_product(__global uint *total, __global const uint *a, __global const uint *b, uint n, uint stride)
{
    __local uint part[WG];
    uint sum = 0;
    for (uint i = ITEM; i < n; i += stride)
        sum += a[i] * b[i];
    sum = FOLD(part, sum, SUM);
    if (LOCAL_ID(0) == 0)
        ATOMIC_ADD(total, sum);
}

// Each work-group has a row of 256.
KERNEL softmax(__global float *out, __global const float *in)
{
    __local float tops[WG], sums[WG];
    float x = in[ITEM], top = FOLD(tops, x, MAX), weight = EXP(x - top);
    out[ITEM] = weight / FOLD(sums, weight, SUM);
}

// Each work-group has a row of `width`.
KERNEL layer_norm(__global float *out, __global const float *in, uint width)
{
    __local float sums[WG], squares[WG];
    uint row = GROUP_ID(0) * width;
    float sum = 0, square = 0;
    for (uint i = LOCAL_ID(0); i < width; i += WG)
        sum += in[row + i], square += in[row + i] * in[row + i];
    float mean = FOLD(sums, sum, SUM) / width;
    float scale = 1 / SQRT(FOLD(squares, square, SUM) / width - mean * mean);
    for (uint i = LOCAL_ID(0); i < width; i += WG)
        out[row + i] = (in[row + i] - mean) * scale + 4;
}

// Sparse and gathered access.

// A matrix in compressed rows times a vector.
KERNEL spmv(__global float *out, __global const uint *starts, __global const uint *columns,
            __global const float *values, __global const float *x)
{
    uint row = ITEM;
    float sum = 0;
    for (uint at = starts[row]; at < starts[row + 1]; at++)
        sum += values[at] * x[columns[at]];
    out[row] = sum;
}

// Copies the rows of 32 words that `tokens` names.
KERNEL embedding(__global uint *out, __global const uint *table, __global const uint *tokens)
{
    uint i = ITEM;
    out[i] = table[tokens[i / 32] * 32 + i % 32];
}

// Scattered access: each item reads where its own word points.
KERNEL gather(__global uint *out, __global const uint *in, uint n)
{
    uint i = ITEM;
    out[i] = in[in[i] % n];
}

// Each item writes a place of its own, far from its neighbours'. n is a power of two.
KERNEL scatter(__global uint *out, __global const uint *in, uint n)
{
    uint i = ITEM;
    out[i * 2654435761u & (n - 1)] = in[i];
}

// Matrices and arithmetic.

// C = A*B, n x n, straight from global memory.
KERNEL_2D matmul(__global float *c, __global const float *a, __global const float *b, uint n)
{
    float sum = 0;
    for (uint k = 0; k < n; k++)
        sum += a[Y * n + k] * b[k * n + X];
    c[Y * n + X] = sum;
}

// C = A*B, n x n. Each 64 items own a 16x16 tile: on the matrix unit, or else by plain loops.
KERNEL mfma(__global float *c, __global const float *a, __global const float *b, uint n)
{
    uint item = ITEM, tile = item / 64, x = item % 16, y = item % 64 / 16;
    uint row = tile / (n / 16) * 16, col = tile % (n / 16) * 16;
    float4 sum = 0;
#ifdef __GFX9__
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
    uint i = ITEM;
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
