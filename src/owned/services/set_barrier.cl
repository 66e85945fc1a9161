// Tells the hardware's grid barrier how many work-groups will arrive, less one.
// tests/kernels/build.sh makes set_barrier.bundle from this.
__kernel void set_barrier(uint others) { __builtin_amdgcn_ds_gws_init(others, 0); }
