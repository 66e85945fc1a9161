// Built so that its arguments arrive in registers.
__kernel void difference(__global uint *out, uint a, uint b) { *out = a - b; }
