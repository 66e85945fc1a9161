// Makes whatever accesses a table says, so that tests can draw them at random.
#include "common.h"

enum { LOAD, STORE, UPDATE_IN_PLACE, ADD, POLL, PUBLISH, LOAD_BYTE, STORE_BYTE, LOAD_FOUR, STORE_FOUR, MEET, FENCE };

// Each step has an action, and then a byte offset for each work-item, or ~0 to sit it out.
#define PLAY(name, space, memory)                                                                          \
    __kernel void name(__global uint *out, __global uchar *buffer, __global const uint *script, uint steps, \
                       uint items) {                                                                       \
        __local uint4 tile[1024];                                                                          \
        uint id = GROUP * 128 + ITEM, sum = 0;                                                             \
        for (uint step = 0; step < steps; step++, script += items + 1) {                                   \
            uint action = __builtin_amdgcn_readfirstlane(script[0]), offset = script[1 + id];              \
            space uchar *byte = (space uchar *)memory + offset;                                            \
            space uint *word = (space uint *)byte;                                                         \
            if (action == MEET) BARRIER();                                                                 \
            else if (action == FENCE) __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent");                   \
            else if (offset == ~0u) continue;                                                              \
            else if (action == LOAD) sum += *word;                                                         \
            else if (action == STORE) *word = id + step;                                                   \
            else if (action == UPDATE_IN_PLACE) *word += 1;                                                \
            else if (action == ADD) __atomic_fetch_add(word, 1, __ATOMIC_RELAXED);                         \
            else if (action == POLL) sum += __atomic_load_n(word, __ATOMIC_RELAXED);                       \
            else if (action == PUBLISH) sum += __atomic_exchange_n(word, id, __ATOMIC_RELAXED);            \
            else if (action == LOAD_BYTE) sum += *byte;                                                    \
            else if (action == STORE_BYTE) *byte = step;                                                   \
            else if (action == LOAD_FOUR) { uint4 v = *(space uint4 *)byte; sum += v.x ^ v.y ^ v.z ^ v.w; } \
            else *(space uint4 *)byte = (uint4)(id);                                                       \
        }                                                                                                  \
        out[id] = sum;                                                                                     \
    }

PLAY(in_global, __global, buffer)
PLAY(in_lds, __local, tile)
