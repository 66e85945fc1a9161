// Mistakes that the checks must name, each with legal twins that they must leave alone.
// Every kernel runs as four groups of 128. `out` is zeroed and `fresh` has never been written.
#include "common.h"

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
    __asm__ volatile("ds_write_b32 %0, %1\n s_barrier" ::"v"(&tile[ITEM]), "v"(ID) : "memory");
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
    // The two waves share every word, but no byte.
    bytes[ITEM % 64 * 2 + ITEM / 64] = ITEM;
    out[ID] = bytes[(63 - ITEM % 64) * 2 + ITEM / 64];
}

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

// Wait counts

#define LOADS(name, text)                                                                      \
    KERNEL(name) {                                                                             \
        uint a, b;                                                                             \
        __asm__ volatile(text "\n s_waitcnt vmcnt(0) lgkmcnt(0)"                               \
                         : "=&v"(a), "=&v"(b) : "v"(out + ID) : "s20", "s21", "vcc", "memory"); \
        out[ID] = a;                                                                           \
    }
#define TWO_LOADS "global_load_dword %0, %2, off\n global_load_dword %1, %2, off\n"

LOADS(wait_none, "global_load_dword %0, %2, off\n v_add_u32 %0, 1, %0")
LOADS(wait_too_few, TWO_LOADS "s_waitcnt vmcnt(1)\n v_add_u32 %0, %1, %0")
LOADS(wait_overwrite, "global_load_dword %0, %2, off\n v_mov_b32 %0, 1")
LOADS(wait_scalar_out_of_order, "s_getpc_b64 vcc\n s_load_dword s20, vcc, 0\n s_load_dword s21, vcc, 4\n"
      " s_waitcnt lgkmcnt(1)\n v_mov_b32 %0, s20")
LOADS(wait_for_oldest, TWO_LOADS "s_waitcnt vmcnt(1)\n v_add_u32 %0, 1, %0")
LOADS(wait_same_register, "global_load_dword %0, %2, off\n global_load_dword %0, %2, off")

#ifdef __gfx942__
#define LOAD_TO_LDS "global_load_lds_dword %1, off"
#else
#define LOAD_TO_LDS "global_load_dword %1, off lds"
#endif
#define INTO_LDS(name, wait)                                                                   \
    KERNEL(name) {                                                                             \
        __local uint tile[128];                                                                \
        uint value;                                                                            \
        __asm__ volatile("v_readfirstlane_b32 m0, %2\n s_nop 0\n" LOAD_TO_LDS "\n" wait "\n"             \
                         "ds_read_b32 %0, %2\n s_waitcnt vmcnt(0) lgkmcnt(0)"                  \
                         : "=&v"(value) : "v"(out + ID),  "v"(&tile[ITEM]) : "memory"); \
        out[ID] = value;                                                                       \
    }

INTO_LDS(wait_none_for_lds, "")
INTO_LDS(wait_for_lds, "s_waitcnt vmcnt(0)")

// Barriers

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

KERNEL(barrier_ping_pong) {
    __local uint tile[64];
    if (__builtin_amdgcn_readfirstlane(ITEM) < 64) {
        tile[ITEM] = ID;
        __asm__ volatile("s_waitcnt lgkmcnt(0)\n s_barrier ; producer" ::: "memory");
    } else {
        __asm__ volatile("s_barrier ; consumer" ::: "memory");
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

// One lane skips its store, and the matrix instruction multiplies its cell by zero.
#define PADDED_PRODUCT(name, stored)                                                           \
    KERNEL(name) {                                                                             \
        __local volatile float tile[128];                                                      \
        if (ITEM % 64 != 15)                                                                   \
            tile[ITEM] = 1;                                                                    \
        float4 d = __builtin_amdgcn_mfma_f32_16x16x4f32(tile[ITEM], 0, (float4)0, 0, 0, 0);    \
        out[ID] = as_uint(d.stored);                                                           \
    }

PADDED_PRODUCT(junk_matrix_row, w)
PADDED_PRODUCT(junk_matrix_padding, x)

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
