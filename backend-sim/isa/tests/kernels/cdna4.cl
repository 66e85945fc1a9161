// What gfx950 adds, with known answers. Each kernel runs as one wave.
#include "cases.h"

#define B(name) __builtin_amdgcn_##name

KERNEL(arithmetic) {
    V(0xCA, "v_bitop3_b32 %0, %1, %2, %3 bitop3:0xCA\n v_and_b32 %0, 255, %0", 0xF0, 0xCC, 0xAA);
    V(0x40003F80, "v_cvt_pk_bf16_f32 %0, %1, %2", F(1.001f), F(2), 0);
    V(0x7FC00000, "v_maximum3_f32 %0, %1, %2, %3", F(1), 0x7FC00000, F(2));
    V(0xAABB7FFE, "v_ashr_pk_i8_i32 %0, %1, %2, %3", -8, 4000, 2);
    V(197 ^ 2, "v_prng_b32 %0, %1", 0x80000001, 0, 0);
    uint2 swapped = B(permlane32_swap)(L, L + 100, 0, 0);
    CHECK(swapped.x, L < 32 ? L : L + 68);
    CHECK(swapped.y, L < 32 ? L + 32 : L + 100);
    swapped = B(permlane16_swap)(L, L + 100, 0, 0);
    CHECK(swapped.x, L & 16 ? L + 84 : L);
}

KERNEL(conversions) {
    // These are the Open Compute formats, and not gfx942's.
    CHECK(F(B(cvt_f32_fp8)(OPAQUE(0x7E00), 1)), F(448));
    CHECK(F(B(cvt_scalef32_f32_fp8)(OPAQUE(0x380000), 4, 2)), F(4));
    CHECK(F(B(cvt_scalef32_pk_f32_fp4)(OPAQUE(0xF300), 2, 1)[1]), F(-12));
    CHECK(as_uint(B(cvt_scalef32_pk_f16_bf8)(OPAQUE(0x403C0000), 0.5f, 1)), HH(0.5, 1));
    CHECK(as_uint(B(cvt_scalef32_pk_fp8_f32)(as_short2(OLD), OPAQUE(4.f), -8, 4, 1)), 0xC038CCDD);
    CHECK(B(cvt_scalef32_pk_fp4_f32)(OLD, OPAQUE(3.f), -100, 2, 2), 0xAAF3CCDD);
    // Six-bit values that are exact survive the round trip, and the two sources alternate.
    VECTOR(uint, 6) packed = B(cvt_scalef32_2xpk16_fp6_f32)(MAKE(float, 16, i / 2.f), MAKE(float, 16, OPAQUE(-1.f)), 2);
    CHECK(F(B(cvt_scalef32_pk32_f32_fp6)(packed, 2)[10]), F(2.5));
    CHECK(F(B(cvt_scalef32_pk32_f32_fp6)(packed, 4)[21]), F(-2));
    // A seed of zeros rounds towards zero, and one of ones away from it.
    CHECK((uint)B(cvt_scalef32_sr_fp8_f32)(OLD, OPAQUE(2.2f), 0, 2, 1), 0xAABB38DD);
    CHECK((uint)B(cvt_scalef32_sr_fp8_f32)(OLD, OPAQUE(2.02f), ~0u, 2, 1), 0xAABB39DD);
    V(0xAABB62DD, "v_cvt_scalef32_sr_pk_fp4_f32 %0, %1, %2, %3 op_sel:[0,0,1,0]", FF(1.4f, 5.9f), 0, F(1));
    CHECK(as_uint(B(cvt_sr_f16_f32)(as_half2(OLD), OPAQUE(1.0001f), ~0u, 1)), 0x3C01CCDD);
    packed = B(cvt_scalef32_sr_pk32_bf6_f16)(MAKE(half, 32, i), 0, 1);
    CHECK(F(B(cvt_scalef32_pk32_f32_bf6)(packed, 1)[19]), F(16));
}

KERNEL(memory) {
    __local ushort shorts[256];
    __local uint4 wide[64];
    __global uint4 *own = (__global uint4 *)(out + 30000) + L;
    for (uint i = L; i < 256; i += 64)
        shorts[i] = i;
    // Each 16 lanes load a tile of 16 columns, and each lane gets one.
    short4 column = B(ds_read_tr16_b64_v4i16)((__local short4 *)shorts + L);
    CHECK(column.x, L / 16 * 64 + L % 16);
    CHECK(column.w, L / 16 * 64 + 48 + L % 16);
    ((__local uchar8 *)wide)[L] = MAKE(uchar, 8, L % 16 * 8 + i);
    CHECK(as_uchar8(B(ds_read_tr8_b64_v2i32)((__local int2 *)wide + L)).s5, 80 + L % 16);
    // Only the second row has a value, in its first column.
    wide[L] = (uint4)(L % 16 == 1 ? 63 : 0, 0, 0, 0);
    CHECK(B(ds_read_tr6_b96_v3i32)((__local int3 *)wide + L)[0], L % 16 ? 0 : 63 << 6);
    *own = (uint4)(1, 2, 3, L);
    __asm__ volatile(WAIT_ALL ::: "memory");
    B(global_load_lds)(own, wide, 16, 0, 0);
    __asm__ volatile(WAIT_ALL ::: "memory");
    CHECK(wide[63 - L].w, 63 - L);
}

KERNEL(matrix) {
    uint x = L % 16, y = L / 16, u = L % 32, v = L / 32;
    CHECK(F(B(mfma_f32_16x16x32_f16)(MAKE(half, 8, A(x, 8 * y + i)), MAKE(half, 8, B_(x, 8 * y + i)), (float4)1, 0, 0, 0)[2]),
          F(1 + product(4 * y + 2, x, 0, 32)));
    CHECK(B(mfma_i32_32x32x32_i8)(as_int4(MAKE(char, 16, A(u, 16 * v + i))), as_int4(MAKE(char, 16, B_(u, 16 * v + i))), (int16)0, 0, 0, 0)[9],
          product(16 + 4 * v + 1, u, 0, 32));
    // A keeps the third and fourth of each four. A lane of B holds two runs, half the depth apart.
    half8 kept = MAKE(half, 8, A(x, 16 * y + i / 2 * 4 + 2 + i % 2));
    half16 dense = MAKE(half, 16, B_(x, i / 8 * 32 + 8 * y + i % 8));
    int sum = 0;
    for (uint k = 0; k < 64; k += 4)
        sum += product(4 * y, x, k + 2, k + 4);
    CHECK(F(B(smfmac_f32_16x16x64_f16)(kept, dense, (float4)0, 0xEEEE0000, 0, 1)[0]), F(sum));
    // Ones in E4M3, scaled by 4, times twos in four bits, scaled by a half.
    int8 ones = OPAQUE(0x38383838), twos = OPAQUE(0x44444444);
    CHECK(F(B(mfma_scale_f32_16x16x128_f8f6f4)(ones, twos, (float4)1, 0, 4, 1, OPAQUE(129 << 8), 0, OPAQUE(126))[0]), F(1 + 128 * 4));
    CHECK(F(B(mfma_scale_f32_32x32x64_f8f6f4)(ones, ones, (float16)0, 0, 0, 0, 0, 0, 0)[3]), F(64));
}
