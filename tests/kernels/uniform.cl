// Kernels that, like HIP's, are compiled on the promise that no work-group is partial.
#include "ids.h"

static uint group_size(void) { return __builtin_amdgcn_workgroup_size_x(); }

static uint global_id(void) { return GROUP_ID(0) * group_size() + LOCAL_ID(0); }

// Adds 1 to each of `n` elements in a grid-stride loop. The stride is HIP's gridDim.x * blockDim.x.
__kernel void stride(__global uint *x, ulong n)
{
    uint groups = *(__constant uint *)__builtin_amdgcn_implicitarg_ptr();
    for (uint i = global_id(); i < n; i += groups * group_size())
        x[i] += 1;
}

// The same, with the number of work-groups worked out from the dispatch packet.
__kernel void stride_by_packet(__global uint *x, ulong n)
{
    uint groups = __builtin_amdgcn_grid_size_x() / group_size();
    for (uint i = global_id(); i < n; i += groups * group_size())
        x[i] += 1;
}

// Adds 1 to each of `n` elements, one for each work-item. It never asks how large the grid is.
__kernel void guarded(__global uint *x, ulong n)
{
    if (global_id() < n)
        x[global_id()] += 1;
}
