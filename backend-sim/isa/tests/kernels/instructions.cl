// Single instructions of gfx90a and gfx942, with known answers. Each kernel runs as one wave.
#include "cases.h"

KERNEL(scalar) {
    S(1, "s_add_u32 %0, %1, %2\n s_cselect_b32 %0, 1, 0", ~0u, 1);
    S(1, "s_add_i32 %0, %1, %2\n s_cselect_b32 %0, 1, 0", 0x7FFFFFFF, 1);
    S(-2, "s_sub_u32 %0, %1, %2\n s_subb_u32 %0, %1, %2", 1, 2);
    S(-2, "s_bfe_i32 %0, %1, %2", 0xE0, 4 << 16 | 4);
    S(0, "s_bfe_u32 %0, %1, %2", ~0u, 4);
    S(3, "s_flbit_i32 %0, %1", 0xE0000000, 0);
    S(-1, "s_ff1_i32_b32 %0, %1", 0, 0);
    S(0xF0F, "s_wqm_b32 %0, %1", 0x204, 0);
    S(1, "s_cmpk_gt_u32 %1, 0xFFFE\n s_cselect_b32 %0, 1, 0", 0xFFFF, 0);
    S(OLD - 2, "s_addk_i32 %0, 0xFFFE", 0, 0);
    S(0x3F0, "s_getreg_b32 %0, hwreg(HW_REG_MODE, 0, 10)", 0, 0);
    T(0x33, "s_bitreplicate_b64_b32 %0, %1", 5, 0);
    T(0x80000000, "s_mov_b64 %0, 0x80000000", 0, 0);
    T(D(-4), "s_mov_b64 %0, -4.0", 0, 0);
    T(1ul << 48, "s_mov_b64 %0, src_shared_base", 0, 0);
    T(0xFF00000000, "s_bfm_b64 %0, %1, %2", 8, 32);
}

KERNEL(integer) {
    V(~0u, "v_add_u32 %0, %1, %2 clamp", ~0u, 5, 0);
    V(0, "v_sub_u32 %0, %1, %2 clamp", 1, 5, 0);
    V(0x80000000, "v_sub_i32 %0, %1, %2 clamp", -0x7FFFFFFF, 5, 0);
    V(0xFFFF, "v_add_u16 %0, %1, %2", 0x10000, -1, 0);
    V(0x7FFFCCDD, "v_add_i16 %0, %1, %2 op_sel:[1,0,1] clamp", 0x7FFF0000, 1, 0);
    V(0xAABB0007, "v_mad_u16 %0, %1, %2, %3", 2, 3, 1);
    V(7, "v_mad_legacy_u16 %0, %1, %2, %3", 2, 3, 1);
    V(-6, "v_mul_i32_i24 %0, %1, %2", 0x55FFFFFE, 3, 0);
    V(14, "v_sad_u8 %0, %1, %2, %3", 0x01020304, 0x04030201, 6);
    V(3, "v_msad_u8 %0, %1, %2, %3", 0x01020304, 0x00000001, 0);
    V(8, "v_dot4_i32_i8 %0, %1, %2, %3", 0x0102FF00, 0x01020709, 10);
    V(OLD - 8, "v_dot8c_i32_i4 %0, %1, %2", ~0u, 0x11111111, 0);
    V(0x00050005, "v_pk_add_u16 %0, %1, %2 op_sel:[1,0] op_sel_hi:[0,1]", 0x00010002, 0x00030004, 0);
    V(L, "v_mbcnt_lo_u32_b32 %0, -1, 0\n v_mbcnt_hi_u32_b32 %0, -1, %0", 0, 0, 0);
    W(~0ul, "v_mad_u64_u32 %0, vcc, %1, %2, %3 clamp", ~0u, ~0u, ~0ul);
    MASK(~0ul << 3, "v_cmp_gt_i32 %0, %1, %2", L - 3, -1);
    MASK(7, "v_cmp_gt_u64 %0, %1, %2", (ulong)L - 3, 1ul << 40);
    MASK(1ul << 5, "v_cmp_eq_u32_sdwa %0, %1, %2 src0_sel:BYTE_1 src1_sel:WORD_1", L << 8, 5 << 16);
}

KERNEL(sub_words) {
    V(0xAABB03DD, "v_add_u32_sdwa %0, %1, %2 dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_3 src1_sel:WORD_1", 1 << 24, 2 << 16, 0);
    V(0xFF800000, "v_mov_b32_sdwa %0, %1 dst_sel:BYTE_2 dst_unused:UNUSED_SEXT src0_sel:BYTE_0", 0x80, 0, 0);
    V(0x00800000, "v_mov_b32_sdwa %0, %1 dst_sel:BYTE_2 dst_unused:UNUSED_PAD src0_sel:BYTE_0", 0x80, 0, 0);
    V(F(-128), "v_cvt_f32_i32_sdwa %0, sext(%1) src0_sel:BYTE_1", 0x8000, 0, 0);
    V(H(-1), "v_add_f16_sdwa %0, -|%1|, %2 dst_unused:UNUSED_PAD src0_sel:WORD_1 src1_sel:WORD_0", HH(0, -3), H(2), 0);
    V(HH(-2, 7), "v_pk_fma_f16 %0, %1, %2, %3 neg_lo:[1,0,0]", HH(1, 2), HH(3, 3), HH(1, 1));
    V(HH(3, 4), "v_pk_add_f16 %0, %1, 2.0 op_sel_hi:[1,0]", HH(1, 2), 0, 0);
    V(F(7), "v_fma_mix_f32 %0, %1, %2, |%3| op_sel:[1,0,0] op_sel_hi:[1,0,1]", HH(9, 2), F(3), H(-1));
    V(H(7) << 16 | 0xCCDD, "v_fma_mixhi_f16 %0, %1, %2, %3", F(2), F(3), F(1));
    V(F(12), "v_dot2_f32_f16 %0, %1, %2, %3", HH(1, 2), HH(3, 4), F(1));
    W(FF(5, -3), "v_pk_add_f32 %0, %1, %2 op_sel:[1,0] op_sel_hi:[0,1] neg_hi:[0,1]", FF(1, 2), FF(3, 4), 0);
    W(FF(2, 3), "v_pk_mov_b32 %0, %1, %2 op_sel:[1,0]", FF(1, 2), FF(3, 4), 0);
#ifdef __gfx942__
    V(0xC840CCDD, "v_cvt_pk_fp8_f32 %0, %1, %2 op_sel:[0,0,1]", F(1), F(-2), 0);
    V(0xAABB7F80, "v_cvt_pk_fp8_f32 %0, %1, %2", F(1000), F(240), 0);
    V(0xAA41CCDD, "v_cvt_sr_fp8_f32 %0, %1, %2 op_sel:[0,0,0,1]", F(1.01), ~0u, 0);
    V(F(1.5), "v_cvt_f32_bf8_sdwa %0, %1 src0_sel:BYTE_2", 0x420000, 0, 0);
    W(FF(1, -2), "v_cvt_pk_f32_fp8_sdwa %0, %1 src0_sel:WORD_1", 0xC8400000, 0, 0);
#endif
}

KERNEL(modes) {
    V(F(1), "v_add_f32 %0, %1, %2 clamp", F(1), F(2), 0);
    V(0, "v_add_f32 %0, %1, %2 clamp", 0x7FC00000, F(2), 0);
    V(0x7FC00000, MODE(0x2F0, "v_add_f32 %0, %1, %2 clamp"), 0x7FC00000, F(2), 0);
    V(F(3), "v_add_f32 %0, %1, %2 mul:2", F(1), F(2), 0);
    V(F(6), MODE(0x100, "v_add_f32 %0, %1, %2 mul:2"), F(1), F(2), 0);
    V(3, "v_add_f32 %0, %1, %2", 1, 2, 0);
    V(0, MODE(0x3C0, "v_add_f32 %0, %1, %2"), 1, 2, 0);
    V(0x80000000, MODE(0x3D0, "v_mul_f32 %0, %1, %2"), 0x800000, F(-0.5), 0);
    W(0, MODE(0x330, "v_add_f64 %0, %1, %2"), 1ul << 40 | 1, 2ul, 0);
    V(F(1) + 1, MODE(0x3F1, "v_add_f32 %0, %1, %2"), F(1), F(1e-20), 0);
    V(F(1) - 1, MODE(0x3F3, "v_sub_f32 %0, %1, %2"), F(1), F(1e-20), 0);
    W(D(-1) + 1, MODE(0x3F8, "v_fma_f64 %0, %1, %2, %3"), D(1e-200), D(-1e-200), D(-1));
    V(0x7FC00001, "v_mul_f32 %0, %1, %2", 0x7F800001, 0xFFC00002, 0);
    V(F(2), "v_min_f32 %0, %1, %2", 0x7FC00000, F(2), 0);
    V(0x7FC00001, "v_min_f32 %0, %1, %2", 0x7F800001, F(2), 0);
    V(F(2), MODE(0x1F0, "v_min_f32 %0, %1, %2"), 0x7F800001, F(2), 0);
    V(0x80000000, "v_min_f32 %0, %1, %2", 0, 0x80000000, 0);
    V(0, "v_max_f32 %0, %1, %2", 0x80000000, 0, 0);
    V(0x7F800000, "v_rcp_f32 %0, %1", 1, 0, 0);
    V(0x7FFFFFFF, "v_cvt_i32_f32 %0, %1", F(1e20), 0, 0);
    W(D(0.5), "v_add_f64 %0, -|%1|, 2.0", D(-1.5), 0, 0);
    W(D(100), "v_floor_f64 %0, 100.5", 0, 0, 0);
    MASK(~0ul, "v_cmp_nlt_f32 %0, %1, %2", 0x7FC00000, 0);
    MASK(0, "v_cmp_lg_f32 %0, %1, %2", 0x7FC00000, 0);
    MASK(1ul << 4, "v_cmp_class_f32 %0, %1, %2", 0x80000001, L < 10 ? 1 << L : 0);
}

KERNEL(folded) {
    FOLD3(__builtin_amdgcn_perm, 0x81223344u, 0x55668788u, 0x0004080Bu);
    FOLD3(__builtin_amdgcn_perm, 0x81223344u, 0x55668788u, 0x0C0D0907u);
    FOLD3(__builtin_amdgcn_sbfe, 0x81223344u, 28u, 7u);
    FOLD3(__builtin_amdgcn_ubfe, 0x81223344u, 28u, 7u);
    FOLD3(__builtin_amdgcn_alignbit, 0x81223344u, 0x55668788u, 37u);
    FOLD3(__builtin_amdgcn_fmed3f, 3.0f, -1.0f, 2.0f);
    FOLD3(__builtin_amdgcn_cubeid, 3.0f, -4.0f, 2.0f);
    FOLD3(__builtin_amdgcn_cubesc, -5.0f, -4.0f, 2.0f);
    FOLD3(__builtin_amdgcn_cubetc, 3.0f, -4.0f, 2.0f);
    FOLD3(__builtin_amdgcn_cubema, 3.0f, -4.0f, -7.0f);
    FOLD2(__builtin_amdgcn_cvt_pkrtz, 1.0009f, -1e9f);
    FOLD2(__builtin_amdgcn_ldexpf, 1.5f, -149);
    FOLD1(__builtin_amdgcn_fractf, -1e-20f);
    FOLD1(__builtin_amdgcn_frexp_mantf, -1e-40f);
    FOLD1(__builtin_amdgcn_frexp_expf, -1e-40f);
    FOLD1(__builtin_amdgcn_sinf, 0.75f);
    FOLD1(__builtin_amdgcn_cosf, 0.25f);
}

KERNEL(cross_lane) {
    V(L ^ 1, "v_mov_b32_dpp %0, %1 quad_perm:[1,0,3,2]", L, 0, 0);
    V(L % 16 < 2 ? OLD : L - 2, "v_mov_b32_dpp %0, %1 row_shr:2", L, 0, 0);
    V(L % 16 > 13 ? 0 : L + 2, "v_mov_b32_dpp %0, %1 row_shl:2 bound_ctrl:1", L, 0, 0);
    V(L & 48 | (L - 3) & 15, "v_mov_b32_dpp %0, %1 row_ror:3", L, 0, 0);
    V(L ? L - 1 : OLD, "v_mov_b32_dpp %0, %1 wave_shr:1", L, 0, 0);
    V(L & 16 ? L + (L & 48) - 1 : OLD, "v_add_u32_dpp %0, %1, %1 row_bcast:15 row_mask:0xa", L, 0, 0);
    V(L >= 32 && L % 16 < 4 ? 31 : OLD, "v_mov_b32_dpp %0, %1 row_bcast:31 row_mask:0xc bank_mask:0x1", L, 0, 0);
    V(L & 48 | 5, "v_mov_b32_dpp %0, %1 row_newbcast:5", L, 0, 0);
    V(L == 2 ? 1 : OLD, "s_mov_b64 exec, 6\n v_mov_b32_dpp %0, %1 row_shr:1\n s_mov_b64 exec, -1", L, 0, 0);
    V(L ^ 16, "ds_swizzle_b32 %0, %1 offset:swizzle(SWAP,16)", L, 0, 0);
    V(L & 56 | 3, "ds_swizzle_b32 %0, %1 offset:swizzle(BROADCAST,8,3)", L, 0, 0);
    V((L + 2) % 64, "ds_bpermute_b32 %0, %1, %2 offset:4", 4 * L + 4, L, 0);
    V((L + 63) % 64, "ds_permute_b32 %0, %1, %2", 4 * L + 4, L, 0);
    V(L == 9 ? 7 : OLD, "v_writelane_b32 %0, 7, 9", 0, 0, 0);
    CHECK(__builtin_amdgcn_readlane(3 * L, 41), 123);
}

KERNEL(memory) {
    __local ulong cells[128];
    __local ulong *cell = &cells[2 * L];
    __global ulong *own = out + 30000 + L;
#define SET "ds_write_b32 %1, %2\n"
#define GET "\n ds_read_b32 %0, %1"
    V(0xFF800000, SET "ds_read_i8_d16_hi %0, %1", cell, 0x80, 0);
    V(0x12340012, SET "ds_write_b8_d16_hi %1, %3" GET, cell, 0x12340000, 0x120000);
    V(9, SET "ds_cmpst_b32 %1, %2, %3" GET, cell, 5, 9);
    V(0, SET "ds_inc_u32 %1, %3" GET, cell, 5, 5);
    V(7, SET "ds_dec_u32 %1, %3" GET, cell, 0, 7);
    V(F(3), SET "ds_add_f32 %1, %3" GET, cell, F(1), F(2));
    V(-4, SET "ds_min_i32 %1, %3" GET, cell, 1, -4);
    W(5ul << 32 | 6, "ds_write2_b32 %1, %2, %3 offset0:3 offset1:1\n ds_read2_b32 %0, %1 offset0:1 offset1:3", cell, 5, 6);
#undef SET
#undef GET
#define SET "global_store_dword %1, %2, off\n"
#define GET "\n global_load_dword %0, %1, off"
    V(-2, SET "global_load_sshort %0, %1, off offset:2", own, 0xFFFE0000, 0);
    V(9, SET "global_atomic_cmpswap %1, %3, off" GET, own, 5, 5ul << 32 | 9);
    V(HH(4, 6), SET "global_atomic_pk_add_f16 %1, %3, off" GET, own, HH(1, 2), HH(3, 4));
    W(D(-3), "global_store_dwordx2 %1, %2, off\n global_atomic_min_f64 %1, %3, off\n global_load_dwordx2 %0, %1, off", own, D(1), D(-3));

    // Odd lanes point into LDS, and even ones into global memory.
    ulong *mixed = L & 1 ? (ulong *)cell : (ulong *)own;
    V(L, "flat_store_dword %1, %2\n s_waitcnt vmcnt(0) lgkmcnt(0)\n flat_load_dword %0, %1", mixed, L, 0);
    CHECK(L & 1 ? (uint)*cell : (uint)*own, L);

    *own = (ulong)(L + 100) << 32 | 0xFF7F0001;
    ulong base = (ulong)(out + 30000);
    uint4 raw = (uint4)(base, base >> 32, 8 * 10 + 4, 0x20000);
    uint4 strided = (uint4)(base, base >> 32 | 8 << 16, 10, 0x20000);
#define B(T, want, text, descriptor, a) CHECK(RUN(T, "v", text, "s"(descriptor), "v"(a)), want)
    B(ulong, L < 10 ? *own : L == 10 ? 0xFF7F0001 : 0, "buffer_load_dwordx2 %0, %2, %1, 0 offen", raw, 8 * L);
    B(uint, L < 10 ? L + 100 : 0, "buffer_load_dword %0, %2, %1, 0 idxen offset:4", strided, L);
    B(ulong, FF(1.0f / 255, 0), "tbuffer_load_format_xy %0, off, %1, 0 format:[BUF_DATA_FORMAT_8_8_8_8,BUF_NUM_FORMAT_UNORM]", raw, 0);
    B(uint, L <= 10 ? OLD : 0, "buffer_store_dword %0, %2, %1, 0 offen\n buffer_load_dword %0, %2, %1, 0 offen", raw, 8 * L);
    CHECK((uint)*own, L <= 10 ? OLD : 0xFF7F0001);
    S(101, "s_buffer_load_dword %0, %1, 12", raw, 0);
    S(108, "s_mov_b32 %0, %2\n s_atomic_add %0, %1, 12\n s_load_dword %0, %1, 12", base, 7);
}

// What the chips' features promise, beyond what compilers make use of.
#ifdef __gfx90a__
#define FLUSHED_ON_GFX90A(x) 0
#else
#define FLUSHED_ON_GFX90A(x) (x)
#endif

KERNEL(subtarget_features) {
    __local ulong cells[128];
    __local ulong *cell = &cells[2 * L];
    __global ulong *own = out + 30000 + 2 * L;
    ulong base = (ulong)(out + 30000);
    uint4 raw = (uint4)(base, base >> 32, 16 * 64, 0x20000);
#define WAIT "\n s_waitcnt vmcnt(0) lgkmcnt(0)\n"

    // Atomic adds of denormals. LDS follows the mode, and double precision never flushes.
    V(FLUSHED_ON_GFX90A(3), SET "global_atomic_add_f32 %1, %3, off" GET, own, 1, 2);
    V(3, "ds_write_b32 %1, %2\n ds_add_f32 %1, %3\n ds_read_b32 %0, %1", cell, 1, 2);
    V(0, MODE(0x3C0, "ds_write_b32 %1, %2\n ds_add_f32 %1, %3\n ds_read_b32 %0, %1"), cell, 1, 2);
    W(3, MODE(0x300, "ds_write_b64 %1, %2\n ds_add_f64 %1, %3\n ds_read_b64 %0, %1"), cell, 1ul, 2ul);
    V(0x30003, SET "global_atomic_pk_add_f16 %1, %3, off" GET, own, 0x10001, 0x20002);

    // Products of denormals.
    V(FLUSHED_ON_GFX90A(F(0x1p-23)), "v_dot2_f32_f16 %0, %1, %2, 0", 0x10001, HH(1, 1), 0);
    float4 halves = __builtin_amdgcn_mfma_f32_4x4x4f16((half4)0x1p-24f, (half4)1, (float4)0, 0, 0, 0);
    CHECK(F(halves.x), FLUSHED_ON_GFX90A(F(0x1p-22)));
    float4 brains = __builtin_amdgcn_mfma_f32_4x4x4bf16_1k((short4)1, (short4)0x4B80, (float4)0, 0, 0, 0);
    CHECK(F(brains.x), FLUSHED_ON_GFX90A(F(0x1p-107)));
    float4 singles = __builtin_amdgcn_mfma_f32_4x4x1f32(as_float(1), 2, (float4)0, 0, 0, 0);
    CHECK(F(singles.x), 2);

    // Unaligned accesses.
    W(0x0100000000080706, "ds_write_b64 %1, %3 offset:8\n ds_write_b64 %1, %2\n ds_read_b64 %0, %1 offset:5", cell, 0x0807060504030201, 1ul << 32);
    own[0] = 0x0807060504030201;
    V(0x05040302, "global_load_dword %0, %1, off offset:1", own, 0, 0);
    B(uint, 0x07060504, "buffer_load_dword %0, %2, %1, 0 offen offset:3", raw, 16 * L);

    // A formatted store fills the components that it lacks with zeros.
    B(ulong, 16 * L, "tbuffer_store_format_x %2, %2, %1, 0 format:[BUF_DATA_FORMAT_32_32,BUF_NUM_FORMAT_UINT] offen\n"
      "buffer_load_dwordx2 %0, %2, %1, 0 offen", raw, 16 * L);

    // A buffer load into LDS writes zeros for the lanes that are out of range.
    own[0] = 7;
    raw.z = 16 * 10;
    __local uint *words = (__local uint *)cells;
    words[L] = 9;
    CHECK(RUN(uint, "v", "v_readfirstlane_b32 m0, %3\n s_nop 0\n buffer_load_dword %2, %1, 0 offen lds" WAIT "ds_read_b32 %0, %3",
              "s"(raw), "v"(16 * L), "v"(words + L)), L < 10 ? 7 : 0);

    // `v_cmpx` also writes its scalar destination.
    MASK(7, "v_cmpx_lt_u32 %0, %1, %2\n s_mov_b64 exec, -1", L, 3);
    // DPP works on pairs of registers.
    W(D(L & 48 | 2), "v_floor_f64_dpp %0, %1 row_newbcast:2", D(L + 0.5), 0, 0);
    // SDWA takes scalar sources and `omod`.
    CHECK(RUN(uint, "v", MODE(0x100, "v_cvt_f32_u32_sdwa %0, %1 mul:2 src0_sel:BYTE_1"), "s"(0x300)), F(6));
    V(0x3E22F983, "v_mov_b32 %0, 0.15915494", 0, 0, 0);
    V(HH(7, 9), "v_mov_b32 %0, %3\n v_pk_fmac_f16 %0, %1, %2", HH(2, 2), HH(3, 4), HH(1, 1));
    // Loads and stores reach accumulator registers.
    V(L, "v_accvgpr_write_b32 a0, %2\n global_store_dword %1, a0, off\n global_load_dword a1, %1, off" WAIT "v_accvgpr_read_b32 %0, a1", own, L, 0);
}

KERNEL(matrix) {
    uint x = L % 16, y = L / 16, u = L % 32, v = L / 32;
    float4 a = __builtin_amdgcn_mfma_f32_16x16x4f32(A(x, y), B_(x, y), (float4)1, 0, 0, 0);
    CHECK(F(a.z), F(1 + product(4 * y + 2, x, 0, 4)));
    float16 b = __builtin_amdgcn_mfma_f32_32x32x8f16(FOUR(half4, A, u, 4 * v), FOUR(half4, B_, u, 4 * v), (float16)L, 0, 0, 0);
    CHECK(F(b.s9), F((int)L + product(16 + 4 * v + 1, u, 0, 8)));
    // Four blocks, which all take A from the third.
    float16 c = __builtin_amdgcn_mfma_f32_16x16x1f32(A(x, y), B_(x, y), (float16)0, 2, 2, 0);
    CHECK(F(c.s5), F(A(4 * y + 1, 2) * B_(x, 1)));
    int4 d = __builtin_amdgcn_mfma_i32_4x4x4i8(as_int(FOUR(char4, A, L, 0)), as_int(FOUR(char4, B_, L, 0)), (int4)0, 0, 0, 0);
    CHECK(d.w, product(L | 3, L, 0, 4));
    double4 e = __builtin_amdgcn_mfma_f64_16x16x4f64(A(x, y), B_(x, y), (double4)0, 0, 0, 0);
    CHECK(D(e.y), D(product(4 + y, x, 0, 4)));
#ifdef __gfx942__
    // Of each four along the depth, A holds the third and the fourth.
    half4 kept = (half4)(A(x, 8 * y + 2), A(x, 8 * y + 3), A(x, 8 * y + 6), A(x, 8 * y + 7));
    half8 dense = (half8)(FOUR(half4, B_, x, 8 * y), FOUR(half4, B_, x, 8 * y + 4));
    float4 f = __builtin_amdgcn_smfmac_f32_16x16x32_f16(kept, dense, (float4)0, 0xEE00, 0, 1);
    int sum = 0;
    for (uint k = 0; k < 32; k += 4)
        sum += product(4 * y, x, k + 2, k + 4);
    CHECK(F(f.x), F(sum));
#endif
}
