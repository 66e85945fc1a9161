// One mistake and one legal twin for each kind of in-kernel finding.
//
// Every kernel takes a buffer of 1024 zeroed words, and runs as 2 work-groups of 128: two waves each.
#include "ids.h"

#define GROUP 128
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

static uint global_id(void) { return GROUP_ID(0) * GROUP + LOCAL_ID(0); }

// Each item reads a cell that the other wave writes.
KERNEL lds_race_bug(__global uint *buffer)
{
    __local volatile uint tile[GROUP];
    uint i = LOCAL_ID(0);
    tile[i] = 0;
    BARRIER();
    tile[i] = i + 1;
    buffer[global_id()] = tile[GROUP - 1 - i];
}

// Leaves 128 - i in each group's word i.
KERNEL lds_race_ok(__global uint *buffer)
{
    __local volatile uint tile[GROUP];
    uint i = LOCAL_ID(0);
    tile[i] = 0;
    BARRIER();
    tile[i] = i + 1;
    BARRIER();
    buffer[global_id()] = tile[GROUP - 1 - i];
}

// Each group adds its share to one total with a plain load and store.
KERNEL global_race_bug(__global uint *buffer)
{
    if (LOCAL_ID(0) == 0)
        buffer[0] += GROUP_ID(0) + 1;
}

// Leaves 3 in word 0.
KERNEL global_race_ok(__global uint *buffer)
{
    if (LOCAL_ID(0) == 0)
        ATOMIC_ADD(buffer, GROUP_ID(0) + 1);
}

// A compiler always waits for its loads, so the load and its use are written by hand.
#define INCREMENT(word, wait)                                                         \
    do {                                                                              \
        uint value;                                                                   \
        __asm__ volatile("global_load_dword %0, %1, off\n" wait "v_add_u32 %0, 1, %0" \
                         : "=&v"(value)                                               \
                         : "v"(word)                                                  \
                         : "memory");                                                 \
        *(word) = value;                                                              \
    } while (0)

KERNEL missing_waitcnt_bug(__global uint *buffer) { INCREMENT(buffer + global_id(), ""); }

// Leaves 1 in the first 256 words.
KERNEL missing_waitcnt_ok(__global uint *buffer)
{
    INCREMENT(buffer + global_id(), "s_waitcnt vmcnt(0)\n");
}

// Neighbouring lanes swap a fresh value. DPP needs two wait states after the write.
#define SWAP_ONES(word, wait)                                                                  \
    do {                                                                                       \
        uint value;                                                                            \
        __asm__ volatile("v_mov_b32 %0, 1\n" wait "v_mov_b32_dpp %0, %0 quad_perm:[1,0,3,2]" \
                         : "=v"(value));                                                       \
        *(word) = value;                                                                       \
    } while (0)

KERNEL missing_wait_states_bug(__global uint *buffer) { SWAP_ONES(buffer + global_id(), ""); }

// Leaves 1 in the first 256 words.
KERNEL missing_wait_states_ok(__global uint *buffer) { SWAP_ONES(buffer + global_id(), "s_nop 1\n"); }

// The buffer is fine-grained, which this GPU's floating-point atomics cannot reach.
KERNEL wrong_memory_grain_bug(__global uint *buffer)
{
    __asm__ volatile("global_atomic_add_f32 %0, %1, off" : : "v"(buffer + global_id()), "v"(1.f) : "memory");
}

// Leaves 1 in the first 256 words.
KERNEL wrong_memory_grain_ok(__global uint *buffer) { ATOMIC_ADD(buffer + global_id(), 1); }

static bool in_first_wave(void) { return __builtin_amdgcn_readfirstlane(LOCAL_ID(0)) < 64; }

// The second wave leaves early, and the first sums cells that it should have filled.
KERNEL divergent_barrier_bug(__global uint *buffer)
{
    __local volatile uint tile[GROUP];
    uint i = LOCAL_ID(0);
    if (!in_first_wave())
        return;
    tile[i] = i;
    BARRIER();
    buffer[global_id()] = tile[i] + tile[i + 64];
}

// A whole wave may leave early if nothing needs it. Leaves 63 in each group's first 64 words.
KERNEL divergent_barrier_ok(__global uint *buffer)
{
    __local volatile uint tile[GROUP];
    uint i = LOCAL_ID(0);
    if (!in_first_wave())
        return;
    tile[i] = i;
    BARRIER();
    buffer[global_id()] = tile[i] + tile[63 - i];
}

// Only the first 100 cells are filled, and all 128 are computed on.
KERNEL uninitialised_read_bug(__global uint *buffer)
{
    __local volatile uint tile[GROUP];
    uint i = LOCAL_ID(0);
    if (i < 100)
        tile[i] = i;
    buffer[global_id()] = 3 * tile[i] + 1;
}

// Loads the same junk, and selects it away. Leaves 3 * i + 1 in each group's first 100 words.
KERNEL uninitialised_read_ok(__global uint *buffer)
{
    __local volatile uint tile[GROUP];
    uint i = LOCAL_ID(0);
    if (i < 100)
        tile[i] = i;
    uint cell = tile[i];
    buffer[global_id()] = i < 100 ? 3 * cell + 1 : 0;
}

// Item `waiter` spins on a flag that item 0 sets further on.
#define HAND_OFF(waiter)                                                                     \
    do {                                                                                     \
        uint i = LOCAL_ID(0);                                                                \
        if (i == 0)                                                                          \
            __opencl_atomic_store(&flag, 0, __ATOMIC_RELAXED, memory_scope_work_group);      \
        BARRIER();                                                                           \
        if (i == (waiter))                                                                   \
            while (!__opencl_atomic_load(&flag, __ATOMIC_ACQUIRE, memory_scope_work_group)) { \
            }                                                                                \
        /* Keeps the compiler from moving the store ahead of the loop. */                    \
        __builtin_amdgcn_wave_barrier();                                                     \
        if (i == 0)                                                                          \
            __opencl_atomic_store(&flag, 1, __ATOMIC_RELEASE, memory_scope_work_group);      \
        buffer[global_id()] = 1;                                                             \
    } while (0)

// Item 0 is masked off for as long as item 1, in the same wave, spins.
KERNEL intra_wave_spin_bug(__global uint *buffer)
{
    __local atomic_uint flag;
    HAND_OFF(1);
}

// Item 64 is in the other wave. Leaves 1 in the first 256 words.
KERNEL intra_wave_spin_ok(__global uint *buffer)
{
    __local atomic_uint flag;
    HAND_OFF(64);
}
