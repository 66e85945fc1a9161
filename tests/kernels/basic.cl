// Small kernels for tests of the launch path. They use the x axis only, with work-groups of any
// size up to 1024 and a last group that may be partial.
#include "ids.h"

#define KERNEL __kernel __attribute__((amdgpu_flat_work_group_size(1, 1024))) void

// The size of a full group comes from the dispatch packet, so these kernels also work when a
// launcher fills no hidden argument. Only `hidden` and `geometry` read those.
static uint group_size(void) { return ((__constant ushort *)__builtin_amdgcn_dispatch_ptr())[2]; }

static uint global_id(void) { return GROUP_ID(0) * group_size() + LOCAL_ID(0); }

__global uint tally;

KERNEL empty(void) {}

KERNEL scale(__global float *x, float factor, uint n)
{
    uint i = global_id();
    if (i < n)
        x[i] *= factor;
}

KERNEL add(__global float *out, __global const float *a, __global const float *b, uint n)
{
    uint i = global_id();
    if (i < n)
        out[i] = a[i] + b[i];
}

// Unguarded: a grid larger than the buffer strays out of bounds.
KERNEL fill(__global uint *out, uint value) { out[global_id()] = value; }

// Unguarded, like `fill`.
KERNEL copy(__global uint *to, __global const uint *from)
{
    uint i = global_id();
    to[i] = from[i];
}

// Each work-item adds 1.
KERNEL count(__global uint *counter) { ATOMIC_ADD(counter, 1u); }

// Copies the first `words` dwords of the implicit-argument block.
KERNEL hidden(__global uint *out, uint words)
{
    __constant uint *block = (__constant uint *)__builtin_amdgcn_implicitarg_ptr();
    if (global_id() == 0)
        for (uint i = 0; i < words; i++)
            out[i] = block[i];
}

// Writes the work-group's size as compiled code learns it: from the hidden arguments in code
// objects v5 and later, from the packet in v4.
KERNEL geometry(__global uint *out)
{
    if (global_id() == 0) {
        out[0] = __builtin_amdgcn_workgroup_size_x();
        out[1] = __builtin_amdgcn_workgroup_size_y();
        out[2] = __builtin_amdgcn_workgroup_size_z();
    }
}

// Reverses as many elements as the grid has items. One group; `tile` needs 4 bytes for each item.
KERNEL reverse(__global uint *x, __local uint *tile)
{
    uint i = LOCAL_ID(0);
    tile[i] = x[i];
    BARRIER();
    x[i] = tile[__builtin_amdgcn_grid_size_x() - 1 - i];
}

// out[i] = i + (k % 64) * (k % 64), by way of a table in scratch memory.
KERNEL stack(__global uint *out, uint k)
{
    volatile uint table[64];
    uint i = global_id();
    for (uint j = 0; j < 64; j++)
        table[j] = i + j * j;
    out[i] = table[k % 64];
}

KERNEL trap(void) { __builtin_trap(); }

// Spins until the flag is not zero.
KERNEL wait_flag(__global uint *flag)
{
    while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) == 0) {
    }
}

KERNEL poke(ulong address, uint value) { *(__global uint *)address = value; }

KERNEL peek(__global uint *out, ulong address) { *out = *(__global const uint *)address; }

// Arguments of every width, each widened to 64 bits; `d` as its bits.
KERNEL mixed(__global ulong *out, uchar a, ushort b, ulong c, float d)
{
    out[0] = a;
    out[1] = b;
    out[2] = c;
    out[3] = __builtin_astype(d, uint);
}

// Each work-item adds 1 to `tally`.
KERNEL bump(void) { ATOMIC_ADD(&tally, 1u); }
