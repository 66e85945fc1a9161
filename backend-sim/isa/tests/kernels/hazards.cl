// Mistakes that the checks must name, each with legal twins that they must leave alone.
// Every kernel runs as four groups of 128. `out` is zeroed and `fresh` has never been written.
#include "common.h"
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define KERNEL(name) __kernel void name(__global uint *out, __global uint *fresh)
#define ID (GROUP * 128 + ITEM)
#define FLAG (out + 1000)

// LDS races

KERNEL(lds_no_barrier) {
    __local uint tile[128];
    tile[ITEM] = 0;
    BARRIER();
    tile[ITEM] = ID;
    out[ID] = tile[127 - ITEM];
}

KERNEL(lds_refill_early) {
    __local uint tile[128];
    for (uint round = 0; round < OPAQUE(2); round++) {
        tile[ITEM] = round;
        BARRIER();
        out[ID] += tile[127 - ITEM];
    }
}

KERNEL(lds_barrier_overtakes_write) {
    __local uint tile[128];
    __asm__ volatile("ds_write_b32 %0, %1\n" S_BARRIER ::"v"(&tile[ITEM]), "v"(ID) : "memory");
    out[ID] = tile[127 - ITEM];
}

KERNEL(lds_read_meets_atomic) {
    __local uint total;
    if (ITEM == 0)
        total = 0;
    BARRIER();
    ADD(&total, ITEM, RELAXED, WORKGROUP);
    out[ID] = total;
}

KERNEL(lds_with_barriers) {
    __local uint tile[128];
    for (uint round = 0; round < OPAQUE(2); round++) {
        tile[ITEM] = round;
        BARRIER();
        out[ID] += tile[127 - ITEM];
        BARRIER();
    }
}

KERNEL(lds_within_a_wave) {
    __local volatile uchar bytes[128];
    // The waves share every word, but no byte.
    bytes[ITEM % LANES * (128 / LANES) + ITEM / LANES] = ITEM;
    out[ID] = bytes[(LANES - 1 - ITEM % LANES) * (128 / LANES) + ITEM / LANES];
}

// Needs no barrier only if a wave has 64 lanes.
KERNEL(lds_within_64_lanes) {
    __local volatile uint tile[128];
    tile[ITEM] = 0;
    BARRIER();
    tile[ITEM] = ID;
    out[ID] = tile[ITEM ^ 32];
}

#ifdef __GFX12__
#define SPLIT(name, before, between, after)                                                    \
    KERNEL(name) {                                                                             \
        __local volatile uint tile[128], own[128];                                             \
        tile[ITEM] = 0;                                                                        \
        BARRIER();                                                                             \
        before;                                                                                \
        __asm__ volatile(WAIT_LDS "s_barrier_signal -1" ::: "memory");                         \
        between;                                                                               \
        __asm__ volatile(WAIT_LDS "s_barrier_wait -1" ::: "memory");                           \
        after;                                                                                 \
    }

SPLIT(lds_read_before_the_wait, tile[ITEM] = ID, out[ID] = tile[127 - ITEM], )
SPLIT(lds_write_after_the_signal, , tile[ITEM] = ID, out[ID] = tile[127 - ITEM])
SPLIT(lds_work_between_signal_and_wait, tile[ITEM] = ID, own[ITEM] = 1, out[ID] = tile[127 - ITEM] + own[ITEM])
#endif

KERNEL(lds_same_value) {
    __local volatile uint shared;
    shared = GROUP + 7;
    out[ID] = shared;
}

KERNEL(lds_last_one_sums) {
    __local uint tile[128], arrived;
    if (ITEM == 0)
        arrived = 0;
    BARRIER();
    tile[ITEM] = ID;
    if (ADD(&arrived, 1, ACQ_REL, WORKGROUP) == 127)
        out[GROUP] = tile[0] + tile[127];
}

KERNEL(lds_flag) {
    __local uint data, ready;
    if (ITEM == 0)
        ready = 0;
    BARRIER();
    if (ITEM == 64) {
        data = ID;
        STORE(&ready, 1, RELEASE, WORKGROUP);
    }
    if (ITEM == 0) {
        while (!LOAD(&ready, ACQUIRE, WORKGROUP))
            __builtin_amdgcn_s_sleep(1);
        out[GROUP] = data;
    }
}

// Global races

KERNEL(global_plain_sum) {
    if (ITEM == 0)
        out[0] += GROUP + 1;
}

KERNEL(global_neighbour_wave) {
    out[ID] = ID + 1;
    out[512 + ID] = out[OPAQUE(ID ^ 64)];
}

KERNEL(global_flag_without_release) {
    if (ITEM == 0 && GROUP == 3) {
        out[0] = 5;
        STORE(FLAG, 1, RELAXED, AGENT);
    }
    if (ITEM == 0 && GROUP == 0) {
        while (!LOAD(FLAG, ACQUIRE, AGENT)) {}
        out[100] = out[0];
    }
}

KERNEL(global_flag_without_acquire) {
    if (ITEM == 0 && GROUP == 3) {
        out[0] = 5;
        STORE(FLAG, 1, RELEASE, AGENT);
    }
    if (ITEM == 0 && GROUP == 0) {
        while (!LOAD(FLAG, RELAXED, AGENT)) {}
        out[100] = out[OPAQUE(0)];
    }
}

KERNEL(global_atomic_sum) { ADD(out, ID, RELAXED, AGENT); }

KERNEL(global_same_value) { out[0] = 1; }

KERNEL(global_with_barrier) {
    out[ID] = ID + 1;
    BARRIER();
    out[512 + ID] = out[ID ^ 64];
}

// Each group waits for the one after it, so none can finish until all have started.
KERNEL(global_chain) {
    if (ITEM == 0 && GROUP < 3)
        while (!LOAD(FLAG + GROUP + 1, ACQUIRE, AGENT)) {}
    BARRIER();
    out[ID] = out[ID + 128] + 1;
    BARRIER();
    if (ITEM == 0)
        STORE(FLAG + GROUP, 1, RELEASE, AGENT);
}

KERNEL(global_lock) {
    if (ITEM % 64 == 0) {
        while (SWAP(FLAG, 1, ACQUIRE, AGENT)) {}
        __builtin_amdgcn_s_sleep(1);
        out[0] += 1;
        STORE(FLAG, 0, RELEASE, AGENT);
    }
}

#ifndef __GFX12__
KERNEL(global_grid_sync) {
    out[ID] = ID;
    RELEASE("agent");
    BARRIER();
    if (ITEM == 0)
        __builtin_amdgcn_ds_gws_barrier(3, 0);
    BARRIER();
    ACQUIRE("agent");
    out[512 + ID] = out[511 - ID];
}
#endif

// A search for the first value that is larger than a word which other groups raise.
KERNEL(global_search_during_atomics) {
    if (ITEM != 0)
        return;
    for (uint round = 0; round < OPAQUE(4); round++) {
        uint candidate = out[512 + round] + round + GROUP + 1;
        if (candidate > out[OPAQUE(0)])
            __scoped_atomic_fetch_max(out, candidate, __ATOMIC_RELAXED, AGENT);
    }
}

KERNEL(global_guess_then_swap) {
    uint seen = out[OPAQUE(0)];
    while (!__scoped_atomic_compare_exchange_n(out, &seen, seen * 3 + 1, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED, AGENT)) {}
}

// Volatile accesses are waited for and miss the cache, but the lock has no fence.
KERNEL(global_lock_without_fences) {
    if (ITEM == 0) {
        while (SWAP(FLAG, 1, RELAXED, AGENT)) {}
        *(volatile __global uint *)out += 1;
        STORE(FLAG, 0, RELAXED, AGENT);
    }
}

// Races between lanes

#define ONE_WAVE(name, statement)                                                              \
    KERNEL(name) {                                                                             \
        __local uint tile[32];                                                                 \
        if (ID >= 32)                                                                          \
            return;                                                                            \
        uint zero = OPAQUE(0), bin = ITEM * 7 % 9 * 3;                                         \
        tile[ITEM] = 0;                                                                        \
        __asm__ volatile("" ::: "memory");                                                     \
        statement;                                                                             \
        __asm__ volatile("" ::: "memory");                                                     \
        out[512 + ITEM] = tile[ITEM];                                                          \
    }

ONE_WAVE(lanes_store_different_values, out[zero] = ITEM)
ONE_WAVE(lanes_store_far_apart, out[ITEM % 31 * 16] = ITEM)
ONE_WAVE(lanes_count, out[zero] += 1)
ONE_WAVE(lanes_share_bins, tile[bin] += 5)
ONE_WAVE(lanes_repeat_an_update, out[zero] = out[zero] * 2 + 9)
ONE_WAVE(lanes_store_equal_values, tile[bin] = bin)
ONE_WAVE(lanes_set_a_bit, out[zero] |= 8)
ONE_WAVE(lanes_transpose, tile[ITEM % 4 * 8 + ITEM / 4] += ITEM)

// Wait counts

#define LOADS(name, text)                                                                      \
    KERNEL(name) {                                                                             \
        uint a, b;                                                                             \
        __asm__ volatile(text WAIT_ALL                                                         \
                         : "=&v"(a), "=&v"(b) : "v"(out + ID) : "s20", "s21", "s22", "s23", "memory"); \
        out[ID] = a;                                                                           \
    }
#define ONE_LOAD "global_load_dword %0, %2, off\n"
#define TWO_LOADS ONE_LOAD "global_load_dword %1, %2, off\n"
#define SWIZZLE "v_mov_b32 %1, 0\n ds_swizzle_b32 %0, %1\n"
#define USE "v_xor_b32 %0, 1, %0"

LOADS(wait_none, ONE_LOAD USE)
LOADS(wait_too_few, TWO_LOADS WAIT_LOADS(1) "v_xor_b32 %0, %1, %0")
LOADS(wait_overwrite, ONE_LOAD "v_mov_b32 %0, 1")
LOADS(wait_scalar_out_of_order, "s_getpc_b64 s[22:23]\n s_load_dword s20, s[22:23], 0\n s_load_dword s21, s[22:23], 4\n"
      WAIT_SCALARS(1) "v_mov_b32 %0, s20")
LOADS(wait_on_the_wrong_counter, SWIZZLE WAIT_LOADS(0) USE)
LOADS(wait_for_lds_read, SWIZZLE WAIT_LDS USE)
LOADS(wait_for_oldest, TWO_LOADS WAIT_LOADS(1) USE)
LOADS(wait_same_register, ONE_LOAD ONE_LOAD)
// Right only where one counter has both loads and stores.
LOADS(wait_past_a_store, "v_mov_b32 %1, 0\n" ONE_LOAD "global_store_dword %2, %1, off\n" WAIT_LOADS(1) USE)

#if defined __GFX11__ || defined __GFX12__
#define HALVES(name, text)                                                                     \
    KERNEL(name) {                                                                             \
        __asm__ volatile("global_load_d16_b16 v20, %0, off\n" text WAIT_ALL                    \
                         :: "v"(out + ID) : "v20", "v21", "memory");                           \
    }
// `v_mov_b16` from the low half of v20 to v21, from its high half, and from v21 to its high half.
HALVES(wait_none_for_a_half, ".long 0x7E2A3914")
HALVES(wait_none_reading_the_other_half, ".long 0x7E2A3994")
HALVES(wait_none_writing_the_other_half, ".long 0x7F283915")
#endif

#if defined __GFX9__ || defined __GFX10__
#if defined __gfx942__ || defined __gfx950__
#define LOAD_TO_LDS "global_load_lds_dword %1, off"
#else
#define LOAD_TO_LDS "global_load_dword %1, off lds"
#endif
#define INTO_LDS(name, wait)                                                                   \
    KERNEL(name) {                                                                             \
        __local uint tile[128];                                                                \
        uint value;                                                                            \
        __asm__ volatile("s_nop 0\n v_readfirstlane_b32 s20, %2\n s_mov_b32 m0, s20\n s_nop 0\n" \
                         LOAD_TO_LDS "\n" wait "\n"                                            \
                         "ds_read_b32 %0, %2\n s_waitcnt vmcnt(0) lgkmcnt(0)"                  \
                         : "=&v"(value) : "v"(out + ID), "v"(&tile[ITEM]) : "s20", "memory");  \
        out[ID] = value;                                                                       \
    }

INTO_LDS(wait_none_for_lds, "")
INTO_LDS(wait_for_lds, "s_waitcnt vmcnt(0)")
#endif

// Wait states. Each family has a hazard of its own, and a wait that mends it. RDNA 2 has none.

#if defined(__GFX9__)
#define EARLIER "v_mov_b32 %0, 1\n"
#define LATER "v_mov_b32_dpp %0, %0 quad_perm:[1,0,3,2] row_mask:0xf bank_mask:0xf\n"
#define MEND "s_nop 1\n"
#elif defined(__GFX11__) || defined(__GFX12__)
#define EARLIER "v_cmpx_eq_u32 %0, %0\n"
#define LATER "v_permlanex16_b32 %0, %0, 0, 0\n"
#define MEND "v_mov_b32 %0, %0\n"
#else
#define EARLIER ""
#define LATER ""
#define MEND ""
#endif
#define HAND_WRITTEN(name, text)                                                     \
    KERNEL(name) {                                                                   \
        uint x = ITEM;                                                               \
        __asm__ volatile("s_nop 7\n s_cmp_eq_u32 0, 0\n" text : "+v"(x) : : "scc"); \
        out[ID] = x;                                                                 \
    }
HAND_WRITTEN(states_none, EARLIER LATER)
HAND_WRITTEN(states_enough, EARLIER MEND LATER)
HAND_WRITTEN(states_past_a_branch, EARLIER "s_cbranch_scc0 1f\n" LATER "1:")
HAND_WRITTEN(states_on_a_path_not_taken, EARLIER "s_cbranch_scc1 1f\n" LATER "1:")
HAND_WRITTEN(states_jumped_over, EARLIER "s_cbranch_scc1 1f\n" MEND "1:" LATER)
HAND_WRITTEN(states_round_a_loop, "s_branch 2f\n 1:" LATER "s_branch 3f\n 2:" EARLIER "s_cbranch_scc1 1b\n 3:")

// These hazards are long enough to span two branches.
#if defined(__GFX9__)
#define FORKED(name, second)                                                                         \
    KERNEL(name) {                                                                                   \
        uint x = ITEM, lane;                                                                         \
        __asm__ volatile("s_nop 7\n s_cmp_eq_u32 0, 0\n v_readfirstlane_b32 %1, %0\n"                \
                         "s_cbranch_scc0 1f\n" second " 1f\n v_readlane_b32 %1, %0, %1\n 1: s_nop 7" \
                         : "+v"(x), "=&s"(lane) : : "scc");                                          \
    }
FORKED(states_past_two_branches, "s_cbranch_scc0")
FORKED(states_avoided_at_the_second_branch, "s_cbranch_scc1")
#endif

// On gfx12 a scalar register needs a wait once a vector instruction has read it, however long ago.
#if defined(__GFX12__)
#define REWRITTEN(name, read, wait)                                                            \
    KERNEL(name) {                                                                             \
        uint x = ITEM;                                                                         \
        __asm__ volatile(read "s_branch 1f\n 1: s_mov_b32 s60, 1\n" wait "v_mov_b32 %0, s60" \
                         : "+v"(x) : : "s60");                                                 \
    }
REWRITTEN(states_scalar_rewritten, "v_mov_b32 %0, s61\n", "")
REWRITTEN(states_scalar_awaited, "v_mov_b32 %0, s61\n", "s_wait_alu 0xfffe\n")
REWRITTEN(states_scalar_never_read, "", "")
#endif

// Barriers

// Global memory crosses waves at a barrier that lacks one of its fences, or both.
#define MIRROR(name, before, after)                         \
    KERNEL(name) {                                          \
        out[ID] = ID;                                       \
        before;                                             \
        __asm__ volatile(S_BARRIER : : : "memory");         \
        after;                                              \
        out[512 + ID] = out[GROUP * 128 + 127 - ITEM];      \
    }
MIRROR(barrier_bare, , )
MIRROR(barrier_unacquired, RELEASE("workgroup"), )
MIRROR(barrier_fenced, RELEASE("workgroup"), ACQUIRE("workgroup"))

// The last word's bytes lie partly in the descriptor's range, or wholly in it. Later words lie outside.
uint load_word(int4, int, int, int) __asm("llvm.amdgcn.raw.buffer.load.i32");
#ifdef __GFX9__
#define RAW_BUFFER 0x00020000
#else
#define RAW_BUFFER 0x31004000
#endif
#define RAGGED(name, length) \
    KERNEL(name) { out[512 + ID] = load_word((int4)((ulong)out, (ulong)out >> 32, length, RAW_BUFFER), 4 * ITEM, 0, 0); }
RAGGED(buffer_ragged, 43)
RAGGED(buffer_padded, 44)

KERNEL(barrier_tail_returns) {
    __local uint tile[128];
    if (ITEM >= 64)
        return;
    tile[ITEM] = ID;
    BARRIER();
    out[ID] = tile[ITEM] + tile[ITEM + 64];
}

KERNEL(barrier_in_a_branch) {
    if (ITEM < 64)
        BARRIER();
    out[ID] = 1;
}

KERNEL(barrier_one_too_many) {
    if (ITEM < 64)
        BARRIER();
    out[ID] = 1;
    BARRIER();
}

KERNEL(barrier_wave_leaves) {
    __local uint tile[64];
    if (ITEM >= 64)
        return;
    tile[ITEM] = ID;
    BARRIER();
    out[ID] = tile[63 - ITEM];
}

// The first waves' job is over, and they never come to the barriers of the others.
KERNEL(barrier_for_each_job) {
    if (__builtin_amdgcn_readfirstlane(ITEM) < 64) {
        __asm__ volatile(S_BARRIER "; main" ::: "memory");
    } else {
        __asm__ volatile(S_BARRIER "; worker" ::: "memory");
        __asm__ volatile(S_BARRIER "; worker again" ::: "memory");
    }
}

KERNEL(barrier_ping_pong) {
    __local uint tile[64];
    if (__builtin_amdgcn_readfirstlane(ITEM) < 64) {
        tile[ITEM] = ID;
        __asm__ volatile(WAIT_LDS S_BARRIER "; producer" ::: "memory");
    } else {
        __asm__ volatile(S_BARRIER "; consumer" ::: "memory");
        out[ID] = tile[ITEM - 64];
    }
}

// Uninitialised values

KERNEL(junk_computed) { out[ID] = fresh[ID] * 3 + 1; }

KERNEL(junk_address) { out[ID] = (out + 512)[fresh[ID] % 4]; }

KERNEL(junk_branch) {
    if (fresh[ID] == 0)
        out[ID] = 1;
}

KERNEL(junk_uniform) { out[ID] = fresh[0] + 1; }

KERNEL(junk_counter) { ADD(fresh, 1, RELAXED, AGENT); }

KERNEL(junk_scratch) {
    volatile uint cells[8];
    cells[0] = 1;
    out[ID] = cells[ITEM % 2] + 1;
}

// The lanes of the last row skip their store, and the matrix instruction multiplies their cells by
// zero. That row is in each lane's `LAST` result, and never in its first.
#if defined __GFX11__ && LANES == 32
#define PRODUCT(a) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(0, (int4)a, 0, (int4)0, (int8)0, 0)
#elif defined __GFX11__
#define PRODUCT(a) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w64(0, (int4)a, 0, (int4)0, (int4)0, 0)
#elif defined __GFX12__ && LANES == 32
#define PRODUCT(a) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(0, (int2)a, 0, (int2)0, (int8)0, 0)
#elif defined __GFX12__
#define PRODUCT(a) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w64_gfx12(0, a, 0, 0, (int4)0, 0)
#elif defined __GFX9__ && !defined __gfx906__
#define PRODUCT(a) __builtin_amdgcn_mfma_f32_16x16x4f32(as_float(a), 0, (float4)0, 0, 0, 0)
#endif
#define LAST (256 / LANES - 1)
#define PADDED_PRODUCT(name, stored)                                                           \
    KERNEL(name) {                                                                             \
        __local volatile int tile[128];                                                        \
        if (ITEM % 16 != 15)                                                                   \
            tile[ITEM] = 1;                                                                    \
        int cell = tile[ITEM];                                                                 \
        out[ID] = as_uint(PRODUCT(cell)[stored]);                                              \
    }

#ifdef PRODUCT
PADDED_PRODUCT(junk_matrix_row, LAST)
PADDED_PRODUCT(junk_matrix_padding, 0)
#endif

// From gfx10 on, 16-bit values fill half a register, and two may share one.
#define SHORTS(buffer) ((volatile __global ushort *)buffer)

KERNEL(junk_half) { SHORTS(out)[ID] = SHORTS(fresh)[ID] * (ushort)OPAQUE(3) + 1; }

KERNEL(junk_half_float) { SHORTS(out)[ID] = as_ushort((half)(as_half(SHORTS(fresh)[ID]) * (half)3)); }

KERNEL(junk_other_half) {
    ushort junk = SHORTS(fresh)[ID] * 3, good = SHORTS(out)[ID] * 5;
    SHORTS(out)[ID] = OPAQUE(ITEM) < 128 ? good : junk;
    SHORTS(out)[512 + ID] = SHORTS(fresh)[ID];
}

KERNEL(junk_shifted) { out[ID] = fresh[ID] << 2; }

KERNEL(junk_signed_shift) { fresh[ID] = (int)fresh[ID] >> 1; }

KERNEL(junk_byte_picked) { out[ID] = OPAQUE((uint)fresh[ID]) >> 16 & 255; }

#define MERGED OPAQUE(+fresh[ID] << 16 | (ushort)ITEM)

KERNEL(junk_merged_and_picked) { out[ID] = (MERGED >> 16) + 1; }

KERNEL(junk_merged_and_dropped) { out[ID] = (MERGED & 0xFFFF) + 1; }

KERNEL(junk_masked_away) { out[ID] = (OPAQUE((uint)fresh[ID]) & OPAQUE(0)) + 1; }

KERNEL(junk_bit_field) { fresh[ID] = fresh[ID] & ~0x70 | ITEM % 8 << 4; }

// The odd lanes hold junk, and each lane takes its neighbour's value. `kept` lanes use theirs.
#define MOVED(name, move, kept)                                                                \
    KERNEL(name) {                                                                             \
        if (ITEM % 2 == 0)                                                                     \
            fresh[ID] = 1;                                                                     \
        int value = ((volatile __global int *)fresh)[ID];                                      \
        value = move;                                                                          \
        if (ITEM % 2 == kept)                                                                  \
            out[ID] = value + 1;                                                               \
    }
#define MOVES(name, move) MOVED(junk_moved_by_##name, move, 0) MOVED(junk_left_by_##name, move, 1)

MOVES(permute, __builtin_amdgcn_ds_bpermute(4 * (ITEM ^ 1), value))
MOVES(swizzle, __builtin_amdgcn_ds_swizzle(value, 0x041F))
MOVES(dpp, __builtin_amdgcn_update_dpp(0, value, 0xB1, 15, 15, true))
MOVES(readlane, ({
          int even = __builtin_amdgcn_readlane(value, 0), odd = __builtin_amdgcn_readlane(value, 1);
          ITEM % 2 ? even : odd;
      }))

#define FROM_IDLE_LANES(name, result)                                                          \
    KERNEL(name) {                                                                             \
        if (ITEM % 32 < 24) {                                                                  \
            uint other = __builtin_amdgcn_ds_bpermute(4 * (ITEM ^ 16), ITEM);                  \
            out[ID] = result;                                                                  \
        }                                                                                      \
    }

FROM_IDLE_LANES(idle_lane_stored, other)
FROM_IDLE_LANES(idle_lane_summed, other + ITEM)
FROM_IDLE_LANES(idle_lane_selected_away, ITEM % 16 < 8 ? other : 0)

KERNEL(junk_copied) { out[ID] = fresh[ID]; }

KERNEL(junk_selected_away) {
    if (ITEM < 100)
        fresh[ID] = ID;
    uint sum = ((volatile __global uint *)fresh)[ID] + 1;
    out[ID] = ITEM < 100 ? sum : 0;
}

KERNEL(junk_masked_test) {
    if (ITEM < 100)
        fresh[ID] = ID;
    uint value = ((volatile __global uint *)fresh)[ID];
    if (ITEM < 100 && value > 5)
        out[ID] = 1;
}

KERNEL(junk_padding) {
    ((volatile __global uchar *)fresh)[ID * 4] = 3;
    out[ID] = (((volatile __global uint *)fresh)[ID] & 255) + 1;
}

// The group segment

KERNEL(segment_overrun) {
    __local uint tile[128];
    tile[ITEM] = 1;
    BARRIER();
    out[ID] = tile[ITEM + 1];
}

KERNEL(segment_overrun_dropped) {
    __local uint tile[128];
    tile[ITEM] = 1;
    BARRIER();
    uint next = ((__local volatile uint *)tile)[ITEM + 1];
    if (ITEM < OPAQUE(127)) out[ID] = next;
}

KERNEL(segment_underrun) {
    __local uint tile[128];
    tile[ITEM] = 1;
    BARRIER();
    out[ID] = tile[OPAQUE((int)ITEM - 1)];
}

KERNEL(segment_wild_index) {
    __local uint tile[128];
    tile[ITEM] = 1;
    BARRIER();
    out[ID] = tile[OPAQUE(0x3C0000 + ITEM)];
}

// Odd lanes are switched off by one address far outside LDS, as in rocBLAS's assembly kernels.
KERNEL(segment_left_on_purpose) {
    __local volatile uint tile[128];
    uint index = OPAQUE(ITEM % 2 ? 0x3C0000 : ITEM);
    tile[index] = 5;
    out[ID] = tile[index] + 1;
}

KERNEL(segment_unused_by_permutes) { out[ID] = __builtin_amdgcn_ds_bpermute(4 * (ITEM + 1), ID); }

// Spinning

KERNEL(spin_on_abandoned_lock) {
    if (ITEM == 0)
        while (SWAP(fresh, 1, ACQUIRE, AGENT)) {}
}

KERNEL(spin_on_own_lane) {
    __local uint lock;
    if (ITEM == 0)
        lock = 0;
    BARRIER();
    while (SWAP(&lock, 1, ACQUIRE, WORKGROUP)) {}
    STORE(&lock, 0, RELEASE, WORKGROUP);
}

KERNEL(spin_on_last_group) {
    if (GROUP == 3)
        STORE(fresh, 1, RELAXED, AGENT);
    while (!LOAD(fresh, RELAXED, AGENT)) {}
}

KERNEL(spin_on_host) {
    if (ITEM == 0)
        while (!LOAD(FLAG, ACQUIRE, __MEMORY_SCOPE_SYSTEM)) {}
}

KERNEL(sleep_for_a_while) {
    for (uint round = 0; round < OPAQUE(1000); round++)
        __builtin_amdgcn_s_sleep(1);
}

// Reads that race only in unoptimised code, which loads arguments that it will not use

static void pass_on(uint *cell, uint old, uint user, __global uint *out) {
    if (ITEM == user)
        out[ID] = old;
    if (ITEM == 0)
        *cell = old + 1;
}

#define PASS_ON(name, user)                                                                    \
    KERNEL(name) {                                                                             \
        __local uint shared;                                                                   \
        uint *cell = &shared;                                                                  \
        if (ITEM == 0)                                                                         \
            *cell = 5;                                                                         \
        BARRIER();                                                                             \
        pass_on(cell, *cell, user, out);                                                       \
    }

PASS_ON(argument_used_by_another_wave, 64)
PASS_ON(argument_unused_by_another_wave, 1)
