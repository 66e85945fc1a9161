// What RDNA adds or does differently, with known answers. Each kernel runs as one wave.
#include "cases.h"

#if LANES == 32
#define LANE_MASK uint
#define EXEC "exec_lo"
#define MOVE_MASK "s_mov_b32 "
#else
#define LANE_MASK ulong
#define EXEC "exec"
#define MOVE_MASK "s_mov_b64 "
#endif
// Runs `text` with only the even lanes active.
#define EVEN(text) "s_mov_b32 exec_lo, 0x55555555\n s_mov_b32 exec_hi, exec_lo\n" text "\n" MOVE_MASK EXEC ", -1"
// Runs `text` with the inputs in v40 to v42, which lie in different banks, and gives v44 and v45.
#define FIXED(want, text, a, b, c) CHECK(({ uint low, high; __asm__ volatile( \
    "v_mov_b32 v40, %2\n v_mov_b32 v41, %3\n v_mov_b32 v42, %4\n v_mov_b32 v44, 0xAABBCCDD\n v_mov_b32 v45, 0\n" \
    text "\n v_mov_b32 %0, v44\n v_mov_b32 %1, v45" : "=v"(low), "=v"(high) : "v"(a), "v"(b), "v"(c) \
    : "v40", "v41", "v42", "v44", "v45", "vcc"); low | (ulong)high << 32; }), want)

KERNEL(lanes) {
    V(L, "v_mbcnt_lo_u32_b32 %0, -1, 0\n v_mbcnt_hi_u32_b32 %0, -1, %0", 0, 0, 0);
    CHECK(RUN(LANE_MASK, "s", "v_cmp_gt_u32 %0, %1, %2", "v"(L), "v"(2)), (LANE_MASK)~7ul);
    // `v_cmpx` leaves VCC alone.
    S(9, "s_mov_b32 vcc_lo, 9\n v_cmpx_eq_u32 %1, v0\n" MOVE_MASK EXEC ", -1\n s_mov_b32 %0, vcc_lo", 1, 0);
    CHECK(RUN(uint, "s", "v_readlane_b32 %0, %1, %2", "v"(L), "s"(35)), 35 % LANES);
    V(L & ~15 | 5, "v_mov_b32 %0, %1 row_share:5", L, 0, 0);
    V(L ^ 9, "v_mov_b32 %0, %1 row_xmask:9", L, 0, 0);
    V((L ^ 7) + 100, "v_add_nc_u32 %0, %1, %2 dpp8:[7,6,5,4,3,2,1,0]", L, 100, 0);
    V(L % 2 ? OLD : 0, EVEN("v_mov_b32 %0, %1 dpp8:[1,0,3,2,5,4,7,6]"), L, 0, 0);
    V(L % 2 ? OLD : L + 1, EVEN("v_mov_b32 %0, %1 dpp8:[1,0,3,2,5,4,7,6] fi:1"), L, 0, 0);
    V(L % 2 ? OLD : L + 1, EVEN("v_mov_b32 %0, %1 row_xmask:1 fi:1"), L, 0, 0);
    CHECK(__builtin_amdgcn_permlane16(OLD, L, 0x89ABCDEF, 0x01234567, 0, 0), L ^ 15);
    CHECK(__builtin_amdgcn_permlanex16(OLD, L, 0x76543210, 0xFEDCBA98, 0, 0), L ^ 16);
#ifdef __GFX12__
    CHECK(__builtin_amdgcn_ds_bpermute(4 * (L + 17), L), (L + 17) % LANES);
    CHECK(__builtin_amdgcn_permlanex16_var(OLD, L, L + 1, 0, 0), (L & ~15 ^ 16) | (L + 1) % 16);
#else
    // A wave of 64 is two halves that do not reach each other.
    CHECK(__builtin_amdgcn_ds_bpermute(4 * (L + 17), L), L & 32 | (L + 17) % 32);
#endif
#ifndef __GFX10__
    V(LANES == 64 ? L ^ 32 : OLD, "v_permlane64_b32 %0, %1", L, 0, 0);
    V(2 * (L ^ 1) + 3, "v_mad_u32_u24_e64_dpp %0, %1, %2, %3 quad_perm:[1,0,3,2]", L, 2, 3);
#endif
}

KERNEL(arithmetic) {
    V(1002 + L, "v_add3_u32 %0, %1, 1000, %2", L, 2, 0);
    V(6, "v_xor3_b32 %0, %1, %2, %3", 1, 3, 4);
    V(5, "v_add_co_u32 %0, null, %1, %2", ~0u, 6, 0);
    S(7, "s_add_u32 %0, null, %1", 7, 0);
    S(F(2), "s_mov_b32 m0, %1\n s_mov_b32 null, 0\n s_mov_b32 %0, m0", F(2), 0);
    V(F(7), "v_fmaak_f32 %0, %1, %2, 0x3F800000", F(2), F(3), 0);
    V(F(11), "v_fmamk_f32 %0, %1, 0x40800000, %2", F(2), F(3), 0);
    V(0, "s_denorm_mode 12\n v_add_f32 %0, %1, %2\n s_denorm_mode 15", 1, 2, 0);
    V(F(1) + 1, "s_round_mode 1\n v_add_f32 %0, %1, %2\n s_round_mode 0", F(1), F(0x1p-30), 0);
    FIXED(3, "s_mov_b32 m0, 2\n v_movrels_b32 v44, v40", 1, 2, 3);
    FIXED(2ul << 32 | OLD, "s_mov_b32 m0, 1\n v_movreld_b32 v44, v41", 1, 2, 3);
#ifdef __GFX10__
    // Unlike gfx9, a 16-bit result leaves the other half alone.
    V(0xAABB0000 | H(3), "v_add_f16 %0, %1, %2", H(1), H(2), 0);
    V(0x0003CCDD, "v_add_nc_u16 %0, %1, %2 op_sel:[1,0,1]", 0x10000, 2, 0);
#else
    V(3, "v_maxmin_i32 %0, %1, %2, %3", -1, 5, 3);
    V(F(3), "v_minmax_f32 %0, %1, %2, %3", F(1), F(5), F(3));
    CHECK(__builtin_amdgcn_sudot4(1, OPAQUE(0x01FF), 0, OPAQUE(0x02FF), 10, 0), (ulong)(10 + 2 - 255));
    V(F(12), "v_dot2_f32_bf16 %0, %1, %2, %3", 0x40003F80, 0x40804040, F(1));
    S(0x00040001, "s_pack_hl_b32_b16 %0, %1, %2", 0x00010002, 0x00030004);
#endif
#if !defined __GFX10__ && LANES == 32
    // Both halves of a dual instruction read before either writes.
    FIXED(FF(3, 6), "v_dual_add_f32 v44, v40, v41 :: v_dual_mul_f32 v45, v41, v42", F(1), F(2), F(3));
    FIXED((ulong)OLD << 32, "v_dual_mov_b32 v44, v45 :: v_dual_mov_b32 v45, v44", 0, 0, 0);
    FIXED(FF(7, 2), "v_dual_fmaak_f32 v44, v41, v42, 0x3F800000 :: v_dual_fmac_f32 v45, v40, v41", F(1), F(2), F(3));
    FIXED(L % 2 + 1 | 12ul << 32, "s_mov_b32 vcc_lo, 0xAAAAAAAA\n v_dual_cndmask_b32 v44, v40, v41 :: v_dual_lshlrev_b32 v45, v41, v42", 1, 2, 3);
#endif
#ifdef __GFX11__
    FIXED(H(5) << 16 | 0xCCDD, "v_add_f16_e32 v44.h, v40.h, v41.l", HH(1, 2), HH(3, 4), 0);
    FIXED(0xAABB0000 | H(-9), "v_fma_f16 v44.l, -v40.h, v41.h, -v42.l", HH(1, 2), HH(3, 4), HH(1, 0));
    FIXED((ulong)H(8) << 48 | OLD, "v_fmac_f16_e32 v45.h, v40.h, v41.h", HH(1, 2), HH(3, 4), 0);
    FIXED(F(2), "v_cvt_f32_f16_e32 v44, v40.h", HH(1, 2), 0, 0);
    FIXED(0xCCDDAABB, "v_swap_b16 v44.h, v44.l", 0, 0, 0);
    FIXED(0x10000000, "v_alignbit_b32 v44, v40, v41, v42.h", 1, 0, 4 << 16);
#endif
#if defined __gfx1151__ || defined __GFX12__
    S(F(5), "s_add_f32 %0, %1, %2", F(2), F(3));
    S(F(7), "s_mov_b32 %0, 1.0\n s_fmac_f32 %0, %1, %2", F(2), F(3));
    S(F(2), "s_cvt_hi_f32_f16 %0, %1", HH(1, 2), 0);
    S(H(6), "s_mul_f16 %0, %1, %2", HH(2, 9), HH(3, 9));
    S(1, "s_cmp_nlt_f32 %1, %2\n s_cselect_b32 %0, 1, 0", 0x7FC00000, F(1));
    // They run whatever EXEC holds.
    S(F(-3), MOVE_MASK EXEC ", 0\n s_cvt_f32_i32 %0, %1\n" MOVE_MASK EXEC ", -1", -3, 0);
#endif
#ifdef __GFX12__
    V(0x7FC00000, "v_maximum_f32 %0, %1, %2", 0x7FC00000, F(1), 0);
    V(F(1), "v_max_num_f32 %0, %1, %2", 0x7F800001, F(1), 0);
    T(3ul << 32, "s_mul_u64 %0, %1, %2", 3ul << 16, 1ul << 16);
    S(F(0.25), "v_s_rcp_f32 %0, %1", F(4), 0);
    CHECK(F(__builtin_amdgcn_cvt_f32_fp8(OPAQUE(0x7E00), 1)), F(448));
    CHECK(F(__builtin_amdgcn_cvt_f32_bf8(OPAQUE(0x3C0000), 2)), F(1));
    CHECK((uint)__builtin_amdgcn_cvt_pk_fp8_f32(OPAQUE(1.f), OPAQUE(-2.f), OLD, 1), 0xC038CCDD);
    CHECK(F(__builtin_amdgcn_dot4_f32_fp8_bf8(OPAQUE(0x4038), OPAQUE(0x403C), 1)), F(6));
#endif
}

KERNEL(memory) {
    __local uint cells[64];
    __local uint *cell = &cells[L];
    __global uint *words = (__global uint *)(out + 30000), *own = words + L;
    ulong base = (ulong)words;
#define BUFFER(want, text, stride, records, flags, address) CHECK(RUN(uint, "v", text, \
    "s"((uint4)(base, base >> 32 | stride << 16, records, flags)), "v"(address)), want)
    *own = L + 1;
    // The descriptor chooses how its range is checked: by byte, by index, or only for emptiness.
    BUFFER(L < 3 ? L + 1 : 0, "buffer_load_dword %0, %2, %1, " NO_OFFSET " offen", 0, 12, 0x31016000, 4 * L);
    BUFFER(L < 12 ? L + 1 : 0, "buffer_load_dword %0, %2, %1, " NO_OFFSET " idxen", 4, 12, 0x11016000, L);
    BUFFER(L + 1, "buffer_load_dword %0, %2, %1, " NO_OFFSET " offen", 0, 1, 0x21016000, 4 * L);
    BUFFER(F(L + 1), "tbuffer_load_format_x %0, %2, %1, " NO_OFFSET " format:[BUF_FMT_16_USCALED] offen", 0, 256, 0x31016000, 4 * L);
    CHECK(RUN(uint, "v", "global_load_dword_addtid %0, %1", "s"(base)), L + 1);
    V(L + 1, "global_load_dword %0, %1, off offset:-2048", own + 512, 0, 0);
    // gfx11 turned the operands of a compare-and-swap on LDS round.
    uint expected = *cell = 5;
    __scoped_atomic_compare_exchange_n(cell, &expected, 9, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED, WORKGROUP);
    CHECK(*(volatile __local uint *)cell, 9);
#ifdef __GFX12__
    S(-2, "s_load_i8 %0, %1, 1001", ({ ((volatile __global char *)words)[1001] = -2; base; }), 0);
    // Each eight lanes transpose a tile, and a wave of 64 shares out what the first 32 load.
    __global ushort *shorts = (__global ushort *)(words + 256);
    __global uchar *bytes = (__global uchar *)(words + 512);
    for (uint i = L; i < 256; i += LANES)
        shorts[i] = bytes[i] = i;
    uint column = L % 32 / 8 * 64 + L % 8 + L / 32 * 32;
#if LANES == 32
    CHECK(__builtin_amdgcn_global_load_tr_b128_v8i16((__global short8 *)shorts + L)[7], column + 56);
    CHECK(as_uchar8(__builtin_amdgcn_global_load_tr_b64_v2i32((__global int2 *)bytes + L)).s5, column + 40);
#else
    CHECK(__builtin_amdgcn_global_load_tr_b128_v4i16((__global short4 *)((__global short8 *)shorts + L))[3], column + 24);
    CHECK(as_uchar4(__builtin_amdgcn_global_load_tr_b64_i32((__global int *)((__global int2 *)bytes + L))).s1, column + 8);
#endif
#endif
}

#ifndef __GFX10__
#define BRAIN(x) (short)(F(x) >> 16)
#define RESULTS (256 / LANES)
#define ALL(T, value) (VECTOR(T, RESULTS))value
#if LANES == 32
#define WAVE(name, suffix) __builtin_amdgcn_##name##_w32##suffix
#else
#define WAVE(name, suffix) __builtin_amdgcn_##name##_w64##suffix
#endif

// The layouts are those that AMD's matrix instruction calculator prints.
KERNEL(matrix) {
    uint x = L % 16, group = L / 16;
#ifdef __GFX11__
    // Every group of 16 lanes holds all of A and B, and the groups take the rows in turn.
    uint row = 3 * (LANES / 16) + group;
    int want = product(row, x, 0, 16);
    CHECK(F(WAVE(wmma_f32_16x16x16_f16, )(MAKE(half, 16, A(x, i)), MAKE(half, 16, B_(x, i)), MAKE(float, RESULTS, i))[3]), F(want + 3));
    CHECK(F(WAVE(wmma_f32_16x16x16_bf16, )(MAKE(short, 16, BRAIN(A(x, i))), MAKE(short, 16, BRAIN(B_(x, i))), ALL(float, 1))[3]), F(want + 1));
    CHECK(H(WAVE(wmma_f16_16x16x16_f16, )(MAKE(half, 16, A(x, i)), MAKE(half, 16, B_(x, i)), MAKE(half, 2 * RESULTS, i), 0)[6]), H(want + 6));
    CHECK(H(WAVE(wmma_f16_16x16x16_f16, )(MAKE(half, 16, A(x, i)), MAKE(half, 16, B_(x, i)), MAKE(half, 2 * RESULTS, i), 1)[7]), H(want + 7));
    CHECK(WAVE(wmma_i32_16x16x16_iu8, )(1, AS(int, 4, MAKE(char, 16, A(x, i))), 1, AS(int, 4, MAKE(char, 16, B_(x, i))), ALL(int, 0), 0)[3], want);
    CHECK(WAVE(wmma_i32_16x16x16_iu4, )(0, (int2)OPAQUE(-1), 1, (int2)OPAQUE(-1), ALL(int, 0), 0)[3], -15 * 16);
#else
    // The groups share the depth, and each has consecutive rows.
    uint row = group % 2 * 8 + group / 2 * 4 + 3;
    int want = product(row, x, 0, 16);
    VECTOR(half, RESULTS) a = MAKE(half, RESULTS, A(x, i / 4 * 8 + 4 * group + i % 4));
    VECTOR(half, RESULTS) b = MAKE(half, RESULTS, B_(x, i / 4 * 8 + 4 * group + i % 4));
    CHECK(F(WAVE(wmma_f32_16x16x16_f16, _gfx12)(a, b, MAKE(float, RESULTS, i))[3]), F(want + 3));
    CHECK(H(WAVE(wmma_f16_16x16x16_f16, _gfx12)(a, b, MAKE(half, RESULTS, i))[3]), H(want + 3));
#if LANES == 32
#define BYTES(value) as_int2(MAKE(char, 8, value))
#else
#define BYTES(value) as_int(MAKE(char, 4, value))
#endif
    CHECK(WAVE(wmma_i32_16x16x16_iu8, _gfx12)(1, BYTES(A(x, row - 3 + i)), 1, BYTES(B_(x, row - 3 + i)), ALL(int, 0), 0)[3], want);
    // 2 in E4M3 times 2 in E5M2.
    CHECK(F(WAVE(wmma_f32_16x16x16_fp8_bf8, _gfx12)(BYTES(0x40), BYTES(0x40), ALL(float, 1))[3]), F(65));
    // Of each four along the depth, A holds the second and the fourth.
    VECTOR(half, RESULTS) kept = MAKE(half, RESULTS, A(x, i / 4 * 16 + 8 * group + i % 4 * 2 + 1));
    VECTOR(half, 2 * RESULTS) dense = MAKE(half, 2 * RESULTS, B_(x, i / 8 * 16 + 8 * group + i % 8));
    int sum = 0;
    for (uint k = 1; k < 32; k += 2)
        sum += product(row, x, k, k + 1);
    CHECK(F(WAVE(swmmac_f32_16x16x32_f16, )(kept, dense, ALL(float, 1), 0xDDDD)[3]), F(sum + 1));
#endif
}
#endif
