// Records single instructions beside their known answers.
#include "common.h"
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

// out[0] counts cases. Each case then takes, for each lane, its line, the result and the answer.
__attribute__((noinline)) static void record(__global ulong *out, uint line, ulong got, ulong want) {
    __global ulong *slot = out + 1 + 3 * (64 * out[0] + ITEM);
    slot[0] = line, slot[1] = got, slot[2] = want;
    if (ITEM == 0)
        out[0] += 1;
}

#define KERNEL(name) __kernel void name(__global ulong *out)
#define L ((uint)ITEM)
#define F(x) as_uint((float)(x))
#define D(x) as_ulong((double)(x))
#define H(x) ((uint)as_ushort((half)(x)))
#define HH(low, high) (H(low) | H(high) << 16)
#define FF(low, high) (F(low) | (ulong)F(high) << 32)
#define OLD 0xAABBCCDDu
#define CHECK(got, want) record(out, __LINE__, got, want)
#define RUN(T, c, text, ...) ({ T d = OLD; __asm__ volatile(text WAIT_ALL \
    : "+&" c(d) : __VA_ARGS__ : "vcc", "scc", "memory"); d; })
// Operands: %0 is the result, which starts as OLD, and %1 to %3 are the inputs.
#define V(want, text, a, b, c) CHECK(RUN(uint, "v", text, "v"(a), "v"(b), "v"(c)), (uint)(want))
#define W(want, text, a, b, c) CHECK(RUN(ulong, "v", text, "v"(a), "v"(b), "v"(c)), want)
#define S(want, text, a, b) CHECK(RUN(uint, "s", text, "s"(a), "s"(b)), (uint)(want))
#define T(want, text, a, b) CHECK(RUN(ulong, "s", text, "s"(a), "s"(b)), want)
#define MASK(want, text, a, b) CHECK(RUN(ulong, "s", text, "v"(a), "v"(b)), want)
// Runs `text` with the low ten bits of MODE changed.
#define MODE(bits, text) "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 10), " #bits "\n" text \
    "\n s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 10), 0x3F0"
// The compiler's constant folding supplies the answer.
#define FOLD1(f, a) CHECK(as_uint(f(OPAQUE(a))), as_uint(f(a)))
#define FOLD2(f, a, b) CHECK(as_uint(f(OPAQUE(a), OPAQUE(b))), as_uint(f(a, b)))
#define FOLD3(f, a, b, c) CHECK(as_uint(f(OPAQUE(a), OPAQUE(b), OPAQUE(c))), as_uint(f(a, b, c)))

// Every lane's share of A and B is a small function of its row, or column, and depth.
#define A(i, k) ((int)((i) * 3 + (k) * 5) % 7 - 3)
#define B_(j, k) ((int)((j) * 5 + (k) * 3) % 9 - 4)
static int product(uint i, uint j, uint from, uint to) {
    int sum = 0;
    for (uint k = from; k < to; k++)
        sum += A(i, k) * B_(j, k);
    return sum;
}
#define FOUR(T, f, i, k) (T)(f(i, k), f(i, k + 1), f(i, k + 2), f(i, k + 3))
#define VECTOR(T, count) T __attribute__((ext_vector_type(count)))
// A vector whose element `i` is `value`.
#define MAKE(T, count, value) ({ VECTOR(T, count) made; for (uint i = 0; i < count; i++) made[i] = value; made; })
#define AS(T, count, x) __builtin_astype(x, VECTOR(T, count))
