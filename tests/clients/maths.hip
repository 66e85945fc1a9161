// HIP's mathematical functions, intrinsics and number types, compared with the host's long double.
#include <hip/hip_runtime.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>

#include <cmath>
#include <limits>

#include "features.h"
#if HIP_RELEASE / 100 == HIP_VERSION_MAJOR
#include <hip/hip_complex.h>
#endif
#if HIP_RELEASE >= 700
#include <hip/hip_bf16.h>
#include <hip/hip_fp4.h>
#include <hip/hip_fp8.h>
#endif

typedef long double Exact;
typedef unsigned long long u64;
constexpr Exact PI = 3.14159265358979323846264338327950288L;

// Compares two functions of x and y at 64 points. An error is counted in units of `unit` times the larger of 1 and the result.
template <class T, class Device, class Host>
void compare(const char *name, Exact low, Exact high, Exact unit, Device device, Host host) {
  std::vector<T> points = ramp<T>(64, low, (high - low) / 63);
  DeviceArray<T> in(points), out(64);
  on_device(1, 64, [=, in = in.data, out = out.data] __device__ { out[threadIdx.x] = device(in[threadIdx.x], in[(threadIdx.x * 5 + 3) % 64]); });
  std::vector<T> got = out.read();
  for (int i = 0; i < 64; i++) {
    Exact wanted = host(points[i], points[(i * 5 + 3) % 64]);
    if (fabsl(got[i] - wanted) <= unit * fmaxl(1, fabsl(wanted))) continue;
    fprintf(stderr, "%s at %Lg gives %.18Lg, and not %.18Lg\n", name, Exact(points[i]), Exact(got[i]), wanted);
    exit(1);
  }
}

#define NEAR(T, unit, low, high, device, host) \
  compare<T>(#device, low, high, unit, [] __device__(T x, T y) { return device; }, [](Exact x, Exact y) { return Exact(host); })
// A function in both precisions, to 16 units in the last place.
#define BOTH(name, arguments, low, high, host) \
  NEAR(float, 0x1p-19L, low, high, name##f arguments, host), NEAR(double, 0x1p-48L, low, high, name arguments, host)
#define OF_X(name, low, high) BOTH(name, (x), low, high, name##l(x))
#define OF_XY(name, low, high) BOTH(name, (x, y), low, high, name##l(x, y))

FEATURE(trigonometry) {
  OF_X(sin, -100, 1e6), OF_X(cos, -100, 100), OF_X(tan, -1.5, 1.5), OF_X(asin, -.99, .99), OF_X(acos, -.99, .99), OF_X(atan, -9, 9);
  OF_X(sinh, -5, 5), OF_X(cosh, -5, 5), OF_X(tanh, -5, 5), OF_X(asinh, -9, 9), OF_X(acosh, 1, 9), OF_X(atanh, -.9, .9);
  OF_XY(atan2, -3, 4), BOTH(sinpi, (x), -3, 3, sinl(PI * x)), BOTH(cospi, (x), -3, 3, cosl(PI * x));
  NEAR(float, 0x1p-19L, -3, 3, (sincosf(x, &x, &y), x - 2 * y), sinl(x) - 2 * cosl(x));
  NEAR(double, 0x1p-48L, -3, 3, (sincospi(x, &x, &y), x - 2 * y), sinl(PI * x) - 2 * cosl(PI * x));
}

FEATURE(powers_and_logarithms) {
  OF_X(exp, -9, 9), OF_X(exp2, -9, 9), OF_X(exp10, -4, 4), OF_X(expm1, -1, 1), OF_XY(pow, .1, 5);
  OF_X(log, .1, 99), OF_X(log2, .1, 99), OF_X(log10, .1, 99), OF_X(log1p, -.5, 9), OF_X(logb, .1, 99), OF_X(ilogb, .1, 99);
  OF_X(sqrt, 0, 99), OF_X(cbrt, -99, 99), BOTH(rsqrt, (x), .1, 99, 1 / sqrtl(x)), BOTH(rcbrt, (x), .1, 99, 1 / cbrtl(x));
  BOTH(ldexp, (x, 5), -9, 9, 32 * x), BOTH(scalbn, (x, -2), -9, 9, x / 4), BOTH(scalbln, (x, 3), -9, 9, 8 * x);
  BOTH(powi, (x, 3), -9, 9, x * x * x);
}

FEATURE(norms) {
  OF_XY(hypot, -9, 8), BOTH(rhypot, (x, y), 1, 9, 1 / hypotl(x, y));
  BOTH(norm3d, (x, y, 2), 1, 9, sqrtl(x * x + y * y + 4)), BOTH(rnorm3d, (x, y, 2), 1, 9, 1 / sqrtl(x * x + y * y + 4));
  BOTH(norm4d, (x, y, 2, 1), 1, 9, sqrtl(x * x + y * y + 5)), BOTH(rnorm4d, (x, y, 2, 1), 1, 9, 1 / sqrtl(x * x + y * y + 5));
  BOTH(norm, (1, &x), 1, 9, x), BOTH(rnorm, (1, &x), 1, 9, 1 / x);
}

// The first modified Bessel functions, by their series.
static Exact bessel_i(int order, Exact x) {
  Exact sum = 0;
  for (int k = 0; k < 40; k++) sum += powl(x / 2, 2 * k + order) / tgammal(k + 1) / tgammal(k + order + 1);
  return sum;
}

// Where an increasing function has this value.
template <class Function> Exact solve(Function function, Exact value) {
  Exact x = 0;
  for (Exact step = 4; step > 0x1p-70L; step /= 2) x += function(x) < value ? step : -step;
  return x;
}
static Exact normal(Exact x) { return erfcl(-x / sqrtl(2)) / 2; }

FEATURE(special_functions) {
  OF_X(erf, -3, 3), OF_X(erfc, -3, 3), OF_X(lgamma, .1, 20), OF_X(tgamma, .1, 9), BOTH(erfcx, (x), -1, 4, expl(x * x) * erfcl(x));
  BOTH(erfinv, (x), -.9, .9, solve(erfl, x)), BOTH(erfcinv, (x), .1, 1.9, solve(erfl, 1 - x));
  BOTH(normcdf, (x), -3, 3, normal(x)), BOTH(normcdfinv, (x), .1, .9, solve(normal, x));
  OF_X(j0, 0, 20), OF_X(j1, 0, 20), OF_X(y0, .5, 20), OF_X(y1, .5, 20);
  BOTH(jn, (3, x), 4, 20, jnl(3, x)), BOTH(yn, (3, x), 4, 20, ynl(3, x));
  BOTH(cyl_bessel_i0, (x), 0, 9, bessel_i(0, x)), BOTH(cyl_bessel_i1, (x), 0, 9, bessel_i(1, x));
}

FEATURE(rounding_and_remainders) {
  OF_X(ceil, -8, 7.75), OF_X(floor, -8, 7.75), OF_X(trunc, -8, 7.75), OF_X(round, -8, 7.75), OF_X(rint, -8, 7.75);
  OF_X(nearbyint, -8, 7.75), OF_X(lrint, -8, 7.75), OF_X(llrint, -8, 7.75), OF_X(lround, -8, 7.75), OF_X(llround, -8, 7.75);
  OF_XY(fmod, 1, 99), OF_XY(remainder, 1, 99), OF_XY(fdim, -9, 9), OF_XY(fmin, -9, 9), OF_XY(fmax, -9, 9), OF_XY(copysign, -9, 8);
  OF_X(fabs, -9, 9), BOTH(fma, (x, y, x), -9, 9, x * y + x), BOTH(modf, (x, &y), -9, 9, x - truncl(x));
}

template <class T> __device__ void classify() {
  T zero = opaque<T>(0), one = opaque<T>(1);
  int exponent, quotient;
  EXPECT(isnan(zero / zero) && isinf(one / zero) && !isfinite(one / zero) && signbit(-zero) && fmax(zero / zero, one) == 1);
  EXPECT(nextafter(zero, one) == std::numeric_limits<T>::denorm_min() && frexp(12 * one, &exponent) == 0.75 && exponent == 4);
  EXPECT(remquo(7 * one, 2 * one, &quotient) == -1 && quotient == 4);
}

FEATURE(special_values) {
  on_device(1, 1, [] __device__ { classify<float>(), classify<double>(), EXPECT(isnan(nanf("")) && isnan(nan(""))); });
}

FEATURE(fast_intrinsics) {
#define FAST(device, host) NEAR(float, 0x1p-16L, .1, 1.4, device, host)
  FAST(__sinf(x), sinl(x)), FAST(__cosf(x), cosl(x)), FAST(__tanf(x), tanl(x)), FAST((__sincosf(x, &x, &y), x - y), sinl(x) - cosl(x));
  FAST(__expf(x), expl(x)), FAST(__exp10f(x), exp10l(x)), FAST(__logf(x), logl(x)), FAST(__log2f(x), log2l(x));
  FAST(__log10f(x), log10l(x)), FAST(__powf(x, y), powl(x, y)), FAST(__fdividef(x, y), x / y), FAST(fdividef(x, y), x / y);
  FAST(__saturatef(x), fminl(x, 1)), FAST(__frsqrt_rn(x), 1 / sqrtl(x)), FAST(__fsqrt_rn(x), sqrtl(x)), FAST(__frcp_rn(x), 1 / x);
  FAST(__fadd_rn(x, y), x + y), FAST(__fsub_rn(x, y), x - y), FAST(__fmul_rn(x, y), x * y), FAST(__fdiv_rn(x, y), x / y);
  FAST(__fmaf_rn(x, y, y), x * y + y);
#define PRECISE(device, host) NEAR(double, 0x1p-52L, .1, 9, device, host)
  PRECISE(__dadd_rn(x, y), x + y), PRECISE(__dsub_rn(x, y), x - y), PRECISE(__dmul_rn(x, y), x * y), PRECISE(__ddiv_rn(x, y), x / y);
  PRECISE(__drcp_rn(x), 1 / x), PRECISE(__dsqrt_rn(x), sqrtl(x)), PRECISE(__fma_rn(x, y, y), x * y + y);
}

FEATURE(integer_intrinsics) {
  on_device(1, 1, [] __device__ {
    unsigned x = opaque(0x12345678u);
    u64 wide = opaque(0x0123456789abcdefull);
    int minus = opaque(-7);
    EXPECT(__brev(x) == 0x1e6a2c48 && __brevll(wide) == 0xf7b3d591e6a2c480 && __popc(x) == 13 && __popcll(wide) == 32);
    EXPECT(__clz(x) == 3 && __clzll(wide) == 7 && __ffs(x) == 4 && __ffsll(wide << 40) == 41 && __clz(opaque(0)) == 32);
    EXPECT(__byte_perm(x, 0xaabbccdd, opaque(0x4701)) == 0xddaa7856 && __fns32(x, 0, 2) == 4 && __fns64(wide, 0, 5) == 5);
    EXPECT(__funnelshift_l(x, 1, opaque(36)) == 0x11 && __funnelshift_r(x, 1, opaque(4)) == 0x11234567);
    EXPECT(__funnelshift_lc(x, 1, opaque(4)) == 0x11 && __funnelshift_rc(x, 1, opaque(4)) == 0x11234567);
    EXPECT(__mul24(minus, 3) == -21 && __umul24(x, 2) == 0x68acf0 && __mulhi(minus, 1 << 30) == -2 && __umulhi(x, 256) == 0x12);
    EXPECT(__mul64hi(minus, 1ll << 62) == -2 && __umul64hi(wide, 1 << 16) == 0x123 && __sad(minus, 3, 1) == 11 && __usad(x, x + 2, 1) == 3);
    EXPECT(__bitextract_u32(x, 8, 8) == 0x56 && __bitextract_u64(wide, 32, 8) == 0x67);
    EXPECT(__bitinsert_u32(x, 0, 8, 8) == 0x12340078 && __bitinsert_u64(wide, 0, 0, 60) == 0);
    EXPECT(abs(minus) == 7 && labs(minus) == 7 && llabs(minus) == 7 && min(minus, 1) == -7 && max(x, 1u) == x);
  });
}

FEATURE(halving_adds) {
  leave_out_if(HIP_RELEASE < 600, "HIP 5.2's header has || for |");
  on_device(1, 1, [] __device__ {
    EXPECT(__hadd(opaque(7), 2) == 4 && __rhadd(opaque(7), 2) == 5 && __uhadd(opaque(7), 2) == 4 && __urhadd(opaque(7), 2) == 5);
  });
}

FEATURE(conversions) {
  on_device(1, 1, [] __device__ {
    float x = opaque(2.5f);
    double y = opaque(2.5);
    EXPECT(__float_as_int(x) == 0x40200000 && __int_as_float(opaque(0x40200000)) == x && __uint_as_float(__float_as_uint(x)) == x);
    EXPECT(__longlong_as_double(__double_as_longlong(y)) == y && __double2hiint(y) == 0x40040000 && __double2loint(y) == 0);
    EXPECT(__hiloint2double(opaque(0x40040000), 0) == y && __int2double_rn(opaque(-3)) == -3 && __uint2double_rn(opaque(3)) == 3);
    EXPECT(__float2int_rd(x) == 2 && __float2int_rn(x) == 2 && __float2int_ru(x) == 3 && __float2int_rz(-x) == -2);
  });
  leave_out_if(HIP_RELEASE < 600, "in HIP 5.2 the other conversions ignore their rounding mode");
  on_device(1, 1, [] __device__ {
#define TO_INTEGER(name, x) EXPECT(name##_rd(x) == 3 && name##_rn(x) == 4 && name##_ru(x) == 4 && name##_rz(x) == 3)
    float x = opaque(3.5f);
    double y = opaque(3.5);
    TO_INTEGER(__float2uint, x), TO_INTEGER(__float2ll, x), TO_INTEGER(__float2ull, x);
    TO_INTEGER(__double2int, y), TO_INTEGER(__double2uint, y), TO_INTEGER(__double2ll, y), TO_INTEGER(__double2ull, y);
    // Its argument lies a quarter of the way from `low` to the next number, which is 4 further on.
#define TO_REAL(name, x, low) EXPECT(name##_rd(x) == low && name##_rn(x) == low && name##_ru(x) == low + 4 && name##_rz(x) == low)
    int narrow = opaque((1 << 25) + 1);
    long long wide = opaque((1ll << 54) + 1);
    TO_REAL(__int2float, narrow, 0x1p25f), TO_REAL(__uint2float, narrow, 0x1p25f), TO_REAL(__ll2float, narrow, 0x1p25f);
    TO_REAL(__ull2float, narrow, 0x1p25f), TO_REAL(__double2float, narrow, 0x1p25f);
    TO_REAL(__ll2double, wide, 0x1p54), TO_REAL(__ull2double, wide, 0x1p54);
  });
}

#if HIP_RELEASE / 100 == HIP_VERSION_MAJOR
FEATURE(complex_numbers) {
  on_device(1, 1, [] __device__ {
    hipFloatComplex a = make_hipFloatComplex(opaque(3), 4), b = make_hipFloatComplex(1, opaque(-1));
    EXPECT(hipCabsf(a) == 5 && hipCrealf(hipCmulf(a, b)) == 7 && hipCimagf(hipCdivf(a, b)) == 3.5f && hipConjf(a).y == -4);
    EXPECT(hipCaddf(a, b).x == 4 && hipCsubf(a, b).y == 5 && hipCfmaf(a, b, a).x == 10 && hipCsqabsf(a) == 25);
    hipDoubleComplex c = hipComplexFloatToDouble(a), d = make_hipDoubleComplex(1, opaque(-1));
    EXPECT(hipCabs(c) == 5 && hipCreal(hipCmul(c, d)) == 7 && hipCimag(hipCdiv(c, d)) == 3.5 && hipConj(c).y == -4);
    EXPECT(hipCadd(c, d).x == 4 && hipCsub(c, d).y == 5 && hipCfma(c, d, c).x == 10 && hipComplexDoubleToFloat(c).y == 4);
  });
}
#else
ABSENT("the headers are a mix of two releases", complex_numbers)
#endif

// The functions that half and bfloat16 share. `T` is the type, `T2` its pair, and `unit` its error.
#define NARROW(device, host) NEAR(float, unit, .5, 2.46875, float([](T x, T y) { return device; }(T(x), T(y))), host)
#define PAIRED(device, host) \
  NEAR(float, unit, .5, 2.46875, __high2float([](T2 x, T2 y) { return device; }(T2(T(y), T(x)), T2(T(x), T(y)))), host)
#define EITHER(name, host) NARROW(h##name(x), host), PAIRED(h2##name(x), host)
#define NARROW_FUNCTIONS                                                                                          \
  EITHER(exp, expl(x)), EITHER(exp2, exp2l(x)), EITHER(exp10, exp10l(x)), \
  EITHER(log, logl(x)), EITHER(log2, log2l(x)), EITHER(log10, log10l(x)), EITHER(sqrt, sqrtl(x)),                  \
  EITHER(rsqrt, 1 / sqrtl(x)), EITHER(ceil, ceill(x)), EITHER(floor, floorl(x)),               \
  EITHER(trunc, truncl(x)), EITHER(rint, rintl(x)), NARROW(__hadd(x, y), x + y), NARROW(__hsub(x, y), x - y),      \
  NARROW(__hmul(x, y), x * y), NARROW(__hdiv(x, y), x / y), NARROW(__hfma(x, y, x), x * y + x), NARROW(__hneg(x), -x), \
  NARROW(__habs(-x), x), NARROW(T(float(__hlt(x, y))), x < y), PAIRED(__hadd2(x, y), x + y), PAIRED(__hsub2(x, y), x - y), \
  PAIRED(__hmul2(x, y), x * y), PAIRED(__h2div(x, y), x / y), PAIRED(__hfma2(x, y, x), x * y + x),                 \
  PAIRED(__hneg2(x), -x), PAIRED(__hge2(x, y), x >= y), PAIRED(__lowhigh2highlow(x), y)

FEATURE(half_precision) {
  typedef __half T;
  typedef __half2 T2;
  Exact unit = 0x1p-9L;
  NARROW_FUNCTIONS, NARROW(__hadd_sat(x, -y), fminl(fmaxl(x - y, 0), 1));
  on_device(1, 1, [] __device__ {
    __half2 pair = __floats2half2_rn(opaque(1.5f), 2.5f);
    EXPECT(__half_as_ushort(__low2half(pair)) == 0x3e00 && __half22float2(pair).y == 2.5f && __half2int_rz(__high2half(pair)) == 2);
    EXPECT(__hisinf(__float2half(opaque(1e6f))) && __hisnan(__ushort_as_half(opaque(0x7e00))) && float(__int2half_rn(opaque(2049))) == 2048);
    EXPECT(amd_mixed_dot(pair, pair, 1, false) == 9.5f);
  });
}

FEATURE(half_precision_trigonometry) {
  leave_out_if(HIP_RELEASE < 600, "Debian 12's compiler makes these give NaN for every finite argument");
  typedef __half T;
  typedef __half2 T2;
  Exact unit = 0x1p-9L;
  EITHER(sin, sinl(x)), EITHER(cos, cosl(x));
}

FEATURE(dot_products) {
  on_device(1, 1, [] __device__ {
    EXPECT(amd_mixed_dot(make_char4(opaque(-1), 2, 3, 4), make_char4(5, 6, 7, 8), 1, false) == 61);
    EXPECT(amd_mixed_dot(make_uchar4(opaque(255), 2, 3, 4), make_uchar4(2, 0, 0, 1), 1, false) == 515);
    EXPECT(amd_mixed_dot(make_short2(opaque(-300), 2), make_short2(5, 6), 1, false) == -1487);
    EXPECT(amd_mixed_dot(make_ushort2(opaque(300), 2), make_ushort2(5, 6), ~0u, true) == ~0u);
  });
}

FEATURE(bfloat16_class) {
  NEAR(float, 0x1p-6L, .5, 2.46875, float(hip_bfloat16(x) * hip_bfloat16(y) + hip_bfloat16(x)), x * y + x);
}

#if HIP_RELEASE >= 700
FEATURE(bfloat16) {
  typedef __hip_bfloat16 T;
  typedef __hip_bfloat162 T2;
  Exact unit = 0x1p-6L;
  NARROW_FUNCTIONS, EITHER(sin, sinl(x)), EITHER(cos, cosl(x)), EITHER(rcp, 1 / x);
  NARROW(__hmax(x, y), fmaxl(x, y)), PAIRED(__hmin2(x, y), fminl(x, y));
}

template <class T, class T2> void add_pairs() {
  DeviceArray<T2> sums(std::vector<T2>(2, T2(T(0.f), T(0.f))));
  on_device(2, 32, [sums = sums.data] __device__ { unsafeAtomicAdd(sums, T2(T(1.f), T(2.f))); });
  on_device(2, 32, [sums = sums.data] __device__ { unsafeAtomicAdd((T *)(sums + 1), T(1.f)); });
  CHECK(float(sums.read()[0].x) == 64 && float(sums.read()[0].y) == 128 && float(sums.read()[1].x) == 64);
}

FEATURE(atomics_of_narrow_types) { add_pairs<__half, __half2>(), add_pairs<__hip_bfloat16, __hip_bfloat162>(); }

// The host converts in software, and some GPUs by instruction.
#define ROUND_TRIP(T, limit) NEAR(float, 0, -limit, limit, float(T(x)), float(T(float(x))))

FEATURE(fp8) {
#if HIP_FP8_TYPE_FNUZ
  auto fnuz = [] __device__(float x, float) { return float(__hip_fp8_e4m3_fnuz(x)) + float(__hip_fp8_e5m2_fnuz(x)); };
#else
  auto fnuz = [] __device__(float x, float) { return NAN; };
#endif
#if HIP_FP8_TYPE_OCP
  auto ocp = [] __device__(float x, float) { return float(__hip_fp8_e4m3(x)) + float(__hip_fp8_e5m2(x)); };
#else
  auto ocp = [] __device__(float x, float) { return NAN; };
#endif
  if (gpu_is("gfx942"))
    compare<float>("fnuz", -300, 500, 0, fnuz, [](float x, float) { return float(__hip_fp8_e4m3_fnuz(x)) + float(__hip_fp8_e5m2_fnuz(x)); });
  else
    compare<float>("ocp", -300, 500, 0, ocp, [](float x, float) { return float(__hip_fp8_e4m3(x)) + float(__hip_fp8_e5m2(x)); });
}

// The header of fp6 cannot be included beside that of fp4.
FEATURE(fp4) { ROUND_TRIP(__hip_fp4_e2m1, 6); }
#else
ABSENT("they need HIP 7's headers and compiler", bfloat16, atomics_of_narrow_types, fp8, fp4)
#endif
