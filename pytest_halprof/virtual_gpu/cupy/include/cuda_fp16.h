// Half precision, in software: not every C++ compiler has a 16-bit float.
#pragma once

struct __half_raw { unsigned short x; };

struct __half {
    unsigned short bits;

    __half() = default;
    __half(__half_raw raw) : bits(raw.x) {}
    template <class Value, class = std::enable_if_t<std::is_arithmetic_v<Value>>> __half(Value number) {
        double size = fabs(double(number));
        int exponent = size >= 0x1p-14 ? ilogb(size) : -14;
        // A significand that rounds up to the next power of two carries into the exponent.
        bits = size != size ? 0x7fff : size >= 65520 ? 0x7c00
            : ((exponent + 14) << 10) + int(rint(ldexp(size, 10 - exponent)));
        if (signbit(double(number)) && size == size) bits |= 0x8000;
    }

    operator __half_raw() const { return {bits}; }
    operator float() const {
        int exponent = bits >> 10 & 31, fraction = bits & 1023;
        float size = exponent == 31 ? (fraction ? NAN : INFINITY)
            : exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
        return bits >> 15 ? -size : size;
    }
};
using half = __half;

#define OPERATOR(sign, name)                                                       \
    inline __half name(__half a, __half b) { return float(a) sign float(b); }      \
    template <class Value, class = std::enable_if_t<std::is_same_v<Value, __half>>>        \
    Value operator sign(Value a, Value b) { return name(a, b); }                               \
    inline __half &operator sign##=(__half &a, __half b) { return a = name(a, b); }
OPERATOR(+, __hadd) OPERATOR(-, __hsub) OPERATOR(*, __hmul) OPERATOR(/, __hdiv)
#undef OPERATOR

inline __half __float2half(float number) { return number; }
inline __half __float2half_rn(float number) { return number; }
inline __half __double2half(double number) { return number; }
inline float __half2float(__half number) { return number; }
inline __half __hfma(__half a, __half b, __half c) { return fma(double(a), double(b), double(c)); }
inline __half __hneg(__half number) { return -float(number); }
inline __half __habs(__half number) { return fabsf(number); }
inline bool __hisnan(__half number) { return isnan(float(number)); }
inline int __hisinf(__half number) { return isinf(float(number)) ? (number.bits >> 15 ? -1 : 1) : 0; }
inline unsigned short __half_as_ushort(__half number) { return number.bits; }
inline short __half_as_short(__half number) { return number.bits; }
inline __half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }
inline __half __short_as_half(short bits) { return __ushort_as_half(bits); }
inline __half atomicAdd(__half *place, __half value) { return std::exchange(*place, *place + value); }

#define COMPARISON(name, sign) inline bool name(__half a, __half b) { return float(a) sign float(b); }
COMPARISON(__heq, ==) COMPARISON(__hlt, <) COMPARISON(__hle, <=) COMPARISON(__hgt, >) COMPARISON(__hge, >=)
#undef COMPARISON

#define FUNCTION(name) inline __half h##name(__half x) { return name(double(x)); }
FUNCTION(exp) FUNCTION(log) FUNCTION(sqrt) FUNCTION(rsqrt) FUNCTION(sin) FUNCTION(cos)
#undef FUNCTION
