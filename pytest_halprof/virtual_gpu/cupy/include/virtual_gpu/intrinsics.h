// What CUDA's mathematical library has and the C library lacks.
#pragma once

using std::isfinite, std::isinf, std::isnan, std::signbit;

namespace virtual_gpu {

template <class A, class B>
using Number = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, decltype(A() + B())>;
template <class T> using Real = std::conditional_t<std::is_integral_v<T> || (sizeof(T) > 4), double, float>;

inline double sinpi(double x) {
    double turn = remainder(x, 2);
    return sin(M_PI * (fabs(turn) > 0.5 ? copysign(1, turn) - turn : turn));
}

inline double cospi(double x) { return sinpi(0.5 - fabs(remainder(x, 2))); }

inline double erfcx(double x) {
    if (x < 25) return exp((long double)x * x) * erfcl(x);
    double fraction = x;  // Laplace's continued fraction.
    for (int depth = 12; depth; depth--) fraction = x + depth / 2.0 / fraction;
    return M_2_SQRTPI / 2 / fraction;
}

inline double erfcinv(double y) {
    if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
    if (y > 1) return -erfcinv(2 - y);
    double x = sqrt(-log(y));  // Newton's method on log(erfc(x)), which is concave.
    for (int step = 0; step < 12; step++) x += (log(erfcx(x)) - x * x - log(y)) * erfcx(x) / M_2_SQRTPI;
    return x;
}

inline double erfinv(double y) {
    if (!(fabs(y) < 0.5)) return copysign(1, y) * erfcinv(1 - fabs(y));
    double x = y;
    for (int step = 0; step < 6; step++) x -= (erf(x) - y) * exp(x * x) / M_2_SQRTPI;
    return x;
}

inline double bessel_i(int order, double x) {
    double term = order ? x / 2 : 1, sum = term;
    for (int k = 1; fabs(term) > 1e-18 * fabs(sum); k++) sum += term *= x * x / 4 / k / (k + order);
    return sum;
}

template <class Integer> Integer saturated(double x) {
    using Limits = std::numeric_limits<Integer>;
    return x != x ? 0 : x <= Limits::min() ? Limits::min() : x >= Limits::max() ? Limits::max() : Integer(x);
}

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double rcbrt(double x) { return 1 / cbrt(x); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline double normcdfinv(double p) { return -M_SQRT2 * erfcinv(2 * p); }
inline double cyl_bessel_i0(double x) { return bessel_i(0, x); }
inline double cyl_bessel_i1(double x) { return bessel_i(1, x); }

}  // namespace virtual_gpu

// Templates, since a newer C library has some of these, and its own are then preferred.
#define FUNCTION(name)                                                                     \
    template <class T, class = decltype(double(T()))> virtual_gpu::Real<T> name(T x) {     \
        return virtual_gpu::name(double(x));                                               \
    }                                                                                      \
    template <class T> float name##f(T x) { return virtual_gpu::name(float(x)); }
FUNCTION(sinpi) FUNCTION(cospi) FUNCTION(erfcx) FUNCTION(erfcinv) FUNCTION(erfinv) FUNCTION(rsqrt)
FUNCTION(rcbrt) FUNCTION(normcdf) FUNCTION(normcdfinv) FUNCTION(cyl_bessel_i0) FUNCTION(cyl_bessel_i1)
#undef FUNCTION

template <class T> void sincospi(double x, T *sine, T *cosine) { *sine = sinpi(x), *cosine = cospi(x); }
inline void sincospif(float x, float *sine, float *cosine) { sincospi(x, sine, cosine); }
inline void sincos(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }

template <class A, class B> virtual_gpu::Number<A, B> min(A a, B b) { return a <= b || b != b ? a : b; }
template <class A, class B> virtual_gpu::Number<A, B> max(A a, B b) { return a >= b || b != b ? a : b; }
template <class T> T __ldg(const T *place) { return *place; }

// The C library declares these names for itself.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __powf powf
#define __sincosf sincosf

inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frsqrt_rn(float x) { return virtual_gpu::rsqrt(x); }
inline float fdividef(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define TO_INTEGER(T, name, Integer, round) \
    inline Integer __##T##2##name(T x) { return virtual_gpu::saturated<Integer>(round(x)); }
#define TO_INTEGERS(T, mode, round)                                                         \
    TO_INTEGER(T, int_##mode, int, round) TO_INTEGER(T, uint_##mode, unsigned, round)       \
    TO_INTEGER(T, ll_##mode, long long, round) TO_INTEGER(T, ull_##mode, unsigned long long, round)
#define ROUNDED_TO_NEAREST(letter, T)                          \
    inline T __##letter##add_rn(T a, T b) { return a + b; }    \
    inline T __##letter##sub_rn(T a, T b) { return a - b; }    \
    inline T __##letter##mul_rn(T a, T b) { return a * b; }    \
    inline T __##letter##div_rn(T a, T b) { return a / b; }    \
    inline T __##letter##rcp_rn(T x) { return 1 / x; }         \
    inline T __##letter##sqrt_rn(T x) { return sqrt(x); }      \
    TO_INTEGERS(T, rn, rint) TO_INTEGERS(T, rz, trunc)         \
    TO_INTEGERS(T, rd, floor) TO_INTEGERS(T, ru, ceil)         \
    inline T __int2##T##_rn(int x) { return x; }
ROUNDED_TO_NEAREST(f, float) ROUNDED_TO_NEAREST(d, double)
#undef ROUNDED_TO_NEAREST
#undef TO_INTEGERS
#undef TO_INTEGER

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }

inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}

inline int __float_as_int(float x) { return virtual_gpu::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return virtual_gpu::same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return virtual_gpu::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return virtual_gpu::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return virtual_gpu::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return virtual_gpu::same_bits<double>(x); }
