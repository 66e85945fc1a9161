// Samples one texel. The descriptors are where an HSA image's and sampler's handles point.
typedef int int4 __attribute__((ext_vector_type(4)));
typedef int int8 __attribute__((ext_vector_type(8)));

float image_sample(int channels, float x, float y, int8 image, int4 sampler, bool unnormalised, int residency,
                   int policy) __asm("llvm.amdgcn.image.sample.2d.f32.f32");

__kernel void sample(__global float *out, __constant int8 *image, __constant int4 *sampler, float x, float y) {
    *out = image_sample(1, x, y, *image, *sampler, false, 0, 0);
}
