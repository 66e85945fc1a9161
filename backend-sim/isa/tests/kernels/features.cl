// Whole-kernel behaviour: ids, calls, scratch, messages and faults.
#include "common.h"

__kernel void ids(__global uint *out, uint width, uint height) {
    uint x = GROUP * 5 + ITEM;
    uint y = __builtin_amdgcn_workgroup_id_y() * 4 + __builtin_amdgcn_workitem_id_y();
    uint z = __builtin_amdgcn_workgroup_id_z() * 6 + __builtin_amdgcn_workitem_id_z();
    out[(z * height + y) * width + x] += x | y << 8 | z << 16;
}

__attribute__((noinline)) static uint fibonacci(uint n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__kernel void recurse(__global uint *out) { out[ITEM] = fibonacci(ITEM % 10); }

__attribute__((noinline)) static void fill(uchar *bytes, uint count) {
    for (uint i = 0; i < count; i++)
        bytes[i] = i + ITEM;
}

__kernel void private_bytes(__global uint *out, uint count) {
    uchar bytes[40];
    fill(bytes, count);
    out[ITEM] = bytes[ITEM % 40];
}

__kernel void indexed_registers(__global uint16 *out, uint from, uint to) {
    uint16 loaded = out[ITEM], values = OPAQUE(loaded);
    values[to] = values[from] + 1;
    out[ITEM] = OPAQUE(values);
}

__kernel void store(__global uint *out) { out[ITEM] = ITEM; }

__kernel void load_uniform(__global uint *out, __constant uint *in) { out[0] = *in; }

__kernel void count(__global uint *out) { ADD(out, 1, RELAXED, AGENT); }

__attribute__((noinline)) static void fail(uint item) {
    if (item == 70)
        __builtin_trap();
}

__kernel void trap(void) { fail(ITEM); }

__kernel void interrupt(void) { __builtin_amdgcn_s_sendmsg(1, 0); }

__kernel void halt(void) { __asm__ volatile("s_sethalt 1"); }

__kernel void illegal(void) { __asm__ volatile(".long 0xFFFFFFFF"); }

__kernel void jump(void) { __asm__ volatile("s_mov_b64 s[20:21], 64\n s_setpc_b64 s[20:21]"); }

__kernel void forever(void) { __asm__ volatile("s_branch -1"); }

// The last word of the descriptor of a buffer of 16-bit integers.
#ifdef __GFX9__
#define SHORTS "0x14FAC"
#else
#define SHORTS "0x3100BFAC"
#endif

// Each kind of D16 load, into a register that holds 0xAAAABBBB.
__kernel void half_loads(__global uint *out) {
    __local volatile uint shared;
    volatile uint own = shared = out[0] = 0x1234;
    uint count = 0;
#define HALF(text, operand) { uint value = 0xAAAABBBB; \
    __asm__ volatile(text WAIT_ALL : "+v"(value) : operand, "v"((uint)((ulong)out >> 32)) \
                     : "s20", "s21", "s22", "s23", "memory"); out[++count] = value; }
#define HALVES(name, rest, operand) HALF(name " %0, " rest, operand) HALF(name "_hi %0, " rest, operand)
    HALVES("global_load_short_d16", "%1, off", "v"(out))
    HALVES("flat_load_short_d16", "%1", "v"((volatile uint *)&own))
    HALVES("ds_read_u16_d16", "%1", "v"(&shared))
#define BUFFER "s_nop 0\n v_readfirstlane_b32 s20, %1\n v_readfirstlane_b32 s21, %2\n s_mov_b32 s22, 4\n s_mov_b32 s23, " SHORTS "\n s_nop 2\n"
    HALVES(BUFFER "buffer_load_short_d16", "off, s[20:23], " NO_OFFSET, "v"((uint)(ulong)out))
    HALF(BUFFER "buffer_load_format_d16_x %0, off, s[20:23], " NO_OFFSET, "v"((uint)(ulong)out))
    HALF(BUFFER "buffer_load_format_d16_hi_x %0, off, s[20:23], " NO_OFFSET, "v"((uint)(ulong)out))
}

#if defined __gfx90a__ || defined __gfx942__ || defined __gfx950__
// flat_load_dwordx2 v[1:2], v[0:1], which the assembler refuses.
__kernel void odd_pair(void) { __asm__ volatile(".long 0xDC540000, 0x01000000"); }
#endif

#ifdef __GFX9__
__kernel void scratch_backwards(void) { __asm__ volatile("scratch_load_dword v0, off, s0 offset:-4"); }
#endif
