// One layer of a network, for a batch: y = max(floor, x * weights + bias).
// tests/kernels/build.sh compiles it.
__kernel void dense(__global float *y, __global const float *x, __global const float *weights,
                    __global const float *bias, uint batch, uint inputs, uint outputs, float floor)
{
    uint i = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() +
             __builtin_amdgcn_workitem_id_x();
    if (i >= batch * outputs)
        return;
    uint sample = i / outputs, unit = i % outputs;
    float sum = bias[unit];
    for (uint k = 0; k < inputs; k++)
        sum += x[sample * inputs + k] * weights[k * outputs + unit];
    y[i] = sum > floor ? sum : floor;
}
