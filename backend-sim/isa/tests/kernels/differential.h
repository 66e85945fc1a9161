// Shared by the host and device builds of the random functions, which follow this text.
// Nothing here or there has undefined behaviour, so the two must agree on every bit.
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long i64;
typedef unsigned long u64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
typedef u16 u16x2 __attribute__((ext_vector_type(2)));
typedef i16 i16x2 __attribute__((ext_vector_type(2)));
typedef u8 u8x4 __attribute__((ext_vector_type(4)));
typedef f16 f16x2 __attribute__((ext_vector_type(2)));
typedef f32 f32x2 __attribute__((ext_vector_type(2)));

#define AS(To, From, x) (((union { From from; To to; }){ .from = (x) }).to)
// NaNs differ between machines, so each becomes zero before its bits are used.
#define NO_NAN(T, x) ((x) != (x) ? (T)0 : (x))
#define TO_INTEGER(T, x, limit) (__builtin_fabs(x) < limit ? (T)(x) : 0)

#ifdef __AMDGCN__
// Uniform inputs make the compiler use scalar instructions, and varying ones vector instructions.
#define FUNCTION(n)                                                                         \
    static void function##n(const u64 *in, u64 *out);                                       \
    __attribute__((amdgpu_kernel, visibility("protected"))) void varying##n(const u64 *in, u64 *out) { \
        u32 item = __builtin_amdgcn_workitem_id_x();                                        \
        function##n(in + INPUTS * item, out + OUTPUTS * item);                              \
    }                                                                                       \
    __attribute__((amdgpu_kernel, visibility("protected"))) void uniform##n(const u64 *restrict in, u64 *restrict out) { \
        u32 group = __builtin_amdgcn_workgroup_id_x();                                      \
        function##n(in + INPUTS * group, out + OUTPUTS * group);                            \
    }                                                                                       \
    __attribute__((always_inline)) static void function##n(const u64 *in, u64 *out)
#else
#include <stdio.h>
#define FUNCTION(n) static void function##n(const u64 *in, u64 *out)
#define MAIN(...)                                                                           \
    int main(void) {                                                                        \
        static u64 in[ITEMS][INPUTS], out[ITEMS][OUTPUTS];                                  \
        void (*functions[])(const u64 *, u64 *) = {__VA_ARGS__};                            \
        if (fread(in, sizeof in, 1, stdin) != 1)                                            \
            return 1;                                                                       \
        for (u32 f = 0; f < sizeof functions / sizeof *functions; f++) {                    \
            for (u32 item = 0; item < ITEMS; item++)                                        \
                functions[f](in[item], out[item]);                                          \
            fwrite(out, sizeof out, 1, stdout);                                             \
        }                                                                                   \
    }
#endif
